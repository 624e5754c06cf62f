"""What the transition under way has done so far: its model calls and its tool calls.

A middleware can drop a run, or be cancelled while it holds one. So what must not be lost is kept
here, and is put into the run each time that it passes from one hook to another.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from operator import is_
from typing import Any, Concatenate, ParamSpec
from zlib import crc32

from msgspec import Struct

from ..limits.estimate import Preamble, forecast, preamble_of
from ..limits.ledger import Ledger
from ..middleware import Step
from ..values.call import Slot, attempts_of, call_of, with_sub_runs
from ..values.errors import Halt
from ..values.log import Log
from ..values.message import Message, ToolCall
from ..values.model import Model, ModelError, Reply, Request, Usage, name_of
from ..values.path import Attempt, Exchange
from ..values.run import Gauge, Run
from ..values.story import AttemptRecord, Status, SubRuns
from .events import TextStream

P = ParamSpec("P")


class ModelCall(Struct):
    """One pass through `wrap_model`, which may hold several attempts.

    It travels inward on the step, so calls that are made side by side each have their own.
    """

    is_turn: bool
    text: TextStream | None = None
    """Where the reply's text goes as it is written, if anybody is listening."""
    asked: int = 0
    attempts: tuple[Attempt, ...] = ()
    model: str = ""
    input_tokens: int = 0
    sent: tuple[int, int] | None = None
    raw_reply: Reply | None = None
    """What a model really said, inside all middleware."""
    exchange: Exchange | None = None
    """What the path keeps of the call once it has ended. It documents the fields above."""

    def end(self, reply: Reply, seconds: float) -> None:
        """Record that `reply` came out of the middleware."""
        raw = self.raw_reply or reply
        edited = raw.text != reply.text or raw.tool_calls != reply.tool_calls
        self._keep(
            seconds,
            stop=reply.stop,
            usage=reply.usage,
            sent=self.sent,
            edited=edited,
            reply=self._needed_by_replay(reply),
        )

    def fail(self, error: ModelError | Halt, seconds: float) -> None:
        """Record that `error` came out of the middleware.

        A halt is kept only if a model had answered. Otherwise a limit struck first, and a replay
        lets that limit strike again.
        """
        halt = error.reason if isinstance(error, Halt) and self.raw_reply else ""
        message = str(error) if halt or isinstance(error, ModelError) else None
        self._keep(seconds, error=message, halt=halt)

    def _keep(self, seconds: float, **outcome: Any) -> None:
        head = self.is_turn, seconds, self.model, self.input_tokens
        self.exchange = Exchange(*head, attempts=self.attempts, asked=self.asked, **outcome)

    def _needed_by_replay(self, reply: Reply) -> Reply | None:
        """The part of a reply that a replay needs and cannot find in the history."""
        if not self.is_turn:
            return reply
        if reply.refusal or reply.feedback:
            return reply.replace(text="", tool_calls=(), vendor=None)
        return None


