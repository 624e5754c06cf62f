"""One model call: ask through the middleware, and then reserve, send and settle each attempt.

Budgets are held here, inside every middleware, so no retry, fallback or order gets past them.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Any

from msgspec import structs

from ..concurrency import threads
from ..limits.deadline import Overdue
from ..limits.estimate import estimate_reply
from ..limits.ledger import Reservation, Share
from ..limits.meter import Meter, current_meter
from ..middleware import Step
from ..values.arguments import LEFT_OUT, is_too_deep_to_keep
from ..values.errors import ContractError, Halt, LimitReached
from ..values.event import ModelCallEnded, ModelCallStarted
from ..values.model import ModelError, Reply, Request, Usage, name_of
from ..values.path import Attempt
from .events import TextStream
from .progress import ModelCall, text_checksum
from .scope import deadline_for, scope_of


async def ask(step: Step, request: Request, is_turn: bool = False) -> Reply:
    """Send a request through every `wrap_model`. For a turn, observers see the text as it comes."""
    scope = scope_of(step)
    if not ((transition := scope.program.transitions.get(step.transition)) and transition.asks):
        raise ContractError(
            f"step.ask was called in {step.transition!r}, where nothing declares it; "
            "set asks = True on the middleware or the state"
        )
    text, request = None, scope.model_calls.with_notices(request, step.run.messages)
    if is_turn and scope.observers.listening:
        text = TextStream(scope.observers, scope.watchdog, lambda: scope.newest)
        if not scope.redactor:  # Only a whole text can be redacted, so it is shown at the end.
            request = request.replace(on_text=text.add, on_reasoning=text.add_reasoning)

    call = ModelCall(is_turn, text, 0 if is_turn else text_checksum(request))
    scope.model_calls.begun.append(call)
    began, final_text = scope.now(), ""
    try:
        reply = await scope.hooks.around_model(structs.replace(step, _model_call=call), request)
        reply = scope.redactor.reply(reply) if scope.redactor else reply
        call.end(reply, scope.now() - began)
        final_text = reply.text
        return reply
    except (ModelError, Halt) as error:
        call.fail(error, scope.now() - began)
        raise
    finally:
        if text:
            text.close(final_text)


async def attempt_model(step: Step, request: Request) -> Reply:
    """The centre of `wrap_model`: one request to one model, within every budget."""
    scope = scope_of(step)
    calls, record = scope.model_calls, step._model_call or ModelCall(is_turn=False)
    size = calls.forecast(step, request)
    try:
        reservation = await _reserve(step, request, record, size.input_tokens)
    except Overdue:
        raise ModelError("no time was left for the model call", retryable=True) from None
    if reservation.capped_by:
        request = request.replace(max_tokens=reservation.cap)

    began, listening = scope.now(), scope.observers.listening
    try:
        if listening:
            await _announce_start(step, request, record)
        reply = await _send(step, request, reservation, began)
    except BaseException as error:
        if scope.redactor and isinstance(error, ModelError):  # It may quote the reply.
            error.message = scope.redactor.text(error.message)
            error.args = (error.message,)
        usage = _usage_of_failure(error, reservation)
        calls.ledger.settle(reservation, usage)
        why = str(error) or type(error).__name__
        record.attempts += (Attempt(name_of(step.model), usage, scope.now() - began, why),)
        if reservation.settling and not isinstance(error, asyncio.CancelledError | GeneratorExit):
            await _settled(reservation)
        if listening and isinstance(error, ModelError | Halt):
            _discard_text(request, record)
            await _announce_end(step, None, error, usage, began)
        raise

    usage = _usage_of_reply(reply, reservation)
    calls.calibrate(step.model, size, usage, record.is_turn)
    calls.ledger.settle(reservation, usage)
    record.attempts += (Attempt(name_of(step.model), usage, scope.now() - began),)
    if reservation.settling:
        await _settled(reservation)
    if scope.redactor:
        reply = scope.redactor.reply(reply)
    if usage is not reply.usage or reservation.capped_by != reply.capped_by:
        reply = reply.replace(
            usage=usage, capped_by=reservation.capped_by, renewal=reservation.renewal
        )
    if listening:
        await _announce_end(step, reply, None, usage, began)
    record.sent, record.raw_reply = (calls.preamble(request).checksum, len(request.messages)), reply
    return reply


async def _send(step: Step, request: Request, reservation: Reservation, began: float) -> Reply:
    if request.on_text:
        request = request.replace(on_text=_metered(request.on_text, reservation.meter))

    def complete() -> Awaitable[object]:
        reservation.is_sent = True
        return threads.call(step.model.complete, request)

    watchdog, outer_meter = scope_of(step).watchdog, current_meter.get()
    current_meter.set(reservation.meter)
    try:
        reply = await watchdog.interruptibly(complete, deadline_for(step, "model_seconds"))
    except Overdue:
        waited = step.now - began
        raise ModelError(f"the model call timed out after {waited:.3g} s", True) from None
    except ModelError as error:
        if error.is_bad_reply:
            feedback = f"Your reply was rejected, so nothing ran. Try again. {error.message}"
            return Reply(usage=error.usage, stop="continue", feedback=feedback)
        reservation.is_sent = False  # If it reports no usage and nothing arrived, it is free.
        raise
    finally:
        current_meter.set(outer_meter)
    if not isinstance(reply, Reply):
        raise ContractError(f"{type(step.model).__name__}.complete returned {reply!r}, not a Reply")
    for call in reply.tool_calls:
        if call.vendor or type(call.arguments) is not str:
            return _without_deep_data(reply)
    return _without_deep_data(reply) if reply.vendor else reply


def _without_deep_data(reply: Reply) -> Reply:
    """The reply, without any data that is nested too deeply for a run to hold."""
    parts = [reply.vendor, *(part for c in reply.tool_calls for part in (c.arguments, c.vendor))]
    if not is_too_deep_to_keep(parts):
        return reply

    def kept(value: Any, otherwise: Any = None) -> Any:
        return otherwise if is_too_deep_to_keep([value]) else value

    calls = [
        each.replace(arguments=kept(each.arguments, LEFT_OUT), vendor=kept(each.vendor))
        for each in reply.tool_calls
    ]
    return reply.replace(tool_calls=calls, vendor=kept(reply.vendor))


def _metered(
    on_text: Callable[[str], Awaitable[None]], meter: Meter
) -> Callable[[str], Awaitable[None]]:
    def count_and_show(text: str) -> Awaitable[None]:
        if text:
            meter.text.append(text)
        return on_text(text)

    return count_and_show


def _usage_of_reply(reply: Reply, reservation: Reservation) -> Usage:
    """What the reply reports, with an estimate in place of any count that it lacks."""
    usage = reply.usage
    if usage is None or not usage.total_tokens:
        guess = estimate_reply(reply)
        usage = Usage(0, guess, estimated_tokens=guess)
    return reservation.completed(usage, reply)


def _usage_of_failure(error: BaseException, reservation: Reservation) -> Usage:
    if isinstance(error, ModelError) and error.usage:
        return reservation.completed(error.usage)
    return reservation.cost_if_cancelled


def _discard_text(request: Request, record: ModelCall) -> None:
    if request.on_text and record.text:
        record.text.discard()


async def _announce_start(step: Step, request: Request, record: ModelCall) -> None:
    scope = scope_of(step)
    _discard_text(request, record)  # A middleware may be asking again after a whole reply.
    scope.observers.post_user_messages(scope.newest)
    scope.observers.post(ModelCallStarted, scope.newest, name_of(step.model), request)
    await scope.observers.deliver()


async def _announce_end(
    step: Step, reply: Reply | None, error: Exception | None, usage: Usage, began: float
) -> None:
    scope = scope_of(step)
    run, name = scope.update(scope.newest), name_of(step.model)
    scope.observers.post(ModelCallEnded, run, name, reply, error, usage, step.now - began)
    await scope.observers.deliver()


async def _reserve(step: Step, request: Request, record: ModelCall, expected: int) -> Reservation:
    """Reserve the call, and wait while only other calls' reservations are in the way.

    `expected` is the forecast of the input. Counting it exactly costs a request, so a model that
    can count is asked to only if a wide margin above the forecast would not fit.
    """
    scope, model, cap = scope_of(step), step.model, request.max_tokens
    ledger, can_count = scope.model_calls.ledger, getattr(model, "count_tokens", None) is not None
    may_be_shared = scope.program.shared_budgets or scope.parent
    while True:
        scope.watchdog.check(step.deadline)
        # The margin is one token for each byte, and a long hidden prompt.
        most = 4 * expected + 1000 if can_count else expected
        record.model, record.input_tokens = scope.model_calls.key_of(model), expected
        fits_here = not can_count or ledger.covers(step.bounds, model, most, cap)
        reservation = ledger.reserve(step.bounds, model, most, expected, cap) if fits_here else None
        full = None
        if reservation and may_be_shared:
            full = await _reserve_shared(step, reservation, can_count)
        if reservation and not full:
            return reservation

        if can_count:
            counted, can_count = await _count_tokens(step, request), False
            expected = expected if counted is None else counted
        else:
            room = full.wait_for_room if full else ledger.next_settlement
            await scope.watchdog.interruptibly(room, step.deadline)


async def _settled(reservation: Reservation) -> None:
    """Wait until the shared budgets have been charged the call's real usage."""
    for settlement in reservation.settling:
        await settlement


