"""The account of tokens and dollars. A model call reserves its worst case, then settles."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping
from typing import Protocol

import attrs
from msgspec import Struct, field

from ..values.errors import LimitReached
from ..values.model import Model, Reply, Usage
from ..values.run import Run
from .bounds import Bound
from .meter import Meter

Bounds = Mapping[str, Bound]
Price = Callable[[Model, Usage], float]

SHORTEST_REPLY = 16
"""Vendors reject an output cap below this, and no useful reply fits in one."""


class Share(Protocol):
    """One model call's part of a budget that many runs share, such as a `Quota`."""

    @property
    def account(self) -> Hashable:
        """What the call draws on. Of several shares in one account, only the tightest is used."""

    @property
    def bound(self) -> Bound: ...

    @property
    def renewal(self) -> str:
        """A sentence that says when the budget starts afresh."""

    def reserve(
        self, call: str, model: Model, input_tokens: int, cap: int
    ) -> Awaitable[int | None]:
        """Set the call's worst case aside, atomically, with its cap lowered to what fits.

        Gives that cap; or None, having reserved nothing, if only other calls' reservations are in
        the way. Raises `LimitReached` if the budget itself is. All the shares of one model call get
        the same `call`, so an account that two of them reach by different names is charged once.
        """

    def wait_for_room(self) -> Awaitable[None]:
        """After `reserve` gave None: wait, holding nothing, until another try is worth making."""

    def settle(self, usage: Usage) -> Awaitable[object]:
        """Start to replace the reservation with the real usage. That goes on if nobody awaits it.

        It may come while `reserve` is still at work, and must leave nothing reserved even then.
        """


class Reservation(Struct, eq=False):
    """What one model call may spend, set aside until it is known what it did spend."""

    ledger: Ledger
    """The ledger of the run that makes the call."""
    model: Model
    most_input: int
    """The input tokens that are set aside. This may be a wide margin above `expected_input`."""
    expected_input: int
    cap: int
    """The most tokens that the reply may have."""
    capped_by: str | None
    """The halt reason of the budget that lowered the cap, if one did."""
    renewal: str = ""
    """When that budget starts afresh, if it is a shared one."""
    is_sent: bool = False
    meter: Meter = field(default_factory=Meter)
    shares: tuple[Share, ...] = ()
    """Its parts of the budgets that are shared with other runs."""
    settling: tuple[Awaitable[object], ...] = ()
    """The settlements of those shares, once they have begun."""

    @property
    def cost_if_lost(self) -> Usage:
        """The charge for a call that was sent and never returns: its input, and what arrived."""
        arrived = self.meter.reading()
        if arrived is None or not arrived.total_tokens:
            return Usage(self.expected_input, estimated_tokens=self.expected_input)
        return self.completed(arrived)

    @property
    def cost_if_cancelled(self) -> Usage:
        """What the call is charged if it ends now, with no usage of its own."""
        return self.cost_if_lost if self.is_sent or self.meter.reading() else Usage()

    def completed(self, usage: Usage, reply: Reply | None = None) -> Usage:
        """Fill in the expected input if `usage` has none, and cut an estimated output to the cap.

        An estimate errs on the high side. It stays as it is if the model has ignored the cap.
        """
        if usage.input_tokens and not usage.estimated_tokens:
            return usage
        missing = self.expected_input if usage.output_tokens and not usage.input_tokens else 0
        excess = min(usage.estimated_tokens, max(0, usage.output_tokens - self.cap))
        if excess and self.meter.passed_cap(self.cap, reply):
            excess = 0
        return attrs.evolve(
            usage,
            input_tokens=usage.input_tokens + missing,
            output_tokens=usage.output_tokens - excess,
            estimated_tokens=usage.estimated_tokens + missing - excess,
        )


def longest_reply(budget: Bound, model: Model, input_tokens: int, left: float) -> float:
    """The most output tokens that `left` of the budget pays for, after the input."""
    if budget.price is None:
        return left - input_tokens
    base = budget.worst_case(model, input_tokens, 0)
    each = (budget.worst_case(model, input_tokens, 1000) - base) / 1000
    if each <= 0:
        return math.inf if base <= left else -1
    return math.floor((left - base) / each - 1e-6)


