"""What a diagram shows, whatever its format."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter
from typing import Literal, NamedTuple

import attrs

from statemachine_agent import Agent, Middleware
from statemachine_agent.core.limits.step_limit import STEP_LIMIT, cycles

Kind = Literal["next", "back", "done", "halt", "pause", "resume"]

FOOTNOTE = "A stop from outside halts any state, as interrupted."


class Way(NamedTuple):
    """One thing that a run can do: take an edge, or halt in a state for a reason."""

    source: str
    dest: str
    reason: str | None = None

    def __str__(self) -> str:
        return f"{self.source} -> {self.dest}" + (f" ({self.reason})" if self.reason else "")


@attrs.frozen
class Arrow:
    source: str
    dest: str
    kind: Kind
    lines: dict[str, str]
    """Its text by key. For a halt, the keys are the reasons."""
    traffic: str = ""
    faint: bool = False
    marked: frozenset[str] = frozenset()

    def ways(self) -> list[Way]:
        reasons = list(self.lines) if self.kind == "halt" else [None]
        return [Way(self.source, self.dest, reason) for reason in reasons]

    def texts(self) -> list[str]:
        return [
            f"\u25ba {text}" if key in self.marked else text for key, text in self.lines.items()
        ]


@attrs.frozen
class Chart:
    boxes: dict[str, list[str]]
    """Each working state in drawing order, with the middleware on it, outermost first."""
    arrows: list[Arrow]
    caption: tuple[str, ...] = (FOOTNOTE,)

    def ways(self) -> list[Way]:
        return [way for arrow in self.arrows for way in arrow.ways()]

    def ends(self, arrow: Arrow) -> tuple[str, str]:
        """The nodes that an arrow joins.

        Each state has its own `halted` and `paused` beside it, because edges from every state to
        a single one would cross the loop and hide it. The last of each has the plain name.
        """
        if arrow.kind not in ("halt", "pause", "resume"):
            return arrow.source, arrow.dest
        state, rest = (
            (arrow.dest, "paused") if arrow.kind == "resume" else (arrow.source, arrow.dest)
        )
        last = [each.source for each in self.arrows if each.dest == rest][-1]
        node = rest if state == last else f"{rest}__{state}"
        return (node, state) if arrow.kind == "resume" else (state, node)


def chart_of(agent: Agent) -> Chart:
    back = {(cycle[-1], cycle[0]) for cycle in cycles(agent._table)}
    order = TopologicalSorter[str](dict.fromkeys(agent._onion.declared, ()))
    labels: dict[tuple[str, str], list[str]] = {}
    for edge in agent._table.edges:
        labels.setdefault((edge.source, edge.dest), []).extend(filter(None, [edge.label]))
        if edge.dest != "done" and (edge.source, edge.dest) not in back:
            order.add(edge.dest, edge.source)

    names = dict(_names(agent.middleware))
    first = agent._table.states[0].name
    boxes = {
        state: [names[id(each)] for each in agent._onion.declared[state].acting]
        for state in sorted(order.static_order(), key=lambda state: state != first)
    }
    arrows = [
        Arrow(
            *pair,
            "back" if pair in back else "done" if pair[1] == "done" else "next",
            _keyed(texts),
        )
        for pair, texts in labels.items()
    ]
    for state in boxes:
        if halts := _halts(agent, state):
            arrows.append(Arrow(state, "halted", "halt", halts))
        if pausing := [names[id(each)] for each in agent._onion.declared[state].pausing]:
            arrows.append(Arrow(state, "paused", "pause", _keyed(pausing)))
            arrows.append(Arrow("paused", state, "resume", _keyed(["resume"])))
    return Chart(boxes, arrows)


def _keyed(texts: Iterable[str]) -> dict[str, str]:
    return {text: text for text in texts}


def _names(stack: Iterable[Middleware], within: str = "") -> Iterator[tuple[int, str]]:
    """Each middleware's label, after those of the named stacks that it is in."""
    for each in stack:
        yield id(each), f"{within}{each!r}"
        yield from _names(each.parts, within if each.bounds else f"{within}{each!r} / ")


def _halts(agent: Agent, state: str) -> dict[str, str]:
    bounds = agent.bounds
    settings = {bound.reason: bound.setting for bound in bounds.values()}
    reasons = list(agent._onion.declared[state].halts)
    # Under a budget of dollars alone, a free model would loop for ever but for the brake.
    only_dollars = not bounds.keys() & {"turns", "tokens", "seconds"}
    braked = agent._brake.edges if only_dollars else agent._brake.unlimited
    if any(source == state for source, _ in braked):
        reasons.append("step_limit")
        settings["step_limit"] = str(STEP_LIMIT)
    return {each: f"{each}: {settings[each]}" if each in settings else each for each in reasons}
