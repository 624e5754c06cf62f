"""Lets sync code wait for the async engine.

All sync calls share one event loop on a daemon thread. So they work inside a notebook's own
loop, and a model's client finds the same loop each time.
"""

from __future__ import annotations

import asyncio
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Generator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

from .forks import PerProcess
from .tasks import Outcome, outcome_of
from .threads import DaemonExecutor

T = TypeVar("T")

_loops = PerProcess[list[asyncio.AbstractEventLoop]](list)
_lock = PerProcess(threading.Lock)
_this_thread = threading.local()


def _shared_loop() -> asyncio.AbstractEventLoop:
    """The shared loop to run on, which is started on first use.

    Code that is itself on a shared loop would deadlock by waiting for it, so it gets another.
    """
    level: int = getattr(_this_thread, "level", 0)
    loops = _loops.get()
    with _lock.get():
        while len(loops) <= level:
            loops.append(asyncio.new_event_loop())
            loops[-1].set_default_executor(DaemonExecutor())
            arguments = loops[-1], len(loops)
            threading.Thread(
                target=_run_forever, args=arguments, name="agent-loop", daemon=True
            ).start()
        return loops[level]


def _run_forever(loop: asyncio.AbstractEventLoop, level: int) -> None:
    _this_thread.level = level
    while True:
        # A stray task or callback that exits must not take every later run with it.
        with suppress(KeyboardInterrupt, SystemExit):
            loop.run_forever()


def wait_for(work: Awaitable[T]) -> T:
    """The result of `work`. Ctrl-C cancels it, lets it end in good order, and propagates."""
    results: SimpleQueue[Outcome[T]] = SimpleQueue()

    async def report() -> None:
        results.put(await outcome_of(work))

    # Ctrl-C can come once the work has begun but before the call that starts it has returned. So
    # that call is inside the `try`, and the loop itself notes the task that is to be cancelled.
    loop, started = _shared_loop(), list[asyncio.Task[None]]()
    try:
        loop.call_soon_threadsafe(lambda: started.append(loop.create_task(report())))
        outcome = _take(results)
    except BaseException as interrupt:
        loop.call_soon_threadsafe(lambda: started and started[0].cancel())
        with suppress(Empty):
            if error := results.get(timeout=1).error:
                # Copy what the work attached to its cancellation, so that `last_run` finds it.
                vars(interrupt).update(vars(error))
        raise
    return outcome.unwrap()


def _take(results: SimpleQueue[T]) -> T:
    """Wait for an item, waking often: Ctrl-C does not end a wait if another thread receives it."""
    while True:
        with suppress(Empty):
            return results.get(timeout=0.1)


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Read an async generator from sync code. Leaving the loop early closes it."""
    home = _shared_loop()
    try:
        while (item := wait_for(anext(items, None))) is not None:
            yield item
    finally:
        # The garbage collector may close this generator at exit, or on the loop's own thread.
        # Waiting would hang in both cases.
        if not sys.is_finalizing() and _shared_loop() is home:
            wait_for(items.aclose())
