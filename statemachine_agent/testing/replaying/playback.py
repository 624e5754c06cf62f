"""The middleware and the clock that stand in for the model, the tools and time in a replay.

`InnerStandIn` is the innermost middleware, and gives saved replies and results in place of the real
work. `OuterStandIn` is the outermost. A saved run holds replies and results as they came out of the
middleware, so `OuterStandIn` restores the saved ones where a middleware would otherwise have edited
them twice.
"""

from __future__ import annotations

from contextvars import ContextVar

import attrs

from statemachine_agent import (
    Exchange,
    Message,
    Middleware,
    Model,
    ModelError,
    Next,
    NextModel,
    NextTool,
    OutcomeUnknown,
    Reply,
    Request,
    Run,
    Slot,
    Step,
    ToolCall,
    ToolError,
    Usage,
    name_of,
)
from statemachine_agent.core.engine.progress import text_checksum
from statemachine_agent.core.limits.estimate import preamble_of
from statemachine_agent.core.values.call import replayed
from statemachine_agent.core.values.dialogue import is_mid_run
from statemachine_agent.core.values.errors import LimitReached
from statemachine_agent.core.values.model import Billing, billing_of
from statemachine_agent.core.values.run import FROM_USER
from statemachine_agent.core.values.story import FROM_MIDDLEWARE, MID_RUN
from statemachine_agent.middleware import Redact
from statemachine_agent.testing.stand_ins import charge, mark_entered, run_before

from ..fake_clock import FakeClock
from .recording import Differs, Recording

_playing: ContextVar[tuple[Step, Exchange | None] | None] = ContextVar("playing", default=None)
"""The saved model call that this task is playing. Calls made side by side each have their own."""


def _saved_call() -> Exchange | None:
    playing = _playing.get()
    return playing[1] if playing else None


async def _spend(step: Step, seconds: float) -> None:
    """Let time pass. A sleep on a fake clock is slow, and is needed only to meet a deadline."""
    if isinstance(clock := step.agent.clock, FakeClock) and seconds < step.time_left:
        clock.advance(seconds)
    else:
        await step.sleep(seconds)


def _was_turned_away(saved: Slot) -> bool:
    """Whether a rule refused the call, or asked a person who did not allow it."""
    judged = saved.judged
    return bool(judged and (judged.refused_by or judged.asked_by)) and not saved.started


def _is_refused(slot: Slot) -> bool:
    return bool(slot.judged and slot.judged.refused_by)


class SavedClock(FakeClock):
    """It gives each transition the Unix time that the saved run had."""

    saved_time = 0.0

    def time(self) -> float:
        return self.saved_time


def sparing_saved_texts(redact: Redact, recording: Recording) -> Redact:
    """A `Redact` that skips the texts of the saved run, which have been redacted once already."""
    return Redact(lambda text: text if recording.has_text(text) else redact.function(text))


class InnerStandIn(Middleware):
    def __init__(self, recording: Recording, compares_requests: bool, models: list[Model]) -> None:
        self._billing = {name_of(each): billing_of(each) for each in models}
        self._recording, self._compares_requests = recording, compares_requests
        self.is_at_work = False
        """Whether a state's own work is under way."""

    async def wrap(self, step: Step, call_next: Next) -> Run:
        visit = self._recording.visit(step)
        if visit.must_pause:
            raise Differs("it goes on, where the saved run was paused")
        if step.transition == "assemble":
            step = step.using(run=self._with_users_messages(step.run))
        self.is_at_work = True
        try:
            run = await call_next(step)
        finally:
            self.is_at_work = False
        if not visit.exchanges:
            await self.spend_the_rest(step)
        return run

    def _with_users_messages(self, run: Run) -> Run:
        """Add what the user wrote in mid-run, each at its saved place among the feedback."""
        if not (saved := self._recording.mid_run_messages_after(run)):
            return run
        notes, messages = dict(run.notes), run.messages
        from_user = notes.pop(FROM_USER, ())
        feedback = [text for text in run.feedback if text not in from_user]
        for each in saved:
            if is_mid_run(each):
                messages = messages.plus(each.replace(story=MID_RUN))
            elif feedback:
                messages = messages.plus(Message("user", feedback.pop(0), story=FROM_MIDDLEWARE))
        return run.replace(messages=messages, notes=notes, feedback=tuple(feedback))

    async def spend_the_rest(self, step: Step) -> None:
        """Spend the time, tokens and dollars of this transition that no reply accounts for."""
        visit, before = self._recording.visit(step), run_before(step)
        if visit.other_tokens > 0:
            charge(step, Usage(visit.other_tokens), before.cost + visit.dollars)
            visit.other_tokens = 0
        await _spend(step, max(0, visit.seconds - (step.elapsed - before.elapsed)))

    def model_for(self, model: Model) -> Model:
        if isinstance(model, _SavedModel):
            return model
        return _SavedModel(self, name_of(model), billing_of(model))

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        exchange = _saved_call()
        # The saved call may have been answered by another model, as under `Fallback`.
        other = exchange.model if exchange else ""
        model = (
            _SavedModel(self, other, self._billing.get(other))
            if other
            else self.model_for(step.model)
        )
        return await call_next(step.using(model=model), request)

    def play(self, request: Request) -> Reply:
        """The saved reply to this request."""
        step, exchange = _playing.get() or (None, None)
        if step is None or exchange is None or exchange.sent is None:
            raise Differs("the model is called, and the saved run has no reply for it")
        preamble, shown = preamble_of(request.system, request.tools).checksum, len(request.messages)
        saved_preamble, was_shown = exchange.sent
        if self._compares_requests and preamble != saved_preamble:
            raise Differs("the system prompt or the list of tools has changed")
        # After an attempt that overflowed, a window has sent fewer messages.
        may_have_shrunk = was_shown < shown and any(each.error for each in exchange.attempts)
        if self._compares_requests and shown != was_shown and not may_have_shrunk:
            raise Differs(f"the model is shown {shown} messages, and was shown {was_shown}")
        reply = self._recording.reply(step, exchange)
        if reply.usage and reply.usage.output_tokens > request.max_tokens:
            return Reply(usage=Usage(reply.usage.input_tokens, request.max_tokens), stop="length")
        return reply

    async def wrap_tool(self, step: Step, call: ToolCall, call_next: NextTool) -> Message:
        assert step.slot is not None
        visit, call_id = self._recording.visit(step), step.slot.call.id
        saved, result = self._recording.call(step.run.turns, step.slot.call)
        # A call that the rules turned away in the saved run is not judged again here.
        # `first_other_verdict` does that, because it must also see the calls of sub-agents.
        if not self._recording.was_too_late(step.run.turns, saved) and not _was_turned_away(saved):
            if call_id not in visit.edited and (refusal := step.why_not(call)):
                raise ToolError(refusal)
            if call_id in visit.unrun:
                raise Differs(f"{call.name} would run, and in the saved run it did not")
            mark_entered(step, call, result, saved.outcome)
        if result.is_error:
            raise (OutcomeUnknown if saved.outcome == "unknown" else ToolError)(result.content)
        return result