class ModelCalls:
    """The model calls of this transition, with what the run has spent and how large it has got."""

    def __init__(self, own_model: Model, preamble: Preamble, ledger: Ledger, run: Run) -> None:
        self.ledger = ledger
        self._own_model, self._preamble = own_model, preamble
        self._gauges = run.gauges
        self.begun: list[ModelCall] = []
        self._messages_seen, self._has_notices = 0, False

    def with_notices(self, request: Request, history: Log[Message]) -> Request:
        """The request, in which the result of a call that a person edited says so."""
        for message in history.since(self._messages_seen):
            if message.story and message.story.notice:
                self._has_notices = True
        self._messages_seen = len(history)
        if not self._has_notices:
            return request
        return request.replace(messages=list(map(_with_notice, request.messages)))

    def exchanges(self) -> tuple[Exchange, ...]:
        """The calls that have ended in this transition, in the order in which they began."""
        if not self.begun:
            return ()
        return tuple([call.exchange for call in self.begun if call.exchange])

    def text_cut_short(self) -> str:
        """What observers were last shown of a turn's reply that never arrived whole."""
        unanswered = (c for c in self.begun if not (c.exchange and c.exchange.stop))
        return "".join([call.text.last_shown for call in unanswered if call.text][-1:])

    def with_usage(self, run: Run) -> Run:
        """`run` with the totals of every call that has been paid for."""
        ledger = self.ledger
        if run.usage is ledger.usage:
            return run
        return run.replace(usage=ledger.usage, cost=ledger.cost, gauges=self._gauges)

    def key_of(self, model: Model) -> str:
        """What a model is called in `Run.gauges` and on the path. The agent's own is ""."""
        return "" if model is self._own_model else name_of(model)

    def forecast(self, step: Step, request: Request) -> Gauge:
        """The likely size of a request. Each model has its own tokenizer, and so its own gauge."""
        last = self._gauges.get(self.key_of(step.model)) or Gauge()
        return forecast(request, step.run.messages, last, self.preamble(request).tokens)

    def preamble(self, request: Request) -> Preamble:
        if request.tools is not self._preamble.tools or request.system != self._preamble.system:
            self._preamble = preamble_of(request.system, request.tools)
        return self._preamble

    def calibrate(self, model: Model, size: Gauge, usage: Usage, is_turn: bool) -> None:
        """Keep a call's real size beside its forecast `size`, for the next forecast to start from.

        The agent's own model is gauged by its turns, since the next turn is what will be forecast.
        """
        key = self.key_of(model)
        if key or is_turn or key not in self._gauges:
            real = usage.input_tokens, usage.output_tokens
            gauge = Gauge(size.messages, size.preamble, size.estimate, *real)
            self._gauges = {**self._gauges, key: gauge}


def text_checksum(request: Request) -> int:
    """A checksum of the system prompt and the last message's text."""
    last = request.messages[-1].content if request.messages else ""
    return crc32(f"{request.system}\0{last}".encode(errors="replace"))


def _with_notice(message: Message) -> Message:
    notice = message.story.notice if message.story else ""
    return message.replace(content=notice + message.content, story=None) if notice else message


