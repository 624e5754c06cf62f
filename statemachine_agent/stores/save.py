"""The middleware that keeps a run in a store."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count

from statemachine_agent import (
    Agent,
    Event,
    Middleware,
    ModelCallEnded,
    ModelCallStarted,
    Step,
    ToolCallEnded,
    ToolCallStarted,
    Transitioned,
)
from statemachine_agent.core.concurrency.threads import call

from .address import Where, open_store
from .journal import Journal
from .store import Store, StoreError

_PULSE = 2.0
"""Seconds between saves while the run waits: the most of its time that a crash can lose."""


class Save(Middleware):
    """Saves each transition, and each call before it runs and when it ends.

    `store` may be a path or a URL. The run is claimed for as long as it is being
    advanced. If that or a write fails, a `StoreError` stops it before its next side effect.
    """

    def __init__(self, store: Where) -> None:
        self.store = open_store(store)

    @asynccontextmanager
    async def attend(self, step: Step) -> AsyncIterator[Callable[[Event], Awaitable[None]]]:
        journal, numbers = Journal(self.store), count(1)

        async def observe(event: Event) -> None:
            if _needs_saving(event, is_own=event.run.id == run_id):
                run, number = step.snapshot(), next(numbers)
                if not journal.save(run, number, wait=False):
                    await call(journal.save, run, number)

        async def pulse() -> None:
            while True:
                await asyncio.sleep(_PULSE)
                with suppress(StoreError):  # The next event will meet it too.
                    await call(journal.save, step.snapshot(), next(numbers))

        run_id, pulsing = step.run.id, asyncio.create_task(pulse())
        try:
            await call(journal.open, step.run, step.agent)
            yield observe
        finally:
            pulsing.cancel()
            await call(journal.close, step.snapshot(), next(numbers))


def _needs_saving(event: Event, is_own: bool) -> bool:
    if isinstance(event, ModelCallEnded):  # A turn's reply is committed in a moment.
        return not (is_own and event.reply and event.run.state == "call_model")
    own = Transitioned | ToolCallStarted | ToolCallEnded
    return isinstance(event, ModelCallStarted) or (is_own and isinstance(event, own))


def saving(agent: Agent, store: Store) -> Agent:
    """The agent with a `Save` to this store, unless it has one."""
    if any(isinstance(each, Save) and each.store == store for each in agent.stack):
        return agent
    return agent.replace(middleware=[*agent.middleware, Save(store)])
