"""Tasks that are safe to abandon: they stay alive, and return their exceptions as values."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")

# The event loop holds a task only weakly, and an abandoned one has no other owner.
_alive: dict[asyncio.Task[Any], Coroutine[Any, Any, Any]] = {}

tracked_work: ContextVar[tuple[set[Any], ...]] = ContextVar("tracked_work", default=())
"""Each new task, and each new job on a thread, stays in all of these sets until it ends."""


@contextmanager
def waiting_for_leftovers(patience: float) -> Iterator[None]:
    """After the block, wait up to `patience` seconds for the tasks and jobs that it left running.

    The wait blocks, so this is not for use on an event loop.
    """
    work: set[Any] = set()
    token = tracked_work.set((*tracked_work.get(), work))
    try:
        yield
    finally:
        tracked_work.reset(token)
    give_up_at = time.monotonic() + patience
    while work and time.monotonic() < give_up_at:
        time.sleep(0.001)


class Outcome(Struct, Generic[T], frozen=True):
    """A result or an exception, as a value.

    Some exceptions cannot pass through a task or a future: `KeyboardInterrupt` would stop the event
    loop, and a future refuses `StopIteration`.
    """

    value: T | None = None
    error: BaseException | None = None

    def unwrap(self) -> T:
        """Return the value, or raise the exception."""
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
    """Start `work` as a task whose result is an `Outcome`, and keep it alive until it ends."""
    task = asyncio.ensure_future(outcome_of(work))
    _alive[task] = work
    task.add_done_callback(_forget)
    for tracked in tracked_work.get():
        tracked.add(task)
        task.add_done_callback(tracked.discard)
    return task


def _forget(task: asyncio.Task[Any]) -> None:
    work = _alive.pop(task)
    if task.cancelled():
        # A task that is cancelled before it starts never awaits `work`, and Python would warn.
        work.close()
