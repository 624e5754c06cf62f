"""Reads the arguments that a model plainly meant, where those that it wrote are not valid."""

from __future__ import annotations

import ast
import copy
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import pairwise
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
_LITERALS = {"true": True, "false": False, "null": None, "none": None}
_REMOVE = object()
_ROUNDS = 4
"""Text that is read as an array or an object may have more to be read inside it."""
_LONGEST_LITERAL = 100_000


def mended(validator: Any, arguments: dict[str, Any], lenient: bool) -> dict[str, Any]:
    """Repair invalid arguments if it is clear what they mean, or else give them back.

    Models write null for "leave this out". With `lenient`, a value is also converted to its
    declared type where there is only one way to do that, as for "3" and an integer.
    """
    read = arguments
    for _ in range(_ROUNDS):
        if not (edits := _edits(validator.iter_errors(read), lenient)):
            break
        read = copy.deepcopy(read)
        for (*above, name), value in edits.items():
            if value is _REMOVE:
                del _at(read, above)[name]
            else:
                _at(read, above)[name] = value
    return read if read is not arguments and validator.is_valid(read) else arguments


def object_in(text: str) -> dict[str, Any] | str:
    """Arguments that were fenced, encoded twice, or written as Python; or else `text` itself."""
    bare = re.sub(r"\A\s*```(?:json)?|```\s*\Z", "", text).strip()
    # Without `strict`, a string may hold a real line break.
    readers: list[Callable[[], Any]] = [lambda: json.loads(bare, strict=False)]
    if len(bare) < _LONGEST_LITERAL and "\\" not in bare:
        readers.append(lambda: ast.literal_eval(bare))
    for read in readers:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = read()
            if isinstance(value, dict) or (isinstance(value, str) and value.startswith("{")):
                return parse_arguments(value if isinstance(value, str) else json.dumps(value))
    return text


def _edits(errors: Iterable[Any], lenient: bool) -> dict[tuple[Any, ...], Any] | None:
    """The new value for each place that has an error; or None, if one cannot be repaired."""
    edits: dict[tuple[Any, ...], Any] = {}
    unmended = set()
    for error in errors:
        place = tuple(error.instance_path)
        if (
            error.instance is None
            and place
            and ("properties", place[-1]) in pairwise(error.evaluation_path)
        ):
            edits[place] = _REMOVE
        elif members := getattr(error.kind, "context", None):
            # In a union, take the member that needs the fewest repairs, unless there is a tie.
            ways = sorted(filter(None, (_edits(each, lenient) for each in members)), key=len)
            if not ways or any(len(each) == len(ways[0]) and each != ways[0] for each in ways):
                return None
            edits |= ways[0]
        elif lenient and place and (readings := _readings(error)):
            edits[place] = readings[0]
        else:
            unmended.add(place)
    return edits if unmended <= edits.keys() else None


def _readings(fault: Any) -> list[Any]:
    """A list of the one value that an invalid value must mean; or an empty list."""
    value, wanted = fault.instance, getattr(fault.kind, "types", ())
    if type(value) is int and "string" in wanted:
        return [str(value)]
    if not isinstance(value, str):
        return []
    if (word := value.strip().lower()) in _LITERALS:
        read = _LITERALS[word]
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
