"""`Store`: five operations for a database to provide, and the reading that is built on them."""

from __future__ import annotations

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import msgspec

from statemachine_agent import Run

from . import rows


class StoreError(OSError):
    """A store could not be opened, read or written. The message names it, and the cause."""


class RunBusy(StoreError):
    """Somebody else is advancing the run, or has advanced it since this copy was loaded."""


class Store(ABC):
    """A place to keep runs. For another database, subclass it and implement five methods.

    A record has named `fields`, which are replaced, and logs of `entries`, which only grow. Every
    value is ASCII text. The methods block, and are called from many threads. Any failure must be
    raised as a `StoreError`.
    """

    address: str = ""
    """Its path or URL, with no password. Two stores with one address are equal."""

    def __str__(self) -> str:
        return f"the store {self.address or type(self).__name__}"

    def __eq__(self, other: object) -> bool:
        return other is self or bool(self.address and getattr(other, "address", "") == self.address)

    def __hash__(self) -> int:
        return hash(self.address)

    def close(self) -> None:  # noqa: B027
        """Let go of the database, which also happens at exit. A later use opens it again."""

    @abstractmethod
    def claim(self, record: str) -> AbstractContextManager[object]:
        """Hold a record against all other threads and processes.

        Args:
            record: The record's name, such as a run's id.

        Returns:
            A context manager. The claim ends when that is left, or when the process dies.

        Raises:
            RunBusy: Somebody else holds it.
        """

    @abstractmethod
    def write(
        self, record: str, fields: Mapping[str, str], entries: Sequence[tuple[str, int, str]]
    ) -> None:
        """Change a record, and create it if need be. All of the change is made, or none.

        Args:
            record: The record's name.
            fields: The fields to set, by name. Its other fields stay as they are.
            entries: The entries to add, each as `(log, position, value)`.
        """

    def try_write(
        self, record: str, fields: Mapping[str, str], entries: Sequence[tuple[str, int, str]]
    ) -> bool:
        """Do a `write` if that needs no waiting, which saves a trip to a thread. It is optional.

        Args:
            record: The record's name.
            fields: The fields to set, by name. Its other fields stay as they are.
            entries: The entries to add, each as `(log, position, value)`.

        Returns:
            Whether it was written. If not, `write` is called next.
        """
        return False

    @abstractmethod
    def fields(self, record: str) -> dict[str, str]:
        """Read the fields of a record.

        Args:
            record: The record's name.

        Returns:
            Each value by its name; nothing if there is no such record.
        """

    @abstractmethod
    def entries(self, record: str, log: str, start: int) -> list[str]:
        """Read one log of a record.

        Args:
            record: The record's name.
            log: The log's name.
            start: The first position to read.

        Returns:
            The values from that position on, in order.
        """

    @abstractmethod
    def find(self, field: str) -> dict[str, str]:
        """Read one field of every record that has it.

        Args:
            field: The field's name.

        Returns:
            Each value by the name of its record.
        """

    def load(self, run_id: str) -> Run:
        """Read a run.

        Args:
            run_id: Its `id`.

        Returns:
            The run as it was last saved.

        Raises:
            StoreError: The store has no such run, or the run is damaged.
        """
        return load_since(self, run_id, None)

    def runs(self) -> list[dict[str, Any]]:
        """List the runs, the most recently saved first.

        Returns:
            A dict for each run, with `id`, `goal`, `state`, `reason`, `turns`, `tokens`, `elapsed`,
            `conversation`, and the Unix times `started` and `saved`.
        """
        heads, about = self.find("head"), self.find("about")
        summaries = []
        for run_id, head in heads.items():
            with reading(self, run_id):
                summaries.append(rows.summary(run_id, head, about[run_id]))
        return sorted(summaries, key=lambda summary: summary["saved"], reverse=True)

    def _check_version(self, found: object, known: int) -> None:
        if found != known:
            raise StoreError(
                f"{self} has format version {found}, and this release reads version {known}; "
                "upgrade statemachine-agent"
            )


def load_since(store: Store, run_id: str, known: Run | None) -> Run:
    """The run as it was last saved. Given an earlier copy `known`, only what is new is read."""
    fields = store.fields(run_id) if run_id.isascii() and run_id.isprintable() else {}
    if "head" not in fields:
        raise StoreError(f"{store} has no run {run_id!r}; `runs` lists those that it has")
    with reading(store, run_id):
        messages = _messages(store, run_id, fields, len(known.messages) if known else 0)
        path = store.entries(run_id, "path", len(known.path) if known else 0)
        return rows.restore(run_id, fields, messages, path, known)


def _messages(store: Store, run_id: str, fields: dict[str, str], start: int) -> list[str]:
    """A run of a conversation holds only its own messages, and names the run before it."""
    pieces, end, seen = [], json.loads(fields["head"])["messages"], set()
    while run_id not in seen:
        seen.add(run_id)
        earlier, first = json.loads(fields.get("continues", "[null, 0]"))
        begin = max(start, first)
        pieces.append(store.entries(run_id, "messages", begin)[: max(0, end - begin)])
        if start >= first:
            break
        run_id, fields, end = earlier, store.fields(earlier), first
    return [message for piece in reversed(pieces) for message in piece]


@contextmanager
def reading(store: Store, run_id: str) -> Iterator[None]:
    """Turn a failure to decode a run's rows into a `StoreError` that names the run."""
    try:
        yield
    except (ValueError, LookupError, TypeError, msgspec.ValidationError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise StoreError(f"run {run_id} in {store} is damaged: {cause}") from None


def patiently(take: Callable[[], bool], record: str, store: Store) -> None:
    """Wait a moment for a claim, since a holder that has timed out may be just letting go."""
    for _ in range(20):
        if take():
            return
        time.sleep(0.01)
    raise RunBusy(f"{record} in {store} is being advanced elsewhere; wait, or end that process")
