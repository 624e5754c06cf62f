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
from statemachine_agent.stores.address import Where, open_store

from .server import DEFAULT_ADDRESS, connect, queue_of
from .steps import Steps
from .workflow import RunWorkflow


async def serve(
    agents: Mapping[str, Agent],
    store: Where,
    server: Client | str = DEFAULT_ADDRESS,
    *,
    deps: Any = None,
    steps_at_once: int = 200,
) -> None:
    """Serve these agents by name, until cancelled. Then the steps under way are finished first.

    `server` is a HOST:PORT, or a ready client for TLS, a namespace or a key. `steps_at_once` is
    for each agent, and twice as many runs are kept in memory, so as not to be loaded again.
    """
    check_amount("steps_at_once", steps_at_once, whole=True, least=1)
    if not isinstance(agents, Mapping) or not agents:
        raise TypeError('serve takes agents by name, as in serve({"support": agent}, store)')
    shared, client = await call(open_store, store), await connect(server)
    async with AsyncExitStack() as workers:
        for name, agent in agents.items():
            worker = Worker(
                client,
                task_queue=queue_of(name),
                workflows=[RunWorkflow],
                activities=[Steps(agent, shared, deps, 2 * steps_at_once).step],
                max_concurrent_activities=steps_at_once,
                # Each open poll of a machine that has vanished swallows one attempt at a step.
                activity_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
                # A stop reaches a step with the answer to a heartbeat.
                max_heartbeat_throttle_interval=timedelta(seconds=1),
                sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
            )
            await workers.enter_async_context(worker)
        await asyncio.Event().wait()