class Ledger:
    """One run's totals. A sub-agent's calls are also entered in the ledgers above it."""

    def __init__(self, run: Run, price: Price | None, parent: tuple[Ledger, Bounds] | None) -> None:
        self.usage, self.cost = run.usage, run.cost
        self.reservations: set[Reservation] = set()
        """Those of this run's calls that are under way, and of its sub-agents'."""
        self.above: list[tuple[Ledger, Bounds]] = [parent, *parent[0].above] if parent else []
        """The ledger of each run above this one, with the bounds that it set for its sub-agent."""
        self.waiters: list[asyncio.Future[None]] = parent[0].waiters if parent else []
        """The calls that wait for a settlement. A whole tree of runs shares this list."""
        self._ledgers_above = [ledger for ledger, _ in self.above]
        self._price = price

    def covers(self, bounds: Bounds, model: Model, input_tokens: int, cap: int) -> bool:
        """Whether a call of this size fits now, with its cap as it is."""
        return all(
            longest_reply(budget, model, input_tokens, left - reserved) >= cap
            for budget, left, reserved in self._balances(bounds)
        )

    def reserve(
        self, bounds: Bounds, model: Model, most_input: int, expected_input: int, cap: int
    ) -> Reservation | None:
        """Lower the cap to what the budgets allow, and set that much aside.

        Returns None if only other calls' reservations are in the way, and raises `LimitReached` if
        a budget itself is.
        """
        capped_by, unreserved_room, shortest = None, math.inf, min(cap, SHORTEST_REPLY)
        for budget, left, reserved in self._balances(bounds):
            room = longest_reply(budget, model, most_input, left)
            if room < shortest:
                raise LimitReached(
                    budget.reason,
                    f"Too little is left of the budget of {budget} for another model call, "
                    f"whose input alone is about {most_input:,} tokens.",
                )
            if room < cap:
                cap, capped_by = int(room), budget.reason
            if reserved:
                room_now = longest_reply(budget, model, most_input, left - reserved)
                unreserved_room = min(unreserved_room, room_now)
        if unreserved_room < cap:
            return None
        reservation = Reservation(self, model, most_input, expected_input, cap, capped_by)
        for ledger in (self, *self._ledgers_above):
            ledger.reservations.add(reservation)
        return reservation

    def next_settlement(self) -> asyncio.Future[None]:
        """A future that is done when any call of this tree of runs has settled."""
        self.waiters.append(asyncio.get_running_loop().create_future())
        return self.waiters[-1]

    def settle(self, reservation: Reservation, usage: Usage) -> None:
        """Replace a reservation with the real usage. Only the first settlement counts."""
        for ledger in (self, *self._ledgers_above):
            if reservation in ledger.reservations:
                ledger.reservations.remove(reservation)
                ledger.add(usage, ledger.cost + ledger.price(reservation.model, usage))
        if reservation.shares:
            reservation.settling = tuple(share.settle(usage) for share in reservation.shares)
            reservation.shares = ()
        while self.waiters:
            if not (waiter := self.waiters.pop(0)).done():
                waiter.set_result(None)

    def settle_abandoned(self) -> None:
        """Charge the calls that are still under way, as cancelled ones."""
        for reservation in list(self.reservations):
            reservation.ledger.settle(reservation, reservation.cost_if_cancelled)

    def add(self, usage: Usage, cost_so_far: float) -> None:
        """Add to the usage, and raise the cost to a new total."""
        self.usage += usage
        self.cost = max(self.cost, cost_so_far)

    def price(self, model: Model, usage: Usage) -> float:
        """The dollars for this usage; or 0, if the run has no budget to take prices from."""
        return self._price(model, usage) if self._price and usage.total_tokens else 0

    def charged_for_calls_in_flight(self, run: Run) -> Run:
        """`run` with the totals that it would have if the calls under way were lost."""
        for each in self.reservations:
            cost = self.price(each.model, each.cost_if_lost)
            run = run.replace(usage=run.usage + each.cost_if_lost, cost=run.cost + cost)
        return run

    def _balances(self, own: Bounds) -> Iterator[tuple[Bound, float, float]]:
        """Each budget that applies, what is left of it, and how much of that is reserved."""
        for ledger, bounds in ((self, own), *self.above):
            for quantity, spent in ("tokens", ledger.usage.total_tokens), ("dollars", ledger.cost):
                if budget := bounds.get(quantity):
                    reserved = 0.0
                    for each in ledger.reservations:
                        reserved += budget.worst_case(each.model, each.most_input, each.cap)
                    yield budget, budget.limit - spent, reserved
