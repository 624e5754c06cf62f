"""The default store: one SQLite file."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count

from .file_locks import in_use, locked
from .rows import Entry
from .store import Store, StoreError, patiently

APPLICATION_ID = 0x534D4147  # "SMAG"
VERSION = 1
_CREATE = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS fields (
        record TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (record, name)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS entries (
        record TEXT, log TEXT, position INTEGER, value TEXT NOT NULL,
        PRIMARY KEY (record, log, position));
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
_IDENTITY = """
    SELECT (SELECT * FROM pragma_application_id), (SELECT * FROM pragma_user_version),
        (SELECT count(*) FROM sqlite_schema)
"""
_BUSY_SECONDS = 30
_CHECKED_BYTES = 50_000_000
"""A file below this size is checked for damage when it is opened."""


class SQLiteStore(Store):
    """A store in one SQLite file, for any number of threads and processes on one machine.

    The file must be on a local disk, with POSIX file locks. What was saved survives a killed
    process.

    Args:
        path: The file. An empty `-lock` file is kept beside it.
        create: Create the file and its directories if they are missing.
        fsync: Wait for the disk at each save, so that what was saved also survives a power cut.

    Raises:
        StoreError: The file is missing and `create` is off, cannot be opened, is damaged, is not a
            store, or is in another version of the format.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, create: bool = True, fsync: bool = False
    ) -> None:
        self.address, self._name, self._fsync = os.path.realpath(path), os.fspath(path), fsync
        self._may_create = create
        if not os.path.isfile(self.address) and (not create or os.path.exists(self.address)):
            raise StoreError(f"there is no store file at {self._name}")
        self._lock, self._pid, self._writes = threading.Lock(), 0, count(1)
        with self._connected():
            pass

    def __str__(self) -> str:
        return f"the store {self._name}"

    def close(self) -> None:
        with self._lock:
            if self._close.detach():
                self._closing.close()
            self._pid = 0

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """Lock the connection, opening it if needed. Its errors become `StoreError`."""
        try:
            with self._lock:
                if self._pid != os.getpid():  # A connection must not be used across a fork.
                    self._db, self._pid, self._waits = self._open(), os.getpid(), True
                self._set_waiting(True)
                yield self._db
        except StoreError:
            raise
        except (sqlite3.Error, OSError) as error:
            kind = getattr(error, "sqlite_errorname", "")
            if kind.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
                raise StoreError(f"{self._name} is damaged, or is no store: {error}") from None
            raise StoreError(f"{self} cannot be used: {error}") from None

    def _open(self) -> sqlite3.Connection:
        """Connect, and create the tables in an empty file or check an existing store."""
        with ExitStack() as closing:
            os.makedirs(os.path.dirname(self.address), exist_ok=True)
            db = sqlite3.connect(self.address, timeout=_BUSY_SECONDS, check_same_thread=False)
            closing.callback(db.close)
            application, version, tables = db.execute(_IDENTITY).fetchone()
            if (application, version, tables) == (0, 0, 0):
                # SQLite takes a file of one byte for an empty database.
                if os.path.getsize(self.address) == 1 or not self._may_create:
                    raise StoreError(f"{self._name} is damaged, or is no store")
                _create(db)
            elif application != APPLICATION_ID:
                raise StoreError(f"{self._name} is another program's database, and no store")
            elif version != VERSION:
                self._check_version(version, VERSION)
            elif os.path.getsize(self.address) < _CHECKED_BYTES:
                (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
                if verdict != "ok":
                    raise StoreError(f"{self._name} is damaged: {verdict.splitlines()[-1]}")
            db.execute(f"PRAGMA synchronous = {'FULL' if self._fsync else 'NORMAL'}")
            closing.enter_context(in_use(self.address))
            self._closing = closing.pop_all()
        self._close = weakref.finalize(self, _close, self._closing, self._lock, os.getpid())
        return db

    @contextmanager
    def claim(self, record: str) -> Iterator[None]:
        with ExitStack() as held:

            def take() -> bool:
                try:
                    held.enter_context(locked(f"{self.address}-lock", record))
                except BlockingIOError:
                    return False
                except OSError as error:
                    raise StoreError(f"{self} cannot be used: {error}") from None
                return True

            patiently(take, record, self)
            yield

    def write(self, record: str, fields: Mapping[str, str], entries: Sequence[Entry]) -> None:
        with self._connected() as db:
            _write(db, record, fields, entries)

    def try_write(self, record: str, fields: Mapping[str, str], entries: Sequence[Entry]) -> bool:
        # Leave every 200th write to `write`, because only a write that may wait checkpoints the
        # write-ahead log into the main file.
        if self._fsync or next(self._writes) % 200 == 0 or not self._lock.acquire(blocking=False):
            return False
        try:
            if self._pid != os.getpid():
                return False
            self._set_waiting(False)
            _write(self._db, record, fields, entries)
        except sqlite3.Error:
            return False  # The caller falls back on `write`, which waits or reports the error.
        finally:
            self._lock.release()
        return True

    def _set_waiting(self, waits: bool) -> None:
        """Set whether a write may block, to wait for another writer or to checkpoint the log."""
        if waits != self._waits:
            self._db.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000 * waits}")
            self._db.execute(f"PRAGMA wal_autocheckpoint = {1000 * waits}")
            self._waits = waits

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


def _write(
    db: sqlite3.Connection, record: str, fields: Mapping[str, str], entries: Sequence[Entry]
) -> None:
    with db:
        for field in fields.items():
            db.execute("REPLACE INTO fields VALUES (?, ?, ?)", (record, *field))
        for entry in entries:
            db.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", (record, *entry))


def _create(db: sqlite3.Connection) -> None:
    # SQLite's busy timeout does not cover two processes that change the journal mode at once, so
    # retry here.
    for tries_left in reversed(range(100 * _BUSY_SECONDS)):
        try:
            db.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if not tries_left or not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
            time.sleep(0.01)
    db.executescript(_CREATE)


def _close(closing: ExitStack, lock: threading.Lock, pid: int) -> None:
    """Close the connection when the store is collected or the process exits.

    It is left open in a forked child, which does not own it, and while another thread is using it,
    as a write from a timed-out run may be.
    """
    if pid == os.getpid() and lock.acquire(blocking=False):
        try:
            closing.close()
        finally:
            lock.release()