@attrs.frozen
class _SavedModel:
    _stand_in: InnerStandIn
    name: str
    billing: Billing | None

    async def complete(self, request: Request) -> Reply:
        return self._stand_in.play(request)

    async def count_tokens(self, request: Request) -> int | None:
        if (exchange := _saved_call()) is None:
            return None
        return exchange.usage.input_tokens if exchange.usage else exchange.input_tokens


class OuterStandIn(Middleware):
    on = frozenset({"dispatch", "check_controls"})

    def __init__(self, recording: Recording, inner: InnerStandIn) -> None:
        self._recording, self._inner = recording, inner

    async def wrap(self, step: Step, call_next: Next) -> Run:
        run = await call_next(step)
        if run.paused:
            return run
        if step.transition == "check_controls":
            # If the user had written again, the saved run took another turn for that.
            goes_on = self._recording.mid_run_messages_after(run)
            is_refused = self._recording.visit(step).has_refused_answer
            return run.replace(proposal=None) if goes_on and not is_refused else run
        return run.replace(batch=tuple(self._as_saved(step, slot) for slot in run.batch))

    def _as_saved(self, step: Step, slot: Slot) -> Slot:
        """The slot with the saved attempts and sub-agents, from which a policy reads its facts.

        The slot also gets the saved result if a middleware edited that result, if a halt came
        before the call could start, or if a rule refused the call.
        """
        if (saved := self._recording.calls.get((step.run.turns, slot.call.id))) is None:
            return slot
        was_edited = slot.started and slot.call.id in self._recording.visit(step).edited
        was_too_late = self._recording.was_too_late(step.run.turns, saved)
        # If a rule refuses the call now or did then, keep the saved result. `first_other_verdict`
        # reports any change of verdict, even for a call that a cache answered.
        is_judged = not slot.started and (_is_refused(slot) or _is_refused(saved))
        return replayed(
            slot, saved, saved.result if was_edited or was_too_late or is_judged else None
        )

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        waiting = self._recording.visit(step).exchanges
        alike = [each for each in waiting if each.is_turn == step.is_turn]
        # Calls that are made side by side may begin in another order than they did.
        asked = 0 if step.is_turn else text_checksum(request)
        exchange = min(alike, key=lambda each: each.asked != asked, default=None)
        token = _playing.set((step, exchange))
        try:
            if exchange is None:
                return await call_next(step, request)
            waiting.remove(exchange)
            return await self._play(exchange, step, request, call_next)
        finally:
            _playing.reset(token)

    async def _play(
        self, exchange: Exchange, step: Step, request: Request, call_next: NextModel
    ) -> Reply:
        if exchange.stop is None and exchange.error is None:
            # In the saved run, a limit halted the run before any reply came. Spend the same time
            # and tokens, so that the limit is reached again.
            await self._inner.spend_the_rest(step)
            return await call_next(step, request)
        reply = await call_next(step, request) if exchange.sent else None
        await (_spend(step, exchange.seconds) if exchange.is_turn else step.sleep(exchange.seconds))
        is_last = not self._recording.visit(step).exchanges
        if is_last and not exchange.is_turn and not self._inner.is_at_work:
            # A middleware made this call, perhaps after `InnerStandIn.wrap` had returned. So the
            # transition's remaining time and tokens are spent here.
            await self._inner.spend_the_rest(step)
        if exchange.halt:
            raise LimitReached(exchange.halt, exchange.error or "")
        if exchange.stop is None:
            raise ModelError(exchange.error or "")
        return self._recording.reply(step, exchange) if reply is None or exchange.edited else reply
