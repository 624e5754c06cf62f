"""One attempt at a model call, at the centre of `wrap_model`: reserve, send, and settle.

Budgets are held here, inside every middleware, so no retry, fallback or order gets past them.
"""

from __future__ import annotations

from collections.abc import Awaitable

import attrs

from ..concurrency import threads
from ..limits.deadline import Overdue
from ..limits.estimate import estimate_reply
from ..limits.ledger import Reservation
from ..middleware import Step
from ..values.errors import ContractError, Halt
from ..values.event import ModelCallEnded, ModelCallStarted
from ..values.model import ModelError, Reply, Request, Usage, name_of
from .model_calls import ModelCall
from .scope import deadline_for, scope_of


async def attempt(step: Step, request: Request) -> Reply:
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
        usage = _usage_of_failure(error, reservation)
        calls.ledger.settle(reservation, usage)
        if listening and isinstance(error, ModelError | Halt):
            _discard_text(request, record)
            await _announce_end(step, None, error, usage, began)
        raise

    usage = _usage_of_reply(reply, reservation)
    calls.calibrate(step.model, size, usage, record.is_turn)
    calls.ledger.settle(reservation, usage)
    if usage is not reply.usage or reservation.capped_by != reply.capped_by:
        reply = reply.replace(usage=usage, capped_by=reservation.capped_by)
    if listening:
        await _announce_end(step, reply, None, usage, began)
    record.note_answer(request, reply)
    return reply


async def _reserve(step: Step, request: Request, record: ModelCall, expected: int) -> Reservation:
    """Reserve the call's worst case, waiting while only other calls' reservations are in the way.

    `expected` is the forecast of the input. A model that can count its input is asked to.
    """
    scope, model = scope_of(step), step.model
    ledger, can_count = scope.model_calls.ledger, getattr(model, "count_tokens", None) is not None
    while True:
        scope.watchdog.check(step.deadline)
        most = expected
        if can_count:
            # Counting costs a request. It is skipped while a wide margin would fit: one token for
            # each byte, and a long hidden prompt. That margin is then what is reserved.
            most = 4 * expected + 1000
            if not ledger.covers(step.bounds, model, most, request.max_tokens):
                counted = await _count_tokens(step, request)
                most = expected = expected if counted is None else counted
                can_count = False
        record.note_attempt(scope.model_calls.key_of(model), expected)
        if reservation := ledger.reserve(step.bounds, model, most, expected, request.max_tokens):
            return reservation
        await scope.watchdog.interruptibly(ledger.next_settlement, step.deadline)


def _count_tokens(step: Step, request: Request) -> Awaitable[int | None]:
    return scope_of(step).watchdog.interruptibly(
        lambda: threads.call(step.model.count_tokens, request),  # type: ignore[attr-defined]
        deadline_for(step, "model_seconds"),
    )


async def _send(step: Step, request: Request, reservation: Reservation, began: float) -> Reply:
    def complete() -> Awaitable[object]:
        reservation.is_sent = True
        return threads.call(step.model.complete, request)

    watchdog = scope_of(step).watchdog
    try:
        reply = await watchdog.interruptibly(complete, deadline_for(step, "model_seconds"))
    except Overdue:
        waited = step.now - began
        raise ModelError(f"the model call timed out after {waited:.3g} s", True) from None
    except ModelError:
        reservation.is_sent = False  # It costs what the error reports, and otherwise nothing.
        raise
    if not isinstance(reply, Reply):
        raise ContractError(f"{type(step.model).__name__}.complete returned {reply!r}, not a Reply")
    return reply


def _usage_of_reply(reply: Reply, reservation: Reservation) -> Usage:
    """What the reply reports, with an estimate in place of any count that it lacks."""
    usage = reply.usage
    if usage is None or not usage.total_tokens:
        guess = estimate_reply(reply)
        usage = Usage(0, guess, estimated_tokens=guess)
    return _completed(usage, reservation)


def _usage_of_failure(error: BaseException, reservation: Reservation) -> Usage:
    if isinstance(error, ModelError) and error.usage:
        return _completed(error.usage, reservation)
    return reservation.cost_if_cancelled


def _completed(usage: Usage, reservation: Reservation) -> Usage:
    """Add the expected input where only output was reported, and lower a guess to the cap."""
    if usage.input_tokens and not usage.estimated_tokens:
        return usage
    missing = reservation.expected_input if usage.output_tokens and not usage.input_tokens else 0
    excess = min(usage.estimated_tokens, max(0, usage.output_tokens - reservation.cap))
    return attrs.evolve(
        usage,
        input_tokens=usage.input_tokens + missing,
        output_tokens=usage.output_tokens - excess,
        estimated_tokens=usage.estimated_tokens + missing - excess,
    )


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
