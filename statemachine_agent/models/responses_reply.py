"""Builds a `Reply` from a response of the Responses API."""

from __future__ import annotations

from typing import Any

from statemachine_agent.core.values.message import ToolCall
from statemachine_agent.core.values.model import ModelError, Reply, Stop, Usage

from . import failures
from .layout import Block, call_mark, own_mark, text_mark
from .reader import Reader, arguments_of, openai_usage

_REASONING_EVENTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesReply(Reader):
    """Reads one response of the Responses API."""

    format = "Responses"

    def __init__(self, vendor: str, cap: int) -> None:
        super().__init__(vendor, cap)
        self._text: list[str] = []
        self._items: list[Block] = []
        self._pieces: list[str] = []
        self._stop: Stop = "end"

    def event(self, event: dict[str, Any]) -> str:
        kind = event.get("type") or ""
        if kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in _LAST_EVENTS:
            self.whole({"status": kind.removeprefix("response."), **event["response"]})
            self.complete = self.ended = True
        elif kind.endswith(".delta") and isinstance(event.get("delta"), str):
            self._pieces.append(event["delta"])
            self.written.add(event["delta"])
            if kind == "response.output_text.delta":
                self._text.append(event["delta"])
                return self._text[-1]
            if kind in _REASONING_EVENTS:
                self.reasoning.append(event["delta"])
        return ""

    def whole(self, body: dict[str, Any]) -> None:
        self.identify(body)
        self.add_counts(body.get("usage"))
        self.tier = str(body.get("service_tier") or self.tier)
        status = body.get("status") or "completed"
        if body.get("error"):
            raise failures.from_body(body["error"])
        if status not in ("completed", "incomplete"):
            raise ModelError(f"the response's status is {status!r}", retryable=True)
        # Items that came in `response.output_item.done` events are kept in preference to the copies
        # here, because theirs is the encrypted reasoning that is valid to send back.
        output = list(body["output"] or ()) if not self._items else body.get("output") or []
        self._items += output[len(self._items) :]
        for item in () if self.is_streamed else self._items:
            parts = item.get("summary") or item.get("content") or ()
            self.reasoning += [each["text"] for each in parts if item["type"] == "reasoning"]
        if status == "incomplete" or any(e.get("status") == "incomplete" for e in self._items[-1:]):
            reason = (body.get("incomplete_details") or {}).get("reason")
            self._stop = "refusal" if reason == "content_filter" else "length"

    def reply(self) -> Reply:
        if not self.complete:
            return Reply("".join(self._pieces))
        messages = [item for item in self._items if item["type"] == "message"]
        refusal = "".join(_text(item, "refusal", "refusal") for item in messages)
        stop = "refusal" if refusal else self._stop
        calls = [
            ToolCall(
                str(item.get("call_id") or ""),
                str(item.get("name") or ""),
                arguments_of(item.get("arguments"), stop),
            )
            for item in self._items
            if item["type"] == "function_call"
        ]
        if stop == "end" and not calls and messages and messages[-1].get("phase") == "commentary":
            stop = "continue"
        text, layout = "".join(map(_text, messages)), _layout(self._items)
        vendor = {self.vendor: {"layout": layout}} if any(m["fields"] for m in layout) else None
        return Reply(text, calls, None, stop, vendor=vendor, refusal=refusal)

    def cut_off(self) -> Reply:
        # For an unfinished reply, `reply()` puts reasoning and arguments into the text so that they
        # are charged. The caller must get only the real text, so the reply is built here.
        return self._unmarked(Reply("".join(self._text), (), self.billed(), "length"))

    def reported(self) -> Usage:
        return openai_usage(self.counts, "input_tokens", "output_tokens", self.caches_long)


def _text(item: Block, kind: str = "output_text", field: str = "text") -> str:
    return "".join(part[field] for part in item.get("content") or () if part["type"] == kind)


def _layout(items: list[Block]) -> list[Block]:
    """Return the layout of a reply's items, without what the server would refuse to take back.

    The server stores nothing, so a reasoning item can be sent back only with its content. If any
    lacks it, the vendor's own items are left out, and so are the ids that link the messages and
    calls to that reasoning.
    """
    thoughts = [item for item in items if item["type"] == "reasoning"]
    linked = bool(thoughts) and all(
        t.get("encrypted_content") or t.get("content") for t in thoughts
    )
    kept = ("id", "phase", "namespace") if linked else ("phase", "namespace")
    layout = []
    for item in items:
        fields = {name: item[name] for name in kept if item.get(name)}
        if item["type"] == "message":
            layout.append(text_mark(_text(item), fields))
        elif item["type"] == "function_call":
            layout.append(call_mark(fields))
        elif linked or not thoughts:
            layout.append(own_mark({k: v for k, v in item.items() if v is not None}))
    return layout
