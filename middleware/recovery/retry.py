"""Tries a failed model call again."""

from __future__ import annotations

from statemachine_agent import Middleware, ModelError, NextModel, Reply, Request, Step
from statemachine_agent.core.settings import check_amount

from .back_off import back_off


class Retry(Middleware):
    """Makes up to `attempts` attempts in all, while the error is retryable.

    It waits as long as the server asks, or else backs off from `backoff` seconds. It gives up at
    once if the wait would pass the deadline, or `max_wait` seconds.
    """

    def __init__(self, attempts: int = 3, *, backoff: float = 0.5, max_wait: float = 300) -> None:
        check_amount("Retry: attempts", attempts, whole=True, least=1)
        check_amount("Retry: backoff", backoff)
        check_amount("Retry: max_wait", max_wait)
        self.attempts, self.backoff, self.max_wait = attempts, backoff, max_wait
        self.label = f"Retry {attempts} attempts"

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        for failures in range(1, self.attempts):
            try:
                return await call_next(step, request)
            except ModelError as error:
                wait = error.retry_after
                if wait is None:
                    wait = min(back_off(self.backoff, failures), self.max_wait)
                if not error.retryable or wait > self.max_wait or wait >= step.time_left:
                    raise
            await step.sleep(wait)
        return await call_next(step, request)
