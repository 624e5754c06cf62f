"""A limit on the model's replies."""

from __future__ import annotations

from statemachine_agent import Bound, Run, Step

from .limit import Limit
from .wrap_up import WrapUp


class MaxTurns(Limit):
    """Halts a run as `max_turns` once the model has replied a given number of times.

    The last reply's calls still run, and an answer in it still counts. Retries, summaries and a
    sub-agent's replies are not turns.

    Args:
        turns: The most replies that a run may have.
        wrap_up: Use the last turn to ask for the best answer so far, without tool calls. The run
            still halts, but with that answer.

    Raises:
        TypeError: `turns` is not a whole number.
        ValueError: `turns` is negative.
    """

    def __init__(self, turns: int, *, wrap_up: bool = False) -> None:
        super().__init__(Bound("turns", turns, "max_turns"))
        self.parts = [_LastTurn(self.bound)] if wrap_up else []

    def _used(self, step: Step, run: Run) -> float:
        return run.turns


class _LastTurn(WrapUp):
    """Makes the last allowed turn the wrap-up turn."""

    def is_due(self, step: Step) -> bool:
        return step.run.turns + 1 == self.bound.limit
