"""Reads and reserves the totals that a store keeps, for one call. All of it blocks."""

from __future__ import annotations

import time
from collections.abc import Hashable, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import partial

from statemachine_agent.core.values.story import Status
from statemachine_agent.stores import StoreError
from statemachine_agent.stores.quota_account import Account, Balance, end_of_period

from ..language.amounts import Total
from ..language.values import key_as_text


class StoredTotals:
    """A call is judged on what is read, and its amounts are then reserved if they still fit.

    Reserving first would let a huge amount, which is about to be refused, hold up everybody else.
    `call_id` is the same again after a crash, so a call that is repeated then counts only once.
    """

    def __init__(self, call_id: str, is_repeat: bool) -> None:
        self._id, self._is_repeat = call_id, is_repeat
        self._accounts: dict[Total, Account] = {}
        self._amounts: dict[Total, Fraction] = {}
        self._reserved: list[Total] = []
        self.before: dict[str, Fraction] = {}
        """What each total came to without this call, by its name."""

    def add(self, total: Total, key: Hashable, holder: str | None, amount: Fraction | None) -> None:
        """`amount` is what the call adds to the total; or None, if the call only reads it."""
        assert total.store
        ends, key = end_of_period(total.period, time.time()), key_as_text(key)
        identity: list[object] = ["total", total.name, total.period, ends, total.per, key, holder]
        self._accounts[total] = Account.named(total.store, identity, ends)
        self._amounts |= {} if amount is None else {total: amount}

    def read(self) -> None:
        self.before = {t.name: self._of_others(each.read()) for t, each in self._accounts.items()}

    def reserve(self, bounds: Mapping[Total, Fraction]) -> bool:
        """Reserve all the amounts; or none, if one no longer fits a bound that the verdict used."""
        try:
            for total in self._amounts:
                self._reserved.append(total)  # Even a write that fails may have gone through.
                if not self._accounts[total].update(partial(self._reserve_in, total, bounds)):
                    self.settle("not_run")
                    return False
        except StoreError:
            self.settle("not_run")
            raise
        return True

    def _reserve_in(self, total: Total, bounds: Mapping[Total, Fraction], balance: Balance) -> bool:
        before = self.before[total.name] = self._of_others(balance)
        if fits := total not in bounds or before + self._amounts[total] <= bounds[total]:
            balance.reserved[self._id] = self._amounts[total]
        return fits

    def _of_others(self, balance: Balance) -> Fraction:
        reserved = (amount for call, amount in balance.reserved.items() if call != self._id)
        return Fraction(sum(reserved, balance.spent))

    def settle(self, status: Status) -> None:
        """An amount stays reserved, and so counted, if the call may have done its work."""
        if status == "unknown" or (self._is_repeat and status != "ok"):
            return
        while self._reserved:
            total = self._reserved.pop()
            amount = self._amounts[total] if status == "ok" else 0
            with suppress(StoreError):
                self._accounts[total].update(
                    partial(Balance.settle, reservation=self._id, amount=amount)
                )
