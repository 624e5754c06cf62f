"""A `Request` as a Chat Completions body."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from statemachine_agent.core.values.image import Image
from statemachine_agent.core.values.message import Message, ToolCall
from statemachine_agent.core.values.model import Request, ToolSchema

from .portable import EMPTY, own, portable
from .schemas import portable_schema
from .servers import Server


def chat_body(request: Request, vendor: str, server: Server) -> dict[str, Any]:
    system = [{"role": "system", "content": request.system}] if request.system else []
    history = portable(request.messages, vendor, server.id_pattern)
    return {
        "messages": [*system, *_messages(history, vendor, server)],
        "tools": [{"type": "function", "function": function(each)} for each in request.tools],
    }


def function(tool: ToolSchema) -> dict[str, Any]:
    """Describe a tool in the form that both of OpenAI's APIs take."""
    parameters = portable_schema(tool.parameters)
    return {"name": tool.name, "description": tool.description, "parameters": parameters}


def result_text(message: Message) -> str:
    """Return a tool result's text. An error gets a prefix, as OpenAI's APIs have no flag for it."""
    return f"Error: {message.content}" if message.is_error else message.content


def _messages(messages: Sequence[Message], vendor: str, server: Server) -> Iterator[dict[str, Any]]:
    last_role = ""
    for each in _merged(messages, vendor, server):
        if (last_role, each["role"]) == ("tool", "user") and not server.user_may_follow_result:
            yield {"role": "assistant", "content": EMPTY}
        last_role = each["role"]
        yield each


def _merged(messages: Sequence[Message], vendor: str, server: Server) -> Iterator[dict[str, Any]]:
    for role, group in groupby(messages, lambda message: message.role):
        same = list(group)
        images = [image for message in same for image in message.images]
        if role == "assistant":
            yield from (_assistant(message, vendor, server) for message in same)
        elif role == "user":
            # Consecutive user messages are merged, since many chat templates insist that the roles
            # alternate.
            yield _user("\n\n".join(message.content for message in same), images)
        else:
            for each in same:
                text = result_text(each) or "[image]"
                yield {"role": "tool", "tool_call_id": each.tool_call_id, "content": text}
            if images:  # A tool's message can hold only text, so a user's message carries these.
                yield _user("These are the images in the results above, in order.", images)


def _user(text: str, images: Sequence[Image]) -> dict[str, Any]:
    parts: list[Any] = [{"type": "text", "text": text}] if text.strip() else []
    parts += [{"type": "image_url", "image_url": {"url": image.url}} for image in images]
    return {"role": "user", "content": parts if images else text}


def _assistant(message: Message, vendor: str, server: Server) -> dict[str, Any]:
    text = message.content if message.content.strip() else None
    fields = server.foreign_reply | own(message, vendor)
    if not message.tool_calls:
        return {"role": "assistant", "content": text or EMPTY} | fields
    calls = [_call(call, vendor) for call in message.tool_calls]
    # Gemini itself signs only the first call of a reply.
    if server.foreign_call and not calls[0].keys() & {"extra_content", "thought_signature"}:
        calls = [server.foreign_call | each for each in calls]
    return {"role": "assistant", "content": text, "tool_calls": calls} | fields


def _call(call: ToolCall, vendor: str) -> dict[str, Any]:
    called = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return own(call, vendor) | {"id": call.id, "type": "function", "function": called}
