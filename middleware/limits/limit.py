"""What the limits on a whole run have in common."""

from __future__ import annotations

from statemachine_agent import Bound, Middleware, Next, Run, Step


class Limit(Middleware):
    """Declares a bound for the machine to enforce, and halts a run that has used it up."""

    def __init__(self, bound: Bound) -> None:
        self.bound = bound
        self.bounds = (bound,)
        self.on = {"check_controls"}
        self.halts = {bound.reason}
        self.label = f"{type(self).__name__} {bound.setting}"

    def _used(self, step: Step, run: Run) -> float:
        """How much of the bound's quantity the run has used."""
        raise NotImplementedError

    async def wrap(self, step: Step, call_next: Next) -> Run:
        run = await call_next(step)
        # A run with a proposed answer is not halted, so an answer on the last turn still counts.
        if run.proposal is None and self._used(step, run) >= self.bound.limit:
            return run.halt(self.bound.reason, self.bound.reached().detail)
        return run
