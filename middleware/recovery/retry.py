"""Tries a failed model call again."""

from __future__ import annotations

from statemachine_agent import Middleware, ModelError, NextModel, Reply, Request, Step
from statemachine_agent.core.settings import check_amount

from .back_off import back_off


class Retry(Middleware):
    """Tries a model call again when it fails with a retryable `ModelError`.

    It waits for the error's `retry_after`, or else backs off exponentially, with jitter. It gives
    up at once if the wait would pass the deadline.

    Args:
        attempts: The most attempts, the first one included.
        backoff: The longest first wait, in seconds. It doubles with each further failure.
        max_wait: The longest wait, in seconds. If the server asks for more, it gives up at once.

    Raises:
        ValueError: `attempts` is less than 1, or a time is negative or not finite.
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
