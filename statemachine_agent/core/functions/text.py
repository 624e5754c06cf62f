"""Turns whatever a tool returns into text and images for the model."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import Any

import msgspec

from ..values.arguments import MAX_CHARACTERS
from ..values.errors import ToolError
from ..values.image import Image

MAX_ITEMS = 10_000
"""The most items that are read from a generator, since it may be endless."""


class Output(msgspec.Struct, frozen=True):
    """A tool's result, in the form in which it is sent to the model."""

    text: str
    images: tuple[Image, ...] = ()


def to_output(value: object) -> Output:
    """Convert what a tool returned. Raises `ToolError` if it is too long or too deeply nested.

    An `Image`, alone or in a list or tuple, stays an image, and `[image]` marks its place in the
    text.
    """
    try:
        output = _to_output(value)
    except RecursionError:
        raise ToolError("The tool ran, but its result is nested too deeply to be sent.") from None
    if (size := len(output.text)) > MAX_CHARACTERS:
        raise ToolError(
            f"The tool ran, but its result has {size:,} characters, and the limit is "
            f"{MAX_CHARACTERS:,}. Ask for less."
        )
    return output


def _to_output(value: object) -> Output:
    if isinstance(value, Output):
        return value
    if type(value) is int or type(value) is str:
        return Output(to_text(value))
    parts = value if isinstance(value, list | tuple) else [value]
    if images := tuple(part for part in parts if isinstance(part, Image)):
        lines = ("[image]" if isinstance(part, Image) else to_text(part) for part in parts)
        return Output("\n".join(lines), images)
    return Output(to_text(value))


def to_text(value: object) -> str:
    """Text stays as it is, data becomes JSON, and anything else its `str`."""
    if type(value) is int and value.bit_length() < 64:
        return str(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    if not isinstance(value, str):
        try:
            plain = msgspec.to_builtins(value, enc_hook=_plain, str_keys=True)
            value = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
        except (TypeError, RecursionError):
            value = str(value)
    # Escape lone surrogates, as in a badly encoded file name, which no model can be sent.
    return str.encode(value, errors="backslashreplace").decode()


def _plain(value: Any) -> object:
    """Convert a value that msgspec cannot encode, such as a pydantic model or a NumPy array."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterator) or (
        isinstance(value, Collection) and type(value).__module__ in ("builtins", "collections")
    ):
        items = list(islice(value, MAX_ITEMS + 1))
        return items if len(items) <= MAX_ITEMS else [*items[:-1], "(more items were left out)"]
    if str(value) == object.__repr__(value):
        public = {k: v for k, v in getattr(value, "__dict__", {}).items() if k[:1] != "_"}
        return public or type(value).__name__
    return str.__str__(value) if isinstance(value, str) else str(value)
