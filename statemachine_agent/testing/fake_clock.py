"""Time that passes only when a test says so."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from statemachine_agent import Clock

# How many rounds of the event loop other tasks get to start their own sleeps, before time jumps.
_ROUNDS = 30


class FakeClock(Clock):
    """A clock for tests, which starts at 0 and moves only in `sleep` and `advance`.

    Pass it as `Agent(clock=...)`. A model or tool can then take a minute of the run's time, with no
    real wait, by calling `await clock.sleep(60)`, or `clock.advance(60)` in sync code. Concurrent
    sleeps overlap, as real ones do.

    Args:
        time: The Unix time at which it starts, which hooks get as `step.time`.
    """

    _started_at = 0.0  # The pickles of earlier releases lack it.

    def __init__(self, time: float = 0) -> None:
        self._now, self._started_at = 0.0, time
        self._timers: dict[object, tuple[float, asyncio.AbstractEventLoop, Callable[[], object]]]
        self._timers = {}
        self._jumps = 0

    def now(self) -> float:
        """Read the clock.

        Returns:
            The seconds that `sleep` and `advance` have let pass.
        """
        return self._now

    def time(self) -> float:
        """Read the time of day, as `time.time` does.

        Returns:
            The Unix time at which the clock started, plus the seconds that have passed.
        """
        return self._started_at + self._now

    def call_at(self, when: float, callback: Callable[[], object]) -> Callable[[], object]:
        key = object()
        self._timers[key] = when, asyncio.get_running_loop(), callback
        return lambda: self._timers.pop(key, None)

    def advance(self, seconds: float) -> None:
        """Move the time ahead, and fire the timers that are then due. Any thread may call it.

        Args:
            seconds: How far to move.
        """
        self._jump_to(self._now + seconds)

    async def sleep(self, seconds: float) -> None:
        woken = asyncio.Event()
        cancel = self.call_at(self._now + seconds, woken.set)
        try:
            while True:
                jumps = self._jumps
                for _ in range(_ROUNDS):
                    await asyncio.sleep(0)
                    if woken.is_set():
                        return
                # The other tasks have had their chance to run, so skip to the earliest timer,
                # unless one of them has just moved the time.
                if jumps == self._jumps:
                    self._jump_to(min(when for when, _, _ in list(self._timers.values())))
        finally:
            cancel()

    def _jump_to(self, when: float) -> None:
        self._now = max(self._now, when)
        self._jumps += 1
        for key, (due, loop, _) in list(self._timers.items()):
            if due <= self._now:
                loop.call_soon_threadsafe(self._fire_timer, key)

    def _fire_timer(self, key: object) -> None:
        if timer := self._timers.pop(key, None):
            timer[2]()
