"""The stand-ins of a replay: they answer for the model, the tools, people and the clock."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import attrs

from statemachine_agent import (
    Message,
    Middleware,
    Model,
    ModelError,
    Next,
    NextModel,
    NextTool,
    Reply,
    Request,
    Run,
    Step,
    ToolCall,
    ToolError,
    Usage,
    name_of,
)
from statemachine_agent.core.engine.asking import fingerprint
from statemachine_agent.core.values.batch import DENIED, HALTED, NO_TIME, Slot
from statemachine_agent.core.values.errors import LimitReached
from statemachine_agent.core.values.path import Exchange

_TOO_LATE = (f"Not run: {HALTED}", NO_TIME)


class Differs(Exception):
    """The replay asks for something that the saved run did not."""


@attrs.define
class _Stretch:
    """What one transition of one turn took, over all the times that it was fired."""

    seconds: float = 0
    dollars: float = 0
    other_tokens: int = 0
    """Those of sub-agents, and of attempts that gave no reply."""
    exchanges: list[Exchange] = attrs.Factory(list)
    pauses: int = 0
    must_pause: bool = False
    arguments: dict[str, Any] = attrs.Factory(dict)
    unrun: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()


class Playback(Middleware):
    """Innermost, in place of the real work."""

    def __init__(self, saved: Run, requests: bool) -> None:
        self._requests = requests
        self._stretches: dict[tuple[str, int], _Stretch] = defaultdict(_Stretch)
        self._replies: list[Message] = []
        self.results: dict[tuple[int, str | None], Message] = {}
        self.step: Step | None = None
        self.exchange: Exchange | None = None
        for message in saved.messages[saved.goal_index :]:
            if message.role == "assistant":
                self._replies.append(message)
            elif message.role == "tool":
                self.results[len(self._replies), message.tool_call_id] = message
        elapsed, cost, tokens, turns = 0.0, 0.0, 0, 0
        for hop in saved.path:
            stretch = self._stretches[hop.source, turns]
            stretch.seconds += hop.elapsed - elapsed
            stretch.dollars += hop.cost - cost
            stretch.other_tokens += hop.tokens - tokens
            stretch.exchanges += hop.exchanges
            for each in hop.exchanges:
                if each.sent and each.usage:
                    stretch.other_tokens -= each.usage.total_tokens
            stretch.pauses += hop.dest == "paused"
            stretch.must_pause = stretch.pauses > 0
            stretch.arguments = {call.id: call.arguments for call in hop.rewritten}
            stretch.unrun, stretch.edited = hop.unrun, hop.edited
            elapsed, cost, tokens, turns = hop.elapsed, hop.cost, hop.tokens, hop.turns

    def stretch(self, step: Step) -> _Stretch:
        return self._stretches[step.transition, step._scope.committed.turns]

    def reply(self, step: Step, exchange: Exchange) -> Reply:
        kept = exchange.reply or Reply("", (), exchange.usage, exchange.stop or "end")
        turns = step._scope.committed.turns
        if not exchange.is_turn or any(e.is_turn for e in self.stretch(step).exchanges):
            return kept  # It did not go into the history.
        if turns >= len(self._replies):
            return kept
        said = self._replies[turns]
        return kept.replace(text=said.content, tool_calls=said.tool_calls, vendor=said.vendor)

    def result(self, run: Run, call: ToolCall) -> Message:
        if (run.turns, call.id) not in self.results:
            raise Differs(f"{call.name} is called, and the saved run has no result for it")
        return self.results[run.turns, call.id]

    def verdict(self, call: ToolCall) -> bool | str:
        assert self.step is not None
        said = self.result(self.step.run, call).content
        return not said.startswith(DENIED) or said.removeprefix(DENIED).strip()

    def decided(self, run: Run) -> Run:
        if run.state != "paused":
            return run
        stretch = self._stretches[run.paused_at or "", run.turns]
        if not stretch.pauses:
            raise Differs(f"it is paused, and the saved run was not. {run.detail}")
        stretch.pauses, stretch.must_pause = stretch.pauses - 1, False
        for call in run.pending:
            result = self.result(run, call)
            if call.id in stretch.unrun:
                run = run.answer_call(call.id, result.content, is_error=result.is_error)
            else:
                run = run.allow(call.id, stretch.arguments.get(call.id))
        return run

    def stand_in(self, model: Model) -> Model:
        return model if isinstance(model, _StandIn) else _StandIn(self, name_of(model))

    async def wrap(self, step: Step, call_next: Next) -> Run:
        if self.stretch(step).must_pause:
            raise Differs("it goes on, where the saved run was paused")
        run = await call_next(step)
        if not self.stretch(step).exchanges:
            await self.spend_the_rest(step)
        return run

    async def spend(self, step: Step, seconds: float) -> None:
        self.stretch(step).seconds -= seconds
        await step.sleep(seconds)

    async def spend_the_rest(self, step: Step) -> None:
        """The time, tokens and dollars of this transition that no reply accounts for."""
        stretch, scope = self.stretch(step), step._scope
        if stretch.other_tokens > 0:
            scope.ledger.usage += Usage(stretch.other_tokens)
            scope.ledger.cost = max(scope.ledger.cost, scope.committed.cost + stretch.dollars)
            stretch.other_tokens = 0
        await self.spend(step, max(0, stretch.seconds))

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        other = self.exchange and self.exchange.model
        model = _StandIn(self, other) if other else self.stand_in(step.model)
        return await call_next(step.using(model=model), request)

    def play(self, request: Request) -> Reply:
        if (exchange := self.exchange) is None or exchange.sent is None or self.step is None:
            raise Differs("the model is called, and the saved run has no reply for it")
        (checksum, shown), (then, was_shown) = fingerprint(request), exchange.sent
        if self._requests and checksum != then:
            raise Differs("the system prompt or the list of tools has changed")
        if self._requests and shown != was_shown:
            raise Differs(f"the model is shown {shown} messages, and was shown {was_shown}")
        reply = self.reply(self.step, exchange)
        if reply.usage and reply.usage.output_tokens > request.max_tokens:
            return Reply(usage=Usage(reply.usage.input_tokens, request.max_tokens), stop="length")
        return reply

    async def wrap_tool(self, step: Step, call: ToolCall, call_next: NextTool) -> Message:
        stretch, result = self.stretch(step), self.result(step.run, call)
        if not result.content.startswith(_TOO_LATE):
            if call.id not in stretch.edited and (refusal := step.why_not(call)):
                raise ToolError(refusal)
            if call.id in stretch.unrun:
                raise Differs(f"{call.name} would run, and in the saved run it did not")
            step._scope.slots[call.id] = Slot(call, started=True)
        if result.is_error:
            raise ToolError(result.content)
        return result


@attrs.frozen
class _StandIn:
    _playback: Playback
    name: str

    async def complete(self, request: Request) -> Reply:
        return self._playback.play(request)

    async def count_tokens(self, request: Request) -> int | None:
        exchange = self._playback.exchange
        if exchange and exchange.usage:
            return exchange.usage.input_tokens
        return exchange.input_tokens if exchange else None


class Pin(Middleware):
    """Outermost. What middleware edited was saved as edited, and must not be edited twice."""

    on = frozenset({"dispatch"})

    def __init__(self, playback: Playback) -> None:
        self._playback = playback

    async def wrap(self, step: Step, call_next: Next) -> Run:
        self._playback.step = step
        run = await call_next(step)
        for slot in run.batch if not run.paused else ():
            result = self._playback.results.get((run.turns, slot.call.id))
            edited = slot.started and slot.call.id in self._playback.stretch(step).edited
            if result and (edited or result.content.startswith(_TOO_LATE)):
                run = run._swap(slot, Slot(slot.call, slot.started, result))
        return run

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        playback, is_turn = self._playback, request.on_text is not None
        waiting = playback.stretch(step).exchanges
        exchange = next((each for each in waiting if each.is_turn == is_turn), None)
        playback.step, playback.exchange = step, exchange
        if exchange is None:
            return await call_next(step, request)
        waiting.remove(exchange)
        if exchange.stop is None and exchange.error is None:
            # A limit struck before any reply came. It should strike again.
            await playback.spend_the_rest(step)
            return await call_next(step, request)
        reply = await call_next(step, request) if exchange.sent else None
        await playback.spend(step, exchange.seconds)
        if not waiting and not is_turn:
            await playback.spend_the_rest(step)
        if exchange.halt:
            raise LimitReached(exchange.halt, exchange.error or "")
        if exchange.stop is None:
            raise ModelError(exchange.error or "")
        return playback.reply(step, exchange) if reply is None or exchange.edited else reply
