"""The one source of time, so that a test can replace it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from time import perf_counter
from time import time as unix_time
from typing import TYPE_CHECKING


class Clock:
    """An agent's source of time. This one is real time; tests can use `FakeClock` instead."""

    if TYPE_CHECKING:

        def now(self) -> float:
            """The time in seconds, from an arbitrary origin. It never goes backwards."""
            ...

        def time(self) -> float:
            """The Unix time, which hooks get as `step.time`."""
            ...

    else:
        # The clock is read a dozen times a turn, so this avoids the cost of a Python method.
        now, time = staticmethod(perf_counter), staticmethod(unix_time)

    def call_at(self, when: float, callback: Callable[[], object]) -> Callable[[], object]:
        """Schedule a callback on the running event loop.

        Args:
            when: The time to call it at, on the scale of `now`.
            callback: A function of no arguments.

        Returns:
            A function that cancels the callback.
        """
        return asyncio.get_running_loop().call_later(when - self.now(), callback).cancel

    async def sleep(self, seconds: float) -> None:
        """Wait without blocking the event loop.

        Args:
            seconds: How long to wait.
        """
        await asyncio.sleep(seconds)
