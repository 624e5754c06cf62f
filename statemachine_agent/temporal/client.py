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
from temporalio.exceptions import CancelledError
from temporalio.service import RPCError, RPCStatusCode

from statemachine_agent import Message, Run
from statemachine_agent.core.concurrency.threads import call
from statemachine_agent.core.values.run import RESTING, new_run
from statemachine_agent.stores import Store, rows
from statemachine_agent.stores.address import Where, open_store
from statemachine_agent.stores.journal import save_once

from .server import PATIENCE, RemoteError, connect, queue_of
from .workflow import NAME, Position

_TIMEOUT = timedelta(seconds=PATIENCE)


class AgentClient:
    """Starts runs on the workers, and follows them. Make one with `connect`.

    A client needs the workers' store, and none of their code or keys. The goal, the transcript and
    the decisions go through the store, and never through Temporal.

    Args:
        store: The open store that the workers use.
        temporal: A connected Temporal client.
    """

    def __init__(self, store: Store, temporal: Client) -> None:
        self.store, self.temporal = store, temporal
        self._served: set[str] = set()

    @classmethod
    async def connect(cls, store: Where, server: Client | str | None = None) -> AgentClient:
        """Open the store, and connect to the Temporal server.

        Args:
            store: The store that the workers use: a `Store`, a `postgresql://` URL, or the path of
                a SQLite file.
            server: The server's `HOST:PORT`, or a ready `temporalio.client.Client`. The SDK's own
                settings, such as `TEMPORAL_NAMESPACE`, give the rest, and the default address.

        Returns:
            A client that is ready to use.

        Raises:
            RemoteError: The server cannot be reached.
            StoreError: The store cannot be opened.
        """
        return cls(await call(open_store, store), await connect(server))

    async def run(self, name: str, goal: str | Message, history: Iterable[Message] = ()) -> Run:
        """Start a run and wait for it: `submit`, then `wait`.

        Args:
            name: The name under which a worker serves the agent.
            goal: What the agent should do, as text or as a user's `Message`.
            history: Earlier messages to go on from, such as another run's `messages`.

        Returns:
            The run, once it is done, halted or paused.

        Raises:
            RemoteError: No worker serves `name`, the server failed, or a step failed for good.
            StoreError: The store failed.
            TypeError: `goal` is neither text nor a user's message, or `history` is a `Run`.
            ValueError: The goal is empty.
        """
        return await self.wait(await self.submit(name, goal, history))

    async def submit(self, name: str, goal: str | Message, history: Iterable[Message] = ()) -> str:
        """Start a run on the workers, without waiting for it.

        Args:
            name: The name under which a worker serves the agent.
            goal: What the agent should do, as text or as a user's `Message`.
            history: Earlier messages to go on from, such as another run's `messages`.

        Returns:
            The run's id.

        Raises:
            RemoteError: No worker serves `name`, or the server failed.
            StoreError: The store failed.
            TypeError: `goal` is neither text nor a user's message, or `history` is a `Run`.
            ValueError: The goal is empty.
        """
        run = new_run(goal, history)
        await self._require_a_worker(name)
        fields = rows.first_fields(run)
        fields["served_as"] = rows.encode(name)
        await call(self.store.write, run.id, fields, rows.new_entries(run, 0, 0))
        await self._signal(run, "wake", 0)
        return run.id

    async def load(self, run_id: str) -> Run:
        """Read a run from the store, without waiting for it.

        Args:
            run_id: The id that `submit` returned.

        Returns:
            The run as it was last saved.

        Raises:
            StoreError: The store has no such run, or failed.
        """
        run: Run = await call(self.store.load, run_id)
        return run

    async def wait(self, run_id: str) -> Run:
        """Wait until a run is done, halted or paused. The wait lasts through restarts of workers.

        Args:
            run_id: The id that `submit` returned.

        Returns:
            The run in that state.

        Raises:
            RemoteError: No client started such a run, or the server failed. It is also raised if a
                step failed for good or nothing is advancing the run; then `resume` goes on with it.
            StoreError: The store failed.
        """
        await self._agent_of(run_id)
        handle = self.temporal.get_workflow_handle(_workflow_id(run_id))
        result = asyncio.ensure_future(handle.result())
        try:
            async with self._translating_errors():
                # The SDK would wait for ever on a server that has gone, so the server is probed at
                # intervals.
                while not (await asyncio.wait([result], timeout=PATIENCE / 2))[0]:
                    await handle.describe(rpc_timeout=_TIMEOUT)
                result.result()
        except WorkflowFailureError as error:
            if not isinstance(error.cause, CancelledError):  # A Cancel has halted the run.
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
        """Save a run, and have the workers go on with it. Call `wait` for the outcome.

        Args:
            run: A paused run whose calls you have decided, a halted one after `run.reopen()`, or
                one whose step failed.

        Raises:
            RemoteError: No client started this run, or the server failed.
            RunBusy: A worker is advancing the run, or the store has a newer copy of it.
            StoreError: The store failed.
            ValueError: The run is done or halted.
        """
        if run.finished:
            raise ValueError(f"run {run.id} is {run.state}; a halted one needs run.reopen()")
        await self._agent_of(run.id)
        await call(save_once, self.store, run)
        await self._signal(run, "wake", len(run.path))

    async def stop(self, run_id: str) -> Run:
        """Halt a run as `interrupted`, and wait until a worker has done so.

        Args:
            run_id: The id that `submit` returned.

        Returns:
            The run. One that had already ended comes back unchanged.

        Raises:
            RemoteError: No client started this run, the server failed, or a step failed for good.
            StoreError: The store has no such run, or failed.
        """
        if (run := await self.load(run_id)).finished:
            return run
        await self._signal(run, "stop")
        return await self.wait(run_id)

    async def _agent_of(self, run_id: str) -> str:
        """Return the name of the run's agent. Raise `RemoteError` if no client started the run."""
        if (name := (await call(self.store.fields, run_id)).get("served_as")) is None:
            raise RemoteError(f"{self.store} has no run {run_id!r} that a client started")
        return str(json.loads(name))

    async def _signal(self, run: Run, signal: str, *arguments: object) -> None:
        """Send a signal to the run's workflow, and start the workflow if it is not running."""
        async with self._translating_errors():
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
        # A worker may be just starting, so this keeps asking for about three seconds.
        for _ in range(30):
            if name in self._served:
                return
            async with self._translating_errors():
                service = self.temporal.workflow_service
                if (await service.describe_task_queue(request, timeout=_TIMEOUT)).pollers:
                    return self._served.add(name)
            await asyncio.sleep(0.1)
        raise RemoteError(f"no worker serves an agent named {name!r}; check it, or start one")

    @asynccontextmanager
    async def _translating_errors(self) -> AsyncIterator[None]:
        """Turn the SDK's errors into `RemoteError`, or `LookupError` for an unknown workflow."""
        try:
            yield
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND and "workflow" in error.message:
                raise LookupError(error.message) from None
            where = self.temporal.service_client.config.target_host
            raise RemoteError(f"the Temporal server at {where} failed: {error.message}") from None


def _workflow_id(run_id: str) -> str:
    return f"statemachine-agent-{run_id}"
