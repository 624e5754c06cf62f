"""Applies the rules to one call or answer."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Iterator, Mapping
from fractions import Fraction
from itertools import product
from typing import Any, NamedTuple

from statemachine_agent import Context, ToolCall
from statemachine_agent.core.values.story import Need

from ..language.amounts import Arg, Compare, Field, Total
from ..language.conditions import (
    DONE,
    Both,
    Condition,
    Confirmed,
    Either,
    Fact,
    From,
    Holds,
    Not,
    Person,
    Phase,
    Require,
    Some,
    facts_in,
    functions_in,
    leaves,
)
from ..language.functions import NOT_CALLED, Wait
from ..language.rulebook import Rulebook
from ..language.toolbox import IN_DOUBT
from ..language.values import key_as_text
from ..language.wording import advice
from .knowledge import Knowledge
from .sources import words_in

NOT_CHECKED = "The rule could not be checked."

_Missing = list[tuple[Person, ...]]
"""What a condition lacks: from each tuple, the decision of one person. It is empty if it holds."""
_NOBODY_CAN_HELP: _Missing = [()]


class Breach(NamedTuple):
    rule: Require
    advice: tuple[str, ...]
    """What to tell the model about each condition that does not hold."""
    needs: tuple[Need, ...]
    """The decisions that would satisfy the rule, if any would."""
    error: Exception | None = None
    """What one of its functions raised, if the rule is broken for that reason."""


class Verdict:
    """The rules, applied to one call at one moment. It may be used on any thread."""

    def __init__(
        self,
        book: Rulebook,
        known: Knowledge,
        call: ToolCall,
        context: Callable[[], Context[Any]],
        wait: Wait,
        roles: frozenset[str],
        stored: Mapping[str, Fraction],
        confirmed: frozenset[str] | None = None,
    ) -> None:
        """`stored` has what the totals of a store came to. Others are read from the transcript."""
        self._roles, self._stored, self._confirmed = roles, stored, confirmed
        self.bounds_met: dict[Total, Fraction] = {}
        """For each total, the lowest bound that an enforced rule has found it to be within."""
        self._is_enforcing = True
        self._book, self._known, self._context, self._wait = book, known, context, wait
        self._call, self._name, self._arguments = call, call.name, book.toolbox.arguments(call)
        if call.name == DONE:
            self._arguments = call.arguments
        self._answers: dict[Hashable, bool] = {}
        self.errors: dict[int, tuple[Holds, Exception]] = {}
        """Each function that has raised an exception, by its `id`."""

    def breaches(self) -> list[Breach]:
        """Each rule that the call breaks, in the order of the policy."""
        return list(filter(None, map(self._breach, self._book.of_tool(self._name).rules)))

    def _breach(self, rule: Require) -> Breach | None:
        self._is_enforcing = rule.enforce
        lacking: list[Condition] = []
        even_if_approved: list[Condition] = []
        people: _Missing = []
        for condition in rule.conditions:
            # As with Python's `and`, a function is not called once the rule has already failed.
            if even_if_approved and isinstance(condition, Holds):
                continue
            if (missing := self._missing(condition)) is _NOBODY_CAN_HELP:
                even_if_approved.append(condition)
            elif missing:
                lacking.append(condition)
                people += missing
        if not (lacking := even_if_approved or lacking):
            return None
        needs = () if even_if_approved else self._needs(rule, people)
        keys = (each.key for each in leaves(*lacking) if isinstance(each, From))
        for function in (*(each.function for each in functions_in(*lacking)), *keys):
            if raised := self.errors.get(id(function)):
                return Breach(rule.written, (NOT_CHECKED,), needs, raised[1])
        return Breach(rule.written, tuple(map(self._advice, lacking)), needs)

    def _needs(self, rule: Require, people: _Missing) -> tuple[Need, ...]:
        """Nobody is asked, if the question to the user cannot be written."""
        needs, given = [], self._call.arguments
        defaults = tuple(
            (name, json.dumps(value, ensure_ascii=False, default=str))
            for name, value in self._arguments.items()
            if name not in given and value is not IN_DOUBT
        )
        for any_of in people:
            asks = [e.ask for e in any_of if isinstance(e, Confirmed) and e.ask is not None]
            if not all(texts := list(map(self._question, asks))):
                return ()
            roles = tuple(dict.fromkeys(each.role for each in any_of))
            needs.append(Need(roles, "\n".join(texts), str(rule.written), defaults))
        return tuple(needs)

    def _has_decided(self, person: Person) -> bool:
        """A yes counts only while the question is the same. A price may change during the wait."""
        if not Need((person.role,)).is_met_by(self._roles):
            return False
        if not isinstance(person, Confirmed) or person.ask is None or self._confirmed is None:
            return True
        lines = self._question(person.ask).splitlines()
        return bool(lines) and self._confirmed.issuperset(lines)

    def _question(self, ask: Holds) -> str:
        try:
            texts = list(self._calls_to(ask))
            if not texts or any(each is NOT_CALLED for each in texts):
                raise ValueError("a value that it takes is missing, or is not of its type")
            if wrong := [each for each in texts if not (isinstance(each, str) and each.strip())]:
                raise TypeError(f"it must return the question as text, not {wrong[0]!r}")
        except Exception as error:
            self.errors[id(ask.function)] = ask, error
            return ""
        return "\n".join(dict.fromkeys(map(str, texts)))

    def _advice(self, lacking: Condition) -> str:
        read = [f for each in leaves(lacking) for f in each.facts if isinstance(f, Fact)]
        # A cut result still sets a fact that has no check. Only a function then lacks its value.
        states = [(f, s) for f in read for s in self._known.states_of(f, self._arguments)]
        for fact in facts_in(lacking):
            if fact.each and self._arguments.get(fact.per or "") == []:
                return f"{fact.per} must not be empty."
            states += [
                (fact, s) for s in self._known.states_of(fact, self._arguments) if not s.truth
            ]
        for fact, state in states:
            if state.cut_by:
                return (
                    f"The result of {' or '.join(fact.after)} was cut by {state.cut_by}, so the "
                    f'rule on "{fact}" cannot be checked. Get a shorter result.'
                )
        if isinstance(lacking, Compare) and read and not all(s.truth for _, s in states):
            lacking = read[0]  # The model must first get the result that has the field.
        said = advice(lacking, self._arguments, self._book.phases)
        return f"{said} It is text, and not a number." if self._compares_text(lacking) else said

    def _compares_text(self, condition: Condition) -> bool:
        if not isinstance(condition, Compare) or isinstance(condition.subject, Total):
            return False
        values = self._known.values_of(condition.subject, self._name, self._arguments)
        return condition.how != "is_in" and any(isinstance(each, str) for each in values)

    def _missing(self, condition: Condition) -> _Missing:
        missing: _Missing = []
        match condition:
            case Person():
                return [] if self._has_decided(condition) else [(condition,)]
            case Both(parts=parts):
                for each in parts:
                    if (more := self._missing(each)) is _NOBODY_CAN_HELP:
                        return more
                    missing += more
                return missing
            case Either(parts=parts):
                missing = _NOBODY_CAN_HELP
                for each in parts:
                    if not (other := self._missing(each)):
                        return other
                    if other is not _NOBODY_CAN_HELP:
                        missing = [one + another for one, another in product(missing, other)]
                return missing
        return missing if self._holds(condition) else _NOBODY_CAN_HELP

    def _holds(self, condition: Condition) -> bool:
        match condition:
            case Fact():
                return self._is(condition, True)
            case Holds():
                return self._answer_of(condition)
            case Not(of=Fact() as fact):
                return self._is(fact, False)
            case Some(fact=fact):
                return any(state.truth for _, state in self._known.every_state_of(fact))
            case Not(of=Some(fact=fact)):
                return next(self._known.every_state_of(fact), None) is None
            case Compare(subject=Total() as total):
                return self._is_within(total, condition.bound)
            case Compare(subject=Arg() | Field() as value):
                values = self._known.values_of(value, self._name, self._arguments)
                return all(map(condition.is_met_by, values))
            case Not(of=phase):
                return self._known.phase != phase.name
            case Phase(name=name):
                return self._known.phase == name
        assert isinstance(condition, From)
        try:
            return self._is_sourced(condition)
        except Exception as error:
            if condition.key is None:
                raise
            self.errors[id(condition.key)] = Holds(condition.key), error
            return False

    def _is_within(self, total: Total, bound: Fraction) -> bool:
        key = self._book.key_of_total(total, self._arguments)
        amount = self._known.amount_of(total, self._name, self._arguments)
        before = self._stored.get(total.name, self._known.sums.of(total, key))
        if key is None or amount is None or before is None or not 0 <= amount <= bound - before:
            return False
        if self._is_enforcing:
            self.bounds_met[total] = min(bound, self.bounds_met.get(total, bound))
        return True

    def _is(self, fact: Fact, wanted: bool) -> bool:
        states = self._known.states_of(fact, self._arguments)
        return bool(states) and all(each.truth is wanted for each in states)

    def _is_sourced(self, condition: From) -> bool:
        toolbox, argument = self._book.toolbox, condition.argument
        if toolbox.is_left_at_default(self._call, argument):
            return True
        if not isinstance(self._call.arguments, dict):
            return False
        # The user may have written a value in the form that the tool gets, or in the model's.
        for value in (self._arguments.get(argument, IN_DOUBT), self._call.arguments[argument]):
            fields = toolbox.field_names(self._name) if isinstance(value, dict | list) else None
            words = words_in(value, fields)
            if value is not IN_DOUBT and self._known.has_source_for(condition, words):
                return True
        return False

    def _answer_of(self, condition: Holds) -> bool:
        """A function is asked once for each call, however many rules have it."""
        if (asked := (id(condition.function), condition.facts)) not in self._answers:
            try:
                self._answers[asked] = self._ask(condition)
            except Exception as error:
                self._answers[asked] = False
                self.errors[id(condition.function)] = condition, error
        return self._answers[asked]

    def _ask(self, condition: Holds) -> bool:
        """With a list of keys, the function must hold for the fact of each one."""
        holds = False
        for verdict in self._calls_to(condition):
            if not (holds := verdict is not NOT_CALLED and bool(verdict)):
                break
        return holds

    def _calls_to(self, function: Holds) -> Iterator[object]:
        """Call a function once for each key of the facts that it reads."""
        predicate, arguments = self._book.predicates[function], self._arguments
        values = list(map(self._values_of, function.facts))
        unnamed = self._call.arguments if isinstance(self._call.arguments, dict) else None
        for texts in product(*values):
            results = {fact.name: text for fact, text in zip(function.facts, texts, strict=True)}
            if self._name == DONE:  # A typed answer is JSON text, as a result is.
                results = {**arguments, **results}
            yield predicate.call(
                results, arguments, unnamed=unnamed, context=self._context, wait=self._wait
            )

    def _values_of(self, fact: Fact | Some) -> list[Any]:
        """A fact's result for each of the call's keys. `Some` gives one dict, of all its keys."""
        if isinstance(fact, Fact):
            return [each.value for each in self._known.states_of(fact, self._arguments)]
        every = self._known.every_state_of(fact.fact)
        texts = {key_as_text(key): state.value for key, state in every if state.truth}
        return [dict(reversed(texts.items()))] if texts and None not in texts.values() else []


def reason_of(breaches: list[Breach]) -> str:
    """What the model is told. Approval is not mentioned while something else is missing."""
    told = [each for each in breaches if not each.needs] or breaches
    return " ".join(dict.fromkeys(said for each in told for said in each.advice))


def needs_of(breaches: list[Breach]) -> tuple[Need, ...]:
    """The decisions that would satisfy all these rules; or none, if one of them needs more."""
    if not all(each.needs for each in breaches):
        return ()
    return tuple(need for each in breaches for need in each.needs)


def out_of_phase(book: Rulebook, known: Knowledge, tool: str) -> tuple[str, str] | None:
    """The rule and the reason, if the phases do not allow the run's own call to this tool."""
    if not (book.enforces_phases and (phases := book.phases)):
        return None
    if not phases.offers(known.phase, tool):
        others = " or ".join(name for name in phases.phases if phases.offers(name, tool))
        where = f"It is one of the phase {others}." if others else "It is in no phase."
        moves = " or ".join(phases.moves[known.phase])
        reason = f"{tool} is no tool of the phase {known.phase}. {where}"
        return f"phase {known.phase}", reason + (f" To move on, call {moves}." if moves else "")
    dest = phases.moves[known.phase].get(tool)
    if dest and (most := phases.phases[dest].at_most) and known.entries.get(dest, 0) >= most:
        reason = f"The run may enter the phase {dest} only {most} time{'s' * (most > 1)}, and has."
        return f"phase {dest}, at_most={most}", reason
    return None
