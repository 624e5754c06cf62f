"""One claimed run, and what of it is in the store."""

from __future__ import annotations

import json
import threading
from typing import Any

from statemachine_agent import Agent, Run

from . import rows
from .claims import MOMENT, Claim
from .errors import RunBusy, StoreError
from .reading import first_change, reading, remember
from .store import Store


class Journal:
    """Its methods block. They may be called from several threads, and arrive out of order."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock, self._claim = threading.Lock(), Claim(store)
        self._open = False
        self._fields: dict[str, str] = {}
        self._saved: Run | None = None
        self._sizes, self._number = (0, 0), 0

    def open(self, run: Run, agent: Agent | None) -> None:
        """Claim the run, check that it goes on from what is saved, and save it."""
        with self._lock:
            if not self._claim.take(run.id, patience=MOMENT):
                return
            self._fields = self._store.fields(run.id)
            if "head" in self._fields:
                with reading(self._store, run.id):
                    self._check_is_newest(run)
                    self._check_transcript(run)
            first = {} if "about" in self._fields else rows.about(run)
            if agent and "agent" not in self._fields:
                first["agent"] = rows.encode(rows.outline(agent))
            self._write(run, first)
            self._open = True

    def _check_is_newest(self, run: Run) -> None:
        head = json.loads(self._fields["head"])
        hops = head["path"]
        last = self._store.entries(run.id, "path", hops - 1)[0] if hops else None
        if (
            len(run.path) < hops
            or (last and json.loads(last)["elapsed"] != run.path[hops - 1].elapsed)
            or (len(run.path) == hops and self._would_undo_a_call(run, head))
        ):
            raise RunBusy(f"run {run.id} has moved on in {self._store}; load it again")
        self._sizes = head["messages"], hops

    def _check_transcript(self, run: Run) -> None:
        if (index := first_change(self._store, run, self._fields)) is not None:
            raise StoreError(
                f"run {run.id} would lose or change message {index} of its transcript in "
                f"{self._store}; to go on from another history, start a new run with history="
            )

    def _would_undo_a_call(self, run: Run, head: dict[str, Any]) -> bool:
        """Between two transitions, a call may have been started, or decided by somebody else."""
        given = {slot.call.id: slot for slot in run.batch}
        for place in range(head["batch"]):
            stored = json.loads(text := self._fields[f"batch.{place}"])
            slot = given.get(stored["call"]["id"])
            if stored["started"] and not (slot and slot.started):
                return True
            decided = head["state"] == "paused" and (stored["allowed"] or stored["result"])
            if decided and rows.encode(slot) != text:
                return True
        return False

    def save(self, run: Run, number: int, wait: bool = True) -> bool:
        """`number` rises with each snapshot, so that a late one cannot undo a newer one.

        Without `wait` it does not block, and returns whether it got the work done.
        """
        if not self._lock.acquire(wait):
            return False
        try:
            if self._open and number > self._number and run is not self._saved:
                if not self._write(run, {}, wait):
                    return False
                self._number = number
            return True
        finally:
            self._lock.release()

    def _write(self, run: Run, fields: dict[str, str], wait: bool = True) -> bool:
        for name, value in rows.changed_fields(run, self._saved):
            if value != self._fields.get(name):
                fields[name] = value
        entries = rows.new_entries(run, *self._sizes)
        if self._saved is None and not entries and _is_no_news(fields, self._fields):
            fields = {}  # The run was loaded a moment ago, as a worker does before each step.
        elif wait:
            self._store.write(run.id, fields, entries)
        elif not self._store.try_write(run.id, fields, entries):
            return False
        if entries or self._saved is None:
            remember(self._store, run)
        self._fields |= fields
        self._saved, self._sizes = run, (len(run.messages), len(run.path))
        return True

    def close(self, run: Run, number: int) -> None:
        """Save the run for the last time, and end the claim."""
        try:
            self.save(run, number)
        finally:
            with self._lock:
                self._open = False
                self._claim.release()


def _is_no_news(changed: dict[str, str], stored: dict[str, str]) -> bool:
    """Whether all that has changed is the time of the save."""

    def timeless(fields: dict[str, str]) -> object:
        return json.loads(fields["head"]) | {"saved": 0}

    return changed.keys() == {"head"} and timeless(changed) == timeless(stored)
