"""The workflow: a loop over one activity. Its history holds only ids, versions and states.

It ends whenever the run is done, halted or paused, so a run that waits for days costs nothing. A
signal starts it again.
"""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, CancelledError

from statemachine_agent.core.values.run import RESTING

NAME, STEP = "statemachine-agent run", "statemachine-agent step"
HEARTBEAT_TIMEOUT = timedelta(seconds=5)
STEPS_PER_HISTORY = 1000
"""After this many steps, the workflow continues with a new history.

A step adds six events. Temporal warns at 10,240 events in a history, and allows 51,200.
"""

# A step is retried only if its worker died or the store failed.
_RETRIES = RetryPolicy(maximum_attempts=12, maximum_interval=timedelta(seconds=30))


@dataclass(frozen=True)
class Position:
    """Where a run stands. `version` is the number of transitions that it has taken."""

    run_id: str
    version: int
    state: str


@workflow.defn(name=NAME, sandboxed=False)
class RunWorkflow:
    """Takes one run forward, a step at a time, until it is done, halted or paused."""

    def __init__(self) -> None:
        self._woken_at: int | None = None
        self._stopping = False

    @workflow.signal
    def wake(self, version: int) -> None:
        """Let the run go on from `version`, even if a step reports that it is at rest there."""
        self._woken_at = version

    @workflow.signal
    def stop(self) -> None:
        """Halt the run as `interrupted`, and cancel any step under way."""
        self._stopping = True

    @workflow.run
    async def run(self, at: Position) -> Position:
        advancing = asyncio.create_task(self._advance(at))
        try:
            return await asyncio.shield(advancing)
        except asyncio.CancelledError:
            # Temporal's own Cancel is a stop. The workflow ends as cancelled once the run is saved.
            self.stop()
            await advancing
            raise

    async def _advance(self, at: Position) -> Position:
        for _ in range(STEPS_PER_HISTORY):
            at = await self._step(at)
            if at.state in RESTING and not self._stopping and self._woken_at != at.version:
                return at
        while self._stopping:
            at = await self._step(at)
        if at.state in RESTING and self._woken_at != at.version:
            return at
        workflow.continue_as_new(at)

    async def _step(self, at: Position) -> Position:
        """Run one step, and return the new position. A stop that arrives meanwhile cancels it."""
        if self._woken_at == at.version:
            self._woken_at = None
        stopping, self._stopping = self._stopping, False
        step = workflow.start_activity(
            STEP,
            args=[at, stopping],
            result_type=Position,
            start_to_close_timeout=timedelta(days=365),  # The run's own limits bound a step.
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=_RETRIES,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        await workflow.wait_condition(lambda: step.done() or (self._stopping and not stopping))
        step.cancel()
        try:
            at = await step
        except ActivityError as error:
            # Temporal does not retry a step that is being cancelled, so a dead worker or a failed
            # store shows here. The next step then does the stopping.
            if not (self._stopping or isinstance(error.cause, CancelledError)):
                raise
        return at
