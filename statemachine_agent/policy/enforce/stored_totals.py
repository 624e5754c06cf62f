"""Reads and reserves the totals that a store keeps, for one call. All of it blocks."""

from __future__ import annotations

import time
from collections.abc import Hashable, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import partial
from uuid import uuid4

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
        self._keyless: dict[Total, Account] = {}
        """Where the calls without a key are counted. Each may have been for this call's key."""
        self._reserved: dict[Total, str] = {}
        """The id of this call's reservation in each total."""
        self._of_keyless: dict[Total, Fraction] = {}
        self.before: dict[str, Fraction] = {}
        """What each total came to without this call, by its name."""

    def add(self, total: Total, key: Hashable, holder: str | None, amount: Fraction | None) -> None:
        """`amount` is what the call adds to the total; or None, if the call only reads it."""
        assert total.store
        store, ends = total.store, end_of_period(total.period, time.time())

        def account_of(key: Hashable) -> Account:
            name: list[object] = [
                "total",
                total.name,
                total.period,
                ends,
                total.per,
                key_as_text(key),
                holder,
            ]
            return Account.named(store, name, ends)

        self._accounts[total] = account_of(key)
        if total.per and key is not None:
            self._keyless[total] = account_of(None)
        self._amounts |= {} if amount is None else {total: amount}

    def read(self) -> None:
        self._of_keyless = {t: self._of_others(each.read()) for t, each in self._keyless.items()}
        for total, account in self._accounts.items():
            self._note_balance(total, account.read())

    def _note_balance(self, total: Total, balance: Balance) -> Fraction:
        self.before[total.name] = self._of_others(balance) + self._of_keyless.get(total, 0)
        return self.before[total.name]

    def reserve(self, bounds: Mapping[Total, Fraction]) -> bool:
        """Reserve all the amounts; or none, if one no longer fits a bound that the verdict used."""
        try:
            for total in self._amounts:
                if not self._accounts[total].update(partial(self._reserve_in, total, bounds)):
                    self.settle("not_run")
                    return False
        except StoreError:
            self.settle("not_run")
            raise
        return True

    def _reserve_in(self, total: Total, bounds: Mapping[Total, Fraction], balance: Balance) -> bool:
        before = self._note_balance(total, balance)
        self._reserved.pop(total, None)
        if fits := total not in bounds or before + self._amounts[total] <= bounds[total]:
            # Another copy of this run, which was resumed twice, may have reserved under the id.
            is_taken = self._id in balance.reserved and not self._is_repeat
            reservation = f"{self._id} {uuid4().hex}" if is_taken else self._id
            self._reserved[total] = reservation  # Even a write that fails may have gone through.
            balance.reserved[reservation] = self._amounts[total]
        return fits

    def _of_others(self, balance: Balance) -> Fraction:
        own = self._id if self._is_repeat else None
        reserved = (amount for call, amount in balance.reserved.items() if call != own)
        return Fraction(sum(reserved, balance.spent))

    def settle(self, status: Status) -> None:
        """An amount stays reserved, and so counted, if the call may have done its work."""
        if status == "unknown" or (self._is_repeat and status != "ok"):
            return
        while self._reserved:
            total, reservation = self._reserved.popitem()
            amount = self._amounts[total] if status == "ok" else 0
            with suppress(StoreError):
                self._accounts[total].update(
                    partial(Balance.settle, reservation=reservation, amount=amount)
                )
