"""The one connection to a SQLite file that all the stores of a process share."""

from __future__ import annotations

import os
import sqlite3
import struct
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

from statemachine_agent.core.concurrency.forks import PerProcess, at_fork

from . import sqlite_format
from .errors import RunBusy
from .file_locks import FileClaims

BUSY_SECONDS = 30

_shared = PerProcess[weakref.WeakValueDictionary[tuple[str, bool], "SQLiteFile"]](
    weakref.WeakValueDictionary
)
_sharing = PerProcess(threading.Lock)
_checked: set[str] = set()
"""The files that this process has looked through for damage. A service may open one per request."""


def shared_file(path: str, fsync: bool) -> SQLiteFile:
    """This process's connection to the file. It closes when no store refers to it any more."""
    with _sharing.get():
        if (file := _shared.get().get((path, fsync))) is None:
            file = _shared.get()[path, fsync] = SQLiteFile(path, fsync)
        return file


class SQLiteFile:
    """It connects on first use. Its methods raise `sqlite3.Error`, `OSError` or `BadFile`."""

    def __init__(self, path: str, fsync: bool) -> None:
        self.path, self.claims, self.lock = path, FileClaims(path), threading.Lock()
        self._fsync, self._quick_writes = fsync, count(1)
        self._db: sqlite3.Connection | None = None
        self._closing = ExitStack()
        self._waits, self._is_current, self._inode = True, False, 0
        weakref.finalize(self, _close_if_idle, self._closing, self.lock, os.getpid())

    def check(self, may_create: bool) -> None:
        """Make sure that the file which is at the path now is a store, and connect to it."""
        with self.lock:
            if self._db and not (os.path.exists(self.path) and self._is_same_file()):
                self.forget()
            if self._db:
                self._set_waiting(self._db, True)
                sqlite_format.version_of(self._db)
            else:
                self._connect(may_create)

    @contextmanager
    def connected(self, may_create: bool, to_write: bool) -> Iterator[sqlite3.Connection]:
        """The connection, for one thread at a time. The first write migrates an older format."""
        with self.lock:
            db = self._db or self._connect(may_create)
            self._set_waiting(db, True)
            if to_write and not self._is_current:
                if self.claims.are_any_held_by_version_1():
                    raise RunBusy(
                        f"an older release is advancing a run in {self.path}, so the store cannot "
                        "be upgraded yet; stop that process, or let it finish"
                    )
                sqlite_format.migrate(db)
                _mark_in_use(self.path, self._closing)
                self._is_current = True
            yield db

    def be_current(self, may_create: bool) -> None:
        """Migrate an older format now, which also stops the processes of an older release."""
        if not self._is_current:
            with self.connected(may_create, to_write=True):
                pass

    @contextmanager
    def connected_at_once(self) -> Iterator[sqlite3.Connection | None]:
        """The connection, set to fail rather than wait; or None, if it is not free at once."""
        # Every 200th write is sent the blocking way, because only a blocking write moves SQLite's
        # write-ahead log into the main file.
        if self._fsync or next(self._quick_writes) % 200 == 0 or not self.lock.acquire(False):
            yield None
            return
        try:
            if db := self._db if self._is_current else None:
                self._set_waiting(db, False)
            yield db
        finally:
            self.lock.release()

    def forget(self) -> None:
        """Disconnect, and check for damage on the next connection. The caller holds `lock`."""
        _checked.discard(self.path)
        self.disconnect()

    def disconnect(self) -> None:
        """Close the connection. The caller holds `lock`."""
        self._db = None
        self._closing.close()

    def _connect(self, may_create: bool) -> sqlite3.Connection:
        with ExitStack() as closing:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            db = sqlite3.connect(self.path, timeout=BUSY_SECONDS, check_same_thread=False)
            closing.callback(db.close)
            is_checked = self.path in _checked
            version = sqlite_format.open_or_create(db, self.path, may_create, is_checked)
            _checked.add(self.path)
            db.execute(f"PRAGMA synchronous = {'FULL' if self._fsync else 'NORMAL'}")
            # A copy that `VACUUM INTO` made has no log. Its first write gives it one.
            has_log = db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
            if has_log:
                _mark_in_use(self.path, closing)
            self._closing.push(closing.pop_all())
        self._db, self._waits, self._inode = db, True, os.stat(self.path).st_ino
        self._is_current = has_log and version == sqlite_format.VERSION
        return db

    def _is_same_file(self) -> bool:
        return os.stat(self.path).st_ino == self._inode

    def _set_waiting(self, db: sqlite3.Connection, waits: bool) -> None:
        if waits != self._waits:
            db.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000 * waits}")
            db.execute(f"PRAGMA wal_autocheckpoint = {1000 * waits}")
            self._waits = waits


def _mark_in_use(database: str, closing: ExitStack) -> None:
    """On Linux, repeat the locks by which SQLite tells other processes that the file is open.

    A process loses SQLite's own locks when it closes any descriptor of the file, as a tool does
    that merely reads it. Another process would then delete the live log. Only Linux has byte locks
    that belong to one descriptor, and no library offers them.
    """
    if sys.platform == "linux":
        for suffix, start, length in ("", 0x40000002, 510), ("-shm", 128, 1):
            with suppress(ImportError, OSError):  # The store works without this protection.
                import fcntl

                file = os.open(database + suffix, os.O_RDONLY)
                closing.callback(os.close, file)
                lock = struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, start, length, 0)
                fcntl.fcntl(file, fcntl.F_OFD_SETLK, lock)


def _close_if_idle(closing: ExitStack, lock: threading.Lock, pid: int) -> None:
    """Close a connection, unless this is a forked child or a write still uses it."""
    if pid == os.getpid() and lock.acquire(blocking=False):
        try:
            closing.close()
        finally:
            lock.release()


# SQLite keeps each open file's locks in the process's memory, and a child that inherits those
# believes that it holds them. So every connection is closed for the moment of a fork.
_closed_for_fork: list[SQLiteFile] = []


def _close_for_fork() -> None:
    for file in list(_shared.get().values()):
        if file.lock.acquire(timeout=BUSY_SECONDS):
            _closed_for_fork.append(file)
            file.disconnect()


def _allow_reopening() -> None:
    while _closed_for_fork:
        _closed_for_fork.pop().lock.release()


at_fork(before=_close_for_fork, after_in_parent=_allow_reopening, after_in_child=_allow_reopening)
