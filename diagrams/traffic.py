"""Puts the path that a run took on a chart."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import attrs

from statemachine_agent import Run
from statemachine_agent.core.printable import one_line
from statemachine_agent.core.values.path import Hop
from statemachine_agent.core.values.phrases import counted, duration, outcome
from statemachine_agent.core.values.run import RESTING

from .cards import panels
from .chart import Arrow, Chart, Kind, chart_from


def costs(run: Run) -> Iterator[tuple[Hop, int, float]]:
    """Each transition with the tokens and the seconds that it took."""
    tokens, elapsed = 0, 0.0
    for hop in run.path:
        yield hop, hop.tokens - tokens, hop.elapsed - elapsed
        tokens, elapsed = hop.tokens, hop.elapsed


def with_path(chart: Chart, run: Run) -> Chart:
    """Return the chart with the run's traffic on the edges that it took, and the others faint."""
    taken: dict[tuple[str, str], list[tuple[int, float]]] = defaultdict(list)
    for hop, tokens, seconds in costs(run):
        taken[hop.source, hop.dest].append((tokens, seconds))
    if unknown := sorted({state for pair in taken for state in pair} - {*chart.boxes, *RESTING}):
        raise ValueError(f"run {run.id} went through {unknown[0]!r}, a state that this agent lacks")

    arrows = {(arrow.source, arrow.dest): arrow for arrow in chart.arrows}
    order = list(chart.boxes)
    for pair in taken:
        arrows.setdefault(pair, Arrow(*pair, _kind(*pair, order), {}))
    for pair, arrow in arrows.items():
        arrows[pair] = _with_traffic(arrow, taken.get(pair, []), run.reason)
    why = [one_line(run.detail, 180)] if run.detail else []
    if chart.outline and chart.panels:
        chart = attrs.evolve(chart, panels=list(panels(chart.outline, run)))
    return attrs.evolve(chart, arrows=list(arrows.values()), caption=(outcome(run), *why))


def path_alone(run: Run) -> Chart:
    """Chart a run whose agent is not at hand: from its outline, or else from its path alone."""
    states = [hop.source for hop in run.path if hop.source != "paused"] + [run.state]
    if run.outline and {*states} <= {*run.outline.states, *RESTING}:
        return with_path(chart_from(run.outline), run)
    return states_taken(run)


def states_taken(run: Run) -> Chart:
    """Chart only the states that a run went through."""
    states = [hop.source for hop in run.path if hop.source != "paused"] + [run.state]
    return with_path(Chart({state: [] for state in states if state not in RESTING}, []), run)


def _kind(source: str, dest: str, order: list[str]) -> Kind:
    """Classify an edge that the run took and the chart lacks. `order` lists the chart's states."""
    if source == "paused":
        return "resume"
    ends: dict[str, Kind] = {"done": "done", "halted": "halt", "paused": "pause"}
    return ends.get(dest) or ("next" if order.index(dest) > order.index(source) else "back")


def _with_traffic(arrow: Arrow, trips: list[tuple[int, float]], reason: str | None) -> Arrow:
    """Label an arrow with how often it was taken, and the tokens and time that it took.

    Each trip is a pair of tokens and seconds. On a halt, the run's `reason` is marked.
    """
    if not trips:
        return attrs.evolve(arrow, faint=True)
    tokens, seconds = sum(trip[0] for trip in trips), sum(trip[1] for trip in trips)
    parts = [f"{len(trips):,}\u00d7", counted(tokens, "token") if tokens else "", duration(seconds)]
    arrow = attrs.evolve(arrow, traffic=", ".join(filter(None, parts)))
    if arrow.kind != "halt" or reason is None:
        return arrow
    lines = arrow.lines | {reason: arrow.lines.get(reason, reason)}
    return attrs.evolve(arrow, lines=lines, marked=frozenset([reason]))
