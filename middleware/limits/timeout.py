"""Limits on time."""

from __future__ import annotations

from statemachine_agent import Bound, Halt, ModelError, Next, NextModel, Reply, Request, Run, Step
from statemachine_agent.core.settings import check_amount

from .limit import Limit
from .wrap_up import WrapUp, wrapping_up

_OUT_OF_TIME = Reply(stop="continue", feedback="No time is left for this call.")


class Timeout(Limit):
    """Halts as `timeout` after `seconds` of work. Time between steps is free.

    `model_call` and `tool_call` limit each attempt at one call. A model call then fails with a
    retryable `ModelError`, and a tool call gets an error result. `wrap_up` keeps back that many
    seconds, or for `True` a fifth, for a last turn that asks for the best answer so far.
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
                self.parts = [_InGoodTime(self.bound, kept)]
        elif calls and not wrap_up:
            self.on, self.label = (), "Timeout"
        else:
            raise TypeError("Timeout needs the seconds that a run may take, as in Timeout(60)")
        self.bounds = [*self.bounds, *calls]

    def _used(self, step: Step, run: Run) -> float:
        return step.elapsed


class _InGoodTime(WrapUp):
    """Gives ordinary work an earlier deadline, so that it cannot use the last turn's time."""

    def __init__(self, bound: Bound, kept: float) -> None:
        super().__init__(bound)
        self._ordinary = bound.limit - kept

    def is_due(self, step: Step) -> bool:
        return step.elapsed >= self._ordinary - 0.001  # A timer may fire a moment early.

    def _hurried(self, step: Step) -> Step:
        return step.using(deadline=step.now + self._ordinary - step.elapsed)

    async def wrap(self, step: Step, call_next: Next) -> Run:
        ordinary = step.transition == "dispatch" and not wrapping_up(step.run)
        run = await super().wrap(self._hurried(step) if ordinary else step, call_next)
        if step.transition == "call_model" and run.reply == _OUT_OF_TIME:
            return await call_next(step.using(run=self.begin(step)))
        return run

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        if step.transition == "call_model" and wrapping_up(step.run):
            return await super().wrap_model(step, request, call_next)
        hurried = self._hurried(step)
        try:
            return await call_next(hurried, request)
        except ModelError as error:
            wait = error.retry_after or 0
            if error.retryable and hurried.time_left <= wait < step.time_left:
                await step.sleep(wait)
            elif not self.is_due(step):
                raise
        except Halt as halt:
            if halt.reason != "rate_limit":  # The wait may still fit the real deadline.
                raise
        return _OUT_OF_TIME
