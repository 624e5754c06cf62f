"""Puts the path that a run took on a chart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import attrs

from statemachine_agent import Run
from statemachine_agent.core.printable import one_line
from statemachine_agent.core.values.path import Hop
from statemachine_agent.core.values.run import RESTING
from statemachine_agent.phrases import counted, duration, outcome

from .cards import panels
from .chart import Arrow, Chart, Kind, chart_from


def costs(run: Run) -> Iterator[tuple[Hop, int, float]]:
    """Each transition with the tokens and the seconds that it took."""
    tokens, elapsed = 0, 0.0
    for hop in run.path:
        yield hop, hop.tokens - tokens, hop.elapsed - elapsed
        tokens, elapsed = hop.tokens, hop.elapsed


@attrs.define
class Traffic:
    """What one run or many have spent on each edge."""

    edges: dict[tuple[str, str], tuple[int, int, float]] = attrs.Factory(dict)
    """The trips, tokens and seconds of each."""
    halts: Counter[tuple[str, str]] = attrs.Factory(Counter)
    """How often each state has halted for each reason."""

    def add(self, run: Run) -> None:
        for hop, tokens, seconds in costs(run):
            so_far = self.edges.get(pair := (hop.source, hop.dest), (0, 0, 0))
            self.edges[pair] = so_far[0] + 1, so_far[1] + tokens, so_far[2] + seconds
            # Format 1 has only the reason of the last halt.
            if hop.dest == "halted" and (why := hop.reason or (hop is run.path[-1] and run.reason)):
                self.halts[hop.source, why] += 1

    @property
    def states(self) -> list[str]:
        return list(dict.fromkeys(s for pair in self.edges for s in pair if s not in RESTING))


def with_path(chart: Chart, run: Run) -> Chart:
    """Return the chart with the run's traffic on the edges that it took, and the others faint."""
    (traffic := Traffic()).add(run)
    if unknown := sorted({*traffic.states} - {*chart.boxes}):
        raise ValueError(f"run {run.id} went through {unknown[0]!r}, a state that this agent lacks")
    why = [one_line(run.detail, 180)] if run.detail else []
    if chart.outline and chart.panels:
        chart = attrs.evolve(chart, panels=list(panels(chart.outline, run)))
    return with_traffic(chart, traffic, (outcome(run), *why))


def with_traffic(chart: Chart, traffic: Traffic, caption: tuple[str, ...]) -> Chart:
    """The chart with this traffic. A state or an edge that it lacks is added."""
    boxes = chart.boxes | {name: chart.boxes.get(name, []) for name in traffic.states}
    arrows = {(arrow.source, arrow.dest): arrow for arrow in chart.arrows}
    for pair in traffic.edges:
        arrows.setdefault(pair, Arrow(*pair, _kind(*pair, list(boxes)), {}))
    marked = [_with_traffic(each, traffic) for each in arrows.values()]
    return attrs.evolve(chart, boxes=boxes, arrows=marked, caption=caption)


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


def _with_traffic(arrow: Arrow, traffic: Traffic) -> Arrow:
    """Label an arrow with its trips, tokens and time. On a halt, each reason taken is marked."""
    if (pair := (arrow.source, arrow.dest)) not in traffic.edges:
        return attrs.evolve(arrow, faint=True)
    trips, tokens, seconds = traffic.edges[pair]
    parts = [f"{trips:,}\u00d7", counted(tokens, "token") if tokens else "", duration(seconds)]
    arrow = attrs.evolve(arrow, traffic=", ".join(filter(None, parts)))
    taken = {why: n for (state, why), n in traffic.halts.items() if (state, "halted") == pair}
    lines = {
        why: arrow.lines.get(why, why) + (f" ({n:,}\u00d7)" if n < trips else "")
        for why, n in taken.items()
    }
    return attrs.evolve(arrow, lines=arrow.lines | lines, marked=frozenset(taken))
