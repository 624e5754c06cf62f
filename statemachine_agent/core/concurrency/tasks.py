"""Tasks that can be walked away from."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Coroutine
from typing import Any, Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")

# The event loop holds a task only weakly, and an abandoned one has no other owner.
_alive: dict[asyncio.Task[Any], Coroutine[Any, Any, Any]] = {}


class Outcome(Struct, Generic[T], frozen=True):
    """A result or an exception, as a value.

    Raised as it is, `KeyboardInterrupt` would stop the event loop, and `StopIteration` cannot be
    set on a future at all.
    """

    value: T | None = None
    error: BaseException | None = None

    def unwrap(self) -> T:
        if self.error is not None:
            raise self.error
        return self.value  # type: ignore[return-value]


async def outcome_of(work: Awaitable[T]) -> Outcome[T]:
    try:
        return Outcome(await work)
    except GeneratorExit:
        raise
    except BaseException as error:
        return Outcome(error=error)


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[Outcome[T]]:
    task = asyncio.ensure_future(outcome_of(work))
    _alive[task] = work
    task.add_done_callback(_forget)
    return task


def _forget(task: asyncio.Task[Any]) -> None:
    work = _alive.pop(task)
    if task.cancelled():
        work.close()  # A task that is cancelled before its first step never reaches it.
