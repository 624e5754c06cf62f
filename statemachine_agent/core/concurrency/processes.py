"""Child processes that end when their call does."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def process_group(command: Any, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process, and on leaving the block kill it and its whole process group.

    Neither entering nor leaving awaits anything, so a cancellation cannot leave the process
    running.
    """
    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError, PermissionError):
            if hasattr(os, "killpg"):
                os.killpg(process.pid, signal.SIGKILL)
            else:
                process.kill()
