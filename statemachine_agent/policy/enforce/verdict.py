"""Applies the rules to one call or answer."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from itertools import product
from typing import Any, NamedTuple

from statemachine_agent import Context, ToolCall

from ..language.conditions import (
    DONE,
    Both,
    Condition,
    Either,
    Fact,
    From,
    Holds,
    Not,
    Phase,
    Require,
    facts_in,
    leaves,
)
from ..language.functions import Wait
from ..language.rulebook import Rulebook
from ..language.toolbox import IN_DOUBT
from ..language.wording import advice
from .knowledge import Knowledge
from .sources import words_in

_NOT_CHECKED = "The rule could not be checked."


class Breach(NamedTuple):
    rule: Require
    advice: tuple[str, ...]
    """What to tell the model about each condition that does not hold."""
    asks: bool
    """Whether a person's approval would satisfy the rule."""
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
    ) -> None:
        self._book, self._known, self._context, self._wait = book, known, context, wait
        self._call, self._name, self._arguments = call, call.name, book.toolbox.arguments(call)
        if call.name == DONE:
            self._arguments = call.arguments
        self._answers: dict[Hashable, bool] = {}
        self.errors: dict[int, tuple[Holds, Exception]] = {}
        """Each function that has raised an exception, by its `id`."""

    def breaches(self, is_approved: bool) -> list[Breach]:
        """Each rule that the call breaks, in the order of the policy."""
        every = (
            self._breach(rule, is_approved) for rule in self._book.rules_on.get(self._name, ())
        )
        return [each for each in every if each]

    def _breach(self, rule: Require, is_approved: bool) -> Breach | None:
        lacking: list[Condition] = []
        even_if_approved: list[Condition] = []
        for condition in rule.conditions:
            # As with Python's `and`, a function is not called once the rule has already failed.
            if even_if_approved and isinstance(condition, Holds):
                continue
            if not self._holds(condition, is_approved):
                lacking.append(condition)
                if not self._holds(condition, True):
                    even_if_approved.append(condition)
        if not lacking:
            return None
        lacking, asks = even_if_approved or lacking, not even_if_approved
        for each in leaves(*lacking):
            if isinstance(each, Holds) and (raised := self.errors.get(id(each.function))):
                return Breach(rule.written, (_NOT_CHECKED,), asks, raised[1])
        return Breach(rule.written, tuple(map(self._advice, lacking)), asks)

    def _advice(self, lacking: Condition) -> str:
        read = (fact for each in leaves(lacking) if isinstance(each, Holds) for fact in each.facts)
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
        return advice(lacking, self._arguments, self._book.phases)

    def _holds(self, condition: Condition, is_approved: bool) -> bool:
        known = self._known
        match condition:
            case Fact():
                return self._is(condition, True)
            case Holds():
                return self._answer_of(condition)
            case Either(parts=parts):
                return any(self._holds(each, is_approved) for each in parts)
            case Both(parts=parts):
                return all(self._holds(each, is_approved) for each in parts)
            case Not(of=Fact() as fact):
                return self._is(fact, False)
            case Not(of=phase):
                return known.phase != phase.name
            case Phase(name=name):
                return known.phase == name
            case From():
                return self._is_sourced(condition)
        return is_approved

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
        predicate, arguments = self._book.predicates[condition], self._arguments
        values = [[s.value for s in self._known.states_of(f, arguments)] for f in condition.facts]
        unnamed = self._call.arguments if isinstance(self._call.arguments, dict) else None
        for texts in product(*values):
            results = {fact.name: text for fact, text in zip(condition.facts, texts, strict=True)}
            if self._name == DONE:  # A typed answer is JSON text, as a result is.
                results = {**arguments, **results}
            if not predicate.holds(
                results, arguments, unnamed=unnamed, context=self._context, wait=self._wait
            ):
                return False
        return all(values)


def reason_of(breaches: list[Breach]) -> str:
    """What the model is told. Approval is not mentioned while something else is missing."""
    told = [each for each in breaches if not each.asks] or breaches
    return " ".join(dict.fromkeys(said for each in told for said in each.advice))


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
