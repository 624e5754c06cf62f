"""A named series of runs, each of which starts from the transcript of the last."""

from __future__ import annotations

import json
import threading
import time
from collections import deque
from typing import Unpack

from statemachine_agent import Agent, Message, Run
from statemachine_agent.core.agent import RunOptions
from statemachine_agent.core.concurrency.threads import EXIT_PATIENCE, call, in_thread

from . import deleting, rows
from .address import Where, open_store
from .claims import MOMENT, Claim
from .errors import RunBusy
from .reading import remember
from .save import saving

_STARTING_SECONDS = 2
"""For this long, a run that has taken no step counts as about to start, not as crashed."""

_halted_here: deque[tuple[str, int]] = deque(maxlen=1000)
"""The id and the path's length of each run that has lately halted in this process."""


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

    def run(self, agent: Agent, message: str | Message, **options: Unpack[RunOptions]) -> Run:
        """Load the conversation, run the agent on a new message, and save the run as it goes.

        The conversation is claimed from start to end, so no other message can come in between. If
        the last run crashed, it is first halted as `interrupted`, and its open calls do not run.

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
        with Claim(self.store) as claim:
            return _noted(agent.run(self._start(claim, agent, message, is_held=True), **options))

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
        agent, claim = saving(agent, self.store), Claim(self.store)
        try:
            run = await call(self._start, claim, agent, message, True)
            return _noted(await agent.arun(run, **options))
        finally:
            (await in_thread(claim.release)).unwrap()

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
        with Claim(self.store) as claim:
            return self._start(claim, saving(agent, self.store), message, is_held=False)

    def delete(self) -> list[str]:
        """Delete the conversation with all its runs. A later message starts it afresh.

        Returns:
            The ids of the deleted runs; none, if the store has no such conversation.

        Raises:
            RunBusy: One of its runs is being advanced.
            StoreError: The store cannot be written, or lacks `delete_records`.
        """
        return deleting.delete_conversation(self.store, self.name)

    def _start(self, claim: Claim, agent: Agent, message: str | Message, is_held: bool) -> Run:
        """Claim the conversation, and save its next run. `is_held`: until that run rests."""
        run = agent.start(message)  # Raises for a bad message, before anything is changed.
        with claim.in_use:
            try:
                is_taken = claim.take(self._record)
            except RunBusy as busy:
                if self._record not in str(busy):
                    raise  # The cause is the store's, and not this conversation's.
                raise RunBusy(
                    f"the conversation {self.name[:60]!r} in {self.store} is being advanced "
                    "elsewhere; send the message again when the last one has its answer"
                ) from None
            # It is not taken if the caller was cancelled first, and will not look at the run.
            return self._saved_as_next(agent, run, is_held) if is_taken else run

    def _saved_as_next(self, agent: Agent, run: Run, is_held: bool) -> Run:
        own = self.store.fields(self._record)
        if "last" in own:
            last = self._finished(agent, own["last"])
            self._add_to_history(last, int(own.get("messages", 0)))
            run = agent.start(run.messages[0], last.messages).with_notes_of(last)

        fields = rows.first_fields(run, conversation=self.name)
        fields["agent"], fields["held"] = rows.encode(rows.outline(agent)), rows.encode(is_held)
        fields["continues"] = rows.encode([self._record, run.goal_index])
        self.store.write(run.id, fields, rows.new_entries(run, run.goal_index, 0))
        self.store.write(self._record, {"last": run.id}, [])
        remember(self.store, run.id, run)
        return run

    def _finished(self, agent: Agent, run_id: str) -> Run:
        """The last run, halted first if it crashed. Raises `RunBusy` if it is yet to finish."""
        last = self._load_unclaimed(run_id)
        if last.state == "paused":
            raise RunBusy(f"the conversation's last run, {last.id}, is paused; resume it first")
        if last.finished:
            return last
        if not last.path and self._may_be_starting(run_id):
            raise RunBusy(f"the conversation's last run, {last.id}, has only just started")
        (stop := threading.Event()).set()
        _noted(agent.run(last, stop=stop))
        # A stopped run returns without waiting for its store, so only the store knows how it went.
        if not (last := self._load_unclaimed(run_id)).finished:
            raise RunBusy(f"the conversation's last run, {last.id}, is being advanced elsewhere")
        return last

    def _load_unclaimed(self, run_id: str) -> Run:
        with Claim(self.store) as claim:
            claim.take(run_id, patience=EXIT_PATIENCE if self._is_saving_halt(run_id) else MOMENT)
            return self.store.load(run_id)

    def _is_saving_halt(self, run_id: str) -> bool:
        """A halted run returns without waiting for its store, which may still be behind it."""
        hops = dict(_halted_here.copy()).get(run_id)
        return bool(hops and json.loads(self.store.fields(run_id)["head"])["path"] < hops)

    def _may_be_starting(self, run_id: str) -> bool:
        """Nobody holds a run between `start` and its first step, so only its age can tell."""
        fields = self.store.fields(run_id)
        age = time.time() - json.loads(fields["about"])["started"]
        return bool(age < _STARTING_SECONDS) and fields.get("held") != "true"

    def _add_to_history(self, last: Run, count: int) -> None:
        """Keep the whole history in the conversation's record, where one query can read it."""
        entries = rows.new_entries(last, count, len(last.path))
        self.store.write(self._record, {"messages": str(len(last.messages))}, entries)


def _noted(run: Run) -> Run:
    if run.state == "halted":
        _halted_here.append((run.id, len(run.path)))
    return run
