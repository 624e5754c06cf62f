"""Reads an argument that is either a model or a spec."""

from __future__ import annotations

from statemachine_agent.core.values.model import Model


def as_model(given: object, who: str) -> Model:
    """Return a model as it is, or build the one that a spec names. `who` labels any error."""
    if isinstance(given, str):
        from .spec import from_spec  # It loads every adapter, which only a spec needs.

        return from_spec(given)
    if isinstance(given, type) or not isinstance(given, Model):
        raise TypeError(
            f"{who}: a model is an object with complete(request), or a spec such as "
            f"'anthropic:NAME', and {given!r} is not"
        )
    return given
