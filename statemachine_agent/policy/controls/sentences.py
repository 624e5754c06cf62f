"""Conditions as sentences for a reviewer. Unlike a diagram's labels, they spell each fact out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from ..language.amounts import Arg, Compare, Field, Total, totals_in
from ..language.conditions import (
    Condition,
    Confirmed,
    Fact,
    From,
    Holds,
    Not,
    Person,
    Phase,
    Some,
    facts_in,
    given_name,
    leaves,
)
from ..language.wording import comparison, docstring_of

_PERIODS = {"hour": "each hour", "day": "each day", "month": "each month"}


def sentence(condition: Condition, span: str) -> str:
    """What must be so for a condition that is not made of others to hold.

    `span` says what a fact, or a total without a store, covers, as in "this conversation".
    """
    match condition:
        case Fact():
            return f"{_has_happened(condition, _for_its_key(condition, 'this'))}."
        case Some(fact=fact):
            return f"{_has_happened(fact, f' for at least one {fact.per}')}."
        case Not(of=Fact() as fact):
            return f"In {span}, {_has_not_happened(fact, _for_its_key(fact, 'this'))}"
        case Not(of=Some(fact=fact)):
            return f"In {span}, {_has_not_happened(fact, f' for any {fact.per}')}"
        case Phase(name=name):
            return f"The work is in the phase {name}."
        case Not(of=phase):
            return f"The work is not in the phase {phase.name}."
        case Compare(subject=Total() as total):
            return f"With this call, {_total_in_words(total, span)} is {comparison(condition)}."
        case Compare(subject=Arg() | Field() as value):
            return f"The {_name_and_origin(value)} is {comparison(condition)}."
        case From(argument=argument):
            sources = ["the user has written it"] if condition.from_user else []
            sources += [f"{_one_of(condition.tools)} has returned it"] if condition.tools else []
            return f"The {argument} is not made up: {', or '.join(sources)}. A default passes too."
        case Holds(function=function):
            return docstring_of(function) or f"The check {condition} passes. It has no description."
        case Confirmed():
            return "The user has said yes to this very call."
    assert isinstance(condition, Person)
    who = f"A person with the role {condition.role}" if condition.role else "A member of staff"
    return f"{who} has approved this very call."


def functions_behind(*conditions: Condition) -> list[str]:
    """The names of the user's functions that decide whether these conditions hold."""

    def every() -> Iterator[tuple[object, str]]:
        """Each function, with the words for it if it has no name."""
        for each in leaves(*conditions):
            if isinstance(each, Holds):
                yield each.function, "a check with no name"
            elif isinstance(each, From):
                yield each.key, f"how {each.argument} is compared"
            elif isinstance(each, Confirmed):
                yield each.ask is not None and each.ask.function, "how the question is written"
                yield each.is_yes, "what counts as a yes"
        for fact in facts_in(*conditions):
            yield from ((check, f'what sets "{fact}"') for check in (fact.when, fact.where))
            yield fact.key, f"how {fact.per} is compared"
        for total in totals_in(*conditions):
            yield total.key, f"how {total.per} is compared"
            yield total.account, f'whose "{total}" it is'

    named = ((given_name(function), words) for function, words in every() if function)
    return list(dict.fromkeys(words if name == "<lambda>" else name for name, words in named))


def _for_its_key(fact: Fact, which: str) -> str:
    return f" for {'each' if fact.each else which} {fact.per}" if fact.per else ""


def _has_happened(fact: Fact, key: str) -> str:
    did = "has been called" if fact.even_if_failed else "has succeeded"
    since = f", and {_one_of(fact.until)} has not been called for it since" if fact.until else ""
    since = since if fact.per else since.replace(" for it", "")
    checked = _last_result(fact, "and", "passed")
    return f"{_one_of(fact.after)} {did}{key}{_counted_if(fact)}{since}{checked}"


def _has_not_happened(fact: Fact, key: str) -> str:
    did = "has not been called" if fact.even_if_failed else "has not succeeded"
    undone = f", or else {_one_of(fact.until)} has succeeded since" if fact.until else ""
    checked = _last_result(fact, "or", "failed")
    return f"{_one_of(fact.after)} {did}{key}{_counted_if(fact)}{undone}{checked}."


def _counted_if(fact: Fact) -> str:
    return f" (only counting it if: {_check(fact.where)})" if fact.where else ""


def _last_result(fact: Fact, joint: str, verb: str) -> str:
    return f", {joint} its last result {verb} this check: {_check(fact.when)}" if fact.when else ""


def _check(function: Any) -> str:
    return (docstring_of(function) or given_name(function)).rstrip(".")


def _name_and_origin(value: Arg | Field) -> str:
    if isinstance(value, Arg):
        return f"call's {value.name}"
    fact = value.fact
    if len(fact.after) > 1:
        return f"{value.name} of the {fact}{_for_its_key(fact, 'this')}, as a tool last gave it,"
    return f"{value.name} that {fact.after[0]} last gave{_for_its_key(fact, 'this')}"


def _total_in_words(total: Total, span: str) -> str:
    tools = " and ".join(total.tools)
    words = f"the number of calls to {tools}"
    if isinstance(total.of, Field):
        words = f"the sum over all calls to {tools} of the {total.of.name} of their {total.of.fact}"
    elif total.of:
        words = f"the sum of {total.of.name} over all calls to {tools}"
    words += f" for this {total.per}" if total.per else ""
    words += " for this account" if total.account else ""
    words += ", in all conversations" if total.store else f", in {span}"
    return words + (f", counted afresh {_PERIODS[total.period]} (UTC)," if total.period else ",")


def _one_of(tools: Iterable[str]) -> str:
    *others, last = tools
    return f"{', '.join(others)} or {last}" if others else last
