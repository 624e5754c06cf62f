"""What the budgets of tokens and of dollars have in common."""

from __future__ import annotations

from statemachine_agent import Bound, Run, Step

from .budget_wrap_up import KeepBack, spent
from .limit import Limit


class Budget(Limit):
    """A limit on tokens or dollars. With `wrap_up`, it keeps enough back for a last turn."""

    def __init__(self, bound: Bound, wrap_up: bool) -> None:
        super().__init__(bound)
        self.parts = [KeepBack(bound)] if wrap_up else []

    def _used(self, step: Step, run: Run) -> float:
        return spent(self.bound, run)
