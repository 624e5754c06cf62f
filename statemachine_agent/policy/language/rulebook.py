"""A policy's rules, checked against an agent's tools and indexed by their names."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from inspect import iscoroutinefunction
from typing import Any, NamedTuple

from statemachine_agent import ToolCall
from statemachine_agent.core.judging import Touch
from statemachine_agent.core.settings import choices

from .conditions import (
    DONE,
    Condition,
    Confirmed,
    Fact,
    From,
    Holds,
    Joined,
    Not,
    Person,
    Phase,
    Require,
    changed,
    facts_in,
    functions_in,
    leaves,
)
from .functions import Predicate, ResultCheck
from .phase_machine import PhaseMachine
from .toolbox import IN_DOUBT, Toolbox, parameters
from .values import as_key, in_format

_PHASE, _THE_RUN = ("phase",), ("run",)
RESULT = "result"
"""The parameter in which a fact's `where` gets the tool's result."""


class _ToolTouch(NamedTuple):
    """A `Touch` of every call to one tool, before the call's key is known."""

    thing: Hashable
    way: str | None
    keyed_by: Fact | None = None
    """The fact whose `per` names the argument that is the key."""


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
        self.facts: dict[str, Fact] = {}
        self.predicates: dict[Holds, Predicate] = {}
        self.result_checks: dict[Fact, ResultCheck] = {}
        self.call_checks: dict[Fact, Predicate] = {}
        """Each fact's `where`."""
        self.rules = [self._bound_rule(each) for each in rules]
        self.rules_on = _by_tool(self.rules, lambda rule: rule.tools)
        self.set_by = _by_tool(self.facts.values(), lambda fact: fact.after)
        self.ended_by = _by_tool(self.facts.values(), lambda fact: fact.until)
        every = list(leaves(*(each for rule in self.rules for each in rule.conditions)))
        self.sources = {name for each in every if isinstance(each, From) for name in each.tools}
        self.reads_user = any(isinstance(each, From) and each.from_user for each in every)
        functions = [(rule, f) for rule in self.rules for f in functions_in(*rule.conditions)]
        self.with_functions = {name for rule, _ in functions for name in rule.tools}
        """The tools whose rules call a function of the user's."""
        self.with_context = {
            name
            for rule, each in functions
            if self.predicates[each].takes_context
            for name in rule.tools
        }
        """The tools whose rules call a function that takes a `Context`."""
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

    def _bound_rule(self, rule: Require) -> Require:
        if not isinstance(rule, Require):
            raise TypeError(f"a rule is a Require(...), not {rule!r}")
        try:
            tools = self.toolbox.names(each for each in rule.tools if each != DONE)
            tools += (DONE,) if DONE in rule.tools else ()
            facts = {each.name: self._bound_fact(each) for each in facts_in(*rule.conditions)}
            conditions = tuple(self._bound(each, tools, facts) for each in rule.conditions)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{rule!r}: {error}") from None
        bound: Require = changed(rule, tools=tools, conditions=conditions)
        return bound

    def _bound_fact(self, fact: Fact) -> Fact:
        names = self.toolbox.tool_names
        bound: Fact = changed(fact, after=names(fact.after), until=names(fact.until))
        if vars(known := self.facts.setdefault(fact.name, bound)) != vars(bound):
            raise ValueError(f"two different facts are named {fact.name!r}; rename one")
        if iscoroutinefunction(fact.key) or iscoroutinefunction(fact.where):
            raise TypeError("key= and where= must be plain functions, and not async ones")
        if fact.when and known is bound:
            self.result_checks[bound] = ResultCheck(fact.when, self._has_text_value(bound))
        if fact.where and known is bound:
            self.call_checks[bound] = self._bound_where(fact.where, bound)
        return known

    def _bound_where(self, function: Callable[..., object], fact: Fact) -> Predicate:
        predicate = Predicate(function, [RESULT] if self._has_text_value(fact) else [])
        if predicate.takes_context:
            raise TypeError("where= runs again whenever a history is read, so it gets no Context")
        for name, converter in predicate.parameters.items():
            if name != RESULT and converter.is_required:
                self._check_argument(fact.after, name, f"where= of {fact.name} takes")
        return predicate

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

    def _tools_of(self, fact: Fact) -> tuple[str, ...]:
        """The tools that set the fact, end it or need it."""
        needing = (
            t for rule in self.rules if fact in facts_in(*rule.conditions) for t in rule.tools
        )
        return *fact.after, *fact.until, *needing

    @cached_property
    def _formats_of_keys(self) -> dict[str, list[str]]:
        return {
            name: sorted(
                {f for t in self._tools_of(fact) for f in self.toolbox.formats(t, fact.per)}
            )
            for name, fact in self.facts.items()
            if fact.per
        }

    def _bound(self, given: Condition, tools: tuple[str, ...], facts: dict[str, Fact]) -> Any:
        match given:
            case Joined(parts=parts):
                return type(given)(*(self._bound(each, tools, facts) for each in parts))
            case Not(of=of):
                return Not(self._bound(of, tools, facts))
            case Fact(name=name, per=per):
                if per:
                    self._check_argument(tools, per, f"is the key of {name}")
                return facts[name]
            case Phase(name=name):
                if self.phases is None:
                    raise ValueError(f"it names the phase {name!r}, and the agent has no Phases")
                if name not in self.phases.phases:
                    raise ValueError(
                        f"no phase is named {name!r}; {choices(name, self.phases.phases)}"
                    )
            case From(argument=argument):
                self._check_argument(tools, argument, "From reads")
                return changed(given, tools=self.toolbox.names(given.tools))
            case Holds():
                return self._bound_function(given, tools, facts)
            case Person() if DONE in tools:
                raise ValueError(f"an answer cannot wait for {given}; require it of a tool instead")
            case Confirmed(ask=Holds() as ask):
                return changed(given, ask=self._bound_function(ask, tools, facts, writes=True))
        return given

    def _bound_function(
        self, given: Holds, tools: tuple[str, ...], facts: dict[str, Fact], writes: bool = False
    ) -> Holds:
        if self.toolbox.has_function(given.function):
            raise TypeError(
                f"{given} is a tool, and a condition is run; put several tools in a list, or "
                f"require Fact(name, after={given})"
            )
        texts = {name for name, fact in facts.items() if self._has_text_value(fact)}
        predicate = Predicate(given.function, texts, writes)
        # A parameter that has a default and matches nothing is taken for a setting, as in
        # `is_small(euros, limit=100)`. But if no parameter matches anything, that is a mistake.
        gets_input = predicate.takes_more or any(
            name in facts or self._is_argument(tools, name) for name in predicate.parameters
        )
        for name, converter in predicate.parameters.items():
            if name not in facts and (converter.is_required or not gets_input):
                reads = f"{given} takes, and the rule has no fact of that name"
                self._check_argument(tools, name, reads)
        read = tuple(facts[name] for name in predicate.parameters if name in facts)
        bound: Holds = changed(given, facts=read)
        self.predicates[bound] = predicate
        return bound

    def _has_text_value(self, fact: Fact) -> bool:
        return any(map(self.toolbox.returns_text, fact.after))

    def _is_argument(self, tools: Iterable[str], argument: str) -> bool:
        has_argument = self.toolbox.has_argument
        return any(argument == "answer" if t == DONE else has_argument(t, argument) for t in tools)

    def _check_argument(self, tools: Iterable[str], argument: str, needed_by: str) -> None:
        for name in tools:
            if name != DONE:
                self.toolbox.require_argument(name, argument, needed_by)
            elif argument != "answer":
                raise ValueError(
                    f"an answer has only 'answer', not {argument!r}, which {needed_by}"
                )

    def confirmations_of(self, tool: str) -> list[Confirmed]:
        every = leaves(*(each for rule in self.rules_on.get(tool, ()) for each in rule.conditions))
        return [each for each in every if isinstance(each, Confirmed)]

    def keys(self, fact: Fact, value: Any) -> list[Hashable] | None:
        """The keys that this value of the `per` argument stands for. None means unknown."""
        items = value if fact.each and isinstance(value, list) else [value]
        if any(each is None or each is IN_DOUBT for each in items):
            return None
        if formats := self._formats_of_keys.get(fact.name):
            items = in_format(items, formats)
        try:
            return list(dict.fromkeys(as_key(fact.key(e) if fact.key else e) for e in items))
        except Exception:
            return None

    def governs(self, tool: str, is_own: bool) -> bool:
        """Whether calls to the tool are judged, or their order is needed for judging others."""
        below = self.tools_by_sub_agent.get(tool, ())
        return bool(
            tool in self.rules_on
            or self.with_context
            or self._touches_of_tool(tool, is_own)
            or any(name in self.set_by or name in self.ended_by for name in below)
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
            # The keys that a sub-agent will use are not known yet. Those calls wait as they come.
            touches = [
                *self._direct(tool, is_own),
                *(each for each in below if each.keyed_by is None),
            ]
            if tool in self.toolbox.by_name:
                self._touches[tool, is_own] = touches
        return touches

    def _direct(self, tool: str, is_own: bool) -> Iterator[_ToolTouch]:
        def of_fact(fact: Fact, way: str | None) -> _ToolTouch:
            return _ToolTouch(fact.name, way, fact if fact.per else None)

        rules = self.rules_on.get(tool, ()) if is_own or tool != DONE else ()
        for leaf in leaves(*(each for rule in rules for each in rule.conditions)):
            match leaf.of if isinstance(leaf, Not) else leaf:
                case Fact() as fact:
                    yield of_fact(fact, "reads")
                case Phase():
                    yield _ToolTouch(_PHASE, "reads")
                case From(tools=sources):
                    below = (t for each in sources for t in self.tools_by_sub_agent.get(each, ()))
                    yield from (_ToolTouch(("results", t), "reads") for t in (*sources, *below))
        for fact in self.set_by.get(tool, ()):
            # Two calls may set a fact side by side, unless it matters which result is the newest.
            has_value = (
                fact.when or fact.where or any(fact in each.facts for each in self.predicates)
            )
            yield of_fact(fact, None if has_value else "sets")
        yield from (of_fact(fact, "ends") for fact in self.ended_by.get(tool, ()))
        if rules and tool in self.with_context:
            yield _ToolTouch(_THE_RUN, None)
        if tool in self.sources:
            yield _ToolTouch(("results", tool), "adds")
        if is_own and self.phases and tool in self.phases.movers:
            yield _ToolTouch(_PHASE, None)
        elif self.enforces_phases and tool != DONE:
            # A sub-agent's call counts too: if it times out and runs on, the phase must not move.
            yield _ToolTouch(_PHASE, "reads")


def _by_tool(
    things: Iterable[Any], tools_of: Callable[[Any], Iterable[str]]
) -> dict[str, list[Any]]:
    index = defaultdict(list)
    for thing in things:
        for name in tools_of(thing):
            index[name].append(thing)
    return dict(index)
