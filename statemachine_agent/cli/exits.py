"""How the command ends."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

told_to_end: list[int] = []
"""The SIGTERM and SIGHUP signals that have arrived. Each ends the whole command.

Ctrl-C is not recorded here, since in `chat` it stops only the turn.
"""


class Exit(IntEnum):
    """The exit codes. `DONE`, `HALTED` and `PAUSED` are looked up by the name of a run's state."""

    DONE = 0
    FAILED = 1
    USAGE = 2
    HALTED = 3
    PAUSED = 4
    INTERRUPTED = 130


class Failure(Exception):
    """Ends the command with one line and no traceback."""

    def __init__(self, message: str, code: Exit = Exit.FAILED) -> None:
        super().__init__(message)
        self.code = code


@contextmanager
def failing_with(code: Exit) -> Iterator[None]:
    """Turn the library's complaints about its input into a `Failure`."""
    try:
        yield
    except (ValueError, TypeError, ImportError, OSError) as error:
        raise Failure(str(error), code) from None


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP as Ctrl-C, so that the run stops and ends its tools' processes."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    fatal = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]
    told_to_end.clear()

    def end(number: int, _: object) -> None:
        told_to_end.append(number)
        raise KeyboardInterrupt

    for number in fatal:
        signal.signal(number, end)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
