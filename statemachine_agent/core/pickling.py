"""What lets an agent or a run be pickled, as task queues and process pools do."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from importlib import import_module
from operator import attrgetter
from typing import Any

import attrs

_is_checking: ContextVar[bool] = ContextVar("is_checking", default=False)


def unpickle(value: Any, state: dict[str, Any]) -> None:
    """A `__setstate__` that gives their defaults to the fields which an older release lacked."""
    for field in attrs.fields(type(value)):
        is_new_factory = field.name not in state and hasattr(field.default, "factory")
        value.__dict__[field.name] = field.default.factory() if is_new_factory else field.default
    value.__dict__.update(state)


def check_parts(parts: Iterable[tuple[str, object]]) -> None:
    """Raise a `TypeError` that names the first part which no pickler could take."""
    import cloudpickle

    if _is_checking.get():
        return  # A part refers to an agent, whose own parts are covered by the check under way.
    token = _is_checking.set(True)
    try:
        for name, part in parts:
            try:
                cloudpickle.dumps(part)
            except (TypeError, AttributeError, RuntimeError, pickle.PicklingError) as error:
                raise TypeError(part_refused(name, "pickled", error)) from error
    finally:
        _is_checking.reset(token)


def part_refused(name: str, verb: str, error: Exception) -> str:
    return (
        f"the agent cannot be {verb}, because {name} cannot: {error}; "
        "build the agent in the process that runs it"
    )


class Decorated:
    """Lets a decorated function be pickled.

    Pickle finds a function by its name. But after `@tool def add`, the name `add` is the `Tool`.
    So the pickle refers to an `attribute` of that object instead, such as `add.function`.
    """

    def __init__(self, function: Any, attribute: str) -> None:
        self._place = function.__module__, f"{function.__qualname__}.{attribute}"

    @staticmethod
    def or_itself(function: Any, attribute: str) -> Any:
        """The stand-in for a function that needs one, and any other function as it is."""
        try:
            module = sys.modules[function.__module__]
            is_wrapped = attrgetter(f"{function.__qualname__}.{attribute}")(module) is function
        except (AttributeError, KeyError):
            return function
        return Decorated(function, attribute) if is_wrapped else function

    def __reduce__(self) -> tuple[Any, ...]:
        return _look_up, self._place


def _look_up(module: str, path: str) -> Any:
    return attrgetter(path)(import_module(module))
