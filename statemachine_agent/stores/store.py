"""`Store`: five operations for a database to provide, and the reading that is built on them."""

from __future__ import annotations

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from itertools import islice, takewhile
from typing import Any

from statemachine_agent import Run
from statemachine_agent.core.settings import check_amount

from . import deleting, rows
from .errors import lacks
from .listing import Head, summaries
from .reading import load_since, reading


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

    def swap_field(self, record: str, name: str, old: str | None, new: str) -> bool:
        """Set a field only if it still has a certain value. It is optional; `Quota` needs it.

        Args:
            record: The record's name.
            name: The field's name.
            old: The value that it must have; or None, if it must not exist.
            new: The value to give it.

        Returns:
            Whether it was set. The comparison and the write must be one atomic step.
        """
        raise lacks(self, "swap_field", "Quota")

    def delete_records(self, records: Sequence[str]) -> None:
        """Remove these records, all of them or none. It is optional; deleting runs needs it.

        Args:
            records: Their names. One that does not exist is no error.
        """
        raise lacks(self, "delete_records", "deleting")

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

    def runs(
        self,
        limit: int | None = None,
        offset: int = 0,
        *,
        state: str | None = None,
        reason: str | None = None,
        since: datetime | None = None,
        before: datetime | None = None,
    ) -> list[dict[str, Any]]:
        """List the runs, the most recently saved first.

        Args:
            limit: The most to list. The built-in stores then read little more than those.
            offset: How many to skip first.
            state: List only those in this state, such as "paused".
            reason: List only those that halted for this reason.
            since: List only those last saved at this moment or later. Without a zone, it is local.
            before: List only those last saved before this moment.

        Returns:
            A dict for each run, with `id`, `goal`, `state`, `reason`, `turns`, `tokens`, `elapsed`,
            `conversation`, and the Unix times `started` and `saved`.
        """
        check_amount("limit", limit or 0, whole=True)
        check_amount("offset", offset, whole=True)
        every = summaries(self, self._newest, before.timestamp() if before else math.inf)
        if since:
            every = takewhile(lambda each: each["saved"] >= since.timestamp(), every)
        wanted = (e for e in every if state in (None, e["state"]) and reason in (None, e["reason"]))
        return list(islice(wanted, offset, None if limit is None else offset + limit))

    def _newest(self, last: tuple[float, str], most: int) -> list[Head]:
        """A page for `listing.summaries`. This default ignores `most`, and gives all the rest."""
        heads, about, found = self.find("head"), self.find("about"), []
        for run_id, head in heads.items():
            # A record without `about` is a sub-agent's, or was deleted between the two queries.
            if run_id in about or (not run_id.startswith(rows.SUB_RUN) and self.fields(run_id)):
                with reading(self, run_id):
                    found.append((float(json.loads(head)["saved"]), run_id, head, about[run_id]))
        return sorted((each for each in found if each[:2] < last), reverse=True)

    def delete(self, run_id: str) -> None:
        """Delete one run that is part of no conversation. For those, see `Conversation.delete`.

        Args:
            run_id: Its `id`.

        Raises:
            RunBusy: The run is being advanced.
            StoreError: The store has no such run, or the run is part of a conversation.
        """
        deleting.delete_run(self, run_id)

    def delete_before(self, moment: datetime, *, dry_run: bool = False) -> list[str]:
        """Delete what has not been used since a moment.

        A conversation goes whole or not at all, since its runs share one history.
        A paused run stays, and so does an unfinished one that was saved within the last day. The
        accounts of a `Quota` go too, for the periods that had ended by then.

        Args:
            moment: A run is old if it was last saved before this. Without a time zone, it is local.
            dry_run: Only say what would be deleted.

        Returns:
            The ids of the deleted runs.
        """
        if not isinstance(moment, datetime):
            raise TypeError(f"delete_before takes a datetime, not {moment!r}")
        return deleting.delete_before(self, moment.timestamp(), dry_run)
