"""Runs sync code on reused daemon threads, since the standard executor's can block exit."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from inspect import CO_COROUTINE, isawaitable, iscoroutinefunction
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from .forks import PerProcess
from .tasks import Outcome, tracked_work

T = TypeVar("T")

_IDLE_SECONDS = 30
EXIT_PATIENCE = 10
"""The most seconds that the process's exit waits for a job of `before_exit`."""

_Job = tuple[Callable[[], Any], Callable[[Outcome[Any]], None]]


class _Pool:
    """Threads without a limit, since a job may block for ever.

    Starting a thread blocks for a moment, and hundreds of those would hold up an event loop. So
    the thread that takes a job starts the next thread, if no other is left waiting for one.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._lock = threading.Lock()
        self._waiting = 0

    def start(self, job: _Job) -> None:
        for tracked in tracked_work.get():
            job = _tracked(job, tracked)
        self._jobs.put(job)
        self._keep_one_waiting()

    def _keep_one_waiting(self) -> None:
        with self._lock:
            if self._waiting:
                return
            self._waiting += 1
        try:
            threading.Thread(target=self._serve, name="agent-worker", daemon=True).start()
        except RuntimeError:
            self._count(-1)
            raise

    def _count(self, change: int) -> None:
        with self._lock:
            self._waiting += change

    def _serve(self) -> None:
        while True:
            try:
                self._do(*self._jobs.get(timeout=_IDLE_SECONDS))
            except Empty:
                with self._lock:
                    if self._jobs.empty():
                        self._waiting -= 1
                        return

    def _do(self, function: Callable[[], T], report: Callable[[Outcome[T]], None]) -> None:
        self._count(-1)
        with suppress(RuntimeError):  # The system has no more threads, so later jobs must queue.
            self._keep_one_waiting()
        try:
            outcome = Outcome(function())
        except BaseException as error:
            outcome = Outcome(error=error)
        self._count(+1)
        report(outcome)


def _tracked(job: _Job, tracked: set[Any]) -> _Job:
    function, report = job

    def untrack_and_report(outcome: Outcome[Any]) -> None:
        tracked.discard(job)
        report(outcome)

    tracked.add(job)
    return function, untrack_and_report


_pool = PerProcess(_Pool)


_RESULTS_A_ROUND = 16
_thread = threading.local()


class _Deliveries:
    """Brings results from threads to an event loop, a few in each of the loop's rounds.

    A loop looks at its timers once a round, and a timeout takes several rounds to end a run. If
    each round had to work through hundreds of results, every run's timeout would be late.
    """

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


def _deliveries_to(loop: asyncio.AbstractEventLoop) -> _Deliveries:
    """Those of the loop that is running on this thread."""
    known: _Deliveries | None = getattr(_thread, "deliveries", None)
    if known is None or known.loop is not loop:
        known = _thread.deliveries = _Deliveries(loop)
    return known


def call(function: Callable[..., Any], *arguments: Any) -> Coroutine[Any, Any, Any]:
    """Call a function, sync or async, without blocking the event loop."""
    # Reading the code's flag settles the usual case, at a tenth of `iscoroutinefunction`'s cost.
    code = getattr(function, "__code__", None)
    if (code and code.co_flags & CO_COROUTINE) or iscoroutinefunction(function):
        return function(*arguments)  # type: ignore[no-any-return]
    return _call_sync(function, arguments)


async def _call_sync(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    result = (await in_thread(lambda: function(*arguments))).unwrap()
    return await result if isawaitable(result) else result


def in_thread(function: Callable[[], T], linger: float = 0) -> asyncio.Future[Outcome[T]]:
    """Start `function` now. If the future is cancelled it runs on, and its result is dropped.

    Waking an event loop from a thread costs more than a quick function does. So the caller may
    block for `linger` seconds, and if the function ends by then, the future is done already.
    """
    deliveries = _deliveries_to(asyncio.get_running_loop())
    future: asyncio.Future[Outcome[T]] = deliveries.loop.create_future()
    context, lingers = contextvars.copy_context(), bool(linger) and deliveries.may_block()
    direct: SimpleQueue[Outcome[T]] = SimpleQueue()
    # The function's end races the end of the lingering, and each tries to take this lock. If the
    # thread gets it, the result goes through `direct`. Otherwise it goes through the loop.
    race = threading.Lock()

    def report(outcome: Outcome[T]) -> None:
        if lingers and race.acquire(blocking=False):
            direct.put(outcome)
        else:
            deliveries.put(future, outcome)

    _pool.get().start((lambda: context.run(function), report))
    if lingers:
        try:
            future.set_result(direct.get(timeout=linger))
        except Empty:
            if not race.acquire(blocking=False):
                future.set_result(direct.get())
    return future


def before_exit(function: Callable[[], T]) -> asyncio.Future[Outcome[T]]:
    """`in_thread`, for a write that must not be lost if the process exits before it is done."""
    ended = threading.Event()

    def run() -> T:
        try:
            return function()
        finally:
            ended.set()

    future = in_thread(run)
    # Python's exit joins every thread that is no daemon. This one ends with the job, or gives up.
    with suppress(RuntimeError):  # Some versions start no thread once the exit has begun.
        threading.Thread(target=ended.wait, args=[EXIT_PATIENCE], daemon=False).start()
    return future


class DaemonExecutor(ThreadPoolExecutor):
    """Serves a loop's `to_thread` and `run_in_executor` from these threads.

    It subclasses `ThreadPoolExecutor` only because a loop accepts nothing else as its default.
    """

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def report(outcome: Outcome[T]) -> None:
            if outcome.error is None:
                future.set_result(outcome.unwrap())
            else:
                future.set_exception(outcome.error)

        _pool.get().start((lambda: function(*args, **kwargs), report))
        return future
