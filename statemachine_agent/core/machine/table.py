"""The transition table. `transitions` executes it, and diagrams are drawn from it.

    assemble -> call_model -> dispatch -> check_controls -> done
       ^                                        |
       +----------------------------------------+      any working state -> halted, or paused

A transition does the work of the state that it leaves, and has that state's name. Then the
first edge whose condition holds picks the next state.

The rest of the core never asks what a working state is called. It reads what the state does.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import attrs

from ..middleware import Step
from ..values.model import Model
from ..values.run import RESTING, Run

EdgeTest = Callable[[Run], object]


@attrs.frozen
class State:
    """A working state, and what it does."""

    name: str
    work: Callable[[Step], Awaitable[Run]] | None = None
    """A custom state's work. For the four standard states, see `engine/work.py`."""
    asks: bool = False
    """Whether its work calls a model."""
    halts: tuple[str, ...] = ()
    """The reasons that its work can halt a run with."""
    models: tuple[Model, ...] = ()
    """Models that its work may call instead of the agent's."""
    agents: tuple[tuple[str, Any], ...] = ()
    """The agents that its work may run, each with its name."""
    builds_request: bool = False
    counts_turn: bool = False
    """Whether it sends the request, and adds the reply to the history as a new turn."""
    runs_tools: bool = False
    starts_over_at: str | None = None
    """The state that a run goes back to when it is reopened, if it halted here in mid-work."""

    @property
    def begins_turn(self) -> bool:
        """Whether a run that comes here has left its last turn behind."""
        return self.builds_request or self.counts_turn


@attrs.frozen
class Edge:
    """A way from one state to the next."""

    source: str
    dest: str
    condition: EdgeTest | None = None
    label: str = ""

    @property
    def is_always_open(self) -> bool:
        """Whether any run may take it. An edge to `done` needs a proposed answer."""
        return self.condition is None and self.dest != "done"


@attrs.frozen
class Table:
    """Working states and the edges between them. A run starts in the first state."""

    states: tuple[State, ...]
    edges: tuple[Edge, ...]

    @property
    def names(self) -> list[str]:
        """The names of all states, the resting ones last."""
        return [*(state.name for state in self.states), *RESTING]

    def all_edges(self) -> Iterator[Edge]:
        """Every edge in the order tried. A halt or a pause comes before a state's own edges."""
        for state in self.states:
            yield Edge(state.name, "halted", attrgetter("reason"))
            yield Edge(state.name, "paused", attrgetter("paused"))
            yield Edge("paused", state.name, _paused_at(state.name), "resume")
        for edge in self.edges:
            # No code sets `done`. An answer is proposed, and wins if nothing has withdrawn it.
            is_answer = edge.dest == "done"
            yield (
                attrs.evolve(edge, condition=needing_answer(edge.condition)) if is_answer else edge
            )


def _paused_at(state: str) -> EdgeTest:
    return lambda run: run.paused_at == state


def needing_answer(condition: EdgeTest | None) -> EdgeTest:
    """The condition that the run has a proposed answer, and that `condition` holds as well."""
    return partial(_has_answer, condition)  # Unlike a closure, this can be pickled.


def _has_answer(condition: EdgeTest | None, run: Run) -> object:
    return run.proposal is not None and (condition is None or condition(run))


LOOP = Table(
    states=(
        State("assemble", builds_request=True),
        # An unanswered request is assembled again, since the agent that goes on may be another.
        State("call_model", asks=True, counts_turn=True, starts_over_at="assemble"),
        State("dispatch", halts=("refusal", "truncated", "empty_reply"), runs_tools=True),
        State("check_controls"),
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


def no_answer(source: str) -> Edge:
    """The edge for a run that could go to `done` from `source`, but has no answer."""
    return Edge(source, "assemble", label="no answer")
