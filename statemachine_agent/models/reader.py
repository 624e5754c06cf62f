"""What is common to reading a reply in any of the wire formats."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from typing import Any

import attrs
import msgspec

from statemachine_agent.core.limits.estimate import estimate_reply
from statemachine_agent.core.limits.meter import Written
from statemachine_agent.core.values.arguments import decode_arguments
from statemachine_agent.core.values.model import ModelError, Reply, Request, Stop, Usage

from . import failures
from .markup import Prose, thoughts_for, unmarked

_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, RecursionError, OverflowError)
_decode = msgspec.json.Decoder().decode


class Reader:
    """Builds one `Reply`, from a whole body or from a stream's events.

    A subclass implements `whole`, `event`, `reply` and `reported` for its wire format. The
    connection calls `add_whole` or `add_event`, and then `finish`.
    """

    format: str
    """The name of the wire format, for error messages."""

    def __init__(self, vendor: str, cap: int) -> None:
        self.vendor, self.cap = vendor, cap
        self.written = Written()
        """All that the model has written: text, reasoning and arguments. A subclass adds to it."""
        self.reasoning: list[str] = []
        """The pieces of reasoning that have arrived, and that have not been shown."""
        self.tier = ""
        """The service tier that the server has reported."""
        self.caches_long = False
        """Whether the request asked for the longer lifetime of the cache."""
        self.response_id = self.response_model = ""
        self.counts: dict[str, Any] = {}
        self.complete = False
        """Whether the reply is whole. Its usage may still follow."""
        self.ended = False
        """Whether the stream's end marker has come."""
        self.failure: ModelError | None = None
        """Why the server abandoned the reply. `finish` raises it, once the usage has come."""
        self.is_streamed = False
        self.prose: Prose | None = None
        self._tools: Collection[str] = ()

    def expect_markup(self, request: Request) -> None:
        """Keep the model's own markup out of the text of the reply to this request."""
        self._tools = {each.name for each in request.tools}
        self.prose = Prose(bool(self._tools), thoughts_for(request))

    @property
    def passed_cap(self) -> bool:
        """Whether the server has sent more tokens, or more pieces, than the request allowed."""
        return max(self.written.least_tokens, self.written.pieces) > self.cap

    @property
    def must_be_cut(self) -> bool:
        """Whether the server is still writing well past the cap, and so has ignored it."""
        written, most = self.written, 1.1 * self.cap + 16
        return written.characters > most and written.least_tokens > most and not self.complete

    def whole(self, body: dict[str, Any]) -> None:
        """Take in the body of a response that was not streamed."""
        raise NotImplementedError

    def event(self, event: dict[str, Any]) -> str:
        """Take in one event, and return any new text in it."""
        raise NotImplementedError

    def reply(self) -> Reply:
        """Return the reply as far as it has arrived, without its usage."""
        raise NotImplementedError

    def reported(self) -> Usage:
        """Return the usage that the server has reported so far."""
        raise NotImplementedError

    def end(self) -> None:
        """Take in the stream's end marker."""
        self.ended = True

    def identify(self, response: dict[str, Any]) -> None:
        self.response_id = str(response.get("id") or "")
        self.response_model = str(response.get("model") or "")

    def add_whole(self, data: bytes) -> None:
        self._add(self.whole, data, failed=False)
        self.complete = True

    def add_event(self, kind: bytes, data: bytes) -> str:
        """Take in one raw event of a stream, and return any new text in it."""
        self.is_streamed = True
        if (data := data.strip()).startswith(b"[DONE]"):
            self.end()
        elif data and kind != b"ping":
            text = self._add(self.event, data, failed=kind == b"error")
            return self.prose.add(text) if text and self.prose else text
        return ""

    def _add(self, take: Callable[[Any], str | None], data: bytes, failed: bool) -> str:
        """Parse `data` and pass it to `take`. Raise `ModelError` if it is an error or malformed."""
        try:
            try:
                fields = _decode(data)
            except ValueError:  # The standard decoder is slower, and reads lone surrogates and NaN.
                fields = json.loads(data.decode("utf-8-sig", "replace"))
            if usage := fields.get("usage"):
                self.add_counts(usage)
            if tier := fields.get("service_tier"):
                self.tier = str(tier)
            if failed or fields.get("error") or fields.get("type") == "error":
                raise failures.from_body(fields.get("error") or fields)
            return "" + (take(fields) or "")
        except _MALFORMED:
            start = data[:2000].decode(errors="replace")
            if failed:
                raise failures.from_body(start) from None
            raise ModelError(f"the response is not in the {self.format} format: {start}") from None

    def add_counts(self, counts: dict[str, Any] | None) -> None:
        """Record token counts. Servers send running totals, so a later count wins."""
        self.counts |= {name: value for name, value in (counts or {}).items() if value is not None}

    def billed(self) -> Usage | None:
        """Return the usage to charge for this call, or `None` if it is unknown.

        Output whose final count never arrived was still billed, so it is estimated. A complete
        reply with no counts at all gives `None`.
        """
        usage = self.reported()
        if self.complete and not usage.total_tokens:
            return None
        if not self.has_output():
            # A piece of a stream is at least a token, however little text it has.
            reply = self._so_far()
            arrived = max(self.written.pieces, estimate_reply(reply) if reply else 0)
            guess = max(0, arrived - usage.output_tokens)
            usage += Usage(0, guess, estimated_tokens=guess)
        return attrs.evolve(usage, tier=self.reported_tier()) if usage.total_tokens else None

    def reported_tier(self) -> str:
        return self.tier

    def has_output(self) -> bool:
        """Whether the server has given its final count of the output."""
        return bool(self.counts.keys() & {"completion_tokens", "output_tokens", "total_tokens"})

    def _so_far(self) -> Reply | None:
        """Return the partial reply, or `None` if it is empty or cannot be read."""
        try:
            reply = self.reply()
        except _MALFORMED:
            return None
        return reply if reply.text or reply.tool_calls or reply.vendor else None

    def cut_off(self) -> Reply:
        """Return what has arrived, as the reply that the server should have ended at the cap."""
        reply, usage = self._so_far() or Reply(), self.billed()
        return self._unmarked(reply.replace(stop="length", usage=usage))

    def finish(self) -> Reply:
        """Return the reply with its usage, or raise `ModelError` if it is unfinished or broken."""
        if self.failure:
            raise self.failure
        if not self.complete:
            raise ModelError("the stream ended before the reply did", True)
        try:
            reply = self.reply()
        except _MALFORMED as error:
            raise ModelError(
                f"the response is not in the {self.format} format: {error!r}"
            ) from None
        names = {"response_id": self.response_id, "response_model": self.response_model}
        return self._unmarked(reply.replace(usage=self.billed(), **names))

    def _unmarked(self, reply: Reply) -> Reply:
        if self.prose is None:
            return reply
        return unmarked(reply, self._tools, f"{self.vendor}:markup", self.prose.thoughts)


