"""A limit on the model's replies."""

from __future__ import annotations

from statemachine_agent import Bound, Run, Step

from .limit import Limit
from .wrap_up import WrapUp


class MaxTurns(Limit):
    """Halts as `max_turns` after this many replies. The last reply's calls still run.

    With `wrap_up`, the last turn asks for the best answer so far instead.
    """

    def __init__(self, turns: int, *, wrap_up: bool = False) -> None:
        super().__init__(Bound("turns", turns, "max_turns"))
        self.parts = [_LastTurn(self.bound)] if wrap_up else []

    def _used(self, step: Step, run: Run) -> float:
        return run.turns


class _LastTurn(WrapUp):
    def is_due(self, step: Step) -> bool:
        return step.run.turns + 1 == self.bound.limit
