"""Runs sync code on reused daemon threads. The standard executor blocks exit on a hung one."""

from __future__ import annotations

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from inspect import CO_COROUTINE, isawaitable, iscoroutinefunction
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from .tasks import Outcome

T = TypeVar("T")

_IDLE_SECONDS = 30

_Job = tuple[Callable[[], Any], Callable[[Outcome[Any]], None]]
_idle: list[SimpleQueue[_Job]] = []
"""The inbox of each thread that is waiting for a job."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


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
    future: asyncio.Future[Outcome[T]] = asyncio.get_running_loop().create_future()
    context = contextvars.copy_context()
    direct: SimpleQueue[Outcome[T]] = SimpleQueue()
    # The function's end races the end of the lingering, and each tries to take this lock. If the
    # thread gets it, the result goes through `direct`. Otherwise it goes through the loop.
    race = threading.Lock()

    def report(outcome: Outcome[T]) -> None:
        if linger and race.acquire(blocking=False):
            return direct.put(outcome)
        with suppress(RuntimeError):  # The loop has closed, so nobody waits.
            future.get_loop().call_soon_threadsafe(
                lambda: None if future.done() else future.set_result(outcome)
            )

    _start((lambda: context.run(function), report))
    if linger:
        try:
            future.set_result(direct.get(timeout=linger))
        except Empty:
            if not race.acquire(blocking=False):
                future.set_result(direct.get())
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

        _start((lambda: function(*args, **kwargs), report))
        return future


def _start(job: _Job) -> None:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="agent-worker", daemon=True).start()
    inbox.put(job)


def _serve(inbox: SimpleQueue[_Job]) -> None:
    while True:
        try:
            _do(inbox, *inbox.get(timeout=_IDLE_SECONDS))
        except Empty:
            # The thread ends, unless its inbox has just been taken from `_idle` to get a job.
            with suppress(ValueError):
                return _idle.remove(inbox)


def _do(
    inbox: SimpleQueue[_Job], function: Callable[[], T], report: Callable[[Outcome[T]], None]
) -> None:
    try:
        outcome = Outcome(function())
    except BaseException as error:
        outcome = Outcome(error=error)
    _idle.append(inbox)
    report(outcome)
