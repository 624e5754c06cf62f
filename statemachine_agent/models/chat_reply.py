"""Builds a `Reply` from a Chat Completions response."""

from __future__ import annotations

import json
import math
from typing import Any

import attrs

from statemachine_agent.core.values.arguments import decode_arguments
from statemachine_agent.core.values.message import ToolCall
from statemachine_agent.core.values.model import ModelError, Reply, Stop, Usage

from . import failures
from .portable import is_portable_id
from .reader import Reader, arguments_of, openai_usage
from .stops import stop_for

# Vendors' own fields, which are kept in order to be sent back. Some arrive in pieces to be joined.
_STREAMED_FIELDS = ("reasoning_content", "reasoning")
_UNSPLIT_FIELDS = ("extra_content", "thought_signature")


class _Pieces(list[str]):
    """Text that is still arriving. Adding each piece to a string would copy all the rest."""


def _joined(fields: dict[str, Any]) -> dict[str, Any]:
    return {k: "".join(v) if isinstance(v, _Pieces) else v for k, v in fields.items()}


class ChatReply(Reader):
    """Reads one Chat Completions response. An unstreamed one is read as a single chunk."""

    format = "Chat Completions"

    def __init__(self, vendor: str, cap: int, reports_cost: bool) -> None:
        super().__init__(vendor, cap)
        self._reports_cost = reports_cost
        """Whether the server is OpenRouter, whose `usage.cost` is known to be in dollars."""
        self._thinking: list[dict[str, Any]] = []
        """Mistral's thinking chunks."""
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[object, dict[str, Any]] = {}
        self._fields: dict[str, Any] = {}
        self._stop: Stop = "end"
        self.fingerprint: str | None = None
        """The response's `system_fingerprint`, which identifies some servers, such as Ollama."""

    def whole(self, body: dict[str, Any]) -> None:
        self.identify(body)
        self.fingerprint = body.get("system_fingerprint")
        self._add_choice(body["choices"][0], "message")

    def event(self, event: dict[str, Any]) -> str:
        if not self.response_id:
            self.identify(event)
        self.fingerprint = self.fingerprint or event.get("system_fingerprint")
        if "x_groq" in event:
            self.add_counts((event["x_groq"] or {}).get("usage"))
        if not (choices := event.get("choices")):
            return ""
        choice = choices[0]
        delta = choice.get("delta") or {}
        # Nearly every chunk is only text. Reading it here saves a twentieth of a streamed turn.
        if len(delta) == 1 and type(text := delta.get("content")) is str and not _has_ended(choice):
            self._text.append(text)
            self.written.add(text)
            return text
        return self._add_choice(choice, "delta")

    def end(self) -> None:
        # Some servers send no finish reason, and others no end marker. Either one will do.
        self.complete = self.ended = True

    def _add_choice(self, choice: dict[str, Any], part: str) -> str:
        delta = choice.get(part) or {}
        content, thought = delta.get("content") or "", _reasoning(delta)
        if not isinstance(content, str):
            chunks = [each for each in content if each.get("type") == "thinking"]
            self._thinking += chunks
            thought = thought or _text_of_thinking(chunks)
            content = "".join(each["text"] for each in content if each.get("type") == "text")
        self._text.append(content)
        self._refusal.append(str(delta.get("refusal") or ""))
        self.reasoning += [thought] if thought else []
        self.written.add(content + self._refusal[-1] + thought)
        legacy = delta.get("function_call")
        for piece in delta.get("tool_calls") or ([{"function": legacy}] if legacy else ()):
            self._add_call(piece, streamed=part == "delta")
        for name in _STREAMED_FIELDS:
            if isinstance(delta.get(name), str):
                self._fields.setdefault(name, _Pieces()).append(delta[name])
        self._fields |= {name: delta[name] for name in _UNSPLIT_FIELDS if delta.get(name)}
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail, streamed=part == "delta")
        # A router may give a cut-off call the finish reason `tool_calls`, and report the real
        # reason only in `native_finish_reason`.
        for reason in (choice.get("finish_reason"), choice.get("native_finish_reason")):
            if reason == "error":
                raise failures.from_body(choice.get("error") or "the reply failed")
            if reason:
                self.complete = True
                try:
                    self._stop = self._stop if (stop := stop_for(reason)) == "end" else stop
                except ModelError as error:
                    self.failure = error
        return content

    def _add_call(self, piece: dict[str, Any], streamed: bool) -> None:
        """Add a piece to the tool call that it continues, or start a new call with it."""
        function, index = piece.get("function") or {}, piece.get("index")
        call = self._calls[-1] if index is None and self._calls else self._by_index.get(index)
        # Some servers give every call the same index, or none. A new id then marks a new call.
        # Where ids are blank too, a name that comes after complete arguments marks one.
        if call and streamed and function.get("name") and call["name"]:
            streamed = (
                piece["id"] == call["id"] if piece.get("id") else not _has_whole_arguments(call)
            )
        if call is None or not streamed:
            call = self._by_index[index] = {"id": "", "name": "", "arguments": [], "fields": {}}
            self._calls.append(call)
        call["id"] = call["id"] or str(piece.get("id") or "")
        call["name"] = call["name"] or str(function.get("name") or "")
        if (arguments := function.get("arguments")) is not None:
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            call["arguments"].append(text)
            self.written.add(text)
        call["fields"] |= {name: piece[name] for name in _UNSPLIT_FIELDS if piece.get(name)}

    def _add_detail(self, detail: dict[str, Any], streamed: bool) -> None:
        """Add a piece of `reasoning_details` to the entry that it continues, or as a new one."""
        details = self._fields.setdefault("reasoning_details", [])
        last = details[-1] if details and streamed and "data" not in detail else {}
        if not last or any(last.get(key) != detail.get(key) for key in ("type", "index")):
            details.append(dict(detail))
            return
        for key, value in detail.items():
            if value and key in ("text", "summary"):
                if not isinstance(last.get(key), _Pieces):
                    last[key] = _Pieces([last.get(key) or ""])
                last[key].append(value)
            elif value:
                last[key] = value

    def reply(self) -> Reply:
        refusal = "".join(self._refusal)
        stop = "refusal" if refusal else self._stop
        calls = []
        for call in self._calls:
            # An id that other vendors would refuse is recorded as this server's own, so that it is
            # sent back to this server unchanged.
            unportable_id = (
                {"id": call["id"]} if call["id"] and not is_portable_id(call["id"]) else {}
            )
            own = (
                {self.vendor: call["fields"] | unportable_id}
                if call["fields"] or unportable_id
                else None
            )
            arguments = arguments_of("".join(call["arguments"]), stop)
            calls.append(ToolCall(call["id"], call["name"], arguments, vendor=own))
        fields = _joined(self._fields)
        if details := fields.get("reasoning_details"):
            fields["reasoning_details"] = list(map(_joined, details))
        if self._thinking:
            whole = {k: v for chunk in self._thinking for k, v in chunk.items() if v is not None}
            text = {"type": "text", "text": _text_of_thinking(self._thinking)}
            fields["thinking_chunk"] = whole | {"thinking": [text]}
        vendor = {self.vendor: fields} if fields else None
        return Reply("".join(self._text), calls, None, stop, vendor=vendor, refusal=refusal)

    def reported(self) -> Usage:
        usage = openai_usage(self.counts, "prompt_tokens", "completion_tokens", self.caches_long)
        return attrs.evolve(usage, dollars=_cost(self.counts)) if self._reports_cost else usage


