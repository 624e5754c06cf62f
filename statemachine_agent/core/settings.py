"""Checks on what a user's code passes in, each with an error that says how to mend it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from difflib import get_close_matches


def choices(wrong: str, right: Iterable[str]) -> str:
    """The end of an error about a misspelled name: the closest right name, or all of them."""
    names = list(right)
    if close := get_close_matches(wrong, names, 1):
        return f"did you mean {close[0]!r}?"
    return f"choose from: {', '.join(names)}" if names else "there are none"


def check_amount(name: str, amount: object, *, whole: bool = False, least: float = 0) -> None:
    """Refuse a setting that is not a finite number of `least` or more."""
    kind = "a whole number" if whole else "a number"
    if isinstance(amount, bool) or not isinstance(amount, int if whole else (int, float)):
        raise TypeError(f"{name} must be {kind}, not {amount!r}")
    if not least <= amount < math.inf:
        raise ValueError(f"{name} must be {kind} of {least} or more, not {amount!r}")


def check_options(who: str, given: Iterable[str], known: type) -> None:
    """Refuse a keyword that the `TypedDict` `known` lacks."""
    for name in given:
        if name not in known.__annotations__:
            raise TypeError(f"{who} has no option {name!r}; {choices(name, known.__annotations__)}")
