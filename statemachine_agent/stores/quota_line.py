"""The calls of this process that wait for room in one account of a quota."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from weakref import WeakValueDictionary

from statemachine_agent.core.concurrency.forks import PerProcess

_FIRST_WAIT, _LONGEST_WAIT = 0.01, 0.25
"""The seconds between two looks at the account. Other processes cannot say when they settle."""

_lines = PerProcess[WeakValueDictionary[Hashable, "Line"]](WeakValueDictionary)
_making = PerProcess(threading.Lock)


def line_for(account: Hashable) -> Line:
    with _making.get():
        return _lines.get().setdefault(account, Line())


class Line:
    """A queue of the model calls that wait for room in one account.

    Only the first call in the queue polls the store, so a hundred waiting calls cost no more reads
    than one. The calls may be on different event loops.
    """

    def __init__(self) -> None:
        self._waiting: list[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = []

    def wake_first(self) -> None:
        """From any thread, say that the account has changed."""
        for loop, woken in self._waiting[:1]:
            with suppress(RuntimeError):  # That loop has closed.
                loop.call_soon_threadsafe(woken.set)

    async def wait_until(self, is_ready: Callable[[bool], Awaitable[bool]]) -> None:
        """Wait to be first in the queue, and then poll `is_ready` until it returns True.

        Its argument is True if no call of this process has reported a change to the account since
        the last poll.
        """
        self._waiting.append(own := (asyncio.get_running_loop(), woken := asyncio.Event()))
        try:
            while self._waiting[0] is not own:
                await woken.wait()
                woken.clear()
            # It begins with a wait, so that the call which was ahead of it can reserve first.
            seconds = _FIRST_WAIT
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await woken.wait()
                is_stuck = not woken.is_set()
                woken.clear()
                if await is_ready(is_stuck):
                    return
                seconds = min(2 * seconds, _LONGEST_WAIT)
        finally:
            was_first = self._waiting[0] is own
            self._waiting.remove(own)
            if was_first:
                self.wake_first()
