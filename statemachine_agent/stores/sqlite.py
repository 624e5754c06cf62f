"""The default store: one SQLite file."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from statemachine_agent.core.concurrency.forks import PerProcess

from .errors import StoreError, busy
from .listing import Head
from .rows import SUB_RUN, VERSION, Entry
from .sqlite_file import shared_file
from .sqlite_format import SAVED, BadFile
from .store import Store

_NEWEST = f"""
    SELECT {SAVED}, record, value,
        (SELECT value FROM fields WHERE record = head.record AND name = 'about')
    FROM fields AS head
    WHERE name = 'head' AND {SAVED} <= ?1 AND ({SAVED} < ?1 OR record < ?2) AND record NOT GLOB ?3
    ORDER BY {SAVED} DESC, record DESC LIMIT ?4
"""


class SQLiteStore(Store):
    """A store in one SQLite file, for any number of threads and processes on one machine.

    The file must be on a local disk. All the stores that a process has on one file share one
    connection. A store can be used after a fork, and can be pickled.

    Args:
        path: The file.
        create: Whether to make the file, and its folder, if it is missing.
        fsync: Whether each save waits for the disk. What was saved always survives a killed
            process, and with this it also survives a power cut.

    Raises:
        StoreError: The file is missing, damaged, no store, or of a newer format.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, create: bool = True, fsync: bool = False
    ) -> None:
        self.address, self._name, self._may_create = os.path.realpath(path), os.fspath(path), create
        if not os.path.isfile(self.address) and (not create or os.path.exists(self.address)):
            raise StoreError(f"there is no store file at {self._name}")
        self._file = PerProcess(partial(shared_file, self.address, fsync))
        with self._failing_as_store_error():
            self._file.get().check(create)

    def __str__(self) -> str:
        return f"the store {self._name}"

    def close(self) -> None:
        file = self._file.get()
        with file.lock:
            file.forget()

    @contextmanager
    def claim(self, record: str) -> Iterator[None]:
        file = self._file.get()
        with self._failing_as_store_error():
            file.be_current(self._may_create)
            is_taken = file.claims.take(record)
        if not is_taken:
            raise busy(record, self)
        try:
            yield
        finally:
            if self._file.get() is file:  # A forked child must not end its parent's claim.
                file.claims.release(record)

    def write(self, record: str, fields: Mapping[str, str], entries: Sequence[Entry]) -> None:
        with self._connected(to_write=True) as db, db:
            _write(db, record, fields, entries)

    def try_write(self, record: str, fields: Mapping[str, str], entries: Sequence[Entry]) -> bool:
        try:
            with self._file.get().connected_at_once() as db:
                if db:
                    with db:
                        _write(db, record, fields, entries)
                return db is not None
        except sqlite3.Error:
            return False  # It is busy, or `write` will say what is wrong.

    def swap_field(self, record: str, name: str, old: str | None, new: str) -> bool:
        query = "SELECT value FROM fields WHERE record = ? AND name = ?"
        with self._connected(to_write=True) as db, db:
            db.execute("BEGIN IMMEDIATE")
            (found,) = db.execute(query, [record, name]).fetchone() or [None]
            if found == old:
                _write(db, record, {name: new}, [])
            return bool(found == old)

    def delete_records(self, records: Sequence[str]) -> None:
        with self._connected(to_write=True) as db, db:
            for table in ("fields", "entries"):
                db.executemany(f"DELETE FROM {table} WHERE record = ?", zip(records))

    def fields(self, record: str) -> dict[str, str]:
        with self._connected() as db:
            return dict(db.execute("SELECT name, value FROM fields WHERE record = ?", [record]))

    def entries(self, record: str, log: str, start: int) -> list[str]:
        query = "SELECT value FROM entries WHERE record = ? AND log = ? AND position >= ?"
        with self._connected() as db:
            return [
                row[0] for row in db.execute(f"{query} ORDER BY position", [record, log, start])
            ]

    def find(self, field: str) -> dict[str, str]:
        with self._connected() as db:
            return dict(db.execute("SELECT record, value FROM fields WHERE name = ?", [field]))

    def _newest(self, last: tuple[float, str], most: int) -> list[Head]:
        with self._connected() as db:
            return db.execute(_NEWEST, [*last, f"{SUB_RUN}*", most]).fetchall()

    @contextmanager
    def _connected(self, to_write: bool = False) -> Iterator[sqlite3.Connection]:
        file = self._file.get()
        with self._failing_as_store_error(), file.connected(self._may_create, to_write) as db:
            yield db

    @contextmanager
    def _failing_as_store_error(self) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except BadFile as problem:
            raise StoreError(f"{self._name} {problem}") from None
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(
                ("SQLITE_NOTADB", "SQLITE_CORRUPT")
            ):
                raise StoreError(f"{self._name} is damaged, or is no store: {error}") from None
            raise StoreError(f"{self} cannot be used: {error}") from None


def _write(
    db: sqlite3.Connection, record: str, fields: Mapping[str, str], entries: Sequence[Entry]
) -> None:
    for name, value in fields.items():
        db.execute("REPLACE INTO fields VALUES (?, ?, ?, ?)", (record, name, value, VERSION))
    for entry in entries:
        db.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", (record, *entry))
