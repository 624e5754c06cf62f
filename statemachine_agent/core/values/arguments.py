"""Decodes a tool call's arguments from whatever a model or a server sent."""

from __future__ import annotations

import json
import math
from typing import Any

import msgspec

from ..printable import head_and_tail

MAX_CHARACTERS = 5_000_000
MAX_DEPTH = 64
_TOO_LONG = f"they are longer than the limit of {MAX_CHARACTERS:,} characters"
_TOO_DEEP = f"they are nested deeper than the limit of {MAX_DEPTH} levels"
_DEEPEST_KEPT = 2 * MAX_DEPTH
LEFT_OUT = f"(left out: {_TOO_DEEP})"


def parse_arguments(arguments: object) -> dict[str, Any]:
    """The arguments as a dict, or a `ValueError` that says why they are unusable."""
    if not isinstance(arguments, dict):
        text = _as_text(arguments)
        if len(text) > MAX_CHARACTERS:
            raise ValueError(_TOO_LONG)
        if not isinstance(arguments := _decode(text), dict):
            wanted = f"they must be one JSON object, but were: {head_and_tail(text)}"
            raise ValueError(wanted + _where_it_breaks(text))
        if len(text) <= 2 * MAX_DEPTH:  # Too short to pass either limit.
            return arguments
    _check_size(arguments)
    return arguments


def decode_arguments(arguments: object) -> dict[str, Any] | str:
    """Like `parse_arguments`, but unusable arguments come back as text.

    An empty dict would make a broken call look like a valid call with no arguments.
    """
    try:
        return parse_arguments(arguments)
    except ValueError:
        return _as_text(arguments)


def is_too_deep_to_keep(value: object) -> bool:
    """Whether it is nested so deeply that copying or saving it could overflow Python's stack."""
    level = [value]
    for _ in range(_DEEPEST_KEPT):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [e for items in inner for e in items if isinstance(e, dict | list | tuple)]  # type: ignore[attr-defined]
        if not level:
            return False
    return True


def _as_text(arguments: object) -> str:
    try:
        return arguments if isinstance(arguments, str) else json.dumps(arguments)
    except RecursionError:
        return LEFT_OUT


def _decode(text: str) -> object:
    """The JSON value in `text`, or `text` itself if it is not valid JSON."""
    if text.strip() in ("", "null"):  # How some servers say "no arguments".
        return {}
    try:
        try:
            return msgspec.json.decode(text)
        except (ValueError, msgspec.MsgspecError):
            # The standard decoder is ten times slower, but it can read lone surrogates.
            return json.loads(text, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError:
        return text


def _where_it_breaks(text: str) -> str:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        near = text[max(0, error.pos - 20) : error.pos + 20]
        return f" ({error.msg.removesuffix(' at')} at character {error.pos + 1}, near {near!r})"
    except (ValueError, RecursionError):
        pass  # It has a number that is too long to read, or is nested too deeply.
    return ""


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number} cannot be written back as JSON")
    return value


def _check_size(arguments: dict[str, Any]) -> None:
    """Raise `ValueError` if the arguments are too long or too deeply nested."""
    size, level = 0, [arguments]
    for _ in range(MAX_DEPTH):
        inner: list[Any] = []
        for each in level:
            for value in each.values() if isinstance(each, dict) else each:
                size += len(value) if type(value) is str else 1
                if isinstance(value, (dict, list)):
                    inner.append(value)
            if size > MAX_CHARACTERS:
                raise ValueError(_TOO_LONG)
        if not (level := inner):
            return
    raise ValueError(_TOO_DEEP)