def count(counts: Any, *path: str) -> int:
    """Return the token count at `path` in nested dicts, or 0 if it is missing or implausible."""
    for name in path:
        counts = counts.get(name) if isinstance(counts, dict) else None
    return int(counts) if isinstance(counts, int | float) and 0 < counts < 1e15 else 0


def openai_usage(counts: dict[str, Any], given: str, written: str, caches_long: bool) -> Usage:
    """Read either OpenAI API's usage. `given` and `written` name its input and output counts."""
    total, output = count(counts, "total_tokens"), count(counts, written)
    prompt = count(counts, given) or max(0, total - output)
    writes = count(counts, f"{given}_details", "cache_write_tokens")
    split = [
        count(counts, f"{given}_details", "cache_write_tokens_details", f"ttl_{each}_tokens")
        for each in ("30m", "12h")
    ]
    return Usage(
        prompt,
        # Some servers count thinking only in the total.
        max(output, total - prompt),
        cached_tokens=count(counts, f"{given}_details", "cached_tokens")
        or count(counts, "prompt_cache_hit_tokens"),
        cache_write_tokens=writes,
        long_cache_write_tokens=writes if caches_long and not any(split) else split[1],
        reasoning_tokens=count(counts, f"{written}_details", "reasoning_tokens"),
    )


def arguments_of(given: object, stop: Stop) -> dict[str, Any] | str:
    """Decode a call's arguments.

    Empty arguments become `{}` only if the reply ended normally. Otherwise they may have been cut
    off, so they stay as empty text.
    """
    return decode_arguments(given) if given or stop == "end" else ""
