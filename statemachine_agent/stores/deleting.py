"""Deletes runs. Those of a conversation go together, since they share one history."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Protocol

from . import rows
from .claims import Claimable
from .errors import RunBusy, StoreError
from .reading import Readable

_ABANDONED_AFTER = 24 * 3600
"""For this many seconds an unfinished run counts as under way. Between steps it has no claim."""


class Deletable(Readable, Claimable, Protocol):
    def runs(self) -> list[dict[str, Any]]: ...
    def find(self, field: str) -> dict[str, str]: ...
    def delete_records(self, records: Sequence[str]) -> None: ...


def delete_run(store: Deletable, run_id: str) -> None:
    fields = store.fields(run_id) if run_id.isascii() and run_id.isprintable() else {}
    if "head" not in fields:
        raise StoreError(f"{store} has no run {run_id!r}; `runs` lists those that it has")
    if (name := json.loads(fields.get("about", "{}")).get("conversation")) is not None:
        raise StoreError(
            f"run {run_id} is part of the conversation {name[:60]!r}, whose runs share one "
            "history; delete that whole conversation"
        )
    with store.claim(run_id):
        _delete(store, [run_id], _sub_runs(store))


def delete_conversation(store: Deletable, name: str) -> list[str]:
    record = rows.conversation_record(name)
    with ExitStack() as claims:
        claims.enter_context(store.claim(record))
        ids = [each["id"] for each in store.runs() if each["conversation"] == name]
        for run_id in ids:
            claims.enter_context(store.claim(run_id))
        _delete(store, [record, *ids], _sub_runs(store))
    return ids


def delete_before(store: Deletable, moment: float, dry_run: bool) -> list[str]:
    deleted, units = [], list(_units(store))
    sub_runs = _sub_runs(store)  # Read second, so that it has all those of the runs as listed.
    for record, runs in units:
        if all(each["saved"] < moment and not _may_go_on(each) for each in runs):
            with suppress(RunBusy):
                if not dry_run:
                    _delete_if_unchanged(store, record, runs, sub_runs)
                deleted += [each["id"] for each in runs]
    if not dry_run:
        # Never the present period's, or a moment in the future would lift every quota.
        ends, ended_by = store.find("quota ends"), min(moment, time.time())
        store.delete_records([record for record, end in ends.items() if float(end) <= ended_by])
    return deleted


def _may_go_on(run: dict[str, Any]) -> bool:
    if run["state"] in ("done", "halted"):
        return False
    return bool(run["state"] == "paused" or time.time() - run["saved"] < _ABANDONED_AFTER)


def _units(store: Deletable) -> Iterator[tuple[str | None, list[dict[str, Any]]]]:
    """What can be deleted by itself: a conversation's record with its runs, or a run in none."""
    conversations = defaultdict(list)
    for each in store.runs():
        if each["conversation"] is None:
            yield None, [each]
        else:
            conversations[rows.conversation_record(each["conversation"])].append(each)
    yield from conversations.items()


def _delete_if_unchanged(
    store: Deletable, record: str | None, runs: list[dict[str, Any]], sub_runs: dict[str, list[str]]
) -> None:
    """Raises `RunBusy` if any of it is in use, or has been used since `runs` was listed."""
    ids = [each["id"] for each in runs]
    records = ids if record is None else [record, *ids]
    with ExitStack() as claims:
        for each in records:
            claims.enter_context(store.claim(each))
        saved = [json.loads(store.fields(each).get("head", "{}")).get("saved") for each in ids]
        last = store.fields(record).get("last", ids[0]) if record else ids[0]
        if last not in ids or saved != [each["saved"] for each in runs]:
            raise RunBusy("it was used in the meantime")
        _delete(store, records, sub_runs)


def _sub_runs(store: Deletable) -> dict[str, list[str]]:
    """The records of each run's sub-agents, at any depth."""
    found = defaultdict(list)
    for record, root in store.find("root").items():
        found[json.loads(root)].append(record)
    return found


def _delete(store: Deletable, records: list[str], sub_runs: dict[str, list[str]]) -> None:
    store.delete_records([*records, *(each for name in records for each in sub_runs.get(name, ()))])
