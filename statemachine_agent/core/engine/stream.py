"""A run's events as an iterator."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable

from ..concurrency.tasks import spawn
from ..values.errors import attach_run
from ..values.event import Event
from .loop import drive
from .observers import Observer
from .scope import Scope


async def stream(open_scope: Callable[[Observer], Scope]) -> AsyncGenerator[Event, None]:
    """Yield each event. The run waits for the reader, so nothing happens behind its back."""
    queue: asyncio.Queue[tuple[Event, asyncio.Event] | None] = asyncio.Queue()
    reading = True

    async def hand_over(event: Event) -> None:
        if reading:
            taken = asyncio.Event()
            queue.put_nowait((event, taken))
            await taken.wait()

    def finish(_: object) -> None:
        # After a timeout, the last events may still be held up behind a slow observer.
        for event in scope.observers.withdraw(hand_over):
            queue.put_nowait((event, asyncio.Event()))
        queue.put_nowait(None)

    scope = open_scope(hand_over)
    task = spawn(drive(scope))
    task.add_done_callback(finish)
    item = None
    try:
        try:
            while item := await queue.get():
                event, taken = item
                yield event
                taken.set()
        finally:
            reading = False
            if not task.done():
                scope.watchdog.interrupt()
            for left in (item, *(queue.get_nowait() for _ in range(queue.qsize()))):
                if left:
                    left[1].set()
            await asyncio.wait([task])
    except asyncio.CancelledError as error:
        attach_run(error, scope.last_good())
        raise
    task.result().unwrap()
