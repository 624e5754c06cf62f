"""Claims a conversation, deals with its last run, and saves the run that a message leads to."""

from __future__ import annotations

import json
import logging
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, get_args

from statemachine_agent import Agent, Halt, Message, Run
from statemachine_agent.core.concurrency.forks import PerProcess
from statemachine_agent.core.concurrency.tasks import waiting_for_leftovers
from statemachine_agent.core.concurrency.threads import EXIT_PATIENCE
from statemachine_agent.core.values.pending import halted, withdrawn

from . import rows
from .claims import MOMENT, Claim
from .confirming import confirmed, questions_answered, questions_to_user, says_yes
from .errors import RunBusy, StoreError
from .journal import save_once
from .reading import remember
from .store import Store

IfPaused = Literal["refuse", "withdraw"]
_STARTING_SECONDS = 2
"""For this long, a run that has taken no step counts as about to start, not as crashed."""

_recently_halted: deque[tuple[str, int]] = deque(maxlen=1000)
"""The id and the path's length of each run that has lately halted in this process."""
_ending = PerProcess[dict[tuple[Store, str], threading.Event]](dict)
"""The conversations that are still claimed although their run has ended for its caller.

Each has an event, which is set when the claim is released.
"""


def note_if_halted(run: Run) -> Run:
    if run.state == "halted":
        _recently_halted.append((run.id, len(run.path)))
    return run


