"""One key's account of a quota in one period, as a store keeps it."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from typing import TypeVar

import attrs

from statemachine_agent.core.concurrency.forks import PerProcess

from .errors import RunBusy, StoreError
from .store import Store

T = TypeVar("T")

_FIELD = "quota"
# Threads that update one account take turns, since all but one would have to start again.
_locks = PerProcess(lambda: [threading.Lock() for _ in range(32)])


@attrs.define
class Balance:
    """Amounts are in the quota's unit. A reservation is known by its id."""

    spent: float = 0
    reserved: dict[str, float] = attrs.Factory(dict)
    """The worst case of each call that is under way."""
    lost: dict[str, float] = attrs.Factory(dict)
    """Those whose process has died or lost its connection. They count as spent."""

    @property
    def used(self) -> float:
        return self.spent + sum(self.lost.values())

    def settle(self, reservation: str, amount: float) -> None:
        """Only the first settlement counts, so a write whose outcome is unknown can be repeated."""
        for open_ones in (self.reserved, self.lost):
            if open_ones.pop(reservation, None) is not None:
                self.spent += amount


def claim_record(reservation: str) -> str:
    """What a call claims while it holds a reservation, so that others can tell that it lives."""
    return f"reservation {reservation}"


@attrs.frozen
class Account:
    store: Store
    record: str
    ends: float | None
    """When its period ends, as a Unix time."""

    def read(self) -> Balance:
        return self._decoded(self.store.fields(self.record).get(_FIELD))

    def update(self, change: Callable[[Balance], T]) -> T:
        """Apply `change` atomically. It is called again whenever another process got in between."""
        locks = _locks.get()
        with locks[hash(self.record) % len(locks)]:
            while True:
                old = self.store.fields(self.record).get(_FIELD)
                if old is None and self.ends is not None:
                    self.store.write(self.record, {"quota ends": str(self.ends)}, [])
                result = change(balance := self._decoded(old))
                new = json.dumps(attrs.asdict(balance, recurse=False))
                if new == old or self.store.swap_field(self.record, _FIELD, old, new):
                    return result

    def write_off_lost_calls(self) -> None:
        """Count as spent each reservation whose call is gone."""
        # Only the oldest are looked at, since live ones end and a dead one soon is among those.
        oldest = list(self.read().reserved)[:8]
        gone = [each for each in oldest if not self._is_alive(each)]

        def write_off(balance: Balance) -> None:
            # A call that has settled since it was seen is no longer among the reserved.
            balance.lost |= {id: balance.reserved.pop(id) for id in gone if id in balance.reserved}

        if gone:
            self.update(write_off)

    def _is_alive(self, reservation: str) -> bool:
        try:
            with self.store.claim(claim_record(reservation)):
                return False
        except RunBusy:
            return True

    def _decoded(self, text: str | None) -> Balance:
        try:
            return Balance(**json.loads(text or "{}"))
        except (ValueError, TypeError) as error:
            raise StoreError(f"{self.record} in {self.store} is damaged: {error}") from None
