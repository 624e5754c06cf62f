"""Runs a table on `transitions`, which picks every next state."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace

import attrs
import transitions

from ..limits.bounds import Bound
from ..values.errors import ContractError
from ..values.run import Run
from . import graph
from .table import EdgeTest, Table

STEP_LIMIT = 200
"""How many transitions a run may take without using up anything that is limited."""


@attrs.frozen
class Route:
    """A way from one state to the next, with what the engine must do on it."""

    dest: str
    keeps_calls_open: bool
    """Whether calls may stay without a result. On any other route, each of them gets one."""
    ends_turn: bool
    """Whether it leads from a turn that has had its reply to the next turn, or to "done"."""
    ends_cycle: bool
    """Whether it closes a cycle. That is where `STEP_LIMIT` is checked."""
    missing_limit: str | None
    """If no bound covers that cycle, the limits that would."""


class Router:
    """One machine for all of an agent's runs. It holds no run's state, so threads can share it."""

    def __init__(self, table: Table, bounds: Mapping[str, Bound]) -> None:
        machine = transitions.Machine(None, table.names, initial=None, auto_transitions=False)
        open_calls, turn_ends = graph.edges_with_open_calls(table), graph.turn_ends(table)
        missing = {graph.back_edge(c): fix for c, fix in graph.unlimited_cycles(table, bounds)}
        cycle_ends = {*missing, *map(graph.back_edge, graph.cycles(table))}
        self.routes: dict[graph.Pair, Route] = {}
        for edge in table.all_edges():
            conditions = partial(_holds, edge.condition) if edge.condition else None
            machine.add_transition("leave", edge.source, edge.dest, conditions)
            pair = edge.source, edge.dest
            self.routes[pair] = Route(
                edge.dest,
                pair in open_calls,
                pair in turn_ends,
                pair in cycle_ends,
                missing.get(pair),
            )
        self._leave = machine.events["leave"]
        # Where no edge has a condition of the user's, only a proposal can change the choice. So
        # `transitions` is asked now, once for each case, which saves a tenth of every turn.
        self._cache: dict[tuple[str, bool], Route] = {}
        conditional = {edge.source for edge in table.edges if edge.condition}
        for state in {edge.source for edge in table.edges} - conditional:
            for proposal in (None, "an answer"):
                self._cache[state, proposal is None] = self._choose(
                    Run(state=state, proposal=proposal)
                )

    def route(self, run: Run) -> Route:
        """The first open edge out of the run's state."""
        if run.reason or run.paused:
            return self._choose(run)
        return self._cache.get((run.state, run.proposal is None)) or self._choose(run)

    def _choose(self, run: Run) -> Route:
        # `transitions` moves a "model". One is made for each choice, and is never registered,
        # because `Machine.add_model` takes time in proportion to the number of live runs.
        position = SimpleNamespace(state=run.state)
        if not self._leave.trigger(position, run):
            raise ContractError(
                f"no edge out of {run.state!r} is open to this run; add one without when="
            )
        return self.routes[run.state, position.state]


def _holds(condition: EdgeTest, run: Run) -> bool:
    """`transitions` compares a condition with `True`, and a user's may return any true value."""
    return bool(condition(run))
