"""One key's account in one period, as a store keeps it for a `Quota` or a policy's `Total`."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import Any, TypeVar

import attrs

from statemachine_agent.core.concurrency.forks import PerProcess

from .errors import RunBusy, StoreError, lacks
from .store import Store

T = TypeVar("T")

PERIODS = {"hour": "an hour", "day": "a day", "month": "a month", None: "in all"}
_FIELD = "quota"
# Threads that update one account take turns, since all but one would have to start again.
_locks = PerProcess(lambda: [threading.Lock() for _ in range(32)])


@attrs.define
class Balance:
    """What an account has spent and reserved. `reserved` and `lost` are keyed by reservation id.

    A `Quota`'s amounts are dollars or tokens. The amounts of a policy's `Total` must be exact, so
    they are fractions, which the store keeps as text.
    """

    spent: Any = 0
    reserved: dict[str, Any] = attrs.Factory(dict)
    """The worst case of each call that is under way."""
    lost: dict[str, float] = attrs.Factory(dict)
    """The reservations whose process has died or lost its connection. They count as spent."""

    @property
    def used(self) -> float:
        return sum([self.spent, *self.lost.values()])

    def settle(self, reservation: str, amount: float | Fraction) -> None:
        """Only the first settlement counts, so a write whose outcome is unknown can be repeated."""
        for open_ones in (self.reserved, self.lost):
            if open_ones.pop(reservation, None) is not None:
                self.spent += amount


def claim_record(reservation: str) -> str:
    """The record that a call claims while it has a reservation, to show that it is alive."""
    return f"reservation {reservation}"


@attrs.frozen
class Account:
    store: Store
    record: str
    ends: float | None
    """When its period ends, as a Unix time."""

    @staticmethod
    def named(store: Store, identity: list[object], ends: float | None) -> Account:
        digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
        return Account(store, f"quota {digest}", ends)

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
                new = json.dumps(attrs.asdict(balance, recurse=False), default=str)
                if new == old or self.store.swap_field(self.record, _FIELD, old, new):
                    return result

    def write_off_lost_calls(self) -> None:
        """Count as spent each reservation whose call is gone."""
        # Only the oldest reservations are checked. Live calls settle and leave the list, so the
        # reservation of a dead call soon becomes one of the oldest.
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
            return Balance(**json.loads(text or "{}", object_hook=_with_fractions))
        except (ValueError, TypeError) as error:
            raise StoreError(f"{self.record} in {self.store} is damaged: {error}") from None


def _with_fractions(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        name: Fraction(each) if isinstance(each, str) else each for name, each in fields.items()
    }


def check_keeps_accounts(store: Store, who: str) -> None:
    if type(store).swap_field is Store.swap_field:
        raise lacks(store, "swap_field", who)


def holder_as_text(holder: object, who: str) -> str:
    """The text that identifies an account's holder, such as a customer's id.

    An object with the default `repr` is refused. That text holds a memory address, so each new
    object for the same customer would get a new account.
    """
    kind: Any = type(holder)
    if kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__:
        raise TypeError(f"{who}: a {kind.__name__} has no text of its own to be a key; give its id")
    return str(holder)


def end_of_period(per: str | None, now: float) -> float | None:
    if per is None:
        return None
    hour = datetime.fromtimestamp(now, UTC).replace(minute=0, second=0, microsecond=0)
    if per == "hour":
        return (hour + timedelta(hours=1)).timestamp()
    if per == "day":
        return (hour.replace(hour=0) + timedelta(days=1)).timestamp()
    return (hour.replace(day=1, hour=0) + timedelta(days=31)).replace(day=1).timestamp()
