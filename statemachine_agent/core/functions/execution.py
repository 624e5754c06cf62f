"""Calls a tool's function, and turns its outcome into text and images, or a `ToolError`."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping
from itertools import islice
from typing import Any

import msgspec

from ..concurrency.threads import in_thread
from ..values.arguments import MAX_CHARACTERS
from ..values.errors import OutcomeUnknown, ToolError
from ..values.image import Image

MAX_ITEMS = 10_000
"""The most items that are read from a generator, since it may be endless."""


class Output(msgspec.Struct, frozen=True):
    """A tool's result, in the form in which it is sent to the model."""

    text: str
    images: tuple[Image, ...] = ()


async def execute(call: Callable[[], Any], is_async: bool, linger: float = 0) -> Output:
    """Run a tool's bound function, on a thread unless `is_async`, and return its output.

    `linger` is how many seconds the event loop may block in the hope of a quick result. An
    exception from the tool, other than its own `ToolError`, is raised as a retryable `ToolError`.
    """
    try:
        value = call() if is_async else (await in_thread(lambda: _on_thread(call), linger)).unwrap()
        if is_async or (type(value) is not Output and isinstance(value, Awaitable)):
            value = await value
        if hasattr(type(value), "__anext__"):
            value = await _collect(value)
        return to_output(value)
    except ToolError:
        raise
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        # A `CancelledError` is the tool's own failure, unless this task is being cancelled.
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        # Python turns a StopIteration into a RuntimeError as it leaves a coroutine.
        cause = error.__cause__ if isinstance(error.__cause__, StopIteration) else error
        text = f"{type(cause).__name__}: {cause}".removesuffix(": ")
        kind = OutcomeUnknown if _is_timeout(cause) else ToolError
        raise kind(to_text(text), retryable=True) from cause


def _is_timeout(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):  # As from an `asyncio.TaskGroup`.
        return error.subgroup(TimeoutError) is not None
    return isinstance(error, TimeoutError)


def _on_thread(call: Callable[[], Any]) -> Any:
    """Call a sync tool and convert its result, unless that must be awaited on the event loop.

    The conversion belongs on the thread too, because a generator's body runs as it is read.
    """
    value = call()
    is_lazy = hasattr(type(value), "__await__") or hasattr(type(value), "__anext__")
    return value if is_lazy else to_output(value)


async def _collect(items: AsyncIterator[Any]) -> Iterator[Any]:
    """Read an async generator, to one item past `MAX_ITEMS` so that the cut can be reported."""
    collected = []
    async for item in items:
        collected.append(item)
        if len(collected) > MAX_ITEMS:
            break
    return iter(collected)


def to_output(value: object) -> Output:
    """Convert what a tool returned. Raises `OutcomeUnknown` if it is too long or too deeply nested.

    An `Image`, alone or in a list or tuple, stays an image, and `[image]` marks its place in the
    text.
    """
    try:
        output = _converted(value)
    except RecursionError:
        problem = "The tool ran, but its result is nested too deeply to be sent."
        raise OutcomeUnknown(problem) from None
    if (size := len(output.text)) > MAX_CHARACTERS:
        raise OutcomeUnknown(
            f"The tool ran, but its result has {size:,} characters, and the limit is "
            f"{MAX_CHARACTERS:,}. Ask for less."
        )
    return output


def _converted(value: object) -> Output:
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
            plain = msgspec.to_builtins(value, enc_hook=_encodable, str_keys=True)
            value = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
        except (TypeError, RecursionError):
            value = str(value)
    # Escape lone surrogates, as in a badly encoded file name, which no model can be sent.
    return str.encode(value, errors="backslashreplace").decode()


def _encodable(value: Any) -> object:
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
