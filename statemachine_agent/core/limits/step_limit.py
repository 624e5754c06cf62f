"""The last defence against a run that never ends: a check on each edge that closes a cycle."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from ..values.errors import LimitReached
from ..values.run import Run
from .bounds import Bound

STEP_LIMIT = 200


@attrs.frozen
class StepLimit:
    """Halts a run that keeps going round a cycle on which it uses up nothing that is bounded."""

    bounds: Mapping[str, Bound]
    edges: frozenset[tuple[str, str]]
    """The edges that close a cycle, which is where a run is checked."""
    unlimited: Mapping[tuple[str, str], str]
    """Those that close a cycle which no bound covers, each with the limits that would."""

    def halt_for(self, run: Run, dest: str) -> LimitReached | None:
        """The halt for a run that is about to take one of `edges`, if it has gone on too long."""
        steps = len(run.path) + 1
        if steps >= STEP_LIMIT and (missing := self.unlimited.get((run.state, dest))):
            return LimitReached(
                "step_limit",
                f"The run took {steps} transitions, and nothing limits its loop. "
                f"Add a limit on {missing}, such as Timeout(600).",
            )
        if steps > STEP_LIMIT and self._has_stalled(run):
            fix = "Add a limit on time, such as Timeout(600)."
            if "seconds" in self.bounds:
                fix = "The agent's clock stands still; advance it, or add a limit on turns."
            return LimitReached(
                "step_limit",
                f"The last {STEP_LIMIT} transitions used nothing that is limited. {fix}",
            )
        return None

    def _has_stalled(self, run: Run) -> bool:
        """Whether no bounded total has grown lately, as with a free model or a fake clock."""
        then, bounds = run.path[-STEP_LIMIT], self.bounds
        if "paused" in (then.source, then.dest):
            return False  # A caller who resumes too early, again and again, has made no loop.
        return not (
            ("seconds" in bounds and run.elapsed > then.elapsed)
            or ("turns" in bounds and run.turns > then.turns)
            or ("tokens" in bounds and run.usage.total_tokens > then.tokens)
            or ("dollars" in bounds and run.cost > then.cost)
        )
