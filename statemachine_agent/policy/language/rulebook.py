"""A policy's rules, indexed by the names of an agent's tools, with what each call touches."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from statemachine_agent import ToolCall
from statemachine_agent.core.judging import Touch

from .amounts import Compare, Field, Total, totals_in
from .binding import RESULT, Binder
from .conditions import (
    DONE,
    EVERY_TOOL,
    Condition,
    Confirmed,
    Fact,
    From,
    Phase,
    Require,
    Some,
    functions_in,
    leaves,
    plain_leaves,
)
from .phase_machine import PhaseMachine
from .toolbox import IN_DOUBT, Toolbox, parameters
from .values import as_key, in_format

_PHASE, _THE_RUN = ("phase",), ("run",)
NO_KEY = "the only one"
"""The key of a fact or a total that has no `per`."""


class ToolRules(NamedTuple):
    """What judging a call to one tool takes."""

    rules: list[Require]
    """The rules on it, those that only watch too."""
    calls_functions: bool
    takes_context: bool
    stored_totals: list[Total]
    """Those that count its calls, or that its rules read."""


class _ToolTouch(NamedTuple):
    """A `Touch` of every call to one tool, before the call's key is known."""

    thing: Hashable
    way: str | None
    keyed_by: Fact | Total | None = None
    """The fact or total whose `per` names the argument that is the key."""


