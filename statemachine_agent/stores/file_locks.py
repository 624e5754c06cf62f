"""Claims on the records of a SQLite store. On every system, a claim ends when its process does.

A process that has claims locks one file of its own, and the system releases that lock when the
process dies. Each claim is a small file that holds the name of that process's file. So a process
needs one descriptor, however many runs it advances. The files lie beside the database, and are
removed as their claims end.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
import threading
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

_PATIENCE = 10
"""The most seconds to wait for another process that is in the middle of taking a claim."""
_PROCESS, _CLAIM = re.compile("process-[0-9a-f]{16}"), re.compile("[0-9a-f]{32}")


class FileClaims:
    """The claims of one process on one database. The methods raise `OSError`."""

    def __init__(self, database: str) -> None:
        self._prefix = f"{database}-lock"
        self._name = f"process-{os.urandom(8).hex()}"
        self._held: set[str] = set()
        self._in_this_process = threading.Lock()
        self._among_processes = _file_lock(self._prefix)
        self._alive = _file_lock(self._path(self._name))

    def take(self, record: str) -> bool:
        """Claim the record, unless a living process has."""
        claim = self._path(_digest(record))
        with self._in_this_process, self._among_processes.acquire(_PATIENCE, 0.002):
            if record in self._held or self._has_living_holder(claim):
                return False
            if not self._alive.is_locked:
                self._alive.acquire(0)
                self._remove_files_of_dead_processes()
            claim.write_text(self._name)
            self._held.add(record)
            return True

    def release(self, record: str) -> None:
        with self._in_this_process, suppress(OSError):
            self._held.discard(record)
            try:
                with self._among_processes.acquire(_PATIENCE, 0.002):
                    self._path(_digest(record)).unlink()
            finally:
                if not self._held:
                    self._alive.release()
                    self._path(self._name).unlink()

    def are_any_held_by_version_1(self) -> bool:
        """Whether a release that writes format 1 has a claim. Those are byte locks on one file."""
        if sys.platform == "linux":  # No store of that format was ever opened anywhere else.
            import fcntl

            try:
                with open(self._prefix, "rb") as file:
                    fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError as error:
                return isinstance(error, BlockingIOError)
        return False

    def _has_living_holder(self, claim: Path) -> bool:
        try:
            holder = claim.read_text()
        except FileNotFoundError:
            return False
        if holder == self._name or not holder.removeprefix("process-").isalnum():
            # The claim file is stale: this process failed to remove it earlier, or another process
            # was killed while writing it.
            return False
        if self._is_alive(self._path(holder)):
            return True
        self._remove_files_of_dead_processes()
        return False

    def _is_alive(self, process: Path) -> bool:
        try:
            with _file_lock(process).acquire(0):
                return False
        except TimeoutError:
            return True

    def _remove_files_of_dead_processes(self) -> None:
        """Remove all the files of killed processes, or claims that nobody retakes would stay."""
        folder, start = os.path.split(f"{self._prefix}-")
        names = [each.removeprefix(start) for each in os.listdir(folder) if each.startswith(start)]
        processes = {each for each in names if _PROCESS.fullmatch(each)} - {self._name}
        living = {each for each in processes if self._is_alive(self._path(each))}
        if living and living == processes:
            return  # Nobody has died, so the many claims of the living need not be read.
        for name in filter(_CLAIM.fullmatch, names):
            if self._path(name).read_text() not in (*living, self._name):
                self._path(name).unlink()
        for name in processes - living:
            self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        return Path(f"{self._prefix}-{name}")


def _file_lock(path: str | Path) -> BaseFileLock:
    return FileLock(path, thread_local=False)


def _digest(record: str) -> str:
    return hashlib.sha256(record.encode()).hexdigest()[:32]
