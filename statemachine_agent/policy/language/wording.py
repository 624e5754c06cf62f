"""Conditions in words: short for a diagram, and as advice for a model that was refused."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterable, Mapping
from typing import Any

from statemachine_agent.core.printable import head_and_tail

from .amounts import Arg, Compare, Field, Total
from .conditions import (
    USER,
    Approved,
    Both,
    Condition,
    Confirmed,
    Either,
    Fact,
    From,
    Holds,
    Joined,
    Not,
    Phase,
    Some,
)
from .phase_machine import PhaseMachine
from .values import written_out


def label(condition: Condition) -> str:
    match condition:
        case Fact(name=name, per=per):
            return f"{name} ({'each' if condition.each else 'this'} {per})" if per else name
        case Some(fact=fact):
            return f"{fact} (some {fact.per})"
        case Not(of=Some(fact=fact)):
            return f"{fact} for no {fact.per}"
        case Compare(subject=Total() as total):
            return f"{total} ({_scope_of(total)}) is {comparison(condition)}"
        case Compare(subject=subject):
            return f"{_value_in_words(subject)} is {comparison(condition)}"
        case Phase(name=name):
            return f"in {name}"
        case Not(of=of):
            return f"not {label(of)}"
        case From():
            sources = ["the user" if each is USER else each for each in condition._sources]
            key = f", by {Holds(condition.key)}" if condition.key else ""
            return f'"{condition.argument}" is from {_any_of(sources)}{key}'
        case Holds():
            return repr(condition)
        case Joined(parts=parts):
            shown = (f"({label(p)})" if isinstance(p, Joined) else label(p) for p in parts)
            return (", or " if isinstance(condition, Either) else " and ").join(shown)
        case Confirmed():
            return "the user confirms"
        case Approved(role=role) if role:
            return f"{role} approves"
    return "a person approves"


def advice(lacking: Condition, arguments: Mapping[str, Any], phases: PhaseMachine | None) -> str:
    """What is missing, and which tool would supply it."""
    match lacking:
        case Fact(per=per, after=after):
            this = f" for {per} {_shown(arguments.get(per))}" if per else ""
            passes = ", with a result that passes its check" if lacking.when else ""
            passes = passes or (", in a way that passes its check" if lacking.where else "")
            later = f" It does not last past {_any_of(lacking.until)}." if lacking.until else ""
            return f'"{lacking}" must hold{this}: call {_any_of(after)} first{passes}.{later}'
        case Not(of=Fact() as fact):
            ends = f" A successful call to {_any_of(fact.until)} ends it." if fact.until else ""
            return f'"{fact}" must not hold, and {_any_of(fact.after)} may have set it.{ends}'
        case Some(fact=fact):
            return f'"{fact}" must hold for some {fact.per}: call {_any_of(fact.after)} first.'
        case Not(of=Some(fact=fact)):
            ends = f" Call {_any_of(fact.until)} for each one." if fact.until else ""
            return f'"{fact}" must not hold for any {fact.per}, and may hold for some.{ends}'
        case Compare(subject=Total() as total):
            return f'With this call, "{total}" ({_scope_of(total)}) must be {comparison(lacking)}.'
        case Compare(subject=subject):
            return f"{_value_in_words(subject)} must be {comparison(lacking)}."
        case Phase(name=name):
            ways = phases.tools_leading_to(name) if phases else []
            how = f", which {_any_of(ways)} leads to" if ways else ""
            return f"The run must be in the phase {name}{how}."
        case Not(of=phase):
            return f"The run must not be in the phase {phase}."
        case From(argument=argument):
            sources = ["the user has written"] if lacking.from_user else []
            sources += [f"{_any_of(lacking.tools)} has returned"] if lacking.tools else []
            return f'"{argument}" must be a value that {" or that ".join(sources)}.'
        case Holds(function=function):
            return docstring_of(function) or f"The check {lacking} must pass."
        case Either(parts=parts):
            return "Either: " + " Or: ".join(advice(each, arguments, phases) for each in parts)
        case Both(parts=parts):
            return " ".join(advice(each, arguments, phases) for each in parts)
        case Confirmed():
            return "The user must confirm it."
        case Approved(role=role) if role:
            return f"A person with the role {role} must approve it."
    return "A person must approve it."


def docstring_of(function: object) -> str:
    inner: Any = getattr(function, "func", function)
    doc = (not inspect.isroutine(inner) and inner.__call__.__doc__) or inner.__doc__ or ""
    return " ".join(doc.split())


def comparison(condition: Compare) -> str:
    """Such as "at most 3,000", or '"pending" or "open"'."""
    values = _any_of(written_out(each, ",") for each in condition.values)
    return values if condition.how == "is_in" else f"{condition.how.replace('_', ' ')} {values}"


def _value_in_words(value: Arg | Field | Total) -> str:
    return f'"{value.name}"' + (f" of {value.fact}" if isinstance(value, Field) else "")


def _scope_of(total: Total) -> str:
    words = [f"the sum of {_value_in_words(total.of)}" if total.of else "the number of calls"]
    words += [f"for this {total.per}"] if total.per else []
    words += ["for this account"] if total.account else []
    words += [f"this {total.period}".replace("this day", "today")] if total.period else []
    return ", ".join([*words, "in all conversations" if total.store else "in this conversation"])


def how_it_is_set(fact: Fact) -> str:
    when = f" if {Holds(fact.when)}" if fact.when else ""
    where = f" where {Holds(fact.where)}" if fact.where else ""
    return f"sets{where}{when}" + (", even if it fails" if fact.even_if_failed else "")


def _any_of(names: Iterable[str]) -> str:
    return " or ".join(names)


def _shown(value: object) -> str:
    return head_and_tail(json.dumps(value, ensure_ascii=False, default=str), 80)
