"""A named series of runs, each of which starts from the transcript of the last."""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from inspect import isawaitable
from typing import Any, Unpack

from statemachine_agent import Agent, Clock, Message, Run, RunEnded
from statemachine_agent.core.agent import Deps, RunOptions, for_sync_code, with_plain_options
from statemachine_agent.core.concurrency.blocking import wait_for
from statemachine_agent.core.concurrency.threads import before_exit, in_thread

from . import deleting, rows
from .address import Where, open_store
from .errors import StoreError
from .next_run import IfPaused, NextRun, note_if_halted
from .save import saving

_WAIT_AFTER_DEADLINE = 0.025
"""How many seconds past the agent's `Timeout` a store may still take."""


@with_plain_options
class Conversation:
    """A named series of runs in a store, each of which starts from the transcript of the last.

    Each message is a new run, whose limits count from zero.

    Args:
        store: A `Store`, the path of a SQLite file, or a `postgresql://` URL.
        name: Any text. A name that the store does not know starts a new conversation.

    Raises:
        TypeError: `name` is not text.
        StoreError: The store cannot be opened.
    """

    def __init__(self, store: Where, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a conversation's name is text, not {type(name).__name__}")
        self.store, self.name = open_store(store), name
        self._record = rows.conversation_record(name)

    def last_run(self) -> Run | None:
        """Load the conversation's newest run.

        Returns:
            The run, whose `messages` are the whole conversation, or `None` if there is none yet.

        Raises:
            StoreError: The store cannot be read.
        """
        run_id = self.store.fields(self._record).get("last")
        return None if run_id is None else self.store.load(run_id)

    def run(
        self,
        agent: Agent[Deps],
        message: str | Message,
        *,
        if_paused: IfPaused = "refuse",
        answering: Iterable[str] | None = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> Run:
        """Load the conversation, run the agent on a new message, and save the run as it goes.

        The conversation is claimed from start to end, so no other message can come in between. If
        the last run crashed, it is first halted as `interrupted`, and its open calls do not run.

        While a question to the user is open, the message answers it. After a yes, the paused run
        goes on. Any other message withdraws its calls, and starts a new run.

        The time that the store takes counts towards the agent's `Timeout`. If that is up before the
        conversation has been loaded, the run is halted as `timeout`, and lacks the history.

        Args:
            agent: The agent to run. A `Save` to this store is added if it has none.
            message: The user's next message, which is the new run's goal.
            if_paused: What to do if the last run waits for anybody but the user. "refuse" raises
                `RunBusy`. "withdraw" denies its waiting calls, and halts it as `interrupted`.
            answering: The ids of the questions that the user was shown. With them, a yes that is
                sent twice cannot answer a later question.
            **options: `deps`, `on_event`, `parent` and `stop`, as for `Agent.run`.

        Returns:
            The run, once it is done, halted or paused.

        Raises:
            RunBusy: The last run is under way, or is paused and is not withdrawn.
            ValueError: An id in `answering` is not that of an open question. Nothing has changed.
            StoreError: The store cannot be read or written.
        """
        options = for_sync_code(options)
        return wait_for(
            self.arun(agent, message, if_paused=if_paused, answering=answering, **options)
        )

    async def arun(
        self,
        agent: Agent[Deps],
        message: str | Message,
        *,
        if_paused: IfPaused = "refuse",
        answering: Iterable[str] | None = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> Run:
        """Run the agent on a new message and save the run as it goes: `run` for async code.

        Args:
            agent: The agent to run. A `Save` to this store is added if it has none.
            message: The user's next message, which is the new run's goal.
            if_paused: "refuse" or "withdraw", as for `run`.
            answering: The ids of the questions that the user was shown, as for `run`.
            **options: `deps`, `on_event`, `parent` and `stop`, as for `Agent.run`.

        Returns:
            The run, once it is done, halted or paused.

        Raises:
            RunBusy: The last run is under way, or is paused and is not withdrawn.
            ValueError: An id in `answering` is not that of an open question. Nothing has changed.
            StoreError: The store cannot be read or written.
        """
        agent, deps = saving(agent, self.store), options.get("deps")
        next_run = NextRun(
            self.store, self.name, agent, message, deps, if_paused, answering, is_held=True
        )
        async with _started(next_run, agent) as run:
            if not run.finished:
                return note_if_halted(await agent.arun(run, **options))
            observer = options.get("on_event")
            if observer and isawaitable(observer_result := observer(RunEnded(run, agent=agent))):
                await observer_result
            return run

    def start(
        self,
        agent: Agent,
        message: str | Message,
        *,
        if_paused: IfPaused = "refuse",
        answering: Iterable[str] | None = None,
    ) -> Run:
        """Create and save the next run without stepping it, so that you can stream it.

        Pass it at once to an agent that has a `Save` to the same store. If the last run crashed, it
        is first halted as `interrupted`.

        Args:
            agent: The agent that will take the run.
            message: The user's next message, which is the new run's goal.
            if_paused: "refuse" or "withdraw", as for `run`.
            answering: The ids of the questions that the user was shown, as for `run`.

        Returns:
            The new run, with the conversation so far as its history. If the message was a yes to a
            question, it is the paused run with that decision.

        Raises:
            RunBusy: The last run is under way, or is paused and is not withdrawn.
            ValueError: An id in `answering` is not that of an open question. Nothing has changed.
            StoreError: The store cannot be read or written, or not within the agent's `Timeout`.
        """
        agent = saving(agent, self.store)
        next_run = NextRun(
            self.store, self.name, agent, message, None, if_paused, answering, is_held=False
        )
        return wait_for(self._astart(next_run, agent))

    async def _astart(self, next_run: NextRun, agent: Agent) -> Run:
        async with _started(next_run, agent) as run:
            if run.finished:
                raise StoreError(f"{self.store} did not answer within the agent's Timeout")
            return run

    def delete(self) -> list[str]:
        """Delete the conversation with all its runs. A later message starts it afresh.

        Returns:
            The ids of the deleted runs; none, if the store has no such conversation.

        Raises:
            RunBusy: One of its runs is being advanced.
            StoreError: The store cannot be written, or lacks `delete_records`.
        """
        return deleting.delete_conversation(self.store, self.name)


@asynccontextmanager
async def _started(next_run: NextRun, agent: Agent) -> AsyncIterator[Run]:
    """Save the next run, and keep its conversation claimed while the `with` block runs.

    The waits for the store end at the agent's `Timeout`. If the store takes longer, the run comes
    back halted, and is saved once the store answers.
    """
    began, bound = agent.clock.now(), agent.bounds.get("seconds")
    deadline, is_late = began + bound.limit if bound else math.inf, False
    try:
        save_future = in_thread(next_run.save)
        is_late = not await _ends_in_time(save_future, agent.clock, deadline)
        waited = agent.clock.now() - began
        if bound and is_late:
            yield next_run.give_up(bound.reached(), waited)
        else:
            run = save_future.result().unwrap()
            yield run.replace(elapsed=run.elapsed + waited) if bound else run
    finally:
        next_run.announce_end()
        ending = before_exit(next_run.end) if is_late else in_thread(next_run.end)
        if await _ends_in_time(ending, agent.clock, deadline):
            ending.result().unwrap()


async def _ends_in_time(work: asyncio.Future[Any], clock: Clock, deadline: float) -> bool:
    if clock.now() < deadline:
        ended_or_due = asyncio.Event()
        work.add_done_callback(lambda _: ended_or_due.set())
        cancel_timer = clock.call_at(deadline, ended_or_due.set) if deadline < math.inf else None
        try:
            await ended_or_due.wait()
        finally:
            if cancel_timer:
                cancel_timer()
    if not work.done():
        await asyncio.wait([work], timeout=_WAIT_AFTER_DEADLINE)
    return work.done()