def _cost(counts: dict[str, Any]) -> float | None:
    """The dollars that a call through OpenRouter cost, or None if an amount is missing or invalid.

    If the user brings their own provider key (`is_byok`), `cost` is only OpenRouter's fee, so what
    the provider bills is added.
    """
    parts = [counts.get("cost")]
    if counts.get("is_byok"):
        parts.append((counts.get("cost_details") or {}).get("upstream_inference_cost"))
    amounts = [each for each in parts if isinstance(each, int | float) and 0 <= each < math.inf]
    return sum(amounts) if amounts == parts else None


def _text_of_thinking(chunks: list[dict[str, Any]]) -> str:
    thoughts = (chunk.get("thinking") or "" for chunk in chunks)
    return "".join(
        each if isinstance(each, str) else "".join(part.get("text", "") for part in each)
        for each in thoughts
    )


def _has_ended(choice: dict[str, Any]) -> object:
    return choice.get("finish_reason") or choice.get("native_finish_reason")


def _has_whole_arguments(call: dict[str, Any]) -> bool:
    last = next((piece for piece in reversed(call["arguments"]) if piece.strip()), "")
    may_be_whole = last.rstrip().endswith(("}", "null"))
    return may_be_whole and isinstance(decode_arguments("".join(call["arguments"])), dict)


def _reasoning(delta: dict[str, Any]) -> str:
    """The reasoning in a chunk, once. Some servers send the same text under several names."""
    texts = [delta.get("reasoning_content"), delta.get("reasoning")]
    texts += [
        each.get("text") or each.get("summary") for each in delta.get("reasoning_details") or ()
    ]
    return next((text for text in texts if text and isinstance(text, str)), "")
