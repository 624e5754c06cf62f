"""One run's record in a store, and the records of the sub-agents that it has under way."""

from __future__ import annotations

import json
from collections.abc import Iterable
from itertools import takewhile
from operator import attrgetter
from typing import Any

import msgspec

from statemachine_agent import Decision, Run, Slot
from statemachine_agent.core.values.run import RESTING
from statemachine_agent.core.values.saved import as_json_only
from statemachine_agent.core.values.story import decisions_up_to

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
        self._names: dict[int, str] = {}
        """During a write, the record of each sub-agent's run that has one, by the run's `id()`."""

    def read(self, run: Run) -> None:
        """Learn what is stored. Raise if `run` does not go on from that, at any depth."""
        self.fields = self._store.fields(self.name)
        if "head" in self.fields:
            with reading(self._store, self._root):
                self._check_is_newest(run)
                self._check_transcript(run)
        for name, sub_run in self._in_batch(run).items():
            self._record(name).read(sub_run)

    def write(self, run: Run, more: dict[str, str], wait: bool) -> bool:
        """Write the run and its sub-agents' runs. Without `wait`, return False rather than block.

        A crash may come between two records, so their order matters. A sub-agent's new record is
        written before the parent's record that refers to it. Later updates to a sub-agent that is
        still working are written after the parent's record, so that the parent's saved totals never
        lag behind the sub-agent's.
        """
        places = rows.changed_places(run.batch, self._saved.batch if self._saved else ())
        # A slot that has not changed has a sub-agent's run only if that has a record already.
        if not self._below and not any(run.batch[place].runs for place in places):
            return self._write_own(run, places, more, wait)
        working = self._in_batch(run)
        later = {
            n: r for n, r in working.items() if r.state not in RESTING and self._record(n).fields
        }
        with_records = self._just_closed(run) | working
        self._names = {id(sub_run): name for name, sub_run in with_records.items()}
        first = {name: sub_run for name, sub_run in with_records.items() if name not in later}
        is_written = self._write_below(first, wait) and self._write_own(run, places, more, wait)
        self._names = {}
        if is_written:
            self._below = {name: self._below[name] for name in working}
        return is_written and self._write_below(later, wait)

    def _in_batch(self, run: Run) -> dict[str, Run]:
        """The sub-agents' runs of the open calls, by the names of their records."""
        return {
            rows.sub_run_record(self.name, len(run.messages) - 1, slot.call.id, each.id): each
            for slot in filter(attrgetter("runs"), run.batch)
            for each in slot.runs or ()
        }

    def _just_closed(self, run: Run) -> dict[str, Run]:
        """Like `_in_batch`, for calls that were open at the last write and now have results."""
        start = self._sizes[0]
        results = takewhile(lambda message: message.role == "tool", run.messages.since(start))
        named = {
            rows.sub_run_record(self.name, start - 1, result.tool_call_id or "", each.id): each
            for result in results
            for each in (result.story and result.story.runs) or ()
        }
        return {name: sub_run for name, sub_run in named.items() if name in self._below}

    def _record(self, name: str) -> Record:
        if name not in self._below:
            self._below[name] = Record(self._store, name, self._root)
        return self._below[name]

    def _write_below(self, sub_runs: dict[str, Run], wait: bool) -> bool:
        root = {"root": rows.encode(self._root)}

        def write(record: Record, run: Run) -> bool:
            try:
                return record.write(run, root, wait)
            except TypeError:
                return record.write(as_json_only(run), root, wait)

        return all(write(self._record(name), run) for name, run in sub_runs.items())

    def _refer_to(self, sub_run: Run) -> dict[str, str] | None:
        name = self._names.get(id(sub_run))
        return {"id": sub_run.id, "record": name} if name else None

    def _write_own(self, run: Run, places: list[int], more: dict[str, str], wait: bool) -> bool:
        if run is self._saved:
            return True
        changed = (*more.items(), *rows.changed_fields(run, self._saved, places, self._refer_to))
        fields = {name: value for name, value in changed if value != self.fields.get(name)}
        entries = rows.new_entries(run, *self._sizes, self._refer_to)
        if self._saved is None and not entries and _only_save_time_changed(fields, self.fields):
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
        """Whether saving `run` would lose a call's saved start, result, sub-agents or decision.

        Somebody else may have saved one of those without taking a transition, so `run` can be out
        of date although its path is as long as the saved one.
        """
        given = {slot.call.id: slot for slot in run.batch}
        for place in range(head["batch"]):
            stored = json.loads(self.fields[f"batch.{place}"])
            slot = given.get(stored["call"]["id"])
            if stored["started"] and not (slot and slot.started):
                return True
            if stored["result"] and not (slot and slot.result):
                return True
            if stored.get("runs") and not (slot and slot.runs):
                return True
            decided = head["state"] == "paused" and (stored["allowed"] or stored["result"])
            if decided and not (slot and _is_decided_alike(slot, stored)):
                return True
        return False


def _is_decided_alike(slot: Slot, stored: dict[str, Any]) -> bool:
    """Whether `slot` has the decision that the stored slot has.

    The stored slot is decoded and encoded again, since an older format lacks some fields.
    """
    result = stored["result"] and stored["result"] | {"story": None}
    saved = msgspec.convert(stored | {"runs": None, "result": result}, Slot)
    if saved.pending:  # The saved call still needed more decisions, which `slot` may have by now.
        return _is_among(saved.decision, decisions_up_to(slot.decision))
    given = slot.allowed, slot.result and slot.result.replace(story=None), slot.decision
    return rows.encode(given) == rows.encode((saved.allowed, saved.result, saved.decision))


def _is_among(one: Decision | None, decisions: Iterable[Decision]) -> bool:
    return one is None or any((e.at, e.by, e.role) == (one.at, one.by, one.role) for e in decisions)


def _only_save_time_changed(changed: dict[str, str], stored: dict[str, str]) -> bool:
    """Whether all that has changed is the time of the save."""

    def timeless(fields: dict[str, str]) -> object:
        return json.loads(fields["head"]) | {"saved": 0}

    return changed.keys() == {"head"} and timeless(changed) == timeless(stored)
