"""The account of tokens and dollars. A model call reserves its worst case, then settles."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Iterator, Mapping

import attrs

from ..values.errors import LimitReached
from ..values.model import Model, Usage
from ..values.run import Run
from .bounds import Bound

Bounds = Mapping[str, Bound]

SHORTEST_REPLY = 16
"""Vendors reject an output cap below this, and no useful reply fits in one."""


@attrs.define(eq=False)
class Hold:
    """A reservation for one call."""

    ledger: Ledger
    model: Model
    input_tokens: int
    cap: int
    capped_by: str | None
    expected: int = 0
    """The best figure for its input; `input_tokens` may be a wide margin above that."""
    is_sent: bool = False

    @property
    def if_lost(self) -> Usage:
        return Usage(self.expected, estimated_tokens=self.expected)

    @property
    def owed(self) -> Usage:
        """What the call costs if it is cancelled now."""
        return self.if_lost if self.is_sent else Usage()


def _room(budget: Bound, model: Model, input_tokens: int, left: float) -> float:
    """The longest reply that `left` pays for, after the input."""
    if budget.price is None:
        return left - input_tokens
    base = budget.worst_case(model, input_tokens, 0)
    each = (budget.worst_case(model, input_tokens, 1000) - base) / 1000
    if each <= 0:
        return math.inf if base <= left else -1
    return math.floor((left - base) / each - 1e-6)


class Ledger:
    """One run's totals. A sub-agent's calls are also posted to the ledgers above it."""

    def __init__(self, run: Run, bounds: Bounds, parent: tuple[Ledger, Bounds] | None) -> None:
        self.usage, self.cost, self.gauges = run.usage, run.cost, run.gauges
        self._price = bounds["dollars"].price if "dollars" in bounds else None
        self._above: list[tuple[Ledger, Bounds]] = [parent, *parent[0]._above] if parent else []
        self._holds: set[Hold] = set()
        self._waiters: list[asyncio.Future[None]] = parent[0]._waiters if parent else []

    def _chain(self) -> list[Ledger]:
        return [self, *(ledger for ledger, _ in self._above)] if self._above else [self]

    def _balances(self, own: Bounds) -> Iterator[tuple[Bound, float, float]]:
        """Each budget that applies, what is left of it, and how much of that is reserved."""
        for ledger, bounds in ((self, own), *self._above):
            for quantity, spent in ("tokens", ledger.usage.total_tokens), ("dollars", ledger.cost):
                if budget := bounds.get(quantity):
                    held = 0.0
                    for hold in ledger._holds:
                        held += budget.worst_case(hold.model, hold.input_tokens, hold.cap)
                    yield budget, budget.limit - spent, held

    def covers(self, bounds: Bounds, model: Model, input_tokens: int, cap: int) -> bool:
        """Whether a call of this size fits now, with its cap as it is."""
        return all(
            _room(budget, model, input_tokens, left - held) >= cap
            for budget, left, held in self._balances(bounds)
        )

    def reserve(self, bounds: Bounds, model: Model, input_tokens: int, cap: int) -> Hold | None:
        """Lower the cap to what the budgets allow, and hold that much.

        Returns None if only other calls' reservations are in the way, and raises if the budget
        itself is.
        """
        capped_by, free, shortest = None, math.inf, min(cap, SHORTEST_REPLY)
        for budget, left, held in self._balances(bounds):
            room = _room(budget, model, input_tokens, left)
            if room < shortest:
                raise LimitReached(
                    budget.reason,
                    f"Too little is left of the budget of {budget} for another model call, "
                    f"whose input alone is about {input_tokens:,} tokens.",
                )
            if room < cap:
                cap, capped_by = int(room), budget.reason
            if held:
                free = min(free, _room(budget, model, input_tokens, left - held))
        if free < cap:
            return None
        hold = Hold(self, model, input_tokens, cap, capped_by)
        for ledger in self._chain():
            ledger._holds.add(hold)
        return hold

    def next_settlement(self) -> asyncio.Future[None]:
        self._waiters.append(asyncio.get_running_loop().create_future())
        return self._waiters[-1]

    def settle(self, hold: Hold, usage: Usage) -> None:
        """Replace a reservation with the real usage. Only the first settlement counts."""
        for ledger in self._chain():
            if hold in ledger._holds:
                ledger._holds.remove(hold)
                ledger.usage += usage
                if ledger._price:
                    ledger.cost += ledger._price(hold.model, usage)
        while self._waiters:
            if not (waiter := self._waiters.pop(0)).done():
                waiter.set_result(None)

    def charged_for_calls_in_flight(self, run: Run) -> Run:
        for hold in self._holds:
            cost = self._price(hold.model, hold.if_lost) if self._price else 0
            run = run.replace(usage=run.usage + hold.if_lost, cost=run.cost + cost)
        return run

    def settle_abandoned(self) -> None:
        """Charge the calls that are still in flight, as cancelled ones."""
        for hold in list(self._holds):
            hold.ledger.settle(hold, hold.owed)