def _count_tokens(step: Step, request: Request) -> Awaitable[int | None]:
    return scope_of(step).watchdog.interruptibly(
        lambda: threads.call(step.model.count_tokens, request),  # type: ignore[attr-defined]
        deadline_for(step, "model_seconds"),
    )


async def _reserve_shared(step: Step, reservation: Reservation, has_margin: bool) -> Share | None:
    """Extend a reservation to the shared budgets. If one is full, undo it all, and give that one.

    A call that holds nothing while it waits cannot be part of a deadlock. `has_margin` says that
    the reservation is for far more input than is expected, and an exact count may yet be asked for.
    """
    ledger = scope_of(step).model_calls.ledger
    try:
        full = await _first_full_share(step, reservation, has_margin)
    except BaseException as error:
        ledger.settle(reservation, Usage())
        if isinstance(error, Exception):
            await _settled(reservation)
        raise
    if full:
        ledger.settle(reservation, Usage())
        await _settled(reservation)
    return full


async def _first_full_share(step: Step, reservation: Reservation, has_margin: bool) -> Share | None:
    watchdog, call = scope_of(step).watchdog, os.urandom(8).hex()
    for share in await _shares(step):
        reservation.shares += (share,)
        ask = partial(share.reserve, call, step.model, reservation.most_input, reservation.cap)
        try:
            cap = await watchdog.interruptibly(ask, step.deadline)
        except LimitReached as halt:
            if has_margin and halt.reason == share.bound.reason:
                return share  # The real input may still fit.
            raise
        if cap is None or (has_margin and cap < reservation.cap):
            return share
        if cap < reservation.cap:
            reservation.cap, reservation.capped_by = cap, share.bound.reason
            reservation.renewal = share.renewal
    return None


async def _shares(step: Step) -> list[Share]:
    """A share of each shared budget of this run and the runs above it, always in one order."""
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
