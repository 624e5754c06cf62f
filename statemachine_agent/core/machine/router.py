"""Runs a table on `transitions`, which picks every next state."""

from __future__ import annotations

from typing import Any

import transitions

from ..values.errors import ContractError
from ..values.run import Run
from .table import RESTING, Table


class _Transition(transitions.Transition):
    """Checks its guard and moves. The stock one also runs callbacks, at three times the cost."""

    def execute(self, event_data: transitions.EventData) -> bool:
        for condition in self.conditions:
            # By truth, where the stock class compares `== True`.
            if not condition.func(*event_data.args):  # type: ignore[operator]
                return False
        event_data.model.state = self.dest  # type: ignore[attr-defined]
        return True


class _Event(transitions.Event):
    """Goes straight to the choice of a transition, past the hooks for errors and clean-up."""

    def trigger(self, model: Any, *args: Any, **kwargs: Any) -> bool:
        data = transitions.EventData(model, self, self.machine, model, args, kwargs)
        self._process(data)
        return bool(data.result)


class _Machine(transitions.Machine):
    transition_cls = _Transition
    event_cls = _Event


class _Cursor:
    """Throw-away, because `Machine.add_model` is linear in the number of live runs."""

    __slots__ = ("name", "state")
    name: str
    state: str


class Router:
    """One machine for all of an agent's runs. It holds no run's state, so threads can share it."""

    def __init__(self, table: Table) -> None:
        names = [*(state.name for state in table.states), *RESTING]
        self._machine = _Machine(
            model=None, states=names, initial=names[0], auto_transitions=False, queued=False
        )
        for edge in table.all_edges():
            self._machine.add_transition(f"leave {edge.source}", edge.source, edge.dest, edge.guard)  # type: ignore[arg-type]

        self._events = {
            name.removeprefix("leave "): event for name, event in self._machine.events.items()
        }

    def next_state(self, run: Run) -> str:
        cursor = _Cursor()
        cursor.name = run.state
        if not self._events[run.state].trigger(cursor, run):
            raise ContractError(
                f"no edge out of {run.state!r} is open to this run; add one without when="
            )
        return cursor.state
