"""Delivers each event to each observer once and in order, the pieces of a reply's text too."""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from inspect import isawaitable
from typing import TYPE_CHECKING, Any

from ..concurrency.tasks import spawn
from ..limits.deadline import Watchdog
from ..middleware import Step
from ..values.event import Event, Observer, ReasoningDelta, TextDelta, TextDiscarded, UserMessage
from ..values.run import Run

if TYPE_CHECKING:
    from ..agent import Agent

_WAIT_AFTER_DEADLINE = 0.025
"""How many seconds past the deadline the caller waits for observers to take the last events."""


class Observers:
    """An outbox of events. Posting one never waits, so a commit can post and still be atomic.

    The events of a sub-agent also go to the observers of its `parent`.
    """

    def __init__(
        self, agent: Agent, run: Run, given: list[Observer], parent: Observers | None
    ) -> None:
        self._agent, self._attend, self._parent = agent, agent._hooks.attend, parent
        self._own = [*agent._hooks.observe, *given]
        self._depth: int = parent._depth + 1 if parent else 0
        self._messages_posted = len(run.messages) if run.path else run.goal_index
        self._failure: Exception | None = None
        self._attending: AsyncExitStack | None = None
        self.listening: bool = bool(self._own or self._attend or (parent and parent.listening))
        """Whether there is any observer. If not, no event is built, which saves time."""
        if self.listening:
            self._outbox: deque[tuple[Observer, Event]] = deque()
            self._delivering: asyncio.Event | None = None

    async def open(self, step: Step) -> None:
        """Enter each middleware's `attend`. The observers that those give are told first."""
        if self._attend:
            self._attending = AsyncExitStack()
            for index, attend in enumerate(self._attend):
                observer = await self._attending.enter_async_context(attend(step))
                self._own.insert(index, observer or (lambda _: None))

    def post(self, kind: Callable[..., Event], *fields: Any) -> None:
        """Put an event of this kind in the outbox."""
        if self.listening:
            self._enqueue(kind(*fields, agent=self._agent, depth=self._depth))

    def post_user_messages(self, run: Run) -> None:
        """Post a `UserMessage` for each one that the history has gained since the last look."""
        if self.listening:
            for message in run.messages.since(self._messages_posted):
                if message.role == "user":
                    self.post(UserMessage, run, message)
            self._messages_posted = len(run.messages)

    def _enqueue(self, event: Event) -> None:
        for observer in self._own:
            self._outbox.append((observer, event))
        if self._parent and self._parent.listening:
            self._parent._enqueue(event)

    async def deliver(self) -> None:
        """Empty the outbox. Once an observer has raised, so does this, for every caller."""
        if not self.listening:
            return
        while self._delivering is not None:
            await self._delivering.wait()
        while self._outbox and self._failure is None:
            observer, event = self._outbox.popleft()
            try:
                if (pending := observer(event)) is not None and isawaitable(pending):
                    await self._wait_for_observer(pending)
            except Exception as error:
                self._failure = error
        if self._failure is not None:
            raise self._failure
        if self._parent:
            await self._parent.deliver()

    async def _wait_for_observer(self, pending: Awaitable[object]) -> None:
        """Wait for an async observer, and keep other tasks from delivering in the meantime."""
        self._delivering = ended = asyncio.Event()
        try:
            await pending
        finally:
            self._delivering = None
            ended.set()

    def withdraw(self, observer: Observer) -> list[Event]:
        """Take out the events that this observer has yet to get."""
        events = [event for each, event in self._outbox if each is observer]
        self._outbox = deque(entry for entry in self._outbox if entry[0] is not observer)
        return events

    async def close(self, watchdog: Watchdog, error: BaseException | None) -> None:
        """Deliver what an abandoned loop could not, and leave each `attend`.

        Past the deadline that goes on in the background, and the caller does not wait for it.
        """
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

        task, patience = spawn(finish()), watchdog.time_left() + _WAIT_AFTER_DEADLINE
        await asyncio.wait([task], timeout=patience if patience < math.inf else None)
        if task.done() and error is None:
            task.result().unwrap()


class TextStream:
    """Tells observers the text of a turn's reply as it is written.

    Whatever retries and middleware do, the deltas since the last discard add up to the reply.
    """

    def __init__(self, observers: Observers, watchdog: Watchdog, newest: Callable[[], Run]) -> None:
        self._observers, self._watchdog, self._newest = observers, watchdog, newest
        self._shown: list[str] = []
        self._discarded: list[str] = []
        self._has_reasoning = self._is_closed = False

    @property
    def last_shown(self) -> str:
        """The text of the newest attempt that showed any, even if it has been taken back."""
        return "".join(self._shown or self._discarded)

    async def add(self, text: str) -> None:
        """Show the next piece. A model that was abandoned may still call this, to no effect."""
        if text and not self._is_closed and not self._watchdog.gave_up:
            self._shown.append(text)
            self._observers.post(TextDelta, self._newest(), text)
            await self._observers.deliver()

    async def add_reasoning(self, text: str) -> None:
        if text and not self._is_closed and not self._watchdog.gave_up:
            self._has_reasoning = True
            self._observers.post(ReasoningDelta, self._newest(), text)
            await self._observers.deliver()

    def discard(self) -> None:
        """Take back what was shown, because its attempt failed or its reply was replaced."""
        if (self._shown or self._has_reasoning) and not self._is_closed:
            self._discarded = self._shown or self._discarded
            self._shown, self._has_reasoning = [], False
            self._observers.post(TextDiscarded, self._newest())

    def close(self, text: str) -> None:
        """Make what was shown equal `text`, which is what the history gets.

        The reply of a model that does not stream is shown here, in one piece.
        """
        if not self._watchdog.gave_up:  # Or else the run has ended, and sent its last event.
            if not text.startswith("".join(self._shown)):
                self.discard()
            if rest := text[sum(map(len, self._shown)) :]:
                self._observers.post(TextDelta, self._newest(), rest)
        self._is_closed = True
