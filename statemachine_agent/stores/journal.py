"""One claimed run, which is saved as it goes."""

from __future__ import annotations

import threading

from statemachine_agent import Agent, Run

from . import rows
from .claims import MOMENT, Claim
from .deleting import refuse_if_deleted
from .record import Record
from .store import Store


class Journal:
    """Writes a run and the runs of its sub-agents, all under the claim on the top run.

    Its methods block. They may be called from several threads, and arrive out of order.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock, self._claim = threading.Lock(), Claim(store)
        self._record: Record | None = None
        self._number = 0

    def open(self, run: Run, agent: Agent | None) -> None:
        """Claim the run, check that it goes on from what is saved, and save it."""
        with self._lock:
            if not self._claim.take(run.id, patience=MOMENT):
                return
            record = Record(self._store, run.id, root=run.id)
            record.read(run)
            if "head" not in record.fields:
                refuse_if_deleted(self._store, run)
            first = {} if "about" in record.fields else rows.about(run)
            if agent and "agent" not in record.fields:
                first["agent"] = rows.encode(rows.outline(agent))
            with self._claim.guarding():
                record.write(run, first, wait=True)
            self._record = record

    def save(self, run: Run, number: int, wait: bool = True) -> bool:
        """Save a snapshot of the run, unless one with a higher `number` has been saved already.

        `number` rises with each snapshot, so a late one cannot undo a newer one. With `wait=False`
        this does not block, and returns False if the snapshot still has to be saved.
        """
        if not self._lock.acquire(wait):
            return False
        try:
            if self._record is None or number < self._number:
                return True
            self._number = number  # Even if only some of its records get written now.
            with self._claim.guarding():
                return self._record.write(run, {}, wait)
        finally:
            self._lock.release()

    def close(self, run: Run, number: int) -> None:
        """Save the run for the last time, and end the claim."""
        try:
            self.save(run, number)
        finally:
            with self._lock:
                self._record = None
                self._claim.release()


def save_once(store: Store, run: Run) -> None:
    """Claim the run and write it. Raise `RunBusy` if it is claimed or this copy is out of date."""
    journal = Journal(store)
    try:
        journal.open(run, None)
    finally:
        journal.close(run, 0)
