"""What each total comes to, from the calls in the transcript."""

from __future__ import annotations

from collections.abc import Hashable
from fractions import Fraction

from ..language.amounts import Total

_Entry = tuple[Total, Hashable, Fraction | None]


class Sums:
    """It adds to `base`, and never changes that. An amount or a key of None is unknown."""

    def __init__(self, base: Sums | None) -> None:
        self._base = base
        self._sums: dict[tuple[Total, Hashable], Fraction] = {}
        self._unknown: dict[tuple[Total, Hashable], int] = {}
        """How many calls of an unknown amount there have been."""
        self._running: dict[Hashable, list[_Entry]] = {}

    def of(self, total: Total, key: Hashable) -> Fraction | None:
        """A call whose key is unknown may have been for this key, so it counts too."""
        so_far = self._base.of(total, key) if self._base else Fraction(0)
        places = (total, key), (total, None)
        if so_far is None or any(map(self._unknown.get, places)):
            return None
        return sum(filter(None, map(self._sums.get, places)), so_far)

    def start(self, call: Hashable, entries: list[_Entry]) -> None:
        self._running[call] = entries
        for each in entries:
            self.add(*each)

    def end(self, call: Hashable, has_failed: bool) -> None:
        entries = self._running.pop(call, ())
        for each in entries if has_failed else ():
            self.add(*each, sign=-1)

    def add(self, total: Total, key: Hashable, amount: Fraction | None, sign: int = 1) -> None:
        if amount is None:
            self._unknown[total, key] = self._unknown.get((total, key), 0) + sign
        elif amount > 0:
            self._sums[total, key] = self._sums.get((total, key), 0) + sign * amount