class ActiveCall:
    """One tool call, from when it goes into `wrap_tool` until it comes out.

    It travels inward on the step, so its record does not depend on the id that a middleware passes.
    """

    def __init__(self, slot: Slot, calls: ToolCalls) -> None:
        self.slot, self.asked, self._calls = slot, slot.call, calls
        self.has_ended = False
        self.is_resuming = slot.started
        """Whether its next attempt takes over from one that a pause or a crash interrupted."""
        self.was_too_late = False
        """Whether a deadline has kept its tool from being entered."""
        self.allowed = deepcopy(slot.allowed) if slot.allowed else None
        """What a person allowed. It is a copy, since a middleware may edit arguments in place."""
        self.first_passed: ToolCall | None = None
        """The call as the middleware first passed it inward."""
        self.last_passed: ToolCall | None = None
        """The newest call to the model's own choice of tool that the middleware passed inward."""
        self.innermost = slot.call
        """The call as the innermost `wrap_tool` that it reached was given it."""
        self.cut_by = ""
        """The middleware that has cut its result, if one has. No other can undo that."""
        self.outputs: list[tuple[ToolCall, str]] = []
        """Each attempt that has ended, with what its tool said."""

    def attempts_before(self, call: ToolCall) -> list[AttemptRecord]:
        """The attempts that `call` would repeat, or stand in for.

        A middleware's calls to other tools, as to write a log, are no attempts at the model's call.
        """
        attempts = attempts_of(self.slot)
        if call.name != self.asked.name:
            return list(attempts)
        return [each for each in attempts if call_of(self.slot, each).name == call.name]

    def has_doubtful_sub_run(self) -> bool:
        """Whether an agent that this call ran has a call whose outcome is unknown."""
        runs = self._calls.runs_of(self.asked.id)
        return any(record.status == "unknown" for run in runs for record in run.calls())

    def source_of(self, result: Message) -> ToolCall:
        """Which of the calls that the middleware made is answered by the result that came out.

        It is the one whose tool gave this text. Failing that, it is one to the model's tool.
        """
        to_asked_tool = [each for each in self.outputs if each[0].name == self.asked.name]
        for call, text in reversed([*self.outputs, *to_asked_tool]):
            if text == result.content:
                return call
        if to_asked_tool:
            return to_asked_tool[-1][0]
        if self.last_passed:
            return self.last_passed
        # The call was sent to another tool under its own id; or else a middleware has answered it.
        redirected = [call for call, _ in self.outputs if call.id == self.asked.id]
        return redirected[-1] if redirected else self.asked

    def record(
        self, change: Callable[Concatenate[Slot, P], Slot], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Apply a function of `values/call.py` to the record, unless the call has ended."""
        if not self.has_ended:
            self.slot = change(self.slot, *args, **kwargs)
            self._calls.put(self.slot)


class ToolCalls:
    """The newest record of each tool call of this transition, by the id that the model gave it."""

    def __init__(self) -> None:
        self.changed: dict[str, Slot] = {}
        """The records that this transition has changed."""
        self.active: dict[str, ActiveCall] = {}
        self.outputs: dict[str, tuple[str, Status]] = {}
        """What each tool itself said, to tell later whether a middleware has edited it."""
        self.sub_runs: dict[str | None, dict[str, Callable[[], Run]]] = {}
        """A function that gives each sub-agent's run as it is now, by call id and by run id.

        The agents that a custom state runs are under None.
        """
        self.agent_names: dict[str, str] = {}
        """The declared name of each such agent, by its run's id."""
        self.committed: dict[str, Slot] = {}
        """The records of the batch as it was last committed, with every change since."""
        self.dispatched: dict[str, Slot] = {}
        """The same for the batch that the middleware passed inward, which it may have edited."""
        self._given: tuple[Slot, ...] = ()
        """That batch as it was passed."""
        self._merged: tuple[Slot, ...] = ()
        """`dispatched` as a tuple. It is made again only when it is needed and has changed."""
        self._merged_is_stale = False

    def begin(self, committed: tuple[Slot, ...], dispatched: tuple[Slot, ...]) -> None:
        """Follow the batch as it was last committed, and as the middleware passed it inward.

        Each change goes into both at once, so a reply may have thousands of calls.
        """
        self.dispatched = {slot.call.id: slot for slot in dispatched}
        unedited = self.dispatched if committed is dispatched else {e.call.id: e for e in committed}
        self.committed = unedited | self.changed
        self._given = self._merged = dispatched
        self._merged_is_stale = False

    def put(self, slot: Slot) -> None:
        call_id, self._merged_is_stale = slot.call.id, True
        self.changed[call_id] = self.committed[call_id] = self.dispatched[call_id] = slot

    def has_ended(self, slot: Slot) -> bool:
        """Whether the machine has given the call its result, now or before a pause."""
        return self.changed.get(slot.call.id, slot).status is not None

    def with_records(self, run: Run) -> Run:
        """`run` with the newest record of each call. A result that it has already stays."""
        if run.batch is self._given or run.batch is self._merged:
            if self._merged_is_stale:
                self._merged, self._merged_is_stale = tuple(self.dispatched.values()), False
            return run if run.batch is self._merged else run.replace(batch=self._merged)
        batch = [
            each if each.result else self.changed.get(each.call.id, each) for each in run.batch
        ]
        return run if all(map(is_, batch, run.batch)) else run.replace(batch=tuple(batch))

    def with_sub_runs(self, run: Run) -> Run:
        """`run` with each sub-agent's run in the record of its call."""

        def completed(slot: Slot) -> Slot:
            if slot.call.id not in self.sub_runs:
                return slot
            return with_sub_runs(slot, (slot.runs or SubRuns(())).plus(*self.runs_of(slot.call.id)))

        return run.replace(batch=tuple(map(completed, run.batch))) if self.sub_runs else run

    def runs_of(self, call_id: str | None) -> list[Run]:
        return [snapshot() for snapshot in self.sub_runs.get(call_id, {}).values()]
