"""Spaces out model calls."""

from __future__ import annotations

import threading
from collections import deque
from contextlib import suppress

from statemachine_agent import Halt, Middleware, NextModel, Reply, Request, Step
from statemachine_agent.core.settings import check_amount


class RateLimit(Middleware):
    """At most this many model calls in any minute, among all the runs that use this instance.

    Calls wait their turn. A run whose turn would come after its deadline halts at once, as
    `rate_limit`. List it after `Retry`, so that each attempt counts.
    """

    halts = frozenset({"rate_limit"})

    def __init__(self, per_minute: int) -> None:
        check_amount("RateLimit: per_minute", per_minute, whole=True, least=1)
        self.label = f"RateLimit {per_minute:,} a minute"
        # On the instance, unlike any other middleware's state, because sharing it is the point.
        self._starts: deque[float] = deque()
        self._most = per_minute
        self._lock = threading.Lock()

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        starts = self._starts
        with self._lock:
            start = now = step.now
            while starts and starts[0] + 60 <= now:
                starts.popleft()
            if starts:
                free = starts[-self._most] + 60 if len(starts) >= self._most else now
                start = max(now, starts[-1], free)
            if start > now and start >= step.deadline:
                wait = f"{start - now:.0f} s"
                raise Halt("rate_limit", f"The next model call is {wait} off, past the deadline.")
            starts.append(start)
        try:
            if start > now:
                await step.sleep(start - now)
        except BaseException:
            with self._lock, suppress(ValueError):
                starts.remove(start)  # A run that was stopped gives up its place.
            raise
        return await call_next(step, request)
