"""Custom machines: the standard table, with states and edges added."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, cast

import attrs

from ..middleware import Step
from ..settings import choices
from ..values.model import Model
from ..values.run import RESTING, Run
from .table import LOOP, Edge, State, Table, needing_answer, no_answer

if TYPE_CHECKING:
    from ..agent import Agent


@attrs.frozen(kw_only=True)
class Machine:
    """The states and edges of an agent's loop, for `Agent(machine=...)`.

    `Machine()` is the standard loop. Each method returns a changed copy, so calls can be chained.
    """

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
        models: Iterable[Model] = (),
        agents: Mapping[str, Agent] | None = None,
    ) -> Machine:
        """Add a working state. Lead runs into and out of it with `add_edge` or `redirect`.

        Args:
            name: A word such as "plan". The state's transition has the same name.
            work: An async function that takes the step and returns the run.
            asks: Whether `work` calls `step.ask`.
            halts: The reasons that `work` can halt the run with.
            start: Whether runs begin in this state.
            models: The models that `work` may call besides the agent's, so that a budget in
                dollars can check their prices as the agent is built.
            agents: The agents that `work` may run with `parent=step`, by name, so that `check` and
                diagrams cover them.

        Returns:
            A machine that also has this state.

        Raises:
            ValueError: The name is taken, or is not a word.
            TypeError: `work` is not an `async def`.
        """
        if not isinstance(name, str) or not name.isidentifier() or "__" in name:
            raise ValueError(
                f"a state's name is a word such as 'plan' or 'self_check', not {name!r}"
            )
        if name in (*self._names, *RESTING, "start"):
            raise ValueError(f"the name {name!r} is taken; give the state another")
        if not iscoroutinefunction(work):
            raise TypeError(f"state {name!r}: its work must be an `async def` that takes the step")
        reasons = (halts,) if isinstance(halts, str) else tuple(sorted(halts))
        if not isinstance(agents or {}, Mapping):
            raise TypeError(f"state {name!r}: agents go by name, as in agents={{'worker': worker}}")
        others = tuple(models) if isinstance(models, Iterable) else (None,)
        if not all(isinstance(each, Model) for each in others):
            raise TypeError(f"state {name!r}: models= takes a list of models, not {models!r}")
        state = State(name, work, asks, reasons, cast(Any, others), tuple((agents or {}).items()))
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
        """Add a way from one state to another.

        Args:
            source: A working state.
            dest: A working state, or "done". Only a run with a proposed answer can go to "done".
            when: A plain function of the run. Edges that have one are tried in the order added,
                before the standard edges. An edge with no `when` becomes the default edge of
                `source`, which is taken when no other is open.
            label: The edge's text in diagrams. By default it is the name of `when`.

        Returns:
            A machine that also has this edge.

        Raises:
            ValueError: The machine has no such state.
            TypeError: `when` is async, or is not a function.
        """
        self._require(source, self._names)
        self._require(dest, [*self._names, "done"])
        if when is not None and (not callable(when) or iscoroutinefunction(when)):
            raise TypeError(f"edge {source} -> {dest}: when= takes a plain function of the run")
        edge = Edge(source, dest, when, label or _default_label(dest, when))
        return attrs.evolve(self, _added=(*self._added, edge))

    def redirect(self, source: str, dest: str, *, to: str) -> Machine:
        """Lead an existing edge into another state, under the same condition.

        Args:
            source: The state that the edge leaves.
            dest: The state that it leads to now.
            to: The state that it should lead to, or "done".

        Returns:
            A machine with that edge changed.

        Raises:
            ValueError: The machine has no such edge or state.
        """
        self._require(to, [*self._names, "done"])
        pairs = [f"{edge.source} -> {edge.dest}" for edge in (*self._added, *self._standard)]
        if (pair := f"{source} -> {dest}") not in pairs:
            raise ValueError(f"there is no edge {pair}; {choices(pair, pairs)}")

        def moved(edge: Edge) -> Edge:
            if (edge.source, edge.dest) != (source, dest):
                return edge
            condition = needing_answer(edge.condition) if dest == "done" else edge.condition
            return Edge(source, to, condition, edge.label)

        added, standard = tuple(map(moved, self._added)), tuple(map(moved, self._standard))
        return attrs.evolve(self, _added=added, _standard=standard)

    @property
    def table(self) -> Table:
        """The `states`, and the `edges` in the order in which they are tried."""
        every = (*self._added, *self._standard)
        conditional = [edge for edge in every if not edge.is_always_open]
        # Each state has one default edge: an added one, or else a standard one. A state whose only
        # edge leads to `done` gets one too, since a middleware may withdraw the answer there.
        defaults = {
            edge.source: no_answer(edge.source) for edge in conditional if edge.condition is None
        }
        for edge in (*self._standard, *self._added):
            if edge.is_always_open:
                defaults[edge.source] = edge
        return Table(self._states, (*conditional, *defaults.values()))

    @property
    def _names(self) -> list[str]:
        return [state.name for state in self._states]

    def _require(self, name: str, names: list[str]) -> None:
        if name in ("halted", "paused"):
            how = "return run.halt(reason)" if name == "halted" else "a middleware can pause there"
            raise ValueError(f"every state has its edge to {name!r}; {how}")
        if name not in names:
            raise ValueError(f"no state is named {name!r}; add it first, or {choices(name, names)}")


def _default_label(dest: str, when: Callable[[Run], object] | None) -> str:
    if when is None:
        return "answer" if dest == "done" else ""
    name = getattr(when, "__name__", "")
    return name.replace("_", " ").strip() if name.isidentifier() else "if its condition holds"
