"""One model call's reservation in a quota."""

from __future__ import annotations

import os
import threading
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial

from statemachine_agent import Bound, Model, Usage
from statemachine_agent.core.concurrency.threads import before_exit, call
from statemachine_agent.core.limits.ledger import SHORTEST_REPLY, longest_reply
from statemachine_agent.core.values.errors import LimitReached

from .claims import Claim
from .errors import StoreError
from .quota_account import Account, Balance, claim_record


class QuotaShare:
    """The engine's `Share`, for a quota. `setting` is its limit and its period, in words."""

    def __init__(self, account: Account, bound: Bound, setting: str, renewal: str) -> None:
        self.account, self.bound = (
            (account.store.address or id(account.store), account.record),
            bound,
        )
        self._account, self._setting, self.renewal = account, setting, renewal
        self._id, self._claim = os.urandom(8).hex(), Claim(account.store)
        self._lock = threading.Lock()  # A settlement waits for a reservation that is under way.
        self._model: Model | None = None
        """The model that it has reserved for, or may have."""

    def reserve(self, model: Model, input_tokens: int, cap: int) -> Awaitable[int | None]:
        return call(self._reserve, model, input_tokens, cap)

    def settle(self, usage: Usage) -> Awaitable[object]:
        return before_exit(partial(self._settle, usage))

    def _reserve(self, model: Model, input_tokens: int, cap: int) -> int | None:
        with self._lock:
            if not self._claim.take(claim_record(self._id)):
                return None
            self._model = model
            try_to_reserve = partial(self._reserve_in, model, input_tokens, cap)
            granted = self._account.update(try_to_reserve)
            if granted is None and self._account.write_off_lost_calls():
                granted = self._account.update(try_to_reserve)
            return granted

    def _reserve_in(
        self, model: Model, input_tokens: int, cap: int, balance: Balance
    ) -> int | None:
        balance.settle(self._id, 0)  # An earlier try may have been written after all.
        left = self.bound.limit - balance.used
        room = longest_reply(self.bound, model, input_tokens, left)
        if room < min(cap, SHORTEST_REPLY):
            raise LimitReached(
                self.bound.reason,
                f"Too little is left of the quota of {self._setting} for another model call, whose "
                f"input alone is about {input_tokens:,} tokens. {self.renewal}",
            )
        cap, reserved = int(min(cap, room)), sum(balance.reserved.values())
        if reserved and longest_reply(self.bound, model, input_tokens, left - reserved) < cap:
            return None
        balance.reserved[self._id] = self.bound.worst_case(model, input_tokens, cap)
        return cap

    def _settle(self, usage: Usage) -> None:
        # If the store fails here, the claim still ends, and the whole reservation stays charged.
        with self._lock, self._claim, suppress(StoreError):
            if self._model is not None:
                price, tokens = self.bound.price, usage.total_tokens
                amount = price(self._model, usage) if price and tokens else tokens
                self._account.update(lambda balance: balance.settle(self._id, amount))
