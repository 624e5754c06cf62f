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


class Conversation:
    """Any text is a valid `name`. Each message is a new run, with its limits afresh."""

    def __init__(self, store: Where, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a conversation's name is text, not {type(name).__name__}")
        self.store, self.name = open_store(store), name
        self._record = f"conversation {hashlib.sha256(json.dumps(name).encode()).hexdigest()[:32]}"

    def last_run(self) -> Run | None:
        """Its `messages` are the whole conversation."""
        run_id = self.store.fields(self._record).get("last")
        return None if run_id is None else self.store.load(run_id)

    def run(self, agent: Agent, message: str | Message, **options: Unpack[RunOptions]) -> Run:
        """Load the conversation, run the agent on the message, and save it as it goes.

        It raises `RunBusy` while the last run is paused or under way. One that crashed is first
        halted, as `interrupted`.
        """
        agent = saving(agent, self.store)
        return agent.run(self.start(agent, message), **options)

    async def arun(
        self, agent: Agent, message: str | Message, **options: Unpack[RunOptions]
    ) -> Run:
        """`run` for async code."""
        agent = saving(agent, self.store)
        return await agent.arun(await call(self.start, agent, message), **options)

    def start(self, agent: Agent, message: str | Message) -> Run:
        """The next run, saved but not yet stepped: for an agent with `Save` to stream."""
        with self.store.claim(self._record):
            return self._start(saving(agent, self.store), message)

    def _start(self, agent: Agent, message: str | Message) -> Run:
        last = self.last_run()
        agent.start(message)  # A bad message must change nothing.
        if last and last.state == "paused":
            raise RunBusy(f"the conversation's last run, {last.id}, is paused; resume it first")
        if last and not last.finished:
            # Between `start` and its first step a run is not claimed, and only its age tells.
            about = json.loads(self.store.fields(last.id)["about"])
            if not last.path and time.time() - about["started"] < _STARTING_SECONDS:
                raise RunBusy(f"the conversation's last run, {last.id}, has only just started")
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
