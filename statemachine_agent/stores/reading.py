"""Reads a run out of a store's records."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol
from weakref import WeakValueDictionary

import msgspec

from statemachine_agent import Log, Message, Run

from . import rows
from .errors import StoreError


class Readable(Protocol):
    address: str

    def fields(self, record: str) -> dict[str, str]: ...
    def entries(self, record: str, log: str, start: int) -> list[str]: ...


_UNDECODABLE = (ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError)
_known: WeakValueDictionary[tuple[object, str], Log[Message]] = WeakValueDictionary()
"""Each run's transcript as it was last read or written, for as long as anybody holds it."""


def load_since(store: Readable, run_id: str, known: Run | None) -> Run:
    """The run as it was last saved. Given an earlier copy `known`, only what is new is read."""
    fields = store.fields(run_id) if run_id.isascii() and run_id.isprintable() else {}
    if "head" in fields:
        with reading(store, run_id):
            try:
                return _read(store, run_id, run_id, fields, known)
            except _UNDECODABLE:
                # A run takes several queries to read, and may have been deleted between two.
                if "head" in store.fields(run_id):
                    raise
    raise StoreError(f"{store} has no run {run_id!r}; `runs` lists those that it has")


def _read(
    store: Readable, record: str, run_id: str, fields: dict[str, str], known: Run | None
) -> Run:
    def follow(reference: dict[str, str]) -> Run:
        name = reference["record"]
        return _read(store, name, reference["id"], store.fields(name), None)

    messages = _messages(store, record, fields, len(known.messages) if known else 0)
    path = store.entries(record, "path", len(known.path) if known else 0)
    run = rows.restore(run_id, fields, messages, path, known, follow)
    remember(store, record, run)
    return run


def remember(store: Readable, record: str, run: Run) -> None:
    """Note that the store has this transcript, so that `first_change` need not read it again."""
    _known[store.address or id(store), record] = run.messages


def first_change(store: Readable, record: str, run: Run, fields: dict[str, str]) -> int | None:
    """The index of the first saved message that `run` lacks or has changed; or None."""
    count = json.loads(fields["head"])["messages"]
    known = _known.get((store.address or id(store), record))
    if known is not None and len(known) == count and run.messages.starts_with(known):
        return None
    for index, text in enumerate(_messages(store, record, fields, 0)):
        if index >= len(run.messages) or not rows.holds(text, run.messages[index]):
            return index
    return None


def _messages(store: Readable, record: str, fields: dict[str, str], start: int) -> list[str]:
    """The run's saved messages from the index `start` on, as JSON.

    The record of a run in a conversation holds only that run's own messages. Its field `continues`
    names the record with the earlier ones, which is the conversation's. In format 1 it named the
    previous run's record, which named the one before it, and so on.
    """
    pieces, end, seen = [], json.loads(fields["head"])["messages"], set()
    while record not in seen:
        seen.add(record)
        earlier, first = json.loads(fields.get("continues", "[null, 0]"))
        begin = max(start, first)
        pieces.append(store.entries(record, "messages", begin)[: max(0, end - begin)])
        if start >= first:
            break
        record, fields, end = earlier, store.fields(earlier), first
    return [message for piece in reversed(pieces) for message in piece]


@contextmanager
def reading(store: object, run_id: str) -> Iterator[None]:
    """Turn a failure to decode a run's rows into a `StoreError` that names the run."""
    try:
        yield
    except _UNDECODABLE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise StoreError(f"run {run_id} in {store} is damaged: {cause}") from None
