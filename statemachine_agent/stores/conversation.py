"""A named series of runs, each of which starts from the transcript of the last."""

from __future__ import annotations

import hashlib
import json
import threading
import time
from typing import Unpack

from statemachine_agent import Agent, Message, Run
from statemachine_agent.core.agent import RunOptions
from statemachine_agent.core.concurrency.threads import call

from . import rows
from .address import Where, open_store
from .save import saving
from .store import RunBusy

_STARTING_SECONDS = 2
"""For this long, a run that has taken no step counts as about to start, not as crashed."""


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
        self._record = f"conversation {hashlib.sha256(json.dumps(name).encode()).hexdigest()[:32]}"

    def last_run(self) -> Run | None:
        """Load the conversation's newest run.

        Returns:
            The run, whose `messages` are the whole conversation, or `None` if there is none yet.

        Raises:
            StoreError: The store cannot be read.
        """
        run_id = self.store.fields(self._record).get("last")
        return None if run_id is None else self.store.load(run_id)

    def run(self, agent: Agent, message: str | Message, **options: Unpack[RunOptions]) -> Run:
        """Load the conversation, run the agent on a new message, and save the run as it goes.

        If the last run crashed, it is first halted as `interrupted`, and its open calls do not run.

        Args:
            agent: The agent to run. A `Save` to this store is added if it has none.
            message: The user's next message, which is the new run's goal.
            **options: `deps`, `on_event`, `parent` and `stop`, as for `Agent.run`.

        Returns:
            The run, once it is done, halted or paused.

        Raises:
            RunBusy: The last run is paused or under way.
            StoreError: The store cannot be read or written.
        """
        agent = saving(agent, self.store)
        return agent.run(self.start(agent, message), **options)

    async def arun(
        self, agent: Agent, message: str | Message, **options: Unpack[RunOptions]
    ) -> Run:
        """Run the agent on a new message and save the run as it goes: `run` for async code.

        Args:
            agent: The agent to run. A `Save` to this store is added if it has none.
            message: The user's next message, which is the new run's goal.
            **options: `deps`, `on_event`, `parent` and `stop`, as for `Agent.run`.

        Returns:
            The run, once it is done, halted or paused.

        Raises:
            RunBusy: The last run is paused or under way.
            StoreError: The store cannot be read or written.
        """
        agent = saving(agent, self.store)
        return await agent.arun(await call(self.start, agent, message), **options)

    def start(self, agent: Agent, message: str | Message) -> Run:
        """Create and save the next run without stepping it, so that you can stream it.

        Pass it at once to an agent that has a `Save` to the same store. If the last run crashed, it
        is first halted as `interrupted`.

        Args:
            agent: The agent that will take the run.
            message: The user's next message, which is the new run's goal.

        Returns:
            The new run, with the conversation so far as its history.

        Raises:
            RunBusy: The last run is paused or under way.
            StoreError: The store cannot be read or written.
        """
        with self.store.claim(self._record):
            return self._start(saving(agent, self.store), message)

    def _start(self, agent: Agent, message: str | Message) -> Run:
        last = self.last_run()
        agent.start(message)  # Raises for a bad message, before anything is changed.
        if last and last.state == "paused":
            raise RunBusy(f"the conversation's last run, {last.id}, is paused; resume it first")
        if last and not last.finished:
            # Nobody holds a run's claim between `start` and its first step, so only its age tells a
            # run that is about to start from one that crashed.
            about = json.loads(self.store.fields(last.id)["about"])
            if not last.path and time.time() - about["started"] < _STARTING_SECONDS:
                raise RunBusy(f"the conversation's last run, {last.id}, has only just started")
            # With `stop` already set, this halts a crashed run as `interrupted`. If the run is
            # still under way elsewhere, it raises `RunBusy`.
            (stop := threading.Event()).set()
            last = agent.run(last, stop=stop)
        run = agent.start(message, last.messages if last else ())
        fields = rows.first_fields(run, conversation=self.name)
        fields["agent"] = rows.encode(rows.outline(agent))
        if last:
            fields["continues"] = rows.encode([last.id, run.goal_index])
        self.store.write(run.id, fields, rows.new_entries(run, run.goal_index, 0))
        self.store.write(self._record, {"last": run.id}, [])
        return run
