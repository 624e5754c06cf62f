"""Reads what a stack declares: where each middleware acts, and every way that a run can stop."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from inspect import iscoroutinefunction

import attrs

from ..limits.bounds import Bound
from ..middleware import Middleware, has_hook
from ..settings import choices
from .table import State, Table

_HOOKS = ("wrap", "wrap_model", "wrap_tool")


def as_stack(stack: Iterable[object]) -> tuple[Middleware, ...]:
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
        _check(each, [state.name for state in table.states])
        yield each
        yield from flatten(each.parts, table)


def _check(middleware: Middleware, transitions: list[str]) -> None:
    who, halts = f"middleware {middleware!r}", middleware.halts
    reasons = halts.values() if isinstance(halts, Mapping) else [halts]
    for field, value in [("on", middleware.on), *(("halts", each) for each in reasons)]:
        if isinstance(value, str):
            raise TypeError(f"{who}: {field} is a set of names; write {field} = {{{value!r}}}")
    for name in (*(middleware.on or ()), *(halts if isinstance(halts, Mapping) else ())):
        if name not in transitions and name != "start":
            raise ValueError(
                f"{who}: no transition is named {name!r}; {choices(name, transitions)}"
            )
    for hook in _HOOKS:
        if not iscoroutinefunction(getattr(middleware, hook)):
            raise TypeError(f"{who}: {hook} must be an `async def`")
    for name in (each for each in dir(middleware) if "wrap" in each and each not in _HOOKS):
        # Or it would never be called, and nobody would know.
        meant = get_close_matches(name, _HOOKS, 1, cutoff=0.75)
        if meant and name[0] != "_" and callable(getattr(middleware, name)):
            raise TypeError(f"{who}: {name} is not a hook; did you mean {meant[0]}?")
    if not all(isinstance(bound, Bound) for bound in middleware.bounds):
        raise TypeError(f"{who}: bounds is a list, such as [Bound('turns', 10, 'max_turns')]")


def wraps(middleware: Middleware, transition: str, table: Table) -> bool:
    on = middleware.on
    first = transition == table.states[0].name
    return has_hook(middleware, "wrap") and (
        on is None or transition in on or (first and "start" in on)
    )


def halts_of(middleware: Middleware, transition: str) -> Collection[str]:
    halts = middleware.halts
    return halts.get(transition, ()) if isinstance(halts, Mapping) else halts


@attrs.frozen
class Declared:
    """What is declared of one transition."""

    acting: list[Middleware]
    """Those with a hook that can run during it, outermost first."""
    asks: bool
    halts: list[str]
    pausing: list[Middleware]


def declared(
    state: State, table: Table, stack: Sequence[Middleware], bounds: Mapping[str, Bound]
) -> Declared:
    def acts(each: Middleware, asks: bool) -> bool:
        return (
            wraps(each, state.name, table)
            or (asks and has_hook(each, "wrap_model"))
            or (state.name == "dispatch" and has_hook(each, "wrap_tool"))
        )

    asks = state.asks or any(each.asks and acts(each, False) for each in stack)
    acting = [each for each in stack if acts(each, asks)]
    held = ["seconds"]
    held += ["turns"] if state.name == "call_model" else []
    held += ["tokens", "dollars"] if asks else []
    reasons = [bounds[quantity].reason for quantity in held if quantity in bounds]
    reasons += [reason for each in acting for reason in sorted(halts_of(each, state.name))]
    reasons += ["model_error"] if asks else []
    pausing = [each for each in acting if each.pauses and wraps(each, state.name, table)]
    return Declared(acting, asks, list(dict.fromkeys([*reasons, *state.halts])), pausing)
