"""Builds a `Reply` from a response of the Messages API."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs

from statemachine_agent.core.values.arguments import decode_arguments
from statemachine_agent.core.values.message import ToolCall
from statemachine_agent.core.values.model import Reply, Stop, Usage

from .anthropic_request import THINKING
from .layout import Block, call_mark, own_mark, text_mark
from .reader import Reader, arguments_of, count
from .stops import stop_for

_STOPS: dict[str | None, Stop] = {
    **dict.fromkeys((None, "end_turn", "tool_use"), "end"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("pause_turn", "compaction"), "continue"),
    "refusal": "refusal",
}


class AnthropicReply(Reader):
    """Reads one response of the Messages API.

    `prefix` returns the request's fingerprint, which is kept with any thinking in the reply (see
    `Transcript`). `cap` is the request's `max_tokens`, and `asked` is the name of its model.
    """

    format = "Messages"

    def __init__(self, vendor: str, cap: int, prefix: Callable[[], str], asked: str) -> None:
        super().__init__(vendor, cap)
        self._prefix, self._asked = prefix, asked
        self._blocks: dict[int, Block] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._reason: str | None = None
        self._other_stop: Stop = "end"
        """What a reason that is not in the table means."""
        self._container: Block | None = None
        self._refusal = ""
        self._output_counted = False

    def whole(self, body: dict[str, Any]) -> None:
        self.identify(body)
        self._blocks = dict(enumerate(body["content"]))
        self.reasoning += [e["thinking"] for e in body["content"] if e.get("thinking")]
        self._end(body, body.get("usage"))

    def add_event(self, kind: bytes, data: bytes) -> str:
        # The SDK skips every event that has no name, so a proxy may put anything in one. An object
        # is still read, because Bedrock's events have no names here, and so is an end marker.
        if not kind and not data.lstrip().startswith((b"{", b"[DONE]")):
            return ""
        return super().add_event(kind, data)

    def event(self, event: dict[str, Any]) -> str:
        match event.get("type"):
            case "content_block_delta":
                return self._add_delta(event["index"], event["delta"])
            case "message_start":
                self.identify(event["message"])
                self.add_counts(event["message"].get("usage"))
                self._container = event["message"].get("container")
                self._blocks = dict(enumerate(event["message"].get("content") or ()))
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                return str(block.get("text") or "") if block["type"] == "text" else ""
            case "message_delta":
                self._end(event["delta"], event.get("usage"))
            case "message_stop":
                self.complete = self.ended = True
        return ""

    def _add_delta(self, index: int, delta: Block) -> str:
        """Record a piece of a content block, and return it if it is text for the user."""
        block = self._blocks[index]
        # Nearly every delta is only text, which needs no search through its fields.
        if len(delta) == 2 and delta["type"] == "text_delta" and type(text := delta["text"]) is str:
            self._pieces.setdefault((index, "text"), []).append(text)
            self.written.add(text)
            return text
        for field, piece in delta.items():
            if field == "citation":
                block["citations"] = block.get("citations") or []
                block["citations"].append(piece)
            elif field != "type" and isinstance(piece, str):
                self._pieces.setdefault((index, field), []).append(piece)
                self.written.add("" if field == "signature" else piece)
                self.reasoning += [piece] if field == "thinking" else []
        return str(delta["text"]) if delta["type"] == "text_delta" else ""

    def _end(self, fields: dict[str, Any], usage: dict[str, Any] | None) -> None:
        """Record why the reply stopped, and raise `ModelError` if that makes it unusable."""
        self._output_counted |= (usage or {}).get("output_tokens") is not None
        self._reason = fields.get("stop_reason") or self._reason
        self._refusal = (fields.get("stop_details") or {}).get("explanation") or ""
        self.complete |= self._reason is not None
        self._container = fields.get("container") or self._container
        if self._reason not in _STOPS:
            self._other_stop = stop_for(str(self._reason))

    def has_output(self) -> bool:
        return self._output_counted

    def _content(self) -> list[Block]:
        """Return the content blocks, with their streamed pieces joined."""
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, field), pieces in self._pieces.items():
            block, text = blocks[index], "".join(pieces)
            if field == "partial_json":
                block["input"] = text or block.get("input")
            else:
                block[field] = (block.get(field) or "") + text
        return list(blocks.values())

    def _stop(self, uses: list[Block]) -> Stop:
        # An unknown stop reason may have cut a tool call short, so a reply with calls then counts
        # as cut off.
        other: Stop = "length" if uses and self._other_stop == "end" else self._other_stop
        stop = _STOPS.get(self._reason, other)
        # llama.cpp reports a call that the cap cut off as a finished one with no arguments.
        at_the_cap = count(self.counts, "output_tokens") >= self.cap
        lacks_arguments = uses and not decode_arguments(uses[-1]["input"])
        return "length" if stop == "end" and at_the_cap and lacks_arguments else stop

    def reply(self) -> Reply:
        blocks = self._content()
        uses = [{"input": None, **block} for block in blocks if block["type"] == "tool_use"]
        stop = self._stop(uses)
        calls = [
            ToolCall(
                str(u.get("id") or ""), str(u.get("name") or ""), arguments_of(u["input"], stop)
            )
            for u in uses
        ]
        layout = [mark for block in blocks if (mark := _mark(block, stop))]
        kept: dict[str, Any] = {"layout": layout} if any(m["fields"] for m in layout) else {}
        if any(mark["fields"].get("type") in THINKING for mark in layout):
            kept["prefix"] = self._prefix()
        if self._container:
            kept["container"] = {name: self._container.get(name) for name in ("id", "expires_at")}
        if stop == "continue":
            kept["paused"] = True
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        vendor = {self.vendor: kept} if kept else None
        return Reply(text, calls, None, stop, vendor=vendor, refusal=self._refusal)

    def reported_tier(self) -> str:
        return str(self.counts.get("speed") or "")

    def reported(self) -> Usage:
        """Return the usage that the server reported.

        This API's `input_tokens` leaves out cached tokens, so they are added. Its totals leave out
        compaction, so the `iterations` are summed instead where there are any. An iteration
        may be another model's, as an advisor's or a fallback's is.
        """
        iterations = self.counts.get("iterations")
        parts = iterations if iterations and isinstance(iterations, list) else [self.counts]
        by_model: dict[str, Usage] = {}
        for part in parts:
            name = str(part.get("model") or "") if isinstance(part, dict) else ""
            name = "" if name == self._asked else name
            by_model[name] = by_model.get(name, Usage()) + self._usage_in(part)
        return attrs.evolve(
            sum(by_model.values(), Usage()),
            reasoning_tokens=count(self.counts, "output_tokens_details", "thinking_tokens"),
            by_model=by_model if any(by_model) else None,
        )

    def _usage_in(self, counts: Any) -> Usage:
        read = count(counts, "cache_read_input_tokens")
        written = count(counts, "cache_creation_input_tokens")
        long = count(counts, "cache_creation", "ephemeral_1h_input_tokens")
        if self.caches_long and written and not counts.get("cache_creation"):
            long = written  # The server does not split its writes by their lifetime.
        return Usage(
            count(counts, "input_tokens") + read + written,
            count(counts, "output_tokens"),
            cached_tokens=read,
            cache_write_tokens=written,
            long_cache_write_tokens=long,
        )


def _mark(block: Block, stop: Stop) -> Block | None:
    """Return a block's entry in the layout, or `None` if it cannot be sent back."""
    if block["type"] == "text":
        cited = {"citations": block["citations"]} if block.get("citations") else {}
        return text_mark(block["text"], cited)
    if block["type"] == "tool_use":
        direct = (block.get("caller") or {}).get("type", "direct") == "direct"
        return call_mark({} if direct else {"caller": block["caller"]})
    if block["type"] == "thinking" and not block.get("signature") and stop != "end":
        # The reply was cut off before this thinking was signed, and the API would refuse it.
        return None
    if "input" in block:
        given = decode_arguments(block["input"])
        block = block | {"input": given if isinstance(given, dict) else {}}
    return own_mark(block)
