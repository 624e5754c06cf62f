"""The owner of what is known about a run's model calls: what they cost, and how each one went."""

from __future__ import annotations

from zlib import crc32

from ..limits.estimate import forecast, preamble
from ..limits.ledger import Ledger
from ..middleware import Step
from ..values.errors import Halt
from ..values.log import Log
from ..values.message import Message
from ..values.model import Model, ModelError, Reply, Request, Usage, name_of
from ..values.path import Attempt, Exchange
from ..values.run import Gauge, Run
from .text_stream import TextStream


class ModelCall:
    """The record of one pass through `wrap_model`, which may hold several attempts.

    It travels inward on the step, so calls that are made side by side each have their own.
    """

    __slots__ = (
        "_answered",
        "_asked",
        "_attempts",
        "_input_tokens",
        "_model",
        "exchange",
        "is_turn",
        "text",
    )

    def __init__(self, is_turn: bool, text: TextStream | None = None, asked: int = 0) -> None:
        self.is_turn, self._asked = is_turn, asked
        self._attempts: tuple[Attempt, ...] = ()
        self.text = text
        """Where the reply's text goes as it is written, if anybody is listening."""
        self.exchange: Exchange | None = None
        """What the path keeps of the call, once it has ended."""
        self._model, self._input_tokens = "", 0
        self._answered: tuple[Request, Reply] | None = None

    def note_attempt(self, model_key: str, input_tokens: int) -> None:
        self._model, self._input_tokens = model_key, input_tokens

    def add(self, attempt: Attempt) -> None:
        self._attempts += (attempt,)

    def note_answer(self, request: Request, reply: Reply) -> None:
        """Keep what a model was really sent and really said, inside all middleware."""
        self._answered = request, reply

    def end(self, reply: Reply, seconds: float) -> None:
        """Record that `reply` came out of the middleware."""
        sent, edited = None, False
        if self._answered:
            request, raw = self._answered
            sent = fingerprint(request)
            edited = raw is not reply and (raw.text, raw.tool_calls) != (
                reply.text,
                reply.tool_calls,
            )
        head = self.is_turn, seconds, self._model, self._input_tokens
        self.exchange = Exchange(
            *head,
            reply.stop,
            reply.usage,
            sent,
            edited,
            self._to_keep(reply),
            attempts=self._attempts,
            asked=self._asked,
        )

    def fail(self, error: ModelError | Halt, seconds: float) -> None:
        """Record that `error` came out of the middleware.

        A halt is kept only if a model had answered. Otherwise a limit struck first, and a replay
        lets that limit strike again.
        """
        halt = error.reason if isinstance(error, Halt) and self._answered else ""
        message = str(error) if halt or isinstance(error, ModelError) else None
        head = self.is_turn, seconds, self._model, self._input_tokens
        self.exchange = Exchange(
            *head, error=message, halt=halt, attempts=self._attempts, asked=self._asked
        )

    def _to_keep(self, reply: Reply) -> Reply | None:
        """The part of a reply that a replay needs and cannot find in the history."""
        if not self.is_turn:
            return reply
        if reply.refusal or reply.feedback:
            return reply.replace(text="", tool_calls=(), vendor=None)
        return None


class ModelCalls:
    def __init__(self, own_model: Model, ledger: Ledger, run: Run) -> None:
        self.ledger = ledger
        self._own_model = own_model
        self._gauges = run.gauges
        self._calls: list[ModelCall] = []
        self._messages_seen, self._has_notices = 0, False

    def begin(self, request: Request, is_turn: bool, text: TextStream | None) -> ModelCall:
        self._calls.append(ModelCall(is_turn, text, 0 if is_turn else checksum(request)))
        return self._calls[-1]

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
        if not self._calls:
            return ()
        return tuple([call.exchange for call in self._calls if call.exchange])

    def text_cut_short(self) -> str:
        """What observers were last shown of a turn's reply that never arrived whole."""
        unanswered = (c for c in self._calls if not (c.exchange and c.exchange.stop))
        return "".join([call.text.last_shown for call in unanswered if call.text][-1:])

    def end_transition(self) -> None:
        self._calls.clear()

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
        return forecast(request, step.run.messages, last)

    def calibrate(self, model: Model, size: Gauge, usage: Usage, is_turn: bool) -> None:
        """Keep a call's real size beside its forecast `size`, for the next forecast to start from.

        The agent's own model is gauged by its turns, since the next turn is what will be forecast.
        """
        key = self.key_of(model)
        if key or is_turn or key not in self._gauges:
            real = usage.input_tokens, usage.output_tokens
            gauge = Gauge(size.messages, size.preamble, size.estimate, *real)
            self._gauges = {**self._gauges, key: gauge}


def fingerprint(request: Request) -> tuple[int, int]:
    """A checksum of the system prompt and the tools' names, and the number of messages."""
    return preamble(request).checksum, len(request.messages)


def checksum(request: Request) -> int:
    """A checksum of the system prompt and the last message's text."""
    last = request.messages[-1].content if request.messages else ""
    return crc32(f"{request.system}\0{last}".encode(errors="replace"))


def _with_notice(message: Message) -> Message:
    notice = message.story.notice if message.story else ""
    return message.replace(content=notice + message.content, story=None) if notice else message
