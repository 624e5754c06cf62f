"""The transition table. `transitions` executes it, and diagrams are drawn from it.

    assemble -> call_model -> dispatch -> check_controls -> done
       ^                                        |
       +----------------------------------------+      any working state -> halted, or paused

A transition does the work of the state that it leaves, and has that state's name. Then the
first edge whose guard holds picks the next state.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from operator import attrgetter
from typing import TYPE_CHECKING

import attrs

from ..engine import work
from ..values.run import Run

if TYPE_CHECKING:
    from ..engine.step import Step

RESTING = ("done", "halted", "paused")


@attrs.frozen
class State:
    """A working state: its work, whether that calls the model, and the halts that it can set."""

    name: str
    work: Callable[[Step], Awaitable[Run]]
    asks: bool = False
    halts: tuple[str, ...] = ()


@attrs.frozen
class Edge:
    """A way from one state to the next. One with no guard is always open, unless to `done`."""

    source: str
    dest: str
    guard: Callable[[Run], object] | None = None
    label: str = ""

    @property
    def is_open(self) -> bool:
        return self.guard is None and self.dest != "done"


@attrs.frozen
class Table:
    """Working states and the edges between them. A run starts in the first state."""

    states: tuple[State, ...]
    edges: tuple[Edge, ...]

    def all_edges(self) -> Iterator[Edge]:
        """Every edge in the order tried. A halt or a pause comes before a state's own edges."""
        for state in self.states:
            yield Edge(state.name, "halted", attrgetter("reason"))
            yield Edge(state.name, "paused", attrgetter("paused"))
            yield Edge("paused", state.name, _paused_at(state.name), "resume")
        for edge in self.edges:
            # Nobody sets `done`. An answer is proposed, and wins if nothing has withdrawn it.
            yield attrs.evolve(edge, guard=answered(edge.guard)) if edge.dest == "done" else edge


def _paused_at(state: str) -> Callable[[Run], bool]:
    return lambda run: run.paused_at == state


def answered(guard: Callable[[Run], object] | None) -> Callable[[Run], object]:
    return lambda run: run.proposal is not None and (guard is None or guard(run))


LOOP = Table(
    states=(
        State("assemble", work.assemble),
        State("call_model", work.call_model, asks=True),
        State("dispatch", work.dispatch, halts=("refusal", "truncated", "empty_reply")),
        State("check_controls", work.check_controls),
    ),
    edges=(
        Edge("assemble", "call_model"),
        # A reply without calls takes the same way, so that every turn meets every control.
        Edge("call_model", "dispatch"),
        Edge("dispatch", "check_controls"),
        Edge("check_controls", "done", label="answer"),
        Edge("check_controls", "assemble", label="next turn"),
    ),
)
