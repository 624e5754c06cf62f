"""One model call's reservation in a quota."""

from __future__ import annotations

import threading
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from statemachine_agent import Bound, Model, Usage
from statemachine_agent.core.concurrency import threads
from statemachine_agent.core.limits.ledger import SHORTEST_REPLY, longest_reply
from statemachine_agent.core.values.errors import LimitReached

from .claims import Claim
from .errors import RunBusy, StoreError
from .quota_account import Account, Balance, claim_record
from .quota_line import line_for


class _Wanted(NamedTuple):
    call: str
    """The id of the model call's reservation."""
    model: Model
    input_tokens: int
    cap: int


class QuotaShare:
    """The engine's `Share`, for a quota. `setting` is its limit and its period, in words."""

    def __init__(self, account: Account, bound: Bound, setting: str, renewal: str) -> None:
        self.account = account.store.address or id(account.store), account.record
        self.bound, self.renewal = bound, renewal
        self._account, self._setting = account, setting
        self._claim, self._line = Claim(account.store), line_for(self.account)
        self._lock = threading.Lock()  # A settlement waits for a reservation that is under way.
        self._wanted: _Wanted | None = None
        self._may_hold = False
        """Whether it has reserved anything, or may have."""

    def reserve(
        self, call: str, model: Model, input_tokens: int, cap: int
    ) -> Awaitable[int | None]:
        self._wanted = _Wanted(call, model, input_tokens, cap)
        return threads.call(self._reserve, self._wanted)

    def settle(self, usage: Usage) -> Awaitable[object]:
        return threads.before_exit(partial(self._settle, usage))

    def wait_for_room(self) -> Awaitable[None]:
        return self._line.wait_until(partial(threads.call, self._is_worth_retrying))

    def _reserve(self, wanted: _Wanted) -> int | None:
        with self._lock:
            # `RunBusy` means that another share of this same model call holds the claim, in the
            # same database. One claim is enough to show that the call is alive.
            with suppress(RunBusy):
                if not self._claim.take(claim_record(wanted.call)):
                    return None
            self._may_hold = True
            try:
                granted = self._account.update(partial(self._reserve_in, wanted))
            except LimitReached:
                self._may_hold = False
                self._line.wake_first()
                raise
            self._may_hold = granted is not None
            if granted is not None:
                self._line.wake_first()
            return granted

    def _reserve_in(self, wanted: _Wanted, balance: Balance) -> int | None:
        balance.settle(wanted.call, 0)  # An earlier try or another share may have reserved for it.
        model, input_tokens = wanted.model, wanted.input_tokens
        left = self.bound.limit - balance.used
        room = longest_reply(self.bound, model, input_tokens, left)
        if room < min(wanted.cap, SHORTEST_REPLY):
            raise LimitReached(
                self.bound.reason,
                f"Too little is left of the quota of {self._setting} for another model call, whose "
                f"input alone is about {input_tokens:,} tokens. {self.renewal}",
            )
        cap, reserved = int(min(wanted.cap, room)), sum(balance.reserved.values())
        if reserved and longest_reply(self.bound, model, input_tokens, left - reserved) < cap:
            return None
        balance.reserved[wanted.call] = self.bound.worst_case(model, input_tokens, cap)
        return cap

    def _is_worth_retrying(self, is_stuck: bool) -> bool:
        """Whether `reserve` would now succeed or raise `LimitReached`. This reserves nothing."""
        assert self._wanted is not None
        if is_stuck:
            self._account.write_off_lost_calls()
        try:
            return self._reserve_in(self._wanted, self._account.read()) is not None
        except LimitReached:
            return True

    def _settle(self, usage: Usage) -> None:
        # If the store fails here, the claim still ends, and the whole reservation stays charged.
        with self._lock, self._claim, suppress(StoreError):
            if self._may_hold and (wanted := self._wanted):
                price, tokens = self.bound.price, usage.total_tokens
                amount = price(wanted.model, usage) if price and tokens else tokens
                self._account.update(lambda balance: balance.settle(wanted.call, amount))
                self._line.wake_first()
