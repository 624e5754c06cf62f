"""Custom machines: the standard table, with states and edges added."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from inspect import iscoroutinefunction

import attrs

from ..engine.step import Step
from ..settings import choices
from ..values.run import Run
from .table import LOOP, RESTING, Edge, State, Table, answered


@attrs.frozen(kw_only=True)
class Machine:
    """`Machine()` is the standard loop. Each method returns a changed copy."""

    _states: tuple[State, ...] = attrs.field(default=LOOP.states, alias="_states")
    _added: tuple[Edge, ...] = attrs.field(default=(), alias="_added")
    _standard: tuple[Edge, ...] = attrs.field(default=LOOP.edges, alias="_standard")

    def add_state(
        self,
        name: str,
        work: Callable[[Step], Awaitable[Run]],
        *,
        asks: bool = False,
        halts: Iterable[str] = (),
        start: bool = False,
    ) -> Machine:
        """Add a state whose `work(step)` returns the run. `asks` and `halts` are as on middleware.

        With `start`, runs begin there.
        """
        if not isinstance(name, str) or not name.isidentifier() or "__" in name:
            raise ValueError(
                f"a state's name is a word such as 'plan' or 'self_check', not {name!r}"
            )
        if name in (*self._names, *RESTING, "start"):
            raise ValueError(f"the name {name!r} is taken; give the state another")
        if not iscoroutinefunction(work):
            raise TypeError(f"state {name!r}: its work must be an `async def` that takes the step")
        state = State(
            name, work, asks, (halts,) if isinstance(halts, str) else tuple(sorted(halts))
        )
        return attrs.evolve(
            self, _states=(state, *self._states) if start else (*self._states, state)
        )

    def add_edge(
        self,
        source: str,
        dest: str,
        when: Callable[[Run], object] | None = None,
        *,
        label: str = "",
    ) -> Machine:
        """Add an edge. Those with `when` are tried in the order added, before the standard ones.

        One without is the way that is left, and replaces any such edge out of `source`. An edge
        to "done" is open only to a run with a proposed answer.
        """
        self._require(source, self._names)
        self._require(dest, [*self._names, "done"])
        if when is not None and (not callable(when) or iscoroutinefunction(when)):
            raise TypeError(f"edge {source} -> {dest}: when= takes a plain function of the run")
        name = getattr(when, "__name__", "")
        name = name.replace("_", " ").strip() if name.isidentifier() else "if its condition holds"
        edge = Edge(source, dest, when, label or (name if when else "answer" * (dest == "done")))
        return attrs.evolve(self, _added=(*self._added, edge))

    def redirect(self, source: str, dest: str, *, to: str) -> Machine:
        """Lead the edge from `source` to `dest` into another state, under the same condition."""
        self._require(to, [*self._names, "done"])
        pairs = [f"{edge.source} -> {edge.dest}" for edge in (*self._added, *self._standard)]
        if (pair := f"{source} -> {dest}") not in pairs:
            raise ValueError(f"there is no edge {pair}; {choices(pair, pairs)}")

        def moved(edge: Edge) -> Edge:
            if (edge.source, edge.dest) != (source, dest):
                return edge
            return Edge(
                source, to, answered(edge.guard) if dest == "done" else edge.guard, edge.label
            )

        added, standard = tuple(map(moved, self._added)), tuple(map(moved, self._standard))
        return attrs.evolve(self, _added=added, _standard=standard)

    def _table(self) -> Table:
        every = (*self._added, *self._standard)
        last: dict[str, Edge] = {}
        for edge in every:
            if edge.guard is None and edge.dest == "done":
                # A middleware can withdraw an answer in any state, so there must be a way on.
                last[edge.source] = Edge(edge.source, "assemble", label="no answer")
        last |= {edge.source: edge for edge in (*self._standard, *self._added) if edge.is_open}
        return Table(self._states, (*(edge for edge in every if not edge.is_open), *last.values()))

    @property
    def _names(self) -> list[str]:
        return [state.name for state in self._states]

    def _require(self, name: str, names: list[str]) -> None:
        if name in ("halted", "paused"):
            how = "return run.halt(reason)" if name == "halted" else "a middleware can pause there"
            raise ValueError(f"every state has its edge to {name!r}; {how}")
        if name not in names:
            raise ValueError(f"no state is named {name!r}; add it first, or {choices(name, names)}")