class NextRun:
    """Handles one message to a conversation. `save` and `end` block, and are called on threads.

    With `is_held`, the conversation stays claimed until the run is done, halted or paused.
    """

    def __init__(
        self,
        store: Store,
        name: str,
        agent: Agent,
        message: str | Message,
        deps: Any,
        if_paused: IfPaused,
        answering: Iterable[str] | None,
        is_held: bool,
    ) -> None:
        if if_paused not in get_args(IfPaused):
            raise ValueError(f'if_paused is "refuse" or "withdraw", not {if_paused!r}')
        if isinstance(answering, str):
            raise TypeError(f"answering= takes a list of ids, such as [{answering!r}]")
        self._if_paused, self._answering = if_paused, None if answering is None else list(answering)
        self._store, self._name, self._agent, self._deps = store, name, agent, deps
        self._record, self._is_held = rows.conversation_record(name), is_held
        # This raises for a bad message, before anything is changed.
        self._run = agent.start(message).replace(conversation=name)
        self._claim, self._has_ended = Claim(store), threading.Event()
        self._saved: Run | None = None
        self._given_up: Run | None = None

    def save(self) -> Run:
        """Claim the conversation, and save the run to go on with.

        That is the paused run if the message is a yes to it, and otherwise a new one.
        """
        if earlier := _ending.get().get((self._store, self._record)):
            earlier.wait(EXIT_PATIENCE)
        with self._claim.in_use:
            # If the caller has left already, the claim is not taken and nothing is saved. Nobody
            # then reads the run that is returned.
            if self._take_claim():
                self._saved = self._saved_as_next()
            return self._saved or self._run

    def give_up(self, halt: Halt, elapsed: float) -> Run:
        """Return the new run as halted, without its history, because the store took too long.

        `end` saves the halt, once `save` is done.
        """
        self._given_up = halted(self._run.replace(elapsed=elapsed), halt.reason, halt.detail)
        return self._given_up

    def announce_end(self) -> None:
        """Make this process's next message to the conversation wait for `end`, and not fail."""
        if self._saved:
            _ending.get()[self._store, self._record] = self._has_ended

    def end(self) -> None:
        """Release the conversation."""
        try:
            with self._claim.in_use, self._claim, suppress(StoreError):
                if self._saved and (late := self._given_up):
                    run = self._saved.replace(elapsed=self._saved.elapsed + late.elapsed)
                    save_once(self._store, halted(run, late.reason or "", late.detail or ""))
        finally:
            self._has_ended.set()
            if _ending.get().get((self._store, self._record)) is self._has_ended:
                _ending.get().pop((self._store, self._record), None)

    def _take_claim(self) -> bool:
        try:
            return self._claim.take(self._record)
        except RunBusy as busy:
            if self._record not in str(busy):
                raise  # The store is busy for another reason than a claim on this conversation.
            raise RunBusy(
                f"the conversation {self._name[:60]!r} in {self._store} is being advanced "
                "elsewhere; send the message again when the last one has its answer"
            ) from None

    def _saved_as_next(self) -> Run:
        store, run = self._store, self._run
        own = store.fields(self._record)
        last = self._load_unclaimed(own["last"]) if "last" in own else None
        message, questions = run.messages[0], questions_answered(last, self._answering)
        if last and questions and all(says_yes(self._agent, message, q) for q in questions):
            save_once(store, run := confirmed(last, questions, message.content))
            return run
        last = last and self._finished(last)
        with self._claim.guarding():
            if last:
                # The conversation's record keeps the whole history, so that one query can read it.
                entries = rows.new_entries(last, int(own.get("messages", 0)), len(last.path))
                store.write(self._record, {"messages": str(len(last.messages))}, entries)
                run = self._agent.start(message, last.messages).with_notes_of(last)
                run = run.replace(id=self._run.id, conversation=self._name)
            fields = rows.first_fields(run, conversation=self._name)
            fields["agent"] = rows.encode(rows.outline(self._agent))
            fields["held"] = rows.encode(self._is_held)
            fields["continues"] = rows.encode([self._record, run.goal_index])
            store.write(run.id, fields, rows.new_entries(run, run.goal_index, 0))
            store.write(self._record, {"last": run.id}, [])
        remember(store, run.id, run)
        return run

    def _finished(self, last: Run) -> Run:
        """The last run, halted first if it crashed or is withdrawn. Otherwise raises `RunBusy`."""
        run_id = last.id
        if last.finished:
            return last
        if last.state == "paused":
            if self._if_paused == "refuse" and not questions_to_user(last):
                raise RunBusy(
                    f"the conversation's last run, {last.id}, is paused; resume it first, or "
                    'pass if_paused="withdraw"'
                )
            # If somebody decides on a call first, this copy is out of date, and is not saved.
            last = withdrawn(last)
        if not last.path and self._may_be_starting(run_id):
            raise RunBusy(f"the conversation's last run, {last.id}, has only just started")
        self._halt(last)
        # A slow store's refusal of the halt reaches nobody, so only the store knows how it went.
        if not (last := self._load_unclaimed(run_id)).finished:
            raise RunBusy(f"the conversation's last run, {last.id}, is being advanced elsewhere")
        return last

    def _halt(self, run: Run) -> None:
        """Halt the run through the agent, so that the agent's observers are told of the halt.

        If the agent fails, save the run as halted without it. The agent may need `deps` that this
        message lacks, or may no longer have the state that the run is in.
        """
        (stop := threading.Event()).set()
        try:
            # A stopped run returns at once, even if the store has yet to claim it and save it.
            with waiting_for_leftovers(EXIT_PATIENCE):
                self._agent.run(run, deps=self._deps, stop=stop)
        except StoreError:
            raise
        except Exception:
            logger = logging.getLogger("statemachine_agent")
            logger.warning("Run %s is halted without its middleware", run.id, exc_info=True)
            if not (saved := self._load_unclaimed(run.id)).finished:
                detail = "The conversation went on without it."
                save_once(self._store, halted(withdrawn(saved), "interrupted", detail))

    def _load_unclaimed(self, run_id: str) -> Run:
        with Claim(self._store) as claim:
            claim.take(run_id, patience=EXIT_PATIENCE if self._is_saving_halt(run_id) else MOMENT)
            return self._store.load(run_id)

    def _is_saving_halt(self, run_id: str) -> bool:
        """Whether the run has halted in this process, and the store does not have the halt yet.

        That can happen because a halted run returns to its caller without waiting for its store.
        """
        hops = dict(_recently_halted.copy()).get(run_id)
        return bool(hops and json.loads(self._store.fields(run_id)["head"])["path"] < hops)

    def _may_be_starting(self, run_id: str) -> bool:
        """Whether a run that has taken no step may be about to start, rather than have crashed.

        Nobody claims a run between `Conversation.start` and its first step, so only its age can
        tell.
        """
        fields = self._store.fields(run_id)
        age = time.time() - json.loads(fields["about"])["started"]
        return bool(age < _STARTING_SECONDS) and fields.get("held") != "true"
