"""The middleware that keeps a run in a store."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count

from statemachine_agent import (
    Agent,
    CallAdmitted,
    Event,
    Middleware,
    ModelCallEnded,
    ModelCallStarted,
    Run,
    Step,
    ToolCallEnded,
    ToolCallStarted,
    Transitioned,
)
from statemachine_agent.core.concurrency.threads import before_exit, call

from .address import Where, open_store
from .errors import StoreError
from .journal import Journal
from .store import Store

_PULSE = 2.0
"""Seconds between saves while a run waits, and so the most elapsed time that a crash can lose."""
_BEFORE_A_TOOL = (ToolCallStarted, CallAdmitted)
_SAVED_AT = (ModelCallStarted, Transitioned, *_BEFORE_A_TOOL, ToolCallEnded)


class Save(Middleware):
    """Saves a run to a store as it goes, so that it can be resumed after a pause or a crash.

    It saves after each transition, before each model call and tool call, and when a tool call ends.
    While the run is being advanced, it is claimed, so that nobody else can advance it. If it is
    already claimed, or the store has a newer copy, `run` or `step` raises `RunBusy`. If a write
    fails, a `StoreError` stops the run before its next side effect. So does a run whose
    messages are not those that were saved, since a saved transcript only grows.

    Args:
        store: A `Store`, the path of a SQLite file, or a `postgresql://` URL.

    Raises:
        StoreError: The store cannot be opened.
    """

    def __init__(self, store: Where) -> None:
        self.store = open_store(store)

    @asynccontextmanager
    async def attend(self, step: Step) -> AsyncIterator[Callable[[Event], object]]:
        journal, numbers = Journal(self.store), count(1)
        saved = step.run.batch, step.run.notes

        def observe(event: Event) -> Awaitable[None] | None:
            nonlocal saved
            is_own = event.run.id == run_id
            if not _needs_saving(event, is_own):
                return None
            run = step.snapshot()
            # `ToolCallStarted` and `CallAdmitted` both come before a tool runs, and only one of
            # them marks the call as started. At the other there is nothing new to save.
            if is_own and isinstance(event, _BEFORE_A_TOOL) and (run.batch, run.notes) == saved:
                return None
            saved, number = (run.batch, run.notes), next(numbers)
            if journal.save(run, number, wait=False):
                return None
            return _on_a_thread(journal.save, run, number)

        async def pulse() -> None:
            while True:
                await asyncio.sleep(_PULSE)
                # If the store keeps failing, the next event's save raises the error in the run.
                with suppress(StoreError):
                    await call(journal.save, step.snapshot(), next(numbers))

        run_id, pulsing = step.run.id, asyncio.create_task(pulse())
        try:
            await call(journal.open, step.run, step.agent)
            yield observe
        finally:
            pulsing.cancel()
            await _on_a_thread(journal.close, step.snapshot(), next(numbers))


async def _on_a_thread(save: Callable[[Run, int], object], run: Run, number: int) -> None:
    if run.state == "halted":
        # After a timeout the caller does not wait for this, and may exit at once.
        (await before_exit(lambda: save(run, number))).unwrap()
    else:
        await call(save, run, number)


def _needs_saving(event: Event, is_own: bool) -> bool:
    """Whether to save at this event. `is_own` is false for the events of a sub-agent."""
    # A turn's reply needs no save of its own, because its transition is about to be saved.
    if isinstance(event, ModelCallEnded):
        return not (is_own and event.reply and event.agent.program.counts_turn(event.run))
    return isinstance(event, _SAVED_AT)


def saving(agent: Agent, store: Store) -> Agent:
    """The agent with a `Save` to this store added, unless it already has one."""
    if any(isinstance(each, Save) and each.store == store for each in agent.stack):
        return agent
    return agent.replace(middleware=[*agent.middleware, Save(store)])
