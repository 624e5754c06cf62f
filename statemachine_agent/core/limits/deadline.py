"""Deadlines and stops, in two stages.

When the alarm rings, only the innermost work is cancelled: the model call or the tools. That
becomes a halt, which goes out through the middleware like any result. If the run has still not
ended `GRACE` seconds later, the watchdog gives up on it, and the engine ends it from outside.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol, TypeVar

from ..concurrency.clock import Clock
from ..concurrency.tasks import spawn
from ..values.errors import LimitReached

T = TypeVar("T")

GRACE = 0.05
_SECONDS_BETWEEN_LOOKS_AT_STOP = 0.025


class StopSignal(Protocol):
    """A `threading.Event`, an `asyncio.Event`, or anything else with `is_set`."""

    def is_set(self) -> bool: ...


class Overdue(Exception):
    """One call passed its own deadline, and the run still has time."""


class Watchdog:
    """Ends one call to `run` or `step` at its deadline, or when it is stopped."""

    def __init__(self, clock: Clock, stop: StopSignal | None) -> None:
        self.deadline = math.inf
        self.gave_up = False
        """Whether the run was ended from outside, while its work may still be going on."""
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._stop = stop
        self._halt_at_deadline: LimitReached | None = None
        self._alarm: LimitReached | None = None
        self._interruptible: set[asyncio.Task[Any]] = set()
        self._interrupted: set[asyncio.Task[Any]] = set()
        self._cancel_timer: dict[str, Callable[[], object]] = {}
        self._stop_waiting = asyncio.Event()

    def tighten(self, deadline: float, halt: LimitReached) -> None:
        """Halt with `halt` at `deadline`, unless there is an earlier deadline already."""
        if deadline < self.deadline:
            self.deadline, self._halt_at_deadline = deadline, halt

    def tighten_to_parent(self, seconds: float) -> None:
        halt = LimitReached("timeout", "The time that the calling run allowed is up.")
        self.tighten(self._clock.now() + seconds, halt)

    def halt_due(self, read_clock: bool = True) -> LimitReached | None:
        """The halt that is due, if the alarm has rung or a stop was asked for.

        The alarm needs the event loop, so it can be late. `read_clock` reads the clock as well.
        """
        if self._stop is not None and self._stop.is_set():
            self.interrupt()
        if self._alarm is None and read_clock and self._clock.now() >= self.deadline:
            return self._halt_at_deadline
        return self._alarm

    def time_left(self) -> float:
        return 0 if self._alarm else max(0, self.deadline - self._clock.now())

    def interrupt(self) -> None:
        """Halt the run as `interrupted`."""
        self._ring(_interrupted())

    def leave_if_given_up(self) -> None:
        """Raise `CancelledError` in work that outlived its run, so that it does nothing more."""
        if self.gave_up:
            raise asyncio.CancelledError

    def check(self, deadline: float = math.inf) -> None:
        """Raise the run's halt if one is due, or `Overdue` if an earlier `deadline` has passed."""
        if halt := self.halt_due():
            self.leave_if_given_up()
            raise halt
        if deadline < self.deadline and self._clock.now() >= deadline:
            raise Overdue

    async def interruptibly(
        self, start: Callable[[], Awaitable[T]], deadline: float = math.inf
    ) -> T:
        """Await a model call or a tool, which the alarm may cancel. It raises as `check` does."""
        self.check(deadline)
        task = asyncio.current_task(self._loop)
        assert task is not None
        self._interruptible.add(task)
        try:
            return await (self._until(deadline, start) if deadline < self.deadline else start())
        finally:
            self._interruptible.discard(task)
            if self._alarm:
                self.leave_if_given_up()
                # The halt replaces the cancellation, or a late result of work that swallowed it.
                if task in self._interrupted:
                    self._interrupted.discard(task)
                    task.uncancel()
                    raise self._alarm from None

    async def _until(self, deadline: float, start: Callable[[], Awaitable[T]]) -> T:
        """Await work whose own deadline is before the run's, in a task that can be left behind."""

        async def work() -> T:
            return await start()

        ended_or_due = asyncio.Event()
        task = spawn(work())
        task.add_done_callback(lambda _: ended_or_due.set())
        cancel_timer = self._clock.call_at(deadline, ended_or_due.set)
        try:
            await ended_or_due.wait()
            if not task.done():
                raise Overdue
            return task.result().unwrap()
        finally:
            cancel_timer()
            if task.cancel():
                await asyncio.wait([task], timeout=GRACE)

    async def supervise(
        self, work: Coroutine[Any, Any, None], on_give_up: Callable[[], None]
    ) -> None:
        """Run the engine's loop in a task of its own, and return on time whatever it does.

        A cancellation of the caller first interrupts the run, so that it ends with a valid
        transcript, and then propagates.
        """
        task = spawn(work)
        task.add_done_callback(lambda _: self._stop_waiting.set())
        if (halt := self._halt_at_deadline) is not None:
            timer = self._clock.call_at(self.deadline, lambda: self._ring(halt))
            self._cancel_timer["deadline"] = timer
        if self._stop is not None:
            self._look_at_stop()
        try:
            await self._stop_waiting.wait()
        except asyncio.CancelledError:
            self.interrupt()
            await self._stop_waiting.wait()
            raise
        finally:
            for cancel_timer in self._cancel_timer.values():
                cancel_timer()
            if task.cancel():
                self.gave_up, self._alarm = True, self._alarm or _interrupted()
                on_give_up()
        if not self.gave_up:
            task.result().unwrap()

    def _look_at_stop(self) -> None:
        """A `threading.Event` cannot wake an event loop, so it is polled."""
        if not self.halt_due(read_clock=False):
            timer = self._loop.call_later(_SECONDS_BETWEEN_LOOKS_AT_STOP, self._look_at_stop)
            self._cancel_timer["stop"] = timer.cancel

    def _ring(self, halt: LimitReached) -> None:
        if self._alarm is None:
            self._alarm = halt
            self._loop.call_soon(self._cancel_innermost_work)
            self._cancel_timer["grace"] = self._loop.call_later(
                GRACE, self._stop_waiting.set
            ).cancel

    def _cancel_innermost_work(self) -> None:
        self._interrupted = {task for task in self._interruptible if task.cancel()}


def _interrupted() -> LimitReached:
    return LimitReached("interrupted", "The run was stopped from outside.")
