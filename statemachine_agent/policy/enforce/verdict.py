"""Applies the rules to one call or answer."""

from __future__ import annotations

from collections.abc import Callable, Hashable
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
)
from ..language.functions import Wait
from ..language.rulebook import Rulebook
from ..language.toolbox import IN_DOUBT
from ..language.wording import advice
from .knowledge import Knowledge
from .sources import words_in


class Breach(NamedTuple):
    rule: Require
    advice: tuple[str, ...]
    """What to tell the model about each condition that does not hold."""
    asks: bool
    """Whether a person's approval would satisfy the rule."""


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
        self._name, self._arguments = call.name, book.toolbox.arguments(call)
        self._has_invalid_arguments = not isinstance(call.arguments, dict)
        self._answers: dict[Hashable, bool] = {}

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
        told = (advice(c, self._arguments, self._book.phases) for c in even_if_approved or lacking)
        return Breach(rule.written, tuple(told), asks=not even_if_approved)

    def _holds(self, condition: Condition, is_approved: bool) -> bool:
        known = self._known
        match condition:
            case Fact():
                return known.of(condition, self._arguments)[0] is True
            case Holds():
                return self._answer_of(condition)
            case Either(parts=parts):
                return any(self._holds(each, is_approved) for each in parts)
            case Both(parts=parts):
                return all(self._holds(each, is_approved) for each in parts)
            case Not(of=Fact() as fact):
                return known.of(fact, self._arguments)[0] is False
            case Not(of=phase):
                return known.phase != phase.name
            case Phase(name=name):
                return known.phase == name
            case From(argument=argument):
                value = self._arguments.get(argument)
                if self._has_invalid_arguments or value is IN_DOUBT:
                    return False
                fields = (
                    self._book.toolbox.field_names(self._name)
                    if isinstance(value, dict | list)
                    else None
                )
                return known.has_source_for(condition, words_in(value, fields))
        return is_approved

    def _answer_of(self, condition: Holds) -> bool:
        """A function is asked once for each call, however many rules have it."""
        if (asked := (id(condition.function), condition.facts)) not in self._answers:
            facts = {f.name: self._known.of(f, self._arguments)[1] for f in condition.facts}
            predicate = self._book.predicates[condition]
            self._answers[asked] = predicate.holds(
                facts, self._arguments, self._context, self._wait, self._name == DONE
            )
        return self._answers[asked]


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
