"""One attempt at a model call, at the centre of `wrap_model`. Budgets are held here."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING

import attrs

from ..concurrency.threads import call
from ..limits.deadline import Overdue
from ..limits.estimate import estimate_reply, forecast
from ..limits.ledger import Hold
from ..values.errors import ContractError, Halt
from ..values.event import ModelCallEnded, ModelCallStarted
from ..values.model import ModelError, Reply, Request, Usage, name_of
from ..values.run import Gauge

if TYPE_CHECKING:
    from .step import Step


def gauge_key(step: Step) -> str:
    """Each model has its own tokenizer and hidden prompt, so each has its own gauge."""
    return "" if step.model is step._scope.agent.model else name_of(step.model)


async def attempt(step: Step, request: Request) -> Reply:
    scope, key = step._scope, gauge_key(step)
    ledger = scope.ledger
    size = forecast(request, step.run.messages, ledger.gauges.get(key) or Gauge())
    try:
        hold, input_tokens = await _reserve(step, request, key, size.input_tokens)
    except Overdue:
        raise ModelError("no time was left for the model call", retryable=True) from None
    if hold.capped_by:
        request = request.replace(max_tokens=hold.cap)

    began, hold.expected = scope.now(), input_tokens
    try:
        reply = await _send(step, request, hold, began)
    except BaseException as error:
        reported = error.usage if isinstance(error, ModelError) else None
        usage = _completed(reported, input_tokens, hold.cap) if reported else hold.owed
        ledger.settle(hold, usage)
        if isinstance(error, ModelError | Halt):
            _discard_text(step, request)
            await _announce(step, None, error, usage, began)
        raise

    usage = reply.usage or Usage()
    if not (usage.input_tokens or usage.output_tokens):
        guess = estimate_reply(reply)
        usage = Usage(0, guess, estimated_tokens=guess)
    if usage.estimated_tokens or not usage.input_tokens:
        usage = _completed(usage, input_tokens, hold.cap)
    if key or step.transition == "call_model" or key not in ledger.gauges:
        real = usage.input_tokens, usage.output_tokens
        gauge = Gauge(size.messages, size.preamble, size.estimate, *real)
        ledger.gauges = {**ledger.gauges, key: gauge}
    ledger.settle(hold, usage)
    if usage is not reply.usage or hold.capped_by != reply.capped_by:
        reply = reply.replace(usage=usage, capped_by=hold.capped_by)
    if scope.observers.listening:
        await _announce(step, reply, None, usage, began)
    scope.answered = request, reply
    return reply


def _completed(usage: Usage, input_tokens: int, cap: int) -> Usage:
    """Output without input means that a count is missing. And a guess cannot be above the cap."""
    missing = input_tokens if usage.output_tokens and not usage.input_tokens else 0
    excess = min(usage.estimated_tokens, max(0, usage.output_tokens - cap))
    if not missing and not excess:
        return usage
    return attrs.evolve(
        usage,
        input_tokens=usage.input_tokens + missing,
        output_tokens=usage.output_tokens - excess,
        estimated_tokens=usage.estimated_tokens + missing - excess,
    )


async def _reserve(step: Step, request: Request, key: str, input_tokens: int) -> tuple[Hold, int]:
    """A hold on the budgets, and the best figure for the request's input."""
    ledger, watchdog, model = step._scope.ledger, step._scope.watchdog, step.model
    count = getattr(model, "count_tokens", None)
    while True:
        watchdog.check(step.deadline)
        reserved = input_tokens
        if count is not None:
            # Counting costs a request. Skip it while even a token a byte, under a long hidden
            # prompt, would fit; and then hold that much.
            reserved = 4 * input_tokens + 1000
            if not ledger.covers(step.bounds, model, reserved, request.max_tokens):
                counted = await watchdog.guard(
                    lambda: call(model.count_tokens, request),  # type: ignore[attr-defined]
                    step._deadline_for("model_seconds"),
                )
                reserved = input_tokens = input_tokens if counted is None else counted
                count = None
        step._scope.asked = key, input_tokens
        if hold := ledger.reserve(step.bounds, model, reserved, request.max_tokens):
            return hold, input_tokens
        await watchdog.guard(ledger.next_settlement, step.deadline)


async def _send(step: Step, request: Request, hold: Hold, began: float) -> Reply:
    scope, model = step._scope, step.model
    if scope.observers.listening:
        _discard_text(step, request)
        scope.announce_user_messages(scope.run)
        scope.observers.post(ModelCallStarted, scope.run, name_of(model), request)
        await scope.observers.deliver()

    def complete() -> Awaitable[object]:
        hold.is_sent = True
        return call(model.complete, request)

    try:
        reply = await scope.watchdog.guard(complete, step._deadline_for("model_seconds"))
    except Overdue:
        waited = step.now - began
        raise ModelError(f"the model call timed out after {waited:.3g} s", True) from None
    except ModelError:
        hold.is_sent = False
        raise
    if not isinstance(reply, Reply):
        raise ContractError(f"{type(model).__name__}.complete returned {reply!r}, not a Reply")
    return reply


def _discard_text(step: Step, request: Request) -> None:
    if request.on_text and step._scope.narration:
        step._scope.narration.discard()


async def _announce(
    step: Step, reply: Reply | None, error: Exception | None, usage: Usage, began: float
) -> None:
    scope = step._scope
    if scope.observers.listening:
        run, name = scope.keep(scope.run), name_of(step.model)
        scope.observers.post(ModelCallEnded, run, name, reply, error, usage, step.now - began)
        await scope.observers.deliver()
