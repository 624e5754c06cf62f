"""Spaces out model calls."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from statemachine_agent import Halt, Middleware, NextModel, Reply, Request, Step, ToolCall
from statemachine_agent.core.concurrency.forks import PerProcess
from statemachine_agent.core.settings import check_amount


class RateLimit(Middleware):
    """Spaces out the model calls of all the runs, in this process, that share this instance.

    Calls wait their turn. A run whose turn would come after its deadline halts at once, as
    `rate_limit`. List it after `Retry`, so that each attempt counts. A forked process, a deep copy
    and a pickle each count afresh.

    Args:
        per_minute: The most model calls that may start in any 60 seconds.
    """

    halts = frozenset({"rate_limit"})

    def __init__(self, per_minute: int) -> None:
        check_amount("RateLimit: per_minute", per_minute, whole=True, least=1)
        self.label = f"RateLimit {per_minute:,} a minute"
        # When each recent or waiting call starts. All runs share this, so it is not in their notes.
        self._starts = PerProcess[deque[float]](deque)
        self._most = per_minute
        self._lock = PerProcess(threading.Lock)

    def for_replay(self, decide: Callable[[ToolCall], bool | str]) -> None:
        return None

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        starts, lock = self._starts.get(), self._lock.get()
        with lock:
            start = now = step.now
            while starts and starts[0] + 60 <= now:
                starts.popleft()
            if starts:
                free = starts[-self._most] + 60 if len(starts) >= self._most else now
                start = max(now, starts[-1], free)
            if start > now and start >= step.deadline:
                detail = f"The next model call is {start - now:.0f} s off, past the deadline."
                raise Halt("rate_limit", detail, retry_after=start - now)
            starts.append(start)
        try:
            if start > now:
                await step.sleep(start - now)
        except BaseException:
            with lock, suppress(ValueError):
                starts.remove(start)  # A run that was stopped gives up its place.
            raise
        return await call_next(step, request)
