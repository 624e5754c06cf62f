"""Sets a model call's worst case aside in every budget: the run's own, and the shared ones."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Hashable
from functools import partial

from ..concurrency import threads
from ..limits.ledger import Reservation
from ..limits.shared import Share
from ..middleware import Step
from ..values.errors import LimitReached
from ..values.model import Request, Usage
from .model_calls import ModelCall
from .scope import deadline_for, scope_of

_FIRST_WAIT, _LONGEST_WAIT = 0.01, 0.25
"""The seconds between two tries at a shared budget, which cannot tell a run when it has room."""


async def reserve(step: Step, request: Request, record: ModelCall, expected: int) -> Reservation:
    """Reserve the call, and wait while only other calls' reservations are in the way.

    `expected` is the forecast of the input. Counting it exactly costs a request, so a model that
    can count is asked to only if a wide margin above the forecast would not fit.
    """
    scope, model, cap, wait = scope_of(step), step.model, request.max_tokens, _FIRST_WAIT
    ledger, can_count = scope.model_calls.ledger, getattr(model, "count_tokens", None) is not None
    may_be_shared = scope.program.shared_budgets or scope.parent
    while True:
        scope.watchdog.check(step.deadline)
        # The margin is one token for each byte, and a long hidden prompt.
        most = 4 * expected + 1000 if can_count else expected
        record.note_attempt(scope.model_calls.key_of(model), expected)
        fits_here = not can_count or ledger.covers(step.bounds, model, most, cap)
        reservation = ledger.reserve(step.bounds, model, most, expected, cap) if fits_here else None
        if reservation and (not may_be_shared or await _share(step, reservation, can_count)):
            return reservation

        if can_count:
            counted, can_count = await _count_tokens(step, request), False
            expected = expected if counted is None else counted
        elif reservation is None:
            await scope.watchdog.interruptibly(ledger.next_settlement, step.deadline)
        else:
            await scope.watchdog.interruptibly(partial(asyncio.sleep, wait), step.deadline)
            wait = min(2 * wait, _LONGEST_WAIT)


async def settled(reservation: Reservation) -> None:
    """Wait until the shared budgets have the call's real usage."""
    for settlement in reservation.settling:
        await settlement


def _count_tokens(step: Step, request: Request) -> Awaitable[int | None]:
    return scope_of(step).watchdog.interruptibly(
        lambda: threads.call(step.model.count_tokens, request),  # type: ignore[attr-defined]
        deadline_for(step, "model_seconds"),
    )


async def _share(step: Step, reservation: Reservation, has_margin: bool) -> bool:
    """Extend a reservation to the shared budgets. If one has no room, all of it is given back.

    A call that holds nothing while it waits cannot be part of a deadlock.
    """
    ledger = scope_of(step).model_calls.ledger
    try:
        has_room = await _reserve_each_share(step, reservation, has_margin)
    except BaseException as error:
        ledger.settle(reservation, Usage())
        if isinstance(error, Exception):
            await settled(reservation)
        raise
    if not has_room:
        ledger.settle(reservation, Usage())
        await settled(reservation)
    return has_room


async def _reserve_each_share(step: Step, reservation: Reservation, has_margin: bool) -> bool:
    watchdog = scope_of(step).watchdog
    for share in await _shares(step):
        reservation.shares += (share,)
        ask = partial(share.reserve, step.model, reservation.most_input, reservation.cap)
        try:
            cap = await watchdog.interruptibly(ask, step.deadline)
        except LimitReached as halt:
            if has_margin and halt.reason == share.bound.reason:
                return False  # The real input may still fit.
            raise
        if cap is None or (has_margin and cap < reservation.cap):
            return False
        if cap < reservation.cap:
            reservation.cap, reservation.capped_by = cap, share.bound.reason
            reservation.renewal = share.renewal
    return True


async def _shares(step: Step) -> list[Share]:
    """A share of each budget of this run and of the runs above it, in the same order everywhere."""
    tightest: dict[Hashable, Share] = {}
    holder: Step | None = step
    while holder is not None:
        for budget in scope_of(holder).program.shared_budgets:
            share = await budget.share_for(holder)
            other = tightest.setdefault(share.account, share)
            if share.bound.limit < other.bound.limit:
                tightest[share.account] = share
        holder = scope_of(holder).parent
    return sorted(tightest.values(), key=lambda share: str(share.account))
