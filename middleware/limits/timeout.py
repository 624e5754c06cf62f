"""Limits on time."""

from __future__ import annotations

from statemachine_agent import Bound, Halt, ModelError, Next, NextModel, Reply, Request, Run, Step
from statemachine_agent.core.settings import check_amount

from .limit import Limit
from .wrap_up import WrapUp, wrapping_up

_OUT_OF_TIME = Reply(stop="continue", feedback="No time is left for this call.")
"""Stands for the reply to a call that was cut short to keep time back."""


class Timeout(Limit):
    """Limits the time of a run, or of each call in it.

    The run returns within 100 ms of its deadline, halted as `timeout`, whatever it was waiting for.
    Time spent paused, or between two steps, does not count.

    Args:
        seconds: The most that the whole run may take.
        model_call: The most that one attempt at a model call may take. It then fails with a
            retryable `ModelError`.
        tool_call: The most that one attempt at a tool call may take. It then gets an error result.
        wrap_up: Seconds to keep back for a last turn, which asks for the best answer so far.
            `True` keeps back a fifth of `seconds`.

    Raises:
        TypeError: No limit is given, or `wrap_up` is given without `seconds`.
        ValueError: A time is negative, or `wrap_up` is not less than `seconds`.
    """

    def __init__(
        self,
        seconds: float | None = None,
        *,
        model_call: float | None = None,
        tool_call: float | None = None,
        wrap_up: bool | float = False,
    ) -> None:
        calls = [] if model_call is None else [Bound("model_seconds", model_call)]
        calls += [] if tool_call is None else [Bound("tool_seconds", tool_call)]
        if seconds is not None:
            super().__init__(Bound("seconds", seconds, "timeout"))
            if wrap_up:
                kept = seconds / 5 if wrap_up is True else wrap_up
                check_amount("Timeout: wrap_up", kept)
                if wrap_up is not True and kept >= seconds:
                    raise ValueError(f"Timeout: wrap_up must be less than its {seconds:g} seconds")
                self.parts = [_TimeWrapUp(self.bound, kept)]
        elif calls and not wrap_up:
            self.on, self.label = (), "Timeout"
        else:
            raise TypeError("Timeout needs the seconds that a run may take, as in Timeout(60)")
        self.bounds = [*self.bounds, *calls]

    def _used(self, step: Step, run: Run) -> float:
        return step.elapsed


class _TimeWrapUp(WrapUp):
    """Gives ordinary work an earlier deadline, so that it cannot use the last turn's time."""

    def __init__(self, bound: Bound, kept: float) -> None:
        super().__init__(bound)
        self._ordinary_seconds = bound.limit - kept

    def is_due(self, step: Step) -> bool:
        return step.elapsed >= self._ordinary_seconds - 0.001  # A timer may fire a moment early.

    def _with_early_deadline(self, step: Step) -> Step:
        return step.using(deadline=step.now + self._ordinary_seconds - step.elapsed)

    async def wrap(self, step: Step, call_next: Next) -> Run:
        ordinary = step.transition == "dispatch" and not wrapping_up(step.run)
        run = await super().wrap(self._with_early_deadline(step) if ordinary else step, call_next)
        if step.transition == "call_model" and run.reply == _OUT_OF_TIME:
            # That turn is dropped, and the last turn takes its place.
            return await call_next(step.using(run=self.begin(step)))
        return run

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        if wrapping_up(step.run):
            return await super().wrap_model(step, request, call_next)
        early = self._with_early_deadline(step)
        try:
            return await call_next(early, request)
        except ModelError as error:
            wait = error.retry_after or 0
            if error.retryable and early.time_left <= wait < step.time_left:
                await step.sleep(wait)
            elif not self.is_due(step):
                raise
        except Halt as halt:
            # A wait that passes the early deadline may still fit before the real one.
            if halt.retry_after is None:
                raise
        return _OUT_OF_TIME
