"""How a call changes a fact. A run and a proof both use these three functions."""

from __future__ import annotations

from .conditions import Fact

Truth = bool | None
"""A fact is true, false or, as None, unknown."""


def either(one: Truth, other: Truth) -> Truth:
    """What is known of a fact that may be either of these."""
    return one if one is other else None


def after_ending(was: Truth, status: str) -> Truth:
    """A fact after a call to one of its `until` tools has started, or has ended in this way."""
    return False if status == "ok" else either(was, False)


def after_setting(fact: Fact, was: Truth, status: str, passes: Truth) -> Truth:
    """A fact after a call to one of its `after` tools. `passes` is the verdict of its `when`."""
    if_failed = True if fact.even_if_failed else was
    if status == "failed":
        return if_failed
    if status == "ok":
        return passes if fact.when else True
    if status == "given":  # The tool was not entered, and yet the model was told that it succeeded.
        return either(was, passes if fact.when else True)
    return None if fact.when else either(True, if_failed)
