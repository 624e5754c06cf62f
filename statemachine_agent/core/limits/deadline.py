"""Deadlines and stops, in two stages.

When the alarm rings, only the innermost work is cancelled: the model call or the tools. It turns
that into a halt, which goes out through the middleware like any result. If the run has still not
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
_POLL = 0.025


class StopSignal(Protocol):
    """A `threading.Event`, an `asyncio.Event`, or anything else that can be asked."""

    def is_set(self) -> bool: ...


class Overdue(Exception):
    """One call passed its own deadline, and the run still has time."""


class Watchdog:
    def __init__(self, clock: Clock, stop: StopSignal | None) -> None:
        self.deadline = math.inf
        self.gave_up = False
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._stop = stop
        self._at_deadline: LimitReached | None = None
        self._alarm: LimitReached | None = None
        self._waiting: set[asyncio.Task[Any]] = set()
        self._cancelled: set[asyncio.Task[Any]] = set()
        self._timers: dict[str, Callable[[], object]] = {}
        self._over = asyncio.Event()

    def tighten(self, deadline: float, halt: LimitReached) -> None:
        if deadline < self.deadline:
            self.deadline, self._at_deadline = deadline, halt

    def tighten_to_parent(self, seconds: float) -> None:
        halt = LimitReached("timeout", "The time that the calling run allowed is up.")
        self.tighten(self._clock.now() + seconds, halt)

    def alarm(self) -> LimitReached | None:
        """The halt that is due, if the alarm has rung or a stop was asked for."""
        if self._stop is not None and self._stop.is_set():
            self.interrupt()
        return self._alarm

    def late(self) -> LimitReached | None:
        """The halt for the deadline, if that has passed."""
        return self._at_deadline if self._clock.now() >= self.deadline else None

    def due(self, now: float, strictly: bool) -> LimitReached | None:
        """The alarm's halt; or `strictly`, the deadline's as soon as that has passed."""
        alarm = self._alarm if self._stop is None else self.alarm()
        return alarm or (self._at_deadline if strictly and now >= self.deadline else None)

    def time_left(self) -> float:
        return 0 if self._alarm else max(0, self.deadline - self._clock.now())

    def interrupt(self) -> None:
        self._ring(LimitReached("interrupted", "The run was stopped from outside."))

    def leave_if_given_up(self) -> None:
        """Keep work that was given up on from doing anything more."""
        if self.gave_up:
            raise asyncio.CancelledError

    def check(self, deadline: float = math.inf) -> None:
        """Raise unless there is time to start something."""
        if (
            self._alarm
            or self._stop is not None
            or self.gave_up
            or self._clock.now() >= self.deadline
        ):
            self.leave_if_given_up()
            if halt := self.alarm() or self.late():
                raise halt
        if deadline < self.deadline and self._clock.now() >= deadline:
            raise Overdue

    async def guard(self, start: Callable[[], Awaitable[T]], deadline: float = math.inf) -> T:
        """Await innermost work. Raises the run's halt, or `Overdue` at an earlier `deadline`."""
        self.check(deadline)
        task = asyncio.current_task(self._loop)
        assert task is not None
        self._waiting.add(task)
        try:
            return await (self._race(start, deadline) if deadline < self.deadline else start())
        finally:
            self._waiting.discard(task)
            if self.gave_up:
                self.leave_if_given_up()
            # Also where the work swallowed the cancellation: a late result changes nothing.
            if self._alarm and task in self._cancelled:
                self._cancelled.discard(task)
                task.uncancel()
                raise self._alarm from None

    async def _race(self, start: Callable[[], Awaitable[T]], deadline: float) -> T:
        """The run outlives this deadline, so the work gets a task that can be left behind."""

        async def work() -> T:
            return await start()

        over = asyncio.Event()
        task = spawn(work())
        task.add_done_callback(lambda _: over.set())
        cancel_timer = self._clock.call_at(deadline, over.set)
        try:
            await over.wait()
            if not task.done():
                raise Overdue
            return task.result().unwrap()
        finally:
            cancel_timer()
            if task.cancel():
                await asyncio.wait([task], timeout=GRACE)

    async def supervise(self, work: Coroutine[Any, Any, None], give_up: Callable[[], None]) -> None:
        """Run the loop in a task of its own, and return on time whatever it does.

        A cancellation of the caller first interrupts the run, so that it ends with a valid
        transcript, and then propagates.
        """
        task = spawn(work)
        task.add_done_callback(lambda _: self._over.set())
        if (halt := self._at_deadline) is not None:
            self._timers["deadline"] = self._clock.call_at(self.deadline, lambda: self._ring(halt))
        if self._stop is not None:
            self._poll()
        try:
            await self._over.wait()
        except asyncio.CancelledError:
            self.interrupt()
            await self._over.wait()
            raise
        finally:
            for cancel_timer in self._timers.values():
                cancel_timer()
            if task.cancel():
                self.gave_up = True
                give_up()
        if not self.gave_up:
            task.result().unwrap()

    def _poll(self) -> None:
        if not self.alarm():
            self._timers["poll"] = self._loop.call_later(_POLL, self._poll).cancel

    def _ring(self, halt: LimitReached) -> None:
        if self._alarm is None:
            self._alarm = halt
            self._loop.call_soon(self._cancel_waiting)
            self._timers["grace"] = self._loop.call_later(GRACE, self._over.set).cancel

    def _cancel_waiting(self) -> None:
        self._cancelled = {task for task in self._waiting if task.cancel()}
