"""One attempt at a model call, at the centre of `wrap_model`: reserve, send, and settle.

Budgets are held here, inside every middleware, so no retry, fallback or order gets past them.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from ..concurrency import threads
from ..limits.deadline import Overdue
from ..limits.estimate import estimate_reply
from ..limits.ledger import Reservation
from ..limits.meter import Meter, current_meter
from ..middleware import Step
from ..values.arguments import LEFT_OUT, is_too_deep_to_keep
from ..values.errors import ContractError, Halt
from ..values.event import ModelCallEnded, ModelCallStarted
from ..values.model import ModelError, Reply, Request, Usage, name_of
from ..values.path import Attempt
from .model_calls import ModelCall
from .reserving import reserve, settled
from .scope import deadline_for, scope_of


async def attempt(step: Step, request: Request) -> Reply:
    scope = scope_of(step)
    calls, record = scope.model_calls, step._model_call or ModelCall(is_turn=False)
    size = calls.forecast(step, request)
    try:
        reservation = await reserve(step, request, record, size.input_tokens)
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
        why = str(error) or type(error).__name__
        record.add(Attempt(name_of(step.model), usage, scope.now() - began, why))
        if reservation.settling and not isinstance(error, asyncio.CancelledError | GeneratorExit):
            await settled(reservation)
        if listening and isinstance(error, ModelError | Halt):
            _discard_text(request, record)
            await _announce_end(step, None, error, usage, began)
        raise

    usage = _usage_of_reply(reply, reservation)
    calls.calibrate(step.model, size, usage, record.is_turn)
    calls.ledger.settle(reservation, usage)
    record.add(Attempt(name_of(step.model), usage, scope.now() - began))
    if reservation.settling:
        await settled(reservation)
    if usage is not reply.usage or reservation.capped_by != reply.capped_by:
        reply = reply.replace(
            usage=usage, capped_by=reservation.capped_by, renewal=reservation.renewal
        )
    if listening:
        await _announce_end(step, reply, None, usage, began)
    record.note_answer(request, reply)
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
    except ModelError:
        reservation.is_sent = False  # If it reports no usage and nothing arrived, it is free.
        raise
    finally:
        current_meter.set(outer_meter)
    if not isinstance(reply, Reply):
        raise ContractError(f"{type(step.model).__name__}.complete returned {reply!r}, not a Reply")
    for call in reply.tool_calls:
        if call.vendor or type(call.arguments) is not str:
            return _shallow(reply)
    return _shallow(reply) if reply.vendor else reply


def _shallow(reply: Reply) -> Reply:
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
