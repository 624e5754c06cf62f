"""Notices a model that is going round in circles."""

from __future__ import annotations

import hashlib
import json

from statemachine_agent import Middleware, Next, Run, Step
from statemachine_agent.core.settings import check_amount

WARNING = (
    "You are repeating the same calls and getting the same results. "
    "Do something else or give your answer, or you will be stopped."
)


class StopRepeating(Middleware):
    """Warns a model that keeps making the same calls with the same results, then halts the run.

    The reason is `repeating`. Polling whose result changes is not a repeat, and nor are equal calls
    within one reply.

    Args:
        halt_at: Halt when the same turn has come this many times in a row; 3 or more.
        warn_at: Warn when it has come this many times; 2 or more. The default is `halt_at - 2`, or
            2 if that is more.
        longest_cycle: A repeating cycle of up to this many turns counts like a repeating turn.

    Raises:
        ValueError: A number is too small, or `warn_at` is not less than `halt_at`.
    """

    on = frozenset({"check_controls"})
    halts = frozenset({"repeating"})

    def __init__(
        self, halt_at: int = 5, *, warn_at: int | None = None, longest_cycle: int = 3
    ) -> None:
        check_amount("StopRepeating: halt_at", halt_at, whole=True, least=3)
        warn_at = max(2, halt_at - 2) if warn_at is None else warn_at
        check_amount("StopRepeating: warn_at", warn_at, whole=True, least=2)
        check_amount("StopRepeating: longest_cycle", longest_cycle, whole=True, least=1)
        if warn_at >= halt_at:
            raise ValueError(
                f"StopRepeating: warn_at ({warn_at}) must come before halt_at ({halt_at})"
            )
        self.halt_at, self.warn_at, self.longest_cycle = halt_at, warn_at, longest_cycle
        self.label = f"StopRepeating {halt_at}"

    async def wrap(self, step: Step, call_next: Next) -> Run:
        run = await call_next(step)
        if run.has_outcome or run.proposal is not None or not (turn := _fingerprint(run)):
            return run
        key = f"statemachine_agent.repeating.{self.halt_at}.{self.longest_cycle}"
        earlier = step.run.notes.get(key, [])
        seen = [*earlier, turn][-self.halt_at * self.longest_cycle :]
        run = run.with_note(key, seen)
        if self._repeats(seen, self.halt_at):
            detail = f"The model made the same calls {self.halt_at} times, with the same results."
            return run.halt("repeating", detail)
        if self._repeats(seen, self.warn_at) and not self._repeats(earlier, self.warn_at):
            return run.tell(WARNING)
        return run

    def _repeats(self, seen: list[str], times: int) -> bool:
        """Whether the fingerprints in `seen` end with one cycle, `times` times in a row."""
        return any(
            seen[-length:] * times == seen[-length * times :]
            for length in range(1, min(self.longest_cycle, len(seen) // times) + 1)
        )


def _fingerprint(run: Run) -> str | None:
    """A hash of the last turn's calls and results, or `None` if it had none.

    It does not depend on the calls' ids, their order, or the order of their arguments.
    """
    count = len(run.reply.tool_calls) if run.reply else 0
    if not count or run.messages[-1].role != "tool":
        return None
    asked, *results = run.messages[-count - 1 :]
    calls = {
        json.dumps([call.name, call.arguments, result.content], sort_keys=True, default=str)
        for call, result in zip(asked.tool_calls, results, strict=False)
    }
    return hashlib.blake2b("\n".join(sorted(calls)).encode(), digest_size=8).hexdigest()
