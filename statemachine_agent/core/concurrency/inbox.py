"""Brings results from threads to an event loop, without keeping that loop from its timers.

A loop looks at its timers once a round, and a timeout takes several rounds to end a run. If each
round had to work through hundreds of results, every run's timeout would be late.
"""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from contextlib import suppress
from typing import Any

_RESULTS_A_ROUND = 16
_thread = threading.local()


class Inbox:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._results: deque[tuple[asyncio.Future[Any], object]] = deque()
        self._is_scheduled = self._has_blocked = False

    def put(self, future: asyncio.Future[Any], result: object) -> None:
        """From any thread, have the loop set the result of a future that is not cancelled."""
        self._results.append((future, result))
        if not self._is_scheduled:  # If two threads race past this, one delivery finds nothing.
            self._is_scheduled = True
            with suppress(RuntimeError):  # The loop has closed, so nobody waits.
                self.loop.call_soon_threadsafe(self._deliver)

    def may_block(self) -> bool:
        """Whether the caller may block the loop for a moment. One caller in each round may."""
        if self._has_blocked:
            return False
        self._has_blocked = True
        self.loop.call_soon(setattr, self, "_has_blocked", False)
        return True

    def _deliver(self) -> None:
        for _ in range(min(len(self._results), _RESULTS_A_ROUND)):
            future, result = self._results.popleft()
            if not future.done():
                future.set_result(result)
        self._is_scheduled = False
        if self._results:
            self._is_scheduled = True
            self.loop.call_soon(self._deliver)


def inbox_of(loop: asyncio.AbstractEventLoop) -> Inbox:
    """The inbox of the loop that is running on this thread."""
    inbox: Inbox | None = getattr(_thread, "inbox", None)
    if inbox is None or inbox.loop is not loop:
        inbox = _thread.inbox = Inbox(loop)
    return inbox
