"""What a diagram shows, whatever its format."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter
from typing import Literal, NamedTuple

import attrs

from statemachine_agent import Agent, Middleware
from statemachine_agent.core.limits.step_limit import STEP_LIMIT
from statemachine_agent.core.machine.graph import back_edge, cycles
from statemachine_agent.core.machine.program import Program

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
    """An edge, or all of one state's halts, as it is drawn."""

    source: str
    dest: str
    kind: Kind
    lines: dict[str, str]
    """Its text by key. For a halt, the keys are the reasons."""
    traffic: str = ""
    """What a run spent on it, in words."""
    faint: bool = False
    """Whether it is greyed out, as an edge that the run did not take is."""
    marked: frozenset[str] = frozenset()
    """The keys of the lines that get a pointer, such as the reason that the run halted with."""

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
    """The agent's states and edges, with every halt and pause that its program declares."""
    program = agent.program
    back = set(map(back_edge, cycles(program.table)))
    order = TopologicalSorter[str](dict.fromkeys(program.transitions, ()))
    labels: dict[tuple[str, str], list[str]] = {}
    for edge in program.table.edges:
        labels.setdefault((edge.source, edge.dest), []).extend(filter(None, [edge.label]))
        if edge.dest != "done" and (edge.source, edge.dest) not in back:
            order.add(edge.dest, edge.source)

    names = dict(_names(agent.middleware))
    boxes = {
        state: [names[id(each)] for each in program.transitions[state].acting]
        for state in sorted(order.static_order(), key=lambda state: state != program.first_state)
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
        if halts := _halts(program, state):
            arrows.append(Arrow(state, "halted", "halt", halts))
        if pausing := [names[id(each)] for each in program.transitions[state].pausing]:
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


def _halts(program: Program, state: str) -> dict[str, str]:
    """Each reason that a run can halt with in this state, and its line of text."""
    bounds, step_limit = program.bounds, program.step_limit
    settings = {bound.reason: bound.setting for bound in bounds.values()}
    settings |= {each.bound.reason: each.bound.setting for each in program.shared_budgets}
    reasons = list(program.transitions[state].halts)
    # Under a budget of dollars alone, only the step limit would end the loop of a free model.
    only_dollars = not bounds.keys() & {"turns", "tokens", "seconds"}
    limited = step_limit.edges if only_dollars else step_limit.unlimited
    if any(source == state for source, _ in limited):
        reasons.append("step_limit")
        settings["step_limit"] = str(STEP_LIMIT)
    return {each: f"{each}: {settings[each]}" if each in settings else each for each in reasons}
