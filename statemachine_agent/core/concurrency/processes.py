"""Child processes that end when their call does, or when this process dies."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from .forks import at_fork

# It is told a process group, and then waits for its input to end, which happens however this
# process dies. A shell starts in a fraction of the time that Python does.
_WATCHER = ["/bin/sh", "-c", 'read group || exit; read nothing; kill -s KILL -- "-$group"']
_lifelines: set[IO[bytes]] = set()
"""This process's end of each watcher's input."""


def can_kill_groups() -> bool:
    """Whether this system can kill a process together with all that it has started."""
    return sys.platform != "win32" and hasattr(os, "killpg")


@contextmanager
def process_group(command: Any, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process. Its whole group is killed on leaving the block, or if this process dies.

    Neither entering nor leaving awaits anything, so a cancellation cannot leave the process
    running. It does run on if this process is killed in the instant between starting it and telling
    the watcher. On Windows only the process itself is killed, and only on leaving the block.
    """
    if sys.platform != "win32" and can_kill_groups():
        with _watcher() as lifeline:
            process = subprocess.Popen(command, start_new_session=True, **options)
            try:
                lifeline.write(b"%d\n" % process.pid)
                yield process
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
    else:
        process = subprocess.Popen(command, **options)
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def _watcher() -> Iterator[IO[bytes]]:
    """Run a watcher, in a session of its own so that a signal to this group does not end it."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        _WATCHER, 0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as watcher:
        assert watcher.stdin is not None
        _lifelines.add(watcher.stdin)
        try:
            yield watcher.stdin
        finally:
            _lifelines.discard(watcher.stdin)
            watcher.kill()


def _drop_lifelines() -> None:
    """A forked child that kept them open would hide this process's death from the watchers."""
    while _lifelines:
        _lifelines.pop().close()


at_fork(after_in_child=_drop_lifelines)
