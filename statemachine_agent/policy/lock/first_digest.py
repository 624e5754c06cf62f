"""How a lock file of version 1 knows a function. It must not change, or those files would fail."""

from __future__ import annotations

import ast
import datetime
import decimal
import enum
import fractions
import functools
import hashlib
import inspect
import pathlib
import re
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from types import FunctionType, SimpleNamespace
from typing import Any

from ..language.conditions import given_name
from .syntax import closure_of, nodes_of, outside_names, plain_node

_SCALARS = (
    str,
    bytes,
    int,
    float,
    decimal.Decimal,
    datetime.date,
    datetime.time,
    datetime.timedelta,
    pathlib.PurePath,
    uuid.UUID,
    fractions.Fraction,
)


def first_identity(function: Any) -> str:
    return function if isinstance(function, str) else f"{given_name(function)}@{digest(function)}"


def digest(function: Any) -> str:
    """A digest of its code, of the constants that it reads, and of its module's helpers.

    It is the same on every version of Python. Raises `ValueError` if there is no source to read.
    """
    return hashlib.sha256(ascii(_described(function, [])).encode()).hexdigest()[:12]


def _described(function: Any, seen: list[Any]) -> object:
    if isinstance(function, functools.partial):
        bound = [*enumerate(function.args), *function.keywords.items()]
        return _described(function.func, seen), _values(dict(bound), None, seen)
    if inspect.ismethod(function):
        return _of_method(function.__func__, function.__self__, seen)
    if not isinstance(function, FunctionType):
        if isinstance(function, type) or not inspect.isfunction(type(function).__call__):
            # A built-in method, as of a pattern or a set, does what its object makes it do.
            owner = _values({"": getattr(function, "__self__", None)}, "", seen)
            return getattr(function, "__qualname__", None) or repr(function), owner
        return _of_method(type(function).__call__, function, seen)
    if places := [place for place, each in enumerate(seen) if each is function]:
        return places
    seen.append(function)
    nodes = nodes_of(function)
    read = {node.id for each in nodes for node in ast.walk(each) if isinstance(node, ast.Name)}
    names = set(outside_names(function.__code__))
    arguments = (node for each in nodes for node in ast.walk(each) if isinstance(node, ast.arg))
    types = {n.id for each in arguments for n in ast.walk(each) if isinstance(n, ast.Name)}
    read &= names | types
    scope = function.__globals__ | closure_of(function)
    values: dict[Any, Any] = {name: scope[name] for name in read if name in scope}
    values |= {("default", k): v for k, v in enumerate(function.__defaults__ or ())}
    values |= {("default", k): v for k, v in (function.__kwdefaults__ or {}).items()}
    wrapped = getattr(function, "__wrapped__", None)
    inner = wrapped and _described(wrapped, seen)
    code = [plain_node(each) for each in nodes]
    return code, _values(values, function.__module__, seen, names), inner


def _of_method(function: Any, owner: object, seen: list[Any]) -> object:
    """Describe a method, with the attributes and other methods of its object that it names."""
    if places := [place for place, each in enumerate(seen) if each is function]:
        return places
    own, names = _described(function, seen), set(outside_names(function.__code__))
    attributes = {n: getattr(owner, n) for n in names if hasattr(owner, n)}
    return own, _values(attributes, function.__module__, seen, names)


def _values(
    values: Mapping[Any, Any], module: str | None, seen: list[Any], names: Collection[str] = ()
) -> list[object]:
    """Describe the values that the digest can see. `names` are the attributes that are read."""
    described = (
        (name, _value_in_version_1(values[name], module, seen, names))
        for name in sorted(values, key=str)
    )
    return [(name, each) for name, each in described if each]


def _value_in_version_1(
    value: Any, module: str | None, seen: list[Any], names: Collection[str]
) -> object:
    with suppress(TypeError, RecursionError):
        return _plain_value(value)
    value = getattr(value, "fget", None) if isinstance(value, property) else value
    if callable(value) and not isinstance(value, type):
        home = getattr(getattr(value, "func", value), "__module__", None)
        is_near = home is None or module in (None, home)
        return _described(_without_cache(value), seen) if is_near else None
    if any(each is value for each in seen):
        return None
    if isinstance(value, list | tuple | Mapping):
        seen.append(value)
        items = value if isinstance(value, Mapping) else dict(enumerate(value))
        return _values(items, module, seen, names)
    kind = value if isinstance(value, type) else type(value)
    if kind.__module__ != module and kind is not SimpleNamespace:
        return None
    seen.append(value)
    attributes = {name: getattr(value, name) for name in names if hasattr(value, name)}
    return _values(attributes, module, seen, names)


def _without_cache(function: Any) -> Any:
    return function.__wrapped__ if hasattr(function, "cache_info") else function


def _plain_value(value: Any) -> object:
    if isinstance(value, enum.Enum):
        return _plain_value(value.value)
    if value is None or isinstance(value, _SCALARS):
        return "path" if isinstance(value, pathlib.PurePath) else type(value).__name__, str(value)
    if isinstance(value, re.Pattern):
        return value.pattern, int(value.flags)
    if isinstance(value, range):
        return value.start, value.stop, value.step
    if isinstance(value, list | tuple):
        return [_plain_value(each) for each in value]
    if isinstance(value, set | frozenset | Mapping):
        items = value.items() if isinstance(value, Mapping) else value
        return sorted(ascii(_plain_value(each)) for each in items)
    raise TypeError
