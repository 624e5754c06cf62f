"""Calls a tool's function, and turns whatever comes of it into text or a `ToolError`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

from ..concurrency.threads import in_thread
from ..values.errors import ToolError
from .text import MAX_ITEMS, Output, to_output, to_text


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
        raise ToolError(to_text(text), retryable=True) from cause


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
