"""Starts runs on the workers, and follows them."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError, RPCStatusCode

from statemachine_agent import Message, Run
from statemachine_agent.core.concurrency.threads import call
from statemachine_agent.core.values.run import RESTING, new_run
from statemachine_agent.stores import Store, rows
from statemachine_agent.stores.address import Where, open_store
from statemachine_agent.stores.journal import Journal

from .server import DEFAULT_ADDRESS, PATIENCE, RemoteError, connect, queue_of
from .workflow import NAME, Position

_TIMEOUT = timedelta(seconds=PATIENCE)


class AgentClient:
    """It needs the workers' store, and none of their code or keys. Make one with `connect`.

    Its methods raise `RemoteError` or `StoreError`. The goal, the transcript and the decisions
    go through the store, and never through Temporal.
    """

    def __init__(self, store: Store, temporal: Client) -> None:
        self.store, self.temporal = store, temporal
        self._served: set[str] = set()

    @classmethod
    async def connect(cls, store: Where, server: Client | str = DEFAULT_ADDRESS) -> AgentClient:
        return cls(await call(open_store, store), await connect(server))

    async def run(self, name: str, goal: str | Message, history: Iterable[Message] = ()) -> Run:
        """`submit`, then `wait`."""
        return await self.wait(await self.submit(name, goal, history))

    async def submit(self, name: str, goal: str | Message, history: Iterable[Message] = ()) -> str:
        """Start a run of the agent with this name, and return the run's id."""
        run = new_run(goal, history)
        await self._require_a_worker(name)
        fields = rows.first_fields(run)
        fields["served_as"] = rows.encode(name)
        await call(self.store.write, run.id, fields, rows.new_entries(run, 0, 0))
        await self._signal(run, "wake", 0)
        return run.id

    async def load(self, run_id: str) -> Run:
        """The run as it stands now."""
        run: Run = await call(self.store.load, run_id)
        return run

    async def wait(self, run_id: str) -> Run:
        """The run, once it is done, halted or paused. It waits through restarts of the workers."""
        await self._agent_of(run_id)
        handle = self.temporal.get_workflow_handle(_workflow_id(run_id))
        result = asyncio.ensure_future(handle.result())
        try:
            async with self._reaching():
                # The SDK's own wait goes on for ever if the server has gone.
                while not (await asyncio.wait([result], timeout=PATIENCE / 2))[0]:
                    await handle.describe(rpc_timeout=_TIMEOUT)
                result.result()
        except WorkflowFailureError as error:
            cause = getattr(error.cause, "cause", None) or error.cause
            raise RemoteError(f"run {run_id} failed, and can be resumed: {cause}") from None
        except LookupError:
            # The server has forgotten the workflow, or was down when it should have started.
            if (await self.load(run_id)).state not in RESTING:
                raise RemoteError(f"run {run_id} is not being advanced; resume it") from None
        finally:
            result.cancel()
        return await self.load(run_id)

    async def resume(self, run: Run) -> None:
        """Go on with a paused run whose calls you have decided, a reopened one, or a failed one."""
        if run.finished:
            raise ValueError(f"run {run.id} is {run.state}; a halted one needs run.reopen()")
        await self._agent_of(run.id)
        await call(_save, self.store, run)
        await self._signal(run, "wake", len(run.path))

    async def stop(self, run_id: str) -> Run:
        """Halt the run as `interrupted`, unless it has ended, and return it."""
        if (run := await self.load(run_id)).finished:
            return run
        await self._signal(run, "stop")
        return await self.wait(run_id)

    async def _agent_of(self, run_id: str) -> str:
        if (name := (await call(self.store.fields, run_id)).get("served_as")) is None:
            raise RemoteError(f"{self.store} has no run {run_id!r} that a client started")
        return str(json.loads(name))

    async def _signal(self, run: Run, signal: str, *arguments: object) -> None:
        """It starts the workflow if that is not running."""
        async with self._reaching():
            await self.temporal.start_workflow(
                NAME,
                Position(run.id, len(run.path), run.state),
                id=_workflow_id(run.id),
                task_queue=queue_of(await self._agent_of(run.id)),
                start_signal=signal,
                start_signal_args=arguments,
                rpc_timeout=_TIMEOUT,
            )

    async def _require_a_worker(self, name: str) -> None:
        request = DescribeTaskQueueRequest(
            namespace=self.temporal.namespace,
            task_queue=TaskQueue(name=queue_of(name)),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        for _ in range(30):  # One may be just starting.
            if name in self._served:
                return
            async with self._reaching():
                service = self.temporal.workflow_service
                if (await service.describe_task_queue(request, timeout=_TIMEOUT)).pollers:
                    return self._served.add(name)
            await asyncio.sleep(0.1)
        raise RemoteError(f"no worker serves an agent named {name!r}; check it, or start one")

    @asynccontextmanager
    async def _reaching(self) -> AsyncIterator[None]:
        try:
            yield
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND and "workflow" in error.message:
                raise LookupError(error.message) from None
            where = self.temporal.service_client.config.target_host
            raise RemoteError(f"the Temporal server at {where} failed: {error.message}") from None


def _workflow_id(run_id: str) -> str:
    return f"statemachine-agent-{run_id}"


def _save(store: Store, run: Run) -> None:
    journal = Journal(store)
    try:
        journal.open(run, None)
    finally:
        journal.close(run, 0)
