"""Reads the messages of Chat Completions, Responses and Anthropic as a run, for an audit.

What is not understood is an error, since a call that was skipped would be passed as clean.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from statemachine_agent import Message, Run, ToolCall
from statemachine_agent.core.values.arguments import decode_arguments
from statemachine_agent.core.values.batch import close_history
from statemachine_agent.core.values.dialogue import is_goal

_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_TEXTS = ("text", "input_text", "output_text")


def as_run(messages: Iterable[Any]) -> Run:
    """Raises `ValueError` for a message that cannot be read, with its place."""
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise TypeError(
            f"a transcript is a Run or a list of messages, not a {type(messages).__name__}"
        )
    read: list[Message] = []
    reply = 0
    for index, given in enumerate(messages):
        try:
            for message in [given] if isinstance(given, Message) else _read(given):
                if _is_item_of_a_call(given) and read and read[-1].role == "assistant":
                    # Responses has an item for the text of a reply, and one for each of its calls.
                    calls = (*read[-1].tool_calls, *message.tool_calls)
                    read[-1] = read[-1].replace(tool_calls=calls)
                    continue
                if message.role != "tool":
                    reply = len(read) if message.role == "assistant" else reply
                    read.append(message)
                    continue
                # Some logs have what the user said meanwhile ahead of a result.
                place = len(read)
                while place > reply + 1 and read[place - 1].role == "user":
                    place -= 1
                read.insert(place, message)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"message {index} cannot be read: {problem}") from None
    try:
        closed = close_history(read)
    except ValueError as error:
        problem = str(error).partition(" is ")[2].partition(";")[0]
        raise ValueError(f"there is {problem}") from None
    goals = (index for index, each in enumerate(closed) if is_goal(each))
    return Run(messages=closed, goal_index=max(goals, default=0))


def _is_item_of_a_call(given: Any) -> bool:
    kind = given.get("type") if isinstance(given, Mapping) else getattr(given, "type", None)
    return kind in ("function_call", "custom_tool_call")


def _read_item(item: Mapping[str, Any]) -> Iterator[Message]:
    """An item of Responses that is no message."""
    kind = item["type"]
    if _is_item_of_a_call(item):
        arguments = decode_arguments(item["arguments"]) if "arguments" in item else item["input"]
        yield Message("assistant", "", [ToolCall(item["call_id"], item["name"], arguments)])
    elif kind in ("function_call_output", "custom_tool_call_output"):
        yield Message("tool", _text(item["output"]), (), item["call_id"])
    elif kind == "mcp_call":
        call = ToolCall(item["id"], item["name"], decode_arguments(item["arguments"]))
        yield Message("assistant", "", [call])
        yield call.result(str(item.get("output") or ""), is_error=bool(item.get("error")))
    elif kind not in ("reasoning", "mcp_list_tools"):
        raise ValueError(f"it is an item of the unknown type {kind!r}")


def _read(given: Any) -> Iterator[Message]:
    fields = given.model_dump() if hasattr(given, "model_dump") else given
    if not isinstance(fields, Mapping):
        raise TypeError(f"it is a {type(given).__name__}, and no object")
    if "role" not in fields and "type" in fields:
        return (yield from _read_item(fields))
    role, content = fields["role"], fields.get("content")
    if role in ("system", "developer"):
        return
    if role not in ("user", "assistant", "tool"):
        raise ValueError(f"its role is {role!r}")
    if fields.get("function_call") or not fields.keys() & {"content", "tool_calls"}:
        raise ValueError("it is in the form of neither Chat Completions nor Anthropic")
    if role == "tool":
        yield Message(
            "tool", _text(content), (), fields["tool_call_id"], bool(fields.get("is_error"))
        )
        return
    blocks = _blocks(content)
    calls = [_chat_call(each) for each in fields.get("tool_calls") or ()]
    results = []
    for block in blocks:
        kind = block["type"]
        if kind in _CALLS:
            calls.append(ToolCall(block["id"], block["name"], decode_arguments(block["input"])))
        elif kind.endswith("tool_result"):
            inner = block.get("content")
            # The results of the vendor's own tools are data, and mark a failure by their type.
            text = _text(inner) or (json.dumps(inner, default=str) if kind != "tool_result" else "")
            kinds = (str(each["type"]) for each in _blocks(inner))
            failed = bool(block.get("is_error")) or any(each.endswith("_error") for each in kinds)
            results.append(Message("tool", text, (), block["tool_use_id"], failed))
        elif "tool" in kind or "function" in kind:
            raise ValueError(f"it has a block of the unknown type {kind!r}")
    if role == "assistant":
        for name in () if calls else fields:
            if "tool" in name.lower() and isinstance(fields[name], list | dict) and fields[name]:
                raise ValueError(f"it has the unknown field {name!r}, which may hold calls")
        yield Message("assistant", _text(blocks), calls)
    elif calls:
        raise ValueError("it is a user's, and has a call")
    yield from results
    if role == "assistant" and len(results) == len(calls) > 0 and blocks[-1]["type"] == "text":
        yield Message("assistant", _text(blocks))  # It has answered, after the vendor's own tools.
    if role == "user" and (text := _text(blocks)):
        yield Message("user", text)


def _chat_call(call: Mapping[str, Any]) -> ToolCall:
    """Chat Completions nests the name and the arguments. `run --json` prints them flat."""
    fields = call.get("function") or call
    return ToolCall(call["id"], fields["name"], decode_arguments(fields["arguments"]))


def _blocks(content: Any) -> list[Mapping[str, Any]]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    blocks = [content] if isinstance(content, Mapping) else content or []
    return [each.model_dump() if hasattr(each, "model_dump") else each for each in blocks]


def _text(content: Any) -> str:
    return "\n".join(each["text"] for each in _blocks(content) if each["type"] in _TEXTS)
