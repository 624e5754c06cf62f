"""A run's events as an iterator."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable

from ..concurrency.tasks import spawn
from ..values.errors import attach_run
from ..values.event import Event, Observer
from .loop import drive
from .scope import Scope


async def stream(open_scope: Callable[[Observer], Scope]) -> AsyncGenerator[Event, None]:
    """Yield each event. The run waits until the reader has come back for the next one."""
    # Each event comes with a flag that the reader sets when it has handled it. None is the end.
    queue: asyncio.Queue[tuple[Event, asyncio.Event] | None] = asyncio.Queue()
    is_reading = True

    async def hand_over(event: Event) -> None:
        if is_reading:
            handled = asyncio.Event()
            queue.put_nowait((event, handled))
            await handled.wait()

    def end_the_queue(_: object) -> None:
        # After a timeout, the last events may still be held up behind a slow observer.
        for event in scope.observers.withdraw(hand_over):
            queue.put_nowait((event, asyncio.Event()))
        queue.put_nowait(None)

    scope = open_scope(hand_over)
    task = spawn(drive(scope))
    task.add_done_callback(end_the_queue)
    item = None
    try:
        try:
            while item := await queue.get():
                event, handled = item
                yield event
                handled.set()
        finally:
            # The reader may have left early. Stop the run, and release it from every wait.
            is_reading = False
            if not task.done():
                scope.watchdog.interrupt()
            for unread in (item, *(queue.get_nowait() for _ in range(queue.qsize()))):
                if unread:
                    unread[1].set()
            await asyncio.wait([task])
    except asyncio.CancelledError as error:
        attach_run(error, scope.last_good())
        raise
    task.result().unwrap()
