"""Reads what a stack of middleware declares, and refuses one that could not work."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from inspect import iscoroutinefunction

from ..limits.bounds import Bound
from ..middleware import Middleware
from ..settings import choices
from .table import Table

_HOOKS = ("wrap", "wrap_model", "wrap_tool")
LAST_TURN = "last turn"
"""The key, in a middleware's `halts`, of the reasons that it gives to `Run.halt_after_turn`."""


def has_hook(middleware: Middleware, hook: str) -> bool:
    """Whether the middleware overrides this method of `Middleware`."""
    method = getattr(middleware, hook)
    return getattr(method, "__func__", method) is not getattr(Middleware, hook)


def wraps(middleware: Middleware, transition: str, table: Table) -> bool:
    """Whether the middleware's `wrap` goes around this transition."""
    on = middleware.on
    is_first = transition == table.states[0].name
    return has_hook(middleware, "wrap") and (
        on is None or transition in on or (is_first and "start" in on)
    )


def halts_of(middleware: Middleware, transition: str) -> Collection[str]:
    """The reasons that the middleware may halt a run with, in this transition."""
    halts = middleware.halts
    return halts.get(transition, ()) if isinstance(halts, Mapping) else halts


def last_turn_halts(middleware: Middleware) -> Collection[str]:
    """The reasons that the middleware may give to `Run.halt_after_turn`."""
    return middleware.halts.get(LAST_TURN, ()) if isinstance(middleware.halts, Mapping) else ()


def as_stack(stack: Iterable[object]) -> tuple[Middleware, ...]:
    """What a user passed as `middleware=`, once each item is known to be a middleware."""
    if isinstance(stack, Middleware | type):
        raise TypeError(f"middleware= takes a list; write middleware=[{stack!r}]")
    members: list[Middleware] = []
    for each in stack:
        if isinstance(each, type):
            name = each.__name__
            raise TypeError(f"middleware {name} is a class; pass an instance: {name}(...)")
        if not isinstance(each, Middleware):
            raise TypeError(f"{each!r} is not a middleware; subclass Middleware, or use @wrap")
        members.append(each)
    return tuple(members)


def flatten(stack: Iterable[Middleware], table: Table) -> Iterator[Middleware]:
    """Each middleware and its parts, outermost first. Raises for one that could not work."""
    for each in as_stack(stack):
        _check_declarations(each, [state.name for state in table.states])
        _check_hooks(each)
        yield each
        yield from flatten(each.parts, table)


def _check_declarations(middleware: Middleware, transitions: list[str]) -> None:
    who, halts = f"middleware {middleware!r}", middleware.halts
    reasons = halts.values() if isinstance(halts, Mapping) else [halts]
    for field, value in [("on", middleware.on), *(("halts", each) for each in reasons)]:
        if isinstance(value, str):
            raise TypeError(f"{who}: {field} is a set of names; write {field} = {{{value!r}}}")
    halting_in = [name for name in halts if name != LAST_TURN] if isinstance(halts, Mapping) else []
    for name in (*(middleware.on or ()), *halting_in):
        if name not in transitions and name != "start":
            raise ValueError(
                f"{who}: no transition is named {name!r}; {choices(name, transitions)}"
            )
    if not all(isinstance(bound, Bound) for bound in middleware.bounds):
        raise TypeError(f"{who}: bounds is a list, such as [Bound('turns', 10, 'max_turns')]")


def _check_hooks(middleware: Middleware) -> None:
    who = f"middleware {middleware!r}"
    for hook in _HOOKS:
        if not iscoroutinefunction(getattr(middleware, hook)):
            raise TypeError(f"{who}: {hook} must be an `async def`")
    # A misspelled hook would never be called, and nothing would say so.
    for name in (each for each in dir(middleware) if "wrap" in each and each not in _HOOKS):
        meant = get_close_matches(name, _HOOKS, 1, cutoff=0.75)
        if meant and name[0] != "_" and callable(getattr(middleware, name)):
            raise TypeError(f"{who}: {name} is not a hook; did you mean {meant[0]}?")
