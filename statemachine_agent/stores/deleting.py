"""Deletes runs. Those of a conversation go together, since they share one history."""

from __future__ import annotations

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Protocol

from statemachine_agent import Run

from . import rows
from .claims import Claim, Claimable
from .errors import RunBusy, StoreError
from .reading import Readable

_ABANDONED_AFTER = 24 * 3600
"""For this many seconds after its last save, an unfinished run counts as still under way.

The lack of a claim does not show that a run is abandoned, since nobody holds one between steps.
"""
_MOST_CLAIMS = 200
"""PostgreSQL has room for only some thousands of locks, which all its clients share."""

_Summary = dict[str, Any]
"""A run, as `Store.runs` lists it."""
_SubRuns = Callable[[list[_Summary]], dict[str, list[str]]]
"""Gives the records of the sub-agents of each run, once these runs are claimed."""


class Deletable(Readable, Claimable, Protocol):
    def runs(self) -> list[dict[str, Any]]: ...
    def find(self, field: str) -> dict[str, str]: ...
    def write(self, record: str, fields: dict[str, str], entries: list[rows.Entry]) -> None: ...
    def delete_records(self, records: Sequence[str]) -> None: ...


def refuse_if_deleted(store: Readable, run: Run) -> None:
    """Raise `RunBusy` if this store has deleted the run. Going on with a copy could repeat calls.

    A program that chooses its own run ids may use a deleted id again, for a run that has taken no
    step. That does not apply to the id of a run that was part of a conversation.
    """
    was = store.fields(_tombstone(run.id)).get("deleted")
    if was == "in a conversation" or (was and run.path):
        raise RunBusy(f"run {run.id} was deleted from {store}, so this copy of it cannot go on")


def delete_run(store: Deletable, run_id: str) -> None:
    fields = store.fields(run_id) if run_id.isascii() and run_id.isprintable() else {}
    if "head" not in fields:
        raise StoreError(f"{store} has no run {run_id!r}; `runs` lists those that it has")
    if (name := json.loads(fields.get("about", "{}")).get("conversation")) is not None:
        raise StoreError(
            f"run {run_id} is part of the conversation {name[:60]!r}, whose runs share one "
            "history; delete that whole conversation"
        )
    with _claimed(store, run_id):
        _delete(store, [run_id], _sub_runs(store))


def delete_conversation(store: Deletable, name: str) -> list[str]:
    with _claimed(store, record := rows.conversation_record(name)):
        runs = [each for each in store.runs() if each["conversation"] == name]
        _delete_conversation(store, record, runs, lambda _: _sub_runs(store))
    return [each["id"] for each in runs]


def delete_before(store: Deletable, moment: float, dry_run: bool) -> list[str]:
    deleted, groups = [], list(_deletion_groups(store))
    # This is read after the list of runs, so that it has every sub-agent of the listed runs.
    sub_runs = _sub_runs(store)
    for record, runs in groups:
        if all(each["saved"] < moment and not _may_go_on(each) for each in runs):
            with suppress(RunBusy):
                if not dry_run:
                    _delete_if_unchanged(store, record, runs, sub_runs)
                deleted += [each["id"] for each in runs]
    if not dry_run:
        # Delete only the quota accounts of periods that are over. Otherwise a `moment` in the
        # future would delete the present period's accounts, and so reset every quota.
        ends, ended_by = store.find("quota ends"), min(moment, time.time())
        store.delete_records([record for record, end in ends.items() if float(end) <= ended_by])
    return deleted


def _may_go_on(run: _Summary) -> bool:
    if run["state"] in ("done", "halted"):
        return False
    return bool(run["state"] == "paused" or time.time() - run["saved"] < _ABANDONED_AFTER)


def _deletion_groups(store: Deletable) -> Iterator[tuple[str | None, list[_Summary]]]:
    """Yield each group of runs that must be deleted together.

    A conversation gives its record and its runs. A run in no conversation gives `(None, [run])`.
    """
    conversations = defaultdict(list)
    for each in store.runs():
        if each["conversation"] is None:
            yield None, [each]
        else:
            conversations[rows.conversation_record(each["conversation"])].append(each)
    yield from conversations.items()


def _delete_if_unchanged(
    store: Deletable, record: str | None, runs: list[_Summary], sub_runs: dict[str, list[str]]
) -> None:
    """Raises `RunBusy` if any of it is in use, or has been used since `runs` was listed."""

    def if_unchanged(claimed: list[_Summary]) -> dict[str, list[str]]:
        for each in claimed:
            if json.loads(store.fields(each["id"]).get("head", "{}")).get("saved") != each["saved"]:
                raise RunBusy("it was used in the meantime")
        return sub_runs

    ids = [each["id"] for each in runs]
    with _claimed(store, record or ids[0]):
        if record is None:
            return _delete(store, ids, if_unchanged(runs))
        if store.fields(record).get("last", ids[0]) not in ids:
            raise RunBusy("it has had a new message in the meantime")
        _delete_conversation(store, record, runs, if_unchanged)


def _delete_conversation(
    store: Deletable, record: str, runs: list[_Summary], sub_runs: _SubRuns
) -> None:
    """Delete a claimed conversation, whose runs are listed newest first.

    A run that is done can never be written again, so only the others must stay claimed. If there
    are too many of those to claim at once, the oldest are deleted first, a group at a time.
    """
    for each in runs:
        with store.claim(each["id"]):  # So that a busy run is found before anything is deleted.
            pass
    done = [each["id"] for each in runs if each["state"] == "done"]
    others = [each for each in runs if each["state"] != "done"]
    for start in reversed(range(0, max(1, len(others)), _MOST_CLAIMS)):
        group = others[start : start + _MOST_CLAIMS]
        ids = [each["id"] for each in group]
        with ExitStack() as claims:
            for run_id in ids:
                claims.enter_context(store.claim(run_id))
            if start:
                _delete(store, ids, sub_runs(group), "in a conversation")
            else:
                _delete(store, [*ids, *done], sub_runs(group), "in a conversation", [record])


@contextmanager
def _claimed(store: Deletable, record: str) -> Iterator[None]:
    with Claim(store) as claim:
        claim.take(record)
        with claim.guarding():
            yield


def _sub_runs(store: Deletable) -> dict[str, list[str]]:
    """The records of each run's sub-agents, at any depth."""
    found = defaultdict(list)
    for record, root in store.find("root").items():
        found[json.loads(root)].append(record)
    return found


def _delete(
    store: Deletable,
    run_ids: list[str],
    sub_runs: dict[str, list[str]],
    was: str = "alone",
    other_records: Sequence[str] = (),
) -> None:
    # A crash here may leave a tombstone for a run that still exists. That does no harm, because a
    # tombstone is read only when its run is missing.
    for run_id in run_ids:
        store.write(_tombstone(run_id), {"deleted": was}, [])
    below = (record for run_id in run_ids for record in sub_runs.get(run_id, ()))
    store.delete_records([*other_records, *run_ids, *below])


def _tombstone(run_id: str) -> str:
    """The record that says that a run was deleted. It keeps nothing of the run, not even its id."""
    return f"deleted {hashlib.sha256(json.dumps(run_id).encode()).hexdigest()[:32]}"
