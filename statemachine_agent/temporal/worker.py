"""A worker process's main job."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from statemachine_agent import Agent
from statemachine_agent.core.concurrency.threads import call
from statemachine_agent.core.settings import check_amount
from statemachine_agent.middleware import Inbox
from statemachine_agent.stores.address import Where, open_store

from .server import connect, queue_of, require_namespace
from .steps import Steps
from .workflow import RunWorkflow


async def serve(
    agents: Mapping[str, Agent],
    store: Where,
    server: Client | str | None = None,
    *,
    deps: Any = None,
    steps_at_once: int = 200,
) -> None:
    """Run a worker for these agents, until it is cancelled.

    When it is cancelled, it finishes the steps under way first. Each agent gets a `Save` to the
    store, and no limits.

    Args:
        agents: The agents, by the names that clients ask for.
        store: The store that all workers and clients share: a `Store`, a `postgresql://` URL, or
            the path of a SQLite file.
        server: The Temporal server's `HOST:PORT`, or a ready `temporalio.client.Client`. The SDK's
            own settings, such as `TEMPORAL_NAMESPACE`, give the rest, and the default address.
        deps: What tools get as `context.deps`, in every run.
        steps_at_once: The most steps of each agent that run at one time. Twice as many runs are
            kept in memory, so that they need not be loaded whole again.

    Raises:
        RemoteError: The server cannot be reached at the start.
        StoreError: The store cannot be opened.
        TypeError: `agents` is empty or not a mapping, or `steps_at_once` is not a whole number.
        ValueError: `steps_at_once` is below 1, or an agent has an `Inbox`.
    """
    check_amount("steps_at_once", steps_at_once, whole=True, least=1)
    if not isinstance(agents, Mapping) or not agents:
        raise TypeError('serve takes agents by name, as in serve({"support": agent}, store)')
    for name, agent in agents.items():
        if any(isinstance(each, Inbox) for each in agent.stack):
            raise ValueError(
                f"the agent {name!r} has an Inbox, and a worker's runs share their deps, so one "
                "run would get another's messages; remove the Inbox"
            )
    shared, client = await call(open_store, store), await connect(server)
    await require_namespace(client)
    async with AsyncExitStack() as workers:
        for name, agent in agents.items():
            worker = Worker(
                client,
                task_queue=queue_of(name),
                workflows=[RunWorkflow],
                activities=[Steps(agent, shared, deps, 2 * steps_at_once).step],
                max_concurrent_activities=steps_at_once,
                # Polls are kept few, because the server can hand a step to the open poll of a
                # machine that has vanished, and each such poll wastes one of the step's attempts.
                activity_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
                # A step learns of a stop only from the answer to a heartbeat, so heartbeats must
                # not be held back for long.
                max_heartbeat_throttle_interval=timedelta(seconds=1),
                sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
            )
            await workers.enter_async_context(worker)
        await asyncio.Event().wait()
