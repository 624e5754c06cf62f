"""The workflow: a loop over one activity. Its history holds ids, versions and states, and no more.

It ends whenever the run rests, so a run that waits for days costs nothing. A signal restarts it.
"""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, CancelledError

from statemachine_agent.core.values.run import RESTING

NAME, STEP = "statemachine-agent run", "statemachine-agent step"
HEARTBEAT_TIMEOUT = timedelta(seconds=5)
STEPS_PER_HISTORY = 1000
"""At six events a step, far below the 51,200 that Temporal allows, and its warning at 10,240."""

# Only a dead worker or a failed store fails a step in a way that is retried.
_RETRIES = RetryPolicy(maximum_attempts=12, maximum_interval=timedelta(seconds=30))


@dataclass(frozen=True)
class Position:
    """`version` is the number of transitions that the run has taken."""

    run_id: str
    version: int
    state: str


@workflow.defn(name=NAME, sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._woken_at: int | None = None
        self._stopping = False

    @workflow.signal
    def wake(self, version: int) -> None:
        """The run that rests at this version can go on."""
        self._woken_at = version

    @workflow.signal
    def stop(self) -> None:
        self._stopping = True

    @workflow.run
    async def run(self, at: Position) -> Position:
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
            if not isinstance(error.cause, CancelledError):
                raise
        return at
