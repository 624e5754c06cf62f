"""How a budget of tokens or dollars wraps up."""

from __future__ import annotations

from bisect import bisect_left

from statemachine_agent import (
    Bound,
    Halt,
    Message,
    Next,
    NextModel,
    Reply,
    Request,
    Run,
    Step,
    estimate_tokens,
)

from ..context.shorten import shorten
from .wrap_up import PLEA, WrapUp, wrapping_up

_NOTE = "statemachine_agent.wrap_up.cut"
"""The number of the turn whose reply was cut off to protect the reserve."""
_ANSWER = 256
"""Tokens kept back for the last turn's reply."""
_CUT = "Your reply was cut off, because the budget is nearly spent."
_USEFUL = 64
"""An ordinary turn that may write less than this is not worth taking."""


def spent(bound: Bound, run: Run) -> float:
    """How much of this budget the run has used, in tokens or in dollars."""
    return run.cost if bound.quantity == "dollars" else run.usage.total_tokens


class KeepBack(WrapUp):
    """Keeps a reserve, enough for one more request and a short answer, from all other spending."""

    def is_due(self, step: Step) -> bool:
        cut_short = step.run.notes.get(_NOTE) == step.run.turns
        return cut_short or self._room(step, step.request) < min(_USEFUL, step.request.max_tokens)

    async def wrap(self, step: Step, call_next: Next) -> Run:
        run = step.run
        if step.transition == "dispatch" and not wrapping_up(run) and run.reply and run.request:
            # Sub-agents run in this transition, and must leave the reserve too.
            step = self._keeping_back(step, run.request, run.reply)
        run = await super().wrap(step, call_next)
        if step.transition == "call_model" and run.reply and run.reply.feedback == _CUT:
            return run.with_note(_NOTE, run.turns)
        return run

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        is_turn = step.transition == "call_model"
        if wrapping_up(step.run):
            # Nothing is kept back any more, so a state that judges the answer may use the rest.
            request = self._fitted(step, request) if is_turn else request
            return await super().wrap_model(step, request, call_next)
        if not is_turn:
            return await self._ask_aside(step, request, call_next)
        cap = max(_USEFUL, self._room(step, request))
        if cap >= request.max_tokens:
            return await call_next(step, request)
        reply = await call_next(step, request.replace(max_tokens=cap))
        if reply.stop == "length" and not reply.tool_calls:
            return reply.replace(stop="continue", feedback=_CUT)
        return reply

    async def _ask_aside(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        """A call that is no turn, as a summary is, gets an empty reply, not the reserve."""
        try:
            return await call_next(
                self._keeping_back(step, step.run.request or step.request), request
            )
        except Halt as halt:
            if halt.reason != self.bound.reason:
                raise
            return Reply(stop="continue")

    def _last_turn(self, step: Step, input_tokens: int, reply_tokens: int) -> float:
        # The reply comes back as input, where the estimate counts it about twice.
        """The size of the reserve, after a turn with this input and this reply."""
        grown = input_tokens + 2 * reply_tokens + estimate_tokens(PLEA)
        return self.bound.worst_case(step.model, grown, _ANSWER)

    def _room(self, step: Step, request: Request) -> int:
        """The longest reply to `request` that still leaves enough for the last turn."""
        size, left = step.estimate(request), self.bound.limit - spent(self.bound, step.run)

        def too_much(reply: int) -> bool:
            now = self.bound.worst_case(step.model, size, reply)
            return now + self._last_turn(step, size, reply) > left

        if not too_much(request.max_tokens):
            return request.max_tokens
        return bisect_left(range(request.max_tokens), True, key=too_much) - 1

    def _keeping_back(self, step: Step, request: Request, reply: Reply | None = None) -> Step:
        """The step with its budget lowered by the reserve."""
        written = reply.usage.output_tokens if reply and reply.usage else 0
        kept = self._last_turn(step, step.estimate(request), written)
        return step.using(limits={self.bound.quantity: self.bound.limit - kept})

    def _fitted(self, step: Step, request: Request) -> Request:
        """The last turn's request, with the newest reply and results shortened until it fits.

        Their size was not known when the reserve was set aside.
        """
        left = self.bound.limit - spent(self.bound, step.run)
        seen = request.messages
        newest = next(
            (n for n in reversed(range(len(seen))) if seen[n].role == "assistant"), len(seen)
        )
        most = 4 * max(map(estimate_tokens, seen[newest:]), default=0)
        while (
            most > 50 and self.bound.worst_case(step.model, step.estimate(request), _ANSWER) > left
        ):
            most = most * 3 // 4
            request = request.replace(
                messages=[*seen[:newest], *(_cut(m, most) for m in seen[newest:])]
            )
        return request


def _cut(message: Message, most: int) -> Message:
    if message.role == "user":
        return message
    calls = [
        call if len(text) <= most else call.replace(arguments={"shortened": shorten(text, most)})
        for call, text in ((call, str(call.arguments)) for call in message.tool_calls)
    ]
    return message.replace(content=shorten(message.content, most), tool_calls=calls)
