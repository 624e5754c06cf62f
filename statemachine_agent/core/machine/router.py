"""Runs a table on `transitions`, which picks every next state."""

from __future__ import annotations

import transitions

from ..values.errors import ContractError
from ..values.run import Run
from .table import Condition, Table


class _Transition(transitions.Transition):
    """Tests an edge's condition, and moves if it holds.

    The stock class also runs callbacks, which the table has none of. And it compares
    a condition with `True`, where a user's `when=` may return any true value.
    """

    def __init__(self, source: str, dest: str, condition: Condition | None, *rest: object) -> None:
        super().__init__(source, dest)
        self._condition = condition

    def execute(self, event_data: transitions.EventData) -> bool:
        if self._condition is not None and not self._condition(*event_data.args):
            return False
        event_data.model.state = self.dest  # type: ignore[attr-defined]
        return True


class _Machine(transitions.Machine):
    transition_cls = _Transition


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
        self._machine = _Machine(model=None, states=names, initial=names[0], auto_transitions=False)
        for edge in table.all_edges():
            self._machine.add_transition("leave", edge.source, edge.dest, edge.condition)  # type: ignore[arg-type]
        self._leave = self._machine.events["leave"]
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
