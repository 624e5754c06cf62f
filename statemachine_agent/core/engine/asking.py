"""Sends a request through `wrap_model`, and notes on the path what came back."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..limits.estimate import preamble
from ..values.errors import ContractError, Halt
from ..values.model import ModelError, Reply, Request
from ..values.path import Exchange

if TYPE_CHECKING:
    from .step import Step


async def ask(step: Step, request: Request, is_turn: bool = False) -> Reply:
    scope = step._scope
    onion, now = scope.agent._onion, scope.now
    if not onion.declared[step.transition].asks:
        raise ContractError(
            f"step.ask was called in {step.transition!r}, where nothing declares it; "
            "set asks = True on the middleware or the state"
        )
    scope.asked, scope.answered, began = ("", 0), None, now()
    try:
        reply = await onion.ask(step, request)
    except (ModelError, Halt) as error:
        halt = error.reason if isinstance(error, Halt) and scope.answered else ""
        message = str(error) if halt or isinstance(error, ModelError) else None
        failed = Exchange(is_turn, now() - began, *scope.asked, error=message, halt=halt)
        scope.exchanges += (failed,)
        raise
    edited, sent, kept = False, None, None
    if scope.answered:
        final, raw = scope.answered
        edited = raw is not reply and (raw.text, raw.tool_calls) != (reply.text, reply.tool_calls)
        sent = fingerprint(final)
    if not is_turn:
        kept = reply
    elif reply.refusal or reply.feedback:
        kept = reply.replace(text="", tool_calls=(), vendor=None)
    (model, size), took = scope.asked, now() - began
    scope.exchanges += (
        Exchange(is_turn, took, model, size, reply.stop, reply.usage, sent, edited, kept),
    )
    return reply


def fingerprint(request: Request) -> tuple[int, int]:
    return preamble(request).checksum, len(request.messages)
