"""A budget across runs."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Literal

from statemachine_agent import Agent, Bound, Step
from statemachine_agent.core.middleware import SharedBudget
from statemachine_agent.models.prices import Prices

from .address import Where, open_store
from .quota_account import PERIODS, Account, check_keeps_accounts, end_of_period, holder_as_text
from .quota_share import QuotaShare


class Quota(SharedBudget):
    """Caps what a customer, a tenant or the whole service spends on models, across all its runs.

    It is as hard as `TokenBudget`, across threads, processes and machines. Each model call reserves
    its worst case in the store, and then settles what it cost. A run waits while only other calls'
    reservations are in the way, and halts as `quota` when too little is left. A call whose process
    dies stays charged at its worst case. Sub-agents are covered too, and a replay is not.

    Args:
        store: A store, the path of a SQLite file, or a `postgresql://` URL.
        dollars: The cap in dollars. Give either this or `tokens`.
        tokens: The cap in input and output tokens.
        per: The period, in UTC, after which the cap starts afresh. With None it never does.
        key: A function of the step that says who pays, as in `lambda step: step.deps.customer_id`.
            Its result is taken as text. Without it, all runs share one cap.
        prices: Prices to add or override, as for `CostBudget`.
        name: Tells apart quotas that have the same unit and period, and would share their accounts.

    Raises:
        TypeError, ValueError: An argument is not valid; or, as the agent is built, one of its
            models has no price.
        StoreError: The store cannot be opened, or lacks `swap_field`. A store that fails later
            stops the run with this error, before its model call.
    """

    def __init__(
        self,
        store: Where,
        *,
        dollars: float | None = None,
        tokens: int | None = None,
        per: Literal["hour", "day", "month"] | None = None,
        key: Callable[[Step], object] | None = None,
        prices: Mapping[str, Sequence[float]] | None = None,
        name: str = "",
    ) -> None:
        if per not in PERIODS:
            raise ValueError(f"Quota: per is 'hour', 'day', 'month' or None, not {per!r}")
        if key is not None and not callable(key):
            raise TypeError("Quota: key is a function, such as lambda step: step.deps.customer")
        if not isinstance(name, str):
            raise TypeError(f"Quota: name is text, not {name!r}")
        super().__init__(_bound(dollars, tokens, prices), self._share_for)
        self.store = open_store(store)
        check_keeps_accounts(self.store, "Quota")
        self.per, self.key, self.name = per, key, name
        self._setting = f"{self.bound} {PERIODS[per]}"
        words = "Quota", name, self._setting + ", for each key" * (key is not None)
        self.label = " ".join(filter(None, words))

    def left(self, key: object = None) -> float:
        """Find out how much may still be spent in the present period. It reads the store.

        Args:
            key: Whose share to look at: a result of the `key` function, if the quota has one.

        Returns:
            Dollars or tokens. The reservations of calls that are under way count as spent.

        Raises:
            TypeError: A key is given to a quota that has no `key` function, or the reverse.
        """
        if (key is None) != (self.key is None):
            how = "as in quota.left('ann')" if self.key else "so call quota.left()"
            raise TypeError(f"{self!r} has {'a' if self.key else 'no'} key, {how}")
        balance = self._account(key).read()
        return max(0, self.bound.limit - balance.used - sum(balance.reserved.values()))

    def validate(self, agent: Agent) -> None:
        for model in agent.models() if self.bound.price else ():
            self.bound.worst_case(model, 1, 1)

    async def _share_for(self, step: Step) -> QuotaShare:
        key = await step.call(self.key, step) if self.key else None
        if self.key and key is None:
            raise TypeError(f"{self!r}: its key function returned None, which says nobody pays")
        account = self._account(key)
        return QuotaShare(account, self.bound, self._setting, _renewal(account.ends))

    def _account(self, key: object) -> Account:
        """The limit is no part of an account's name, so changing it keeps what was spent."""
        ends = end_of_period(self.per, time.time())
        holder = None if key is None else holder_as_text(key, repr(self))
        identity: list[object] = [self.name, self.bound.quantity, self.per, ends, holder]
        return Account.named(self.store, identity, ends)


def _renewal(ends: float | None) -> str:
    if ends is None:
        return "It is never renewed."
    return f"The period ends at {datetime.fromtimestamp(ends, UTC):%Y-%m-%d %H:%M} UTC."


def _bound(
    dollars: float | None, tokens: int | None, prices: Mapping[str, Sequence[float]] | None
) -> Bound:
    if dollars is not None and tokens is None:
        return Bound("dollars", dollars, "quota", price=Prices("Quota", prices))
    if tokens is None or dollars is not None:
        raise TypeError("Quota takes either dollars= or tokens=; for both, list two quotas")
    if prices is not None:
        raise TypeError("Quota: prices= goes with dollars=, not with tokens=")
    return Bound("tokens", tokens, "quota")
