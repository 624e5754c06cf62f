"""File locks, which the system releases when their holder dies.

A classic POSIX lock is also released when its process closes any descriptor of the file, as happens
when a tool merely reads it. So where they exist, as on Linux, this module uses open file
description locks, which belong to one descriptor.
"""

from __future__ import annotations

import hashlib
import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

# The `(start, length)` of the bytes that SQLite locks to show that the database and the index of
# its write-ahead log are open, by the suffix of the file.
_SQLITE_IN_USE = {"": (0x40000002, 510), "-shm": (128, 1)}

_mutex = threading.Lock()
# For each lock file's path: its open descriptor, and the bytes that this process has locked.
_files: dict[str, tuple[int, set[int]]] = {}


def _forget_in_a_child() -> None:
    """Close the descriptors that a fork inherits, or the child would keep its parent's locks."""
    while _files:
        os.close(_files.popitem()[1][0])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_a_child)


def _lock(file: int, kind: Literal["read", "write", "none"], start: int, length: int) -> None:
    """Lock or unlock a range of bytes, without waiting."""
    import fcntl

    if hasattr(fcntl, "F_OFD_SETLK"):
        mode = {"read": fcntl.F_RDLCK, "write": fcntl.F_WRLCK, "none": fcntl.F_UNLCK}[kind]
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", mode, 0, start, length, 0))
    else:
        mode = {"read": fcntl.LOCK_SH, "write": fcntl.LOCK_EX, "none": fcntl.LOCK_UN}[kind]
        fcntl.lockf(file, mode | fcntl.LOCK_NB, length, start)


@contextmanager
def locked(path: str, name: str) -> Iterator[None]:
    """Hold the lock called `name`. Raises `BlockingIOError` if any thread or process has it.

    The name's hash picks one byte to lock in the file at `path`, which stays empty.
    """
    byte = int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
    with _mutex:
        if path not in _files:
            _files[path] = os.open(path, os.O_RDWR | os.O_CREAT, 0o666), set()
        file, held = _files[path]
        if byte in held:
            raise BlockingIOError
        held.add(byte)
    try:
        _lock(file, "write", byte, 1)
        yield
    finally:
        with _mutex:
            _lock(file, "none", byte, 1)
            held.remove(byte)
            if not held:
                os.close(_files.pop(path)[0])


@contextmanager
def in_use(database: str) -> Iterator[None]:
    """Duplicate SQLite's "in use" locks with ones that closing another descriptor cannot release.

    If a tool read the file and so released SQLite's own, another process would take itself for the
    last user, and delete the write-ahead log while it is in use.
    """
    import fcntl

    files = []
    try:
        for suffix, (start, length) in _SQLITE_IN_USE.items():
            if hasattr(fcntl, "F_OFD_SETLK") and os.path.exists(database + suffix):
                files.append(os.open(database + suffix, os.O_RDONLY))
                _lock(files[-1], "read", start, length)
        yield
    finally:
        for file in files:
            os.close(file)