class Rulebook:
    """Holds copies of the rules and facts in which each tool is given by its name in the agent.

    Raises `TypeError` or `ValueError` for a mistake, and names the rule that has it.
    """

    def __init__(
        self,
        rules: Iterable[Require],
        toolbox: Toolbox,
        phases: PhaseMachine | None,
        enforces_phases: bool = False,
    ) -> None:
        self.toolbox, self.phases, self.enforces_phases = toolbox, phases, enforces_phases
        binder = Binder(toolbox, phases)
        self.rules = list(map(binder.bound_rule, rules))
        names = [each.name for each in self.rules if each.name]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two rules are named {twice[0]!r}; rename one")
        self.facts, self.totals, self.predicates = binder.facts, binder.totals, binder.predicates
        self.result_checks, self.call_checks = binder.result_checks, binder.call_checks
        self._with_values = binder.with_values
        self.rules_on = _by_tool((each for each in self.rules if each.enforce), lambda r: r.tools)
        """The rules that are enforced on each tool. A proof may rely on these."""
        self.set_by = _by_tool(self.facts.values(), lambda fact: fact.after)
        self.ended_by = _by_tool(self.facts.values(), lambda fact: fact.until)
        self.counted_by = _by_tool(self.totals.values(), lambda total: total.tools)
        every = list(plain_leaves(*_conditions_of(self.rules)))
        self.sources = {name for each in every if isinstance(each, From) for name in each.tools}
        self.reads_user = any(isinstance(each, From) and each.from_user for each in every)
        self.with_some = {each.fact for each in every if isinstance(each, Some)}
        self._takes_context = any(each.takes_context for each in self.predicates.values())
        self._rules_by_tool: dict[str, ToolRules] = {}
        self.tools_by_sub_agent: dict[str, set[str]] = {}
        """For each sub-agent that is a tool, all the tools that it can call."""
        self.tools_of_custom_states: set[str] = set()
        """The tools of the agents that custom states run."""
        self.knowledge_by_run: dict[str, tuple[Any, Any, Any]] = {}
        """For each unfinished run, by its id: a weak reference to its path, what its judge knew as
        it closed, and the messages that it had read.

        So a run that is stepped does not have its whole history read again for every step. An
        entry is taken by one judge only, and goes when its run or this rulebook does.
        """
        self._touches: dict[tuple[str, bool], list[_ToolTouch]] = {}

    def of_tool(self, tool: str) -> ToolRules:
        """`EVERY_TOOL` also covers tools that are not known here, such as a helper agent's."""
        if known := self._rules_by_tool.get(tool):
            return known
        rules = [
            each
            for each in self.rules
            if tool in each.tools or (EVERY_TOOL in each.written.tools and tool != DONE)
        ]
        functions = [self.predicates[each] for each in functions_in(*_conditions_of(rules))]
        totals = dict.fromkeys([*self.counted_by.get(tool, ()), *totals_in(*_conditions_of(rules))])
        takes_context = any(each.takes_context for each in functions)
        found = ToolRules(rules, bool(functions), takes_context, [t for t in totals if t.store])
        if tool in self.toolbox.by_name:  # A model may make up any number of other names.
            self._rules_by_tool[tool] = found
        return found

    def warn_of_likely_mistakes(self) -> None:
        for fact in self.facts.values():
            name = self.result_checks[fact].parameter if fact.when else RESULT
            tools = (tool for each in fact.after for tool in self.toolbox.by_name.get(each, ()))
            if name != RESULT and any(name in parameters(tool) for tool in tools):
                warnings.warn(
                    f"fact {fact.name!r}: when= is given the tool's result, although its parameter "
                    f"has the name of the argument {name!r}; to look at arguments, use where=",
                    stacklevel=1,
                )
            every = self._tools_of(fact) if fact.per and not fact.each else ()
            shapes = [self.toolbox.takes_lists(each, fact.per or "") for each in every]
            if {True} in shapes and {False} in shapes:
                warnings.warn(
                    f"fact {fact.name!r}: {fact.per!r} is a list for one tool and not for another, "
                    "and a list is one key; for a fact about each of its items, add each=True",
                    stacklevel=1,
                )

    def _tools_of(self, keyed: Fact | Total) -> tuple[str, ...]:
        """The tools that change a fact or a total, or that need it for a key of their own."""

        def needs(rule: Require) -> bool:
            return keyed in (*plain_leaves(*rule.conditions), *totals_in(*rule.conditions))

        changing = keyed.tools if isinstance(keyed, Total) else (*keyed.after, *keyed.until)
        return *changing, *(tool for rule in self.rules if needs(rule) for tool in rule.tools)

    @cached_property
    def _formats_of_keys(self) -> dict[Fact | Total, list[str]]:
        every: list[Fact | Total] = [*self.facts.values(), *self.totals.values()]
        return {
            each: sorted(
                {f for t in self._tools_of(each) for f in self.toolbox.formats(t, each.per)}
            )
            for each in every
            if each.per
        }

    def confirmations_of(self, tool: str) -> list[Confirmed]:
        every = leaves(*_conditions_of(self.rules_on.get(tool, ())))
        return [each for each in every if isinstance(each, Confirmed)]

    def keys(self, keyed: Fact | Total, value: Any) -> list[Hashable] | None:
        """The keys that this value of the `per` argument stands for. None means unknown."""
        items = value if keyed.each and isinstance(value, list) else [value]
        if any(each is None or each is IN_DOUBT for each in items):
            return None
        if formats := self._formats_of_keys.get(keyed):
            items = in_format(items, formats)
        try:
            return list(dict.fromkeys(as_key(keyed.key(e) if keyed.key else e) for e in items))
        except Exception:
            return None

    def key_of_total(self, total: Total, arguments: dict[str, Any]) -> Hashable:
        """Which of its totals a call is about; or None, if that is unknown."""
        keys = self.keys(total, arguments.get(total.per)) if total.per else [NO_KEY]
        return keys[0] if keys else None

    def highest_bound(self, total: Total) -> Fraction:
        every = leaves(*_conditions_of(self.rules))
        return max(e.bound for e in every if isinstance(e, Compare) and e.subject is total)

    def governs(self, tool: str, is_own: bool) -> bool:
        """Whether calls to the tool are judged, or their order is needed for judging others."""
        below = self.tools_by_sub_agent.get(tool, ())
        return bool(
            self.of_tool(tool).rules
            or self._takes_context
            or self._touches_of_tool(tool, is_own)
            or any(n in self.set_by or n in self.ended_by or n in self.counted_by for n in below)
        )

    def touches(self, call: ToolCall, is_own: bool) -> list[Touch]:
        """What the call reads and changes. Calls whose touches clash go one at a time."""
        touches, arguments = [], None
        for thing, way, fact in self._touches_of_tool(call.name, is_own):
            keys = None
            if fact is not None and fact.per:
                arguments = self.toolbox.arguments(call) if arguments is None else arguments
                keys = self.keys(fact, arguments.get(fact.per))
            touches += [Touch(thing, key, way) for key in keys or [None]]
        return touches

    def _touches_of_tool(self, tool: str, is_own: bool) -> list[_ToolTouch]:
        """A call to a sub-agent also touches what the sub-agent's tools do."""
        if (touches := self._touches.get((tool, is_own))) is None:
            below = [
                t
                for name in self.tools_by_sub_agent.get(tool, ())
                for t in self._direct(name, False)
            ]
            direct = list(self._direct(tool, is_own))
            touches = [*direct, *self._held_for_sub_agent(direct, below)]
            if tool in self.toolbox.by_name:
                self._touches[tool, is_own] = touches
        return touches

    def _held_for_sub_agent(
        self, direct: list[_ToolTouch], below: list[_ToolTouch]
    ) -> Iterator[_ToolTouch]:
        """Which touches of a sub-agent's tools the call to that sub-agent holds from its start.

        The keys that it will use are not known yet, so calls about a fact with keys wait as they
        come. But if the call itself needs `Some` of that fact, it holds every key. Otherwise two
        such sub-agents would start together, and then wait for each other.
        """
        read_by_some = {fact.name for fact in self.with_some}
        needed = {each.thing for each in direct if each.thing in read_by_some}
        for each in below:
            if each.thing in needed:
                yield each._replace(keyed_by=None)
            elif each.keyed_by is None and each.thing not in read_by_some:
                yield each

    def _direct(self, tool: str, is_own: bool) -> Iterator[_ToolTouch]:
        def of_fact(fact: Fact, way: str | None) -> _ToolTouch:
            return _ToolTouch(fact.name, way, fact if fact.per else None)

        def of_total(total: Total, way: str) -> _ToolTouch:
            return _ToolTouch(total, way, total if total.per else None)

        rules = self.of_tool(tool).rules if is_own or tool != DONE else ()
        for leaf in plain_leaves(*_conditions_of(rules)):
            match leaf:
                case Fact() as fact:
                    yield of_fact(fact, "reads")
                case Some(name=name):
                    yield _ToolTouch(name, "reads")
                case Compare(subject=Total() as total):
                    yield of_total(total, "reads")
                case Phase():
                    yield _ToolTouch(_PHASE, "reads")
                case From(tools=sources):
                    below = (t for each in sources for t in self.tools_by_sub_agent.get(each, ()))
                    yield from (_ToolTouch(("results", t), "reads") for t in (*sources, *below))
        for fact in self.set_by.get(tool, ()):
            # Two calls may set a fact side by side, unless it matters which result is the newest.
            has_value = fact.when or fact.where or fact in self._with_values
            yield of_fact(fact, None if has_value else "sets")
        yield from (of_fact(fact, "ends") for fact in self.ended_by.get(tool, ()))
        for total in self.counted_by.get(tool, ()):
            yield of_total(total, "adds")
            yield from [of_fact(total.of.fact, "reads")] if isinstance(total.of, Field) else ()
        if rules and self.of_tool(tool).takes_context:
            yield _ToolTouch(_THE_RUN, None)
        if tool in self.sources:
            yield _ToolTouch(("results", tool), "adds")
        if is_own and self.phases and tool in self.phases.movers:
            yield _ToolTouch(_PHASE, None)
        elif self.enforces_phases and tool != DONE:
            # A sub-agent's call counts too: if it times out and runs on, the phase must not move.
            yield _ToolTouch(_PHASE, "reads")


def _conditions_of(rules: Sequence[Require]) -> list[Condition]:
    return [each for rule in rules for each in rule.conditions]


def _by_tool(
    things: Iterable[Any], tools_of: Callable[[Any], Iterable[str]]
) -> dict[str, list[Any]]:
    index = defaultdict(list)
    for thing in things:
        for name in tools_of(thing):
            index[name].append(thing)
    return dict(index)
