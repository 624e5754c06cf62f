"""A claim that one thread takes and another may end."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Protocol

from .errors import RunBusy

MOMENT = 0.2
"""Seconds to wait for a run's claim: a holder that has timed out may be about to release it."""

guarding_record: ContextVar[str | None] = ContextVar("guarding_record", default=None)
"""The name of a claimed record. While it is set, any write fails if that claim has been lost.

Only `PostgresStore` reads this variable, since a process cannot lose a claim in SQLite while it is
alive.
"""


class Claimable(Protocol):
    def claim(self, record: str) -> AbstractContextManager[object]: ...


class Claim:
    """A claim on one record, which keeps other threads and processes from using that record.

    Async code calls `take` on a thread, and may be cancelled before that thread is done. So
    `release` can be called before `take`, which then does nothing. Both methods block.
    """

    def __init__(self, store: Claimable) -> None:
        self._store = store
        self._held, self._is_released = ExitStack(), False
        self._record: str | None = None
        self.in_use = threading.RLock()
        """Hold it through work that needs the claim, and `release` waits for that work."""

    def take(self, record: str, patience: float = 0) -> bool:
        """Claim the record, or return False if `release` has been called already.

        Raises `RunBusy` if somebody else still holds the record after `patience` seconds.
        """
        give_up_at = time.monotonic() + patience
        with self.in_use:
            while not self._is_released:
                try:
                    self._held.enter_context(self._store.claim(record))
                    self._record = record
                    return True
                except RunBusy:
                    if time.monotonic() >= give_up_at:
                        raise
                time.sleep(0.01)
            return False

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Make every write of this thread, to any record, fail if the claim has been lost."""
        token = guarding_record.set(self._record)
        try:
            yield
        finally:
            guarding_record.reset(token)

    def release(self) -> None:
        with self.in_use:
            self._is_released = True
            self._held.close()

    def __enter__(self) -> Claim:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
