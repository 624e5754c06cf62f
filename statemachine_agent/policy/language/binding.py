"""Checks each rule against an agent's tools, and copies it with the tools given by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from fractions import Fraction
from inspect import iscoroutinefunction
from typing import Any

from statemachine_agent.core.settings import choices

from .amounts import Arg, Compare, Field, Total
from .conditions import (
    DONE,
    EVERY_TOOL,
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
    Some,
    changed,
    plain_leaves,
)
from .functions import Predicate, ResultCheck
from .phase_machine import PhaseMachine
from .toolbox import ANY_FIELD, Toolbox
from .values import written_out

RESULT = "result"
"""The parameter in which a fact's `where` gets the tool's result."""

_Facts = dict[str, Fact | Some]
"""What the functions of one rule may read, by name."""
_Tools = tuple[str, ...]
_JSON_TYPES: dict[type, str] = {Fraction: "number", str: "string", tuple: "boolean"}


class Binder:
    """Binds rules one by one, and collects their facts, totals and functions."""

    def __init__(self, toolbox: Toolbox, phases: PhaseMachine | None) -> None:
        self.toolbox, self.phases = toolbox, phases
        self.facts: dict[str, Fact] = {}
        self.totals: dict[str, Total] = {}
        self.predicates: dict[Holds, Predicate] = {}
        self.result_checks: dict[Fact, ResultCheck] = {}
        self.call_checks: dict[Fact, Predicate] = {}
        """Each fact's `where`."""
        self.with_values: set[Fact] = set()
        """The facts whose results are read, so that it matters which one is the newest."""

    def bound_rule(self, rule: Require) -> Require:
        """Raises `TypeError` or `ValueError` for a mistake, and names the rule."""
        if not isinstance(rule, Require):
            raise TypeError(f"a rule is a Require(...), not {rule!r}")
        try:
            tools = self.toolbox.names(
                each for each in rule.tools if each not in (DONE, EVERY_TOOL)
            )
            if EVERY_TOOL in rule.tools:
                tools = tuple(name for name in self.toolbox.by_name if name != DONE)
            tools += (DONE,) if DONE in rule.tools else ()
            facts = self._facts_of(rule)
            conditions = tuple(self._bound(each, tools, facts) for each in rule.conditions)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{rule!r}: {error}") from None
        bound: Require = changed(rule, tools=tools, conditions=conditions)
        return bound

    def _facts_of(self, rule: Require) -> _Facts:
        facts: _Facts = {}
        for each in plain_leaves(*rule.conditions):
            if isinstance(each, Fact | Some):
                is_some = isinstance(each, Some)
                fact = self._bound_fact(each.fact if isinstance(each, Some) else each)
                known = facts.setdefault(fact.name, Some(fact) if is_some else fact)
                if isinstance(known, Some) != is_some:
                    raise ValueError(f"it has both {fact} and Some({fact}); make two rules of it")
        return facts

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

    def _bound(self, given: Condition, tools: _Tools, facts: _Facts) -> Any:
        match given:
            case Joined(parts=parts):
                return type(given)(*(self._bound(each, tools, facts) for each in parts))
            case Not(of=of):
                return Not(self._bound(of, tools, facts))
            case Fact(name=name, per=per):
                if per:
                    self._check_argument(tools, per, f"is the key of {name}")
                return facts[name]
            case Some(name=name):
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
            case Compare(subject=Total() as total):
                return changed(given, subject=self._bound_total(total, tools))
            case Compare(subject=Arg() | Field() as value):
                return changed(given, subject=self._bound_value(value, tools, given.values))
            case Holds():
                return self._bound_function(given, tools, facts)
            case Person() if DONE in tools:
                raise ValueError(f"an answer cannot wait for {given}; require it of a tool instead")
            case Confirmed(ask=Holds() as ask):
                return changed(given, ask=self._bound_function(ask, tools, facts, writes=True))
        return given

    def _bound_total(self, total: Total, ruled: _Tools) -> Total:
        if total.store and DONE in ruled:
            raise ValueError(f"an answer cannot be judged by the stored total {total}")
        tools = self.toolbox.tool_names(total.tools)
        if total.per:
            self._check_argument((*tools, *ruled), total.per, f"is the key of {total}")
        of = total.of and self._bound_value(total.of, tools, [Fraction(1)])
        bound: Total = changed(total, tools=tools, of=of)
        known = self.totals.setdefault(total.name, bound)
        if vars(known) | {"of": repr(known.of)} != vars(bound) | {"of": repr(of)}:
            raise ValueError(f"two different totals are named {total.name!r}; rename one")
        return known

    def _bound_value(self, value: Arg | Field, tools: _Tools, like: Iterable[Any]) -> Arg | Field:
        """`like` are the values that it will be compared with."""
        if isinstance(value, Arg):
            self._check_argument(tools, value.name, "it compares or adds up")
            for tool in tools:
                self._check_type(tool, value.name, like)
            return value
        self.with_values.add(fact := self._bound_fact(value.fact))
        if fact.per:
            self._check_argument(tools, fact.per, f"is the key of {fact}")
        records = [self.toolbox.result_fields(tool) or {ANY_FIELD: Any} for tool in fact.after]
        if not any(value.name in each or ANY_FIELD in each for each in records):
            problem = f"the result of {fact.after[0]} has no field {value.name!r}"
            raise ValueError(f"{problem}; {choices(value.name, records[0])}")
        is_decimal = any("Decimal" in str(each.get(value.name)) for each in records)
        bound: Field = changed(value, fact=fact, _is_decimal=is_decimal)
        return bound

    def _check_type(self, tool: str, argument: str, like: Iterable[Any]) -> None:
        kinds = {"string"} if tool == DONE else self.toolbox.kinds(tool, argument)
        if "integer" in kinds or "decimal" in self.toolbox.formats(tool, argument):
            kinds.add("number")
        for each in like if kinds else ():
            if _JSON_TYPES[type(each)] not in kinds:
                raise TypeError(
                    f"the argument {argument!r} of {tool} is of type {' or '.join(sorted(kinds))}"
                    f", and can never be a value such as {written_out(each)}"
                )

    def _bound_function(
        self, given: Holds, tools: _Tools, facts: _Facts, writes: bool = False
    ) -> Holds:
        if self.toolbox.has_function(given.function):
            raise TypeError(
                f"{given} is a tool, and a condition is run; put several tools in a list, or "
                f"require Fact(name, after={given})"
            )
        texts = {name for name in facts if self._has_text_value(self.facts[name])}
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
        self.with_values |= {self.facts[each.name] for each in read}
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
