"""Delivers each event to each observer once, in order."""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import Callable
from contextlib import AsyncExitStack
from inspect import isawaitable
from typing import TYPE_CHECKING, Any

from ..concurrency.tasks import spawn
from ..values.event import Event

if TYPE_CHECKING:
    from ..agent import Agent
    from ..limits.deadline import Watchdog
    from .step import Step

Observer = Callable[[Event], object]
"""A function of one event. An async one is awaited before the run goes on."""

_LAST_CALL = 0.025


class Observers:
    """An outbox. Posting never waits, so a commit cannot be cut in half by a cancellation."""

    def __init__(self, agent: Agent, own: list[Observer], parent: Observers | None) -> None:
        self._agent = agent
        self._own = own
        self._parent = parent
        self._depth: int = parent._depth + 1 if parent else 0
        self._failure: Exception | None = None
        self._attending: AsyncExitStack | None = None
        self.listening: bool = bool(own or agent._onion.attendants or (parent and parent.listening))
        if self.listening:
            self._outbox: deque[tuple[Observer, Event]] = deque()
            self._lock = asyncio.Lock()

    def post(self, kind: Callable[..., Event], *fields: Any) -> None:
        if self.listening:
            self._post(kind(*fields, agent=self._agent, depth=self._depth))

    def _post(self, event: Event) -> None:
        self._outbox.extend((observer, event) for observer in self._own)
        if self._parent and self._parent.listening:
            self._parent._post(event)

    async def deliver(self) -> None:
        """Empty the outbox. Once an observer has raised, so does this, for every caller."""
        if not self.listening:
            return
        async with self._lock:
            while self._outbox and self._failure is None:
                observer, event = self._outbox.popleft()
                try:
                    if isawaitable(pending := observer(event)):
                        await pending
                except Exception as error:
                    self._failure = error
            if self._failure is not None:
                raise self._failure
        if self._parent:
            await self._parent.deliver()

    def withdraw(self, observer: Observer) -> list[Event]:
        """Take out the events that this observer has yet to get."""
        events = [event for each, event in self._outbox if each is observer]
        self._outbox = deque(entry for entry in self._outbox if entry[0] is not observer)
        return events

    async def arrive(self, step: Step) -> None:
        """Enter each middleware's `attend`. Those observers are told first."""
        self._attending = AsyncExitStack()
        for place, attend in enumerate(self._agent._onion.attendants):
            observer = await self._attending.enter_async_context(attend(step))
            self._own.insert(place, observer or (lambda _: None))

    async def leave(self, watchdog: Watchdog, error: BaseException | None) -> None:
        """Past the deadline, a slow observer still gets its last events, but is not waited for."""
        if not (watchdog.gave_up or self._attending):
            return

        async def finish() -> None:
            try:
                if watchdog.gave_up:
                    await self.deliver()
            finally:
                if self._attending:
                    kind, traceback = error and type(error), error and error.__traceback__
                    await self._attending.__aexit__(kind, error, traceback)  # type: ignore[arg-type]

        task, patience = spawn(finish()), watchdog.time_left() + _LAST_CALL
        await asyncio.wait([task], timeout=patience if patience < math.inf else None)
        if task.done() and error is None:
            task.result().unwrap()
