"""Builds a `Reply` from a Chat Completions response. A whole one is read as a single chunk."""

from __future__ import annotations

import json
from typing import Any

from statemachine_agent.core.values.arguments import decode_arguments
from statemachine_agent.core.values.message import ToolCall
from statemachine_agent.core.values.model import Reply, Stop, Usage

from . import failures
from .portable import is_portable_id
from .reader import Reader, arguments_of, openai_usage

_STOPS: dict[str, Stop] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "refusal",
}
_GROWING = ("reasoning_content", "reasoning")
_WHOLE = ("extra_content", "thought_signature")


class ChatReply(Reader):
    format = "Chat Completions"

    def __init__(self, vendor: str) -> None:
        super().__init__(vendor)
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._calls: list[dict[str, Any]] = []
        self._fields: dict[str, Any] = {}
        self._stop: Stop = "end"

    def whole(self, body: dict[str, Any]) -> None:
        self._add_choice(body["choices"][0], "message")

    def event(self, event: dict[str, Any]) -> str:
        self.add_counts((event.get("x_groq") or {}).get("usage"))
        return self._add_choice(event["choices"][0], "delta") if event.get("choices") else ""

    def add_event(self, kind: str, data: str) -> str:
        text = super().add_event(kind, data)
        # Some servers send no finish reason, and others no end marker. Either one will do.
        self.complete |= self.ended
        return text

    def _add_choice(self, choice: dict[str, Any], part: str) -> str:
        delta = choice.get(part) or {}
        content = delta.get("content") or ""
        if not isinstance(content, str):
            content = "".join(each["text"] for each in content if each.get("type") == "text")
        self._text.append(content)
        self._refusal.append(str(delta.get("refusal") or ""))
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece, streamed=part == "delta")
        for name in _GROWING:
            if isinstance(delta.get(name), str):
                self._fields[name] = self._fields.get(name, "") + delta[name]
        self._fields |= {name: delta[name] for name in _WHOLE if delta.get(name)}
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail, streamed=part == "delta")
        # A router may report a cut-off call as `tool_calls`, and the truth only in its own field.
        for reason in (choice.get("finish_reason"), choice.get("native_finish_reason")):
            if reason == "error":
                raise failures.from_body(choice.get("error") or "the reply failed")
            if reason:
                self._stop, self.complete = _STOPS.get(reason.lower(), self._stop), True
        return content

    def _add_call(self, piece: dict[str, Any], streamed: bool) -> None:
        function, index = piece.get("function") or {}, piece.get("index")
        call = next((c for c in reversed(self._calls) if index in (None, c["index"])), None)
        # Some servers give every call the same index, or none. A new id tells them apart; and
        # where ids are blank too, a second name after the arguments have begun.
        if call and streamed and function.get("name") and call["name"]:
            streamed = piece["id"] == call["id"] if piece.get("id") else not _is_whole(call)
        if call is None or not streamed:
            call = {"index": index, "id": "", "name": "", "arguments": "", "fields": {}}
            self._calls.append(call)
        call["id"] = call["id"] or str(piece.get("id") or "")
        call["name"] = call["name"] or str(function.get("name") or "")
        if (arguments := function.get("arguments")) is not None:
            call["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)
        call["fields"] |= {name: piece[name] for name in _WHOLE if piece.get(name)}

    def _add_detail(self, detail: dict[str, Any], streamed: bool) -> None:
        details = self._fields.setdefault("reasoning_details", [])
        last = details[-1] if details and streamed and "data" not in detail else {}
        if not last or any(last.get(key) != detail.get(key) for key in ("type", "index")):
            details.append(dict(detail))
            return
        for key, value in detail.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value

    def reply(self) -> Reply:
        refusal = "".join(self._refusal)
        stop = "refusal" if refusal else self._stop
        calls = []
        for call in self._calls:
            # Marked as this server's own, an odd id goes back to it as it came.
            odd = {"id": call["id"]} if call["id"] and not is_portable_id(call["id"]) else {}
            own = {self.vendor: call["fields"] | odd} if call["fields"] or odd else None
            arguments = arguments_of(call["arguments"], stop)
            calls.append(ToolCall(call["id"], call["name"], arguments, vendor=own))
        vendor = {self.vendor: self._fields} if self._fields else None
        return Reply("".join(self._text), calls, None, stop, vendor=vendor, refusal=refusal)

    def reported(self) -> Usage:
        return openai_usage(self.counts, "prompt_tokens", "completion_tokens")


def _is_whole(call: dict[str, Any]) -> bool:
    return bool(call["arguments"]) and isinstance(decode_arguments(call["arguments"]), dict)
