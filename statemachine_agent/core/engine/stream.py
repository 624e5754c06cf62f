"""A run's events as an iterator."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable

from ..concurrency.tasks import spawn
from ..values.errors import attach_run
from ..values.event import Event, Observer, ReasoningDelta, TextDelta
from .loop import drive
from .scope import Scope

_PIECES_AHEAD = 32


async def stream(open_scope: Callable[[Observer], Scope]) -> AsyncGenerator[Event, None]:
    """Yield each event. The run waits until the reader has asked for the next one.

    Only pieces of text may run ahead of the reader. Waiting for each would cost two switches of
    task, which is more than reading it from the network does.
    """
    # An event that the run waits on comes with a flag for the reader to set.
    unread: deque[tuple[Event, asyncio.Event | None]] = deque()
    has_news, is_reading = asyncio.Event(), True

    def hand_over(event: Event) -> Awaitable[object] | None:
        if not is_reading:
            return None
        if not unread:
            has_news.set()
        may_go_on = type(event) in (TextDelta, ReasoningDelta) and len(unread) < _PIECES_AHEAD
        unread.append((event, handled := None if may_go_on else asyncio.Event()))
        return handled.wait() if handled else None

    scope = open_scope(hand_over)
    task = spawn(drive(scope))
    task.add_done_callback(lambda _: has_news.set())
    try:
        try:
            while unread or not task.done():
                if not unread:
                    has_news.clear()
                    await has_news.wait()
                    continue
                event, handled = unread[0]
                yield event
                unread.popleft()
                if handled:
                    handled.set()
            # After a timeout, the last events may still be held up behind a slow observer.
            for event in scope.observers.withdraw(hand_over):
                yield event
        finally:
            # The reader may have left early. Stop the run, and release it from every wait.
            is_reading = False
            if not task.done():
                scope.watchdog.interrupt()
            for _, handled in unread:
                if handled:
                    handled.set()
            await asyncio.wait([task])
    except asyncio.CancelledError as error:
        attach_run(error, scope.last_good())
        raise
    task.result().unwrap()
