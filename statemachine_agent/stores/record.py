"""One run's record in a store, and the records of the sub-agents that it has under way."""

from __future__ import annotations

import json
from typing import Any

from msgspec import structs

from statemachine_agent import Run, Slot
from statemachine_agent.core.values.run import RESTING

from . import rows
from .errors import RunBusy, StoreError
from .reading import first_change, reading, remember
from .store import Store


class Record:
    """Knows what of a run is in the store, so that each write holds only what is new.

    A sub-agent's run gets a record of its own if it is saved while its call is open. Otherwise, as
    in a history that was copied from another run, it is written inside the message that holds it.
    """

    def __init__(self, store: Store, name: str, root: str) -> None:
        self._store, self.name, self._root = store, name, root
        self.fields: dict[str, str] = {}
        self._saved: Run | None = None
        self._sizes = 0, 0
        self._below: dict[str, Record] = {}

    def read(self, run: Run) -> None:
        """Learn what is stored. Raise if `run` does not go on from that, at any depth."""
        self.fields = self._store.fields(self.name)
        if "head" in self.fields:
            with reading(self._store, self._root):
                self._check_is_newest(run)
                self._check_transcript(run)
        for sub_run in _in_batch(run):
            self._record_of(sub_run).read(sub_run)

    def write(self, run: Run, more: dict[str, str], wait: bool) -> bool:
        """Write the run and its sub-agents' runs. Without `wait`, return False rather than block.

        A crash may come between two records. So a sub-agent's record exists before anything names
        it, and a working one follows its parent's, whose totals then never lag behind it.
        """
        working = _in_batch(run)
        if not working and not self._below:
            return self._write_own(run, more, wait)
        later = [r for r in working if r.state not in RESTING and self._record_of(r).fields]
        closed = [
            sub_run
            for message in run.messages.since(self._sizes[0])
            for sub_run in (message.story and message.story.runs) or ()
            if sub_run.id in self._below
        ]
        first = [r for r in (*closed, *working) if not any(r is each for each in later)]
        if not (self._write_below(first, wait) and self._write_own(run, more, wait)):
            return False
        self._below = {each.id: self._below[each.id] for each in working}
        return self._write_below(later, wait)

    def _record_of(self, sub_run: Run) -> Record:
        if sub_run.id not in self._below:
            name = rows.sub_run_record(self._root, sub_run.id)
            self._below[sub_run.id] = Record(self._store, name, self._root)
        return self._below[sub_run.id]

    def _write_below(self, sub_runs: list[Run], wait: bool) -> bool:
        root = rows.encode(self._root)
        return all(self._record_of(run).write(run, {"root": root}, wait) for run in sub_runs)

    def _refer_to(self, sub_run: Run) -> dict[str, str] | None:
        record = self._below.get(sub_run.id)
        return {"id": sub_run.id, "record": record.name} if record else None

    def _write_own(self, run: Run, more: dict[str, str], wait: bool) -> bool:
        if run is self._saved:
            return True
        changed = (*more.items(), *rows.changed_fields(run, self._saved, self._refer_to))
        fields = {name: value for name, value in changed if value != self.fields.get(name)}
        entries = rows.new_entries(run, *self._sizes, self._refer_to)
        if self._saved is None and not entries and _is_no_news(fields, self.fields):
            fields = {}  # The run was loaded a moment ago, as a worker does before each step.
        elif wait:
            self._store.write(self.name, fields, entries)
        elif not self._store.try_write(self.name, fields, entries):
            return False
        if entries or self._saved is None:
            remember(self._store, self.name, run)
        self.fields |= fields
        self._saved, self._sizes = run, (len(run.messages), len(run.path))
        return True

    def _check_is_newest(self, run: Run) -> None:
        head = json.loads(self.fields["head"])
        hops = head["path"]
        last = self._store.entries(self.name, "path", hops - 1)[0] if hops else None
        if (
            len(run.path) < hops
            or (last and json.loads(last)["elapsed"] != run.path[hops - 1].elapsed)
            or (len(run.path) == hops and self._would_undo_a_call(run, head))
        ):
            raise RunBusy(f"run {self._root} has moved on in {self._store}; load it again")
        self._sizes = head["messages"], hops

    def _check_transcript(self, run: Run) -> None:
        if (index := first_change(self._store, self.name, run, self.fields)) is not None:
            raise StoreError(
                f"run {run.id} would lose or change message {index} of its transcript in "
                f"{self._store}; to go on from another history, start a new run with history="
            )

    def _would_undo_a_call(self, run: Run, head: dict[str, Any]) -> bool:
        """Between two transitions, a call may have been started, or decided by somebody else."""
        given = {slot.call.id: slot for slot in run.batch}
        for place in range(head["batch"]):
            stored = json.loads(self.fields[f"batch.{place}"])
            slot = given.get(stored["call"]["id"])
            if stored["started"] and not (slot and slot.started):
                return True
            if stored.get("runs") and not (slot and slot.runs):
                return True
            decided = head["state"] == "paused" and (stored["allowed"] or stored["result"])
            if decided and not (slot and _is_decided_alike(slot, stored)):
                return True
        return False


def _in_batch(run: Run) -> list[Run]:
    return [sub_run for slot in run.batch if slot.runs for sub_run in slot.runs]


def _is_decided_alike(slot: Slot, stored: dict[str, Any]) -> bool:
    given = json.loads(rows.encode(structs.replace(slot, runs=None)))
    for fields in (given, stored):
        (fields["result"] or {}).pop("story", None)  # Format 1 has none.
    return all(given[name] == stored.get(name) for name in ("allowed", "result", "decision"))


def _is_no_news(changed: dict[str, str], stored: dict[str, str]) -> bool:
    """Whether all that has changed is the time of the save."""

    def timeless(fields: dict[str, str]) -> object:
        return json.loads(fields["head"]) | {"saved": 0}

    return changed.keys() == {"head"} and timeless(changed) == timeless(stored)
