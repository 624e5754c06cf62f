"""Takes a model's own markup, for reasoning and for tool calls, out of the text of its reply.

A server should do that, and one that lacks the right parser for a model does not. Markup inside
backticks is being talked about, and stays.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from statemachine_agent.core.values.arguments import decode_arguments
from statemachine_agent.core.values.message import ToolCall
from statemachine_agent.core.values.model import Reply, Request

_THOUGHTS = {
    **{
        f"<{tag}>": f"</{tag}>"
        for tag in ("think", "thinking", "thought", "reasoning", "seed:think")
    },
    "[THINK]": "[/THINK]",
    "\u25c1think\u25b7": "\u25c1/think\u25b7",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis": "<|end|>",
}
"""How reasoning opens at the start of a reply, and how it then closes."""
_ASKED_FOR = ("<thinking>", "<thought>", "<reasoning>")
"""A prompt may ask for these, and they are then part of the answer."""
_TAGS = (
    "tool_call",
    "function_call",
    "function_calls",
    "TOOLCALL",
    "minimax:tool_call",
    "seed:tool_call",
)
_AMBIGUOUS_OPENINGS = (
    *(f"<{tag}>" for tag in _TAGS),
    "[TOOL_CALLS]",
    "<function=",
    "<invoke name=",
)
"""These can also occur in prose, so they open a call only if something like a call follows."""
_TOKENS = (
    *("<|python_tag|>", "<|python_start|>", "<|tool_call", "<|START_ACTION|>", "<\uff5cDSML\uff5c"),
    *("<\uff5ctool\u2581call", "<|start|>assistant", "<|channel|>commentary"),
)
_CALLS = (*_AMBIGUOUS_OPENINGS, *_TOKENS)
"""How a call opens, anywhere in a reply."""
_BARE_CALLS = ('{"name"', '{"type":"function"', '[{"name"', "functools[")
"""How a reply that is only a call may begin, apart from whitespace."""
_LONGEST_OPENING = 1000

_CODE = r"```.*?(?:```|\Z)|`[^`\n]*`|(?<![^\n])(?: {4}|\t)[^\n]*"
_SHAPED = r"(?=\s*(?:[{\[<]|\Z|[\w.-]+[(\[{<\n])|\"?[\w.-]+\"?>\s*[{<])"
_CALL = re.compile(
    f"{_CODE}|((?:{'|'.join(map(re.escape, _AMBIGUOUS_OPENINGS))}){_SHAPED}"
    f"|{'|'.join(map(re.escape, _TOKENS))})",
    re.DOTALL,
)
# A chat template may have opened the reasoning already, so that the reply only closes it.
_LONE_CLOSE = re.compile(rf"{_CODE}|<think>.*|((?:(?<![^\w.!?\n])|(?<=[.!?] ))</think>)", re.DOTALL)
_FINAL = re.compile(r"(<\|start\|>assistant)?<\|channel\|>final<\|message\|>")
_JSON_CALL = re.compile(
    r"\s*(?:<tool_call>|<function_call>|<TOOLCALL>|\[TOOL_CALLS\]|<\|python_tag\|>|functools)?\s*(?=[{\[])"
)
_CALL_END = re.compile(r"\s*(?:</(?:tool_call|function_call|TOOLCALL)>|<\|eom_id\|>|;)?\s*")
_NAMED_FIRST = re.compile(
    r'\s*(?:(?:functools)?\[?\s*\{\s*"name":\s*"([\w-]+)",\s*"(?:arguments|parameters)"|\[([\w-]+)\()'
)

UNREAD_CALL = (
    "Your reply has a tool call written as text, which could not be read, so nothing ran. "
    "Make the call again through the tool-calling interface, with valid JSON arguments."
)


def thoughts_for(request: Request) -> dict[str, str]:
    """How reasoning may open and close in the reply to this request."""
    asked = next((each.content for each in reversed(request.messages) if each.role == "user"), "")
    wanted = [tag for tag in _ASKED_FOR if tag in request.system or tag in asked]
    return {tag: close for tag, close in _THOUGHTS.items() if tag not in wanted}


def unmarked(
    reply: Reply, tools: Collection[str], key: str, thoughts: dict[str, str] = _THOUGHTS
) -> Reply:
    """The reply with only prose as its text. What was taken out is kept in `vendor`, under `key`.

    A call in the text is read if it is plain JSON that names one of the offered `tools`.
    """
    whole, changes = reply.text, dict[str, Any]()
    text = _after_reasoning(whole, thoughts)
    if tools and (start := _start_of_calls(text, tools)) is not None:
        if reply.stop == "end" and not reply.tool_calls:
            calls = _calls_in(text[start:], tools)
            changes = (
                {"tool_calls": calls} if calls else {"stop": "continue", "feedback": UNREAD_CALL}
            )
        text = text[:start].rstrip()
    if text == whole:
        return reply
    taken_out = whole.replace(text, "", 1) if text else whole
    return reply.replace(text=text, vendor={**(reply.vendor or {}), key: taken_out}, **changes)


def _after_reasoning(whole: str, thoughts: dict[str, str]) -> str:
    text = whole
    while opening := next(filter(text.lstrip().startswith, thoughts), None):
        text = text.partition(thoughts[opening])[2].lstrip()
    if text is whole and "</think>" in text and (close := _first(_LONE_CLOSE, text)):
        text = text[close.end() :].lstrip()
    if final := _FINAL.match(text):
        text = text[final.end() :].removesuffix("<|return|>").removesuffix("<|end|>")
    return text


def _first(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    """The first match in which group 1 took part.

    The pattern's other alternatives match text that is to be skipped, such as code in backticks.
    """
    return next((each for each in pattern.finditer(text) if each[1]), None)


def _start_of_calls(text: str, tools: Collection[str]) -> int | None:
    if (named := _NAMED_FIRST.match(text)) and (named[1] or named[2]) in tools:
        return 0
    if text.lstrip().startswith(("{", "[")) and _calls_in(text, tools):
        return 0
    found = _first(_CALL, text) if any(each in text for each in _CALLS) else None
    return found.start() if found else None


def _calls_in(text: str, tools: Collection[str]) -> list[ToolCall]:
    """The calls that make up the whole of `text`; or none, if any part of it is in doubt."""
    try:
        calls = [_call(**each) for each in _objects_in(text)]
    except (ValueError, TypeError, RecursionError):
        return []
    is_sound = all(each.name in tools and isinstance(each.arguments, dict) for each in calls)
    return calls if is_sound else []


def _objects_in(text: str) -> Iterator[Any]:
    place = 0
    while place < len(text):
        if not (opening := _JSON_CALL.match(text, place)):
            raise ValueError("something else than a call comes next")
        value, place = json.JSONDecoder().raw_decode(text, opening.end())
        yield from value if isinstance(value, list) else [value]
        place = _CALL_END.match(text, place).end()  # type: ignore[union-attr]


def _call(name: object, arguments: Any = None, parameters: Any = None, **rest: Any) -> ToolCall:
    if (arguments is None) == (parameters is None) or rest.keys() - {"id", "type"}:
        raise ValueError("it is some other object")
    return ToolCall("", str(name), decode_arguments(parameters if arguments is None else arguments))


class Prose:
    """Lets the pieces of a stream through, unless they are markup or may turn out to be."""

    def __init__(self, has_tools: bool, thoughts: dict[str, str] = _THOUGHTS) -> None:
        self.thoughts = thoughts
        self._calls = _CALLS if has_tools else ()
        self._first = (*thoughts, "<|channel|>", "<|start|>", *_BARE_CALLS * has_tools)
        self._held, self._close = "", ""
        self._has_begun = self._has_thought = self._is_over = False
        self._shown: list[str] = []

    def add(self, piece: str) -> str:
        """The text that can now be shown."""
        is_plain = self._has_begun and not self._held and "<" not in piece and "[" not in piece
        shown = "" if self._is_over else piece if is_plain else self._sift(self._held + piece)
        self._shown.append(shown)
        return shown

    def rest_of(self, text: str) -> str:
        """What has not been shown of the reply's final text."""
        shown = "".join(self._shown)
        return text[len(shown) :] if text.startswith(shown) else ""

    def _sift(self, text: str) -> str:
        while not self._has_begun:
            if self._close:
                _, close, after = text.partition(self._close)
                if not close:
                    self._held = text[-len(self._close) :]
                    return ""
                text, self._close, self._has_thought = after, "", True
            bare = text.lstrip()
            start = "".join(bare[:_LONGEST_OPENING].split())
            self._held = bare if self._has_thought else text
            if opening := next(filter(bare.startswith, self.thoughts), None):
                self._close = self.thoughts[opening]
            elif any(each.startswith(start) for each in self._first):
                return ""
            else:
                text, self._has_begun = self._held, True
                self._is_over = start.startswith(self._first)
        starts = [place for each in self._calls if (place := text.find(each)) >= 0]
        if starts or self._is_over:
            shown, self._is_over = "" if self._is_over else text[: min(starts)].rstrip(), True
            return shown
        last = max(text.rfind("<"), text.rfind("["))
        is_open = last >= 0 and any(each.startswith(text[last:]) for each in self._calls)
        self._held = text[last:] if is_open else ""
        return text[:last] if is_open else text
