"""What a diagram shows, whatever its format."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter
from typing import Literal, NamedTuple

import attrs

from statemachine_agent import Agent
from statemachine_agent.core.machine.outlining import outline_of
from statemachine_agent.core.settings import choices
from statemachine_agent.core.values.outline import Outline

from .cards import Panel, as_grid, panels

Kind = Literal["next", "back", "done", "halt", "pause", "resume"]

PARTS = ("machine", "rules", "phases")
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


class EndBox(NamedTuple):
    name: str
    """It is "halted" or "paused"."""
    lines: list[str]
    faint: bool


@attrs.frozen
class Chart:
    boxes: dict[str, list[str]]
    """Each working state in drawing order, with the middleware on it, outermost first."""
    arrows: list[Arrow]
    caption: tuple[str, ...] = (FOOTNOTE,)
    sub_agents: dict[str, list[str]] = attrs.Factory(dict)
    """For a state that runs sub-agents, a line for each with its limits, at any depth."""
    outline: Outline | None = None
    """What it was made from, if that is known."""
    panels: list[Panel] = attrs.Factory(list)
    """The rules and the phases, which stand beside the machine."""
    is_compact: bool = False
    """Whether all states share one `halted` and one `paused`."""

    def ways(self) -> list[Way]:
        return [way for arrow in self.arrows for way in arrow.ways()]

    def ends(self, arrow: Arrow) -> tuple[str, str]:
        """The nodes that an arrow joins.

        Each state has its own `halted` and `paused` beside it, because edges from every state to
        a single one would cross the loop and hide it. The last of each has the plain name.
        """
        if self.is_compact or arrow.kind not in ("halt", "pause", "resume"):
            return arrow.source, arrow.dest
        state, rest = (
            (arrow.dest, "paused") if arrow.kind == "resume" else (arrow.source, arrow.dest)
        )
        last = [each.source for each in self.arrows if each.dest == rest][-1]
        node = rest if state == last else f"{rest}__{state}"
        return (node, state) if arrow.kind == "resume" else (state, node)

    def end_boxes(self) -> dict[str, EndBox]:
        """Each `halted` and `paused` node, by its id."""
        arrows: dict[str, list[Arrow]] = {}
        for arrow in (each for each in self.arrows if each.kind in ("halt", "pause")):
            arrows.setdefault(self.ends(arrow)[1], []).append(arrow)
        return {
            node: EndBox(into[0].dest, self._reasons(into), all(each.faint for each in into))
            for node, into in arrows.items()
        }

    def _reasons(self, arrows: list[Arrow]) -> list[str]:
        if not self.is_compact:
            return arrows[0].texts()
        states: dict[str, list[str]] = {}
        for arrow in arrows:
            for text in arrow.texts():
                states.setdefault(text, []).append(arrow.source)
        return [
            f"{text}, in {'any state' if len(names) == len(self.boxes) else ', '.join(names)}"
            for text, names in states.items()
        ]

    def narrowed(self, only: str | None, compact: bool) -> Chart:
        """The chart as the keywords of `draw` ask for it. `ValueError` if nothing is left."""
        if only is not None and only not in PARTS:
            raise ValueError(f"a diagram has no part {only!r}; {choices(str(only), PARTS)}")
        kept = [each for each in self.panels if only in (None, each.part)]
        chart = attrs.evolve(
            self, panels=[as_grid(e) if compact else e for e in kept], is_compact=compact
        )
        if only in (None, "machine"):
            return chart
        if not kept:
            raise ValueError(f"the agent has no {only} to draw")
        caption = tuple(each for each in self.caption if each != FOOTNOTE)
        return attrs.evolve(chart, boxes={}, arrows=[], caption=caption)


def chart_of(agent: Agent) -> Chart:
    """The agent's states and edges, with every halt and pause that its program declares."""
    return chart_from(outline_of(agent.program))


def chart_from(outline: Outline) -> Chart:
    back, first = set(outline.back_edges), next(iter(outline.states))
    order = TopologicalSorter[str](dict.fromkeys(outline.states, ()))
    labels: dict[tuple[str, str], list[str]] = {}
    for source, dest, label in outline.edges:
        labels.setdefault((source, dest), []).extend(filter(None, [label]))
        if dest != "done" and (source, dest) not in back:
            order.add(dest, source)

    names = sorted(order.static_order(), key=lambda name: name != first)
    states = {name: outline.states[name] for name in names}
    arrows = [
        Arrow(
            *pair,
            "back" if pair in back else "done" if pair[1] == "done" else "next",
            _keyed(texts),
        )
        for pair, texts in labels.items()
    ]
    for name, state in states.items():
        if state.halts:
            arrows.append(Arrow(name, "halted", "halt", state.halts))
        if state.pauses:
            arrows.append(Arrow(name, "paused", "pause", _keyed(state.pauses)))
            arrows.append(Arrow("paused", name, "resume", _keyed(["resume"])))
    return Chart(
        {name: list(state.middleware) for name, state in states.items()},
        arrows,
        sub_agents={name: list(_tree(state.sub_agents)) for name, state in states.items()},
        outline=outline,
        panels=list(panels(outline)),
    )


def _keyed(texts: Iterable[str]) -> dict[str, str]:
    return {text: text for text in texts}


def _tree(sub_agents: dict[str, Outline], within: str = "") -> Iterator[str]:
    for name, outline in sub_agents.items():
        yield f"sub-agent {within}{name}: {outline.run_limits}"
        for state in outline.states.values():
            yield from _tree(state.sub_agents, f"{within}{name} / ")
