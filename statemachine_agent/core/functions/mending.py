"""Reads the arguments that a model plainly meant, where those that it wrote are not valid."""

from __future__ import annotations

import ast
import copy
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from ..values.arguments import decode_arguments, parse_arguments

_TYPES = {
    "integer": int,
    "number": int | float,
    "boolean": bool,
    "array": list,
    "object": dict,
    "null": type(None),
}
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_ROUNDS = 4
"""Text that is read as an array or an object may have more to be read inside it."""
_LONGEST_LITERAL = 100_000


def without_refused_nulls(validator: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Models write null for "leave this out". If leaving those out makes a call valid, do so."""
    paths = {
        tuple(each.instance_path)
        for each in _faults(validator.iter_errors(arguments))
        if each.instance is None and each.instance_path and isinstance(each.instance_path[-1], str)
    }
    mended = copy.deepcopy(arguments) if paths else arguments
    for *above, name in paths:
        del _at(mended, above)[name]
    return mended if paths and validator.is_valid(mended) else arguments


def as_declared(validator: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments, with each value that has one reading as its declared type read so."""
    for _ in range(_ROUNDS):
        readings = {
            tuple(fault.instance_path): reading
            for fault in _faults(validator.iter_errors(arguments))
            for reading in _readings(fault)
            if fault.instance_path
        }
        if not readings:
            break
        arguments = copy.deepcopy(arguments)
        for (*above, name), reading in readings.items():
            _at(arguments, above)[name] = reading
    return arguments


def object_in(text: str) -> dict[str, Any] | str:
    """Arguments that were fenced, encoded twice, or written as Python; or else `text` itself."""
    bare = re.sub(r"\A\s*```(?:json)?|```\s*\Z", "", text).strip()
    # Without `strict`, a string may hold a real line break.
    readers: list[Callable[[], Any]] = [lambda: json.loads(bare, strict=False)]
    readers += [lambda: ast.literal_eval(bare)] * (
        len(bare) < _LONGEST_LITERAL and "\\" not in bare
    )
    for read in readers:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = read()
            if isinstance(value, dict) or (isinstance(value, str) and value.startswith("{")):
                return parse_arguments(value if isinstance(value, str) else json.dumps(value))
    return text


def _faults(errors: Iterable[Any]) -> Iterator[Any]:
    """Each error of a validator, and for a choice, those of each of its members."""
    for error in errors:
        yield error
        for member in getattr(error.kind, "context", ()):
            yield from _faults(member)


def _readings(fault: Any) -> list[Any]:
    """The one value that a faulty one stands for; or none."""
    value, wanted = fault.instance, getattr(fault.kind, "types", ())
    if type(value) is int and "string" in wanted:
        return [str(value)]
    if not isinstance(value, str):
        return []
    if (word := value.strip().lower()) in _WORDS:
        read = _WORDS[word]
    elif isinstance(holder := decode_arguments(f'{{"it": {value}}}'), dict) and len(holder) == 1:
        read = holder["it"]
    else:
        return []
    options = getattr(fault.kind, "options", None) or [getattr(fault.kind, "expected_value", ...)]
    if isinstance(read, float) and read.is_integer() and abs(read) < 2**53:
        read = int(read)
    fits = any(type(each) is type(read) and each == read for each in options) or any(
        isinstance(read, _TYPES[name]) and isinstance(read, bool) == (name == "boolean")
        for name in wanted
        if name in _TYPES
    )
    return [read] if fits else []


def _at(value: Any, path: Iterable[Any]) -> Any:
    for step in path:
        value = value[step]
    return value
