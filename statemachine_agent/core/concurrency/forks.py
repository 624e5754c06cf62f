"""State that a forked child must not share with its parent."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value, such as a lock or a thread, of which each process makes its own on first use.

    A child keeps its parent's value alive and never touches it, so that no finaliser closes what
    the parent still uses. A deep copy or a pickle likewise starts without a value.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def get(self) -> T:
        """This process's value. If two threads race to make it, both get the same one."""
        if (pid := os.getpid()) not in self._values:
            self._values.setdefault(pid, self._make())
        return self._values[pid]

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, (self._make,)


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, on the systems that can fork."""
    if sys.platform != "win32" and hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)
