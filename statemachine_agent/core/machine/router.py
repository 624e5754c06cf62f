"""Runs a table on `transitions`, which picks every next state."""

from __future__ import annotations

from functools import partial

import transitions

from ..values.errors import ContractError
from ..values.run import Run
from .table import Condition, Table


class _Position:
    """The "model" that `transitions` moves. One is made for each choice, and never registered,
    because `Machine.add_model` takes time in proportion to the number of live runs.
    """

    __slots__ = ("state",)

    def __init__(self, state: str) -> None:
        self.state = state


class Router:
    """One machine for all of an agent's runs. It holds no run's state, so threads can share it."""

    def __init__(self, table: Table) -> None:
        names = table.names
        machine = transitions.Machine(None, names, initial=names[0], auto_transitions=False)
        for edge in table.all_edges():
            conditions = partial(_holds, edge.condition) if edge.condition else None
            machine.add_transition("leave", edge.source, edge.dest, conditions)
        self._leave = machine.events["leave"]
        self._has_own_conditions = {"paused", *(e.source for e in table.edges if e.condition)}
        self._chosen: dict[tuple[str, bool], str] = {}

    def next_state(self, run: Run) -> str:
        """Where the first open edge out of the run's state leads."""
        if run.reason or run.paused or run.state in self._has_own_conditions:
            return self._choose(run)
        # Here only a proposal can change the choice. Remembering it saves a tenth of a turn.
        case = run.state, run.proposal is None
        return self._chosen.get(case) or self._chosen.setdefault(case, self._choose(run))

    def _choose(self, run: Run) -> str:
        position = _Position(run.state)
        if not self._leave.trigger(position, run):
            raise ContractError(
                f"no edge out of {run.state!r} is open to this run; add one without when="
            )
        return position.state


def _holds(condition: Condition, run: Run) -> bool:
    """`transitions` compares a condition with `True`, and a user's may return any true value."""
    return bool(condition(run))
