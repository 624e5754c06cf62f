"""A digest of a function, which changes with what it does and not with how it is laid out."""

from __future__ import annotations

import ast
import datetime
import decimal
import enum
import fractions
import functools
import hashlib
import inspect
import linecache
import pathlib
import re
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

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
_IGNORED = ("ctx", "kind", "type_comment", "returns", "decorator_list")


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
    nodes = _nodes(function)
    read = {node.id for each in nodes for node in ast.walk(each) if isinstance(node, ast.Name)}
    names = set(_outside_names(function.__code__))
    arguments = (node for each in nodes for node in ast.walk(each) if isinstance(node, ast.arg))
    types = {n.id for each in arguments for n in ast.walk(each) if isinstance(n, ast.Name)}
    read &= names | types
    scope = function.__globals__ | _closure(function)
    values: dict[Any, Any] = {name: scope[name] for name in read if name in scope}
    values |= {("default", k): v for k, v in enumerate(function.__defaults__ or ())}
    values |= {("default", k): v for k, v in (function.__kwdefaults__ or {}).items()}
    wrapped = getattr(function, "__wrapped__", None)
    inner = wrapped and _described(wrapped, seen)
    code = [_plain_node(each) for each in nodes]
    return code, _values(values, function.__module__, seen, names), inner


def _of_method(function: Any, owner: object, seen: list[Any]) -> object:
    """Describe a method, with the attributes and other methods of its object that it names."""
    if places := [place for place, each in enumerate(seen) if each is function]:
        return places
    own, names = _described(function, seen), set(_outside_names(function.__code__))
    attributes = {n: getattr(owner, n) for n in names if hasattr(owner, n)}
    return own, _values(attributes, function.__module__, seen, names)


def _values(
    values: Mapping[Any, Any], module: str | None, seen: list[Any], names: Collection[str] = ()
) -> list[object]:
    """Describe the values that the digest can see. `names` are the attributes that are read."""
    described = (
        (name, _value(values[name], module, seen, names)) for name in sorted(values, key=str)
    )
    return [(name, each) for name, each in described if each]


def _value(value: Any, module: str | None, seen: list[Any], names: Collection[str]) -> object:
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


def _closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            values[name] = cell.cell_contents
    return values


def _outside_names(code: CodeType) -> Iterator[str]:
    yield from (*code.co_names, *code.co_freevars)
    for each in code.co_consts:
        yield from _outside_names(each) if isinstance(each, CodeType) else ()


def _nodes(function: FunctionType) -> list[ast.AST]:
    """The function's syntax tree. Lambdas on one line are told apart by their columns."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    found: list[ast.AST] = []
    for node in ast.walk(_syntax_tree(source)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            if (first, getattr(node, "name", "<lambda>")) == (code.co_firstlineno, code.co_name):
                found.append(node)
    if not found:
        raise ValueError(f"the source of {code.co_name} cannot be read; define it in a file")
    if len(found) > 1:
        spans = [p for p in code.co_positions() if p[2] or p[3]]
        within = [n for n in found if all(_contains(n.body, span) for span in spans)]  # type: ignore[attr-defined]
        return within[-1:] if spans and within else found
    return found


def _contains(node: ast.expr, span: tuple[Any, ...]) -> bool:
    line, end_line, column, end_column = span
    starts_before = (node.lineno, node.col_offset) <= (line, column)
    return starts_before and (end_line, end_column) <= (node.end_lineno, node.end_col_offset)


_syntax_tree = functools.lru_cache(maxsize=8)(ast.parse)


def _plain_node(node: Any) -> object:
    """`ast.dump` differs between versions, which add empty fields and empty parts of f-strings."""
    if isinstance(node, list):
        return [_plain_node(each) for each in node if not _says_nothing(each)]
    if not isinstance(node, ast.AST):
        return repr(node) if not isinstance(node, str) else node
    if isinstance(node, ast.Constant):
        return type(node.value).__name__, str(node.value)
    fields = {name: value for name, value in ast.iter_fields(node) if name not in _IGNORED}
    if isinstance(node, ast.JoinedStr):
        fields["values"] = [each for each in node.values if getattr(each, "value", None) != ""]
    kept = (name for name in sorted(fields) if fields[name] not in (None, []))
    return type(node).__name__, [(name, _plain_node(fields[name])) for name in kept]


def _says_nothing(node: object) -> bool:
    """Whether it is a docstring."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
