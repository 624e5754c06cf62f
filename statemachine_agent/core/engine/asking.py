"""Sends one model call through `wrap_model`, and records what comes back out."""

from __future__ import annotations

from msgspec import structs

from ..middleware import Step
from ..values.errors import ContractError, Halt
from ..values.model import ModelError, Reply, Request
from .scope import scope_of
from .text_stream import TextStream


async def ask(step: Step, request: Request, is_turn: bool = False) -> Reply:
    """The reply, after every `wrap_model`. Observers are shown the text of a turn's as it comes."""
    scope = scope_of(step)
    if not ((transition := scope.program.transitions.get(step.transition)) and transition.asks):
        raise ContractError(
            f"step.ask was called in {step.transition!r}, where nothing declares it; "
            "set asks = True on the middleware or the state"
        )
    text, request = None, scope.model_calls.with_notices(request, step.run.messages)
    if is_turn and scope.observers.listening:
        text = TextStream(scope.observers, scope.watchdog, lambda: scope.newest)
        request = request.replace(on_text=text.add)

    call, began, final_text = scope.model_calls.begin(request, is_turn, text), scope.now(), ""
    try:
        reply = await scope.hooks.around_model(structs.replace(step, _model_call=call), request)
        call.end(reply, scope.now() - began)
        final_text = reply.text
        return reply
    except (ModelError, Halt) as error:
        call.fail(error, scope.now() - began)
        raise
    finally:
        if text:
            text.close(final_text)
