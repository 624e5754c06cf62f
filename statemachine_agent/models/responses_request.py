"""A `Request` as a body for the Responses API."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from statemachine_agent.core.values.message import Message, ToolCall
from statemachine_agent.core.values.model import Request

from .chat_request import Items, function, result_text
from .kept import converted
from .layout import Block, fill
from .portable import EMPTY, own


def responses_body(request: Request, vendor: str) -> dict[str, Any]:
    new = partial(Items, vendor, partial(_input, vendor=vendor))
    items = converted(request.messages, vendor, new).items
    # In this API a tool is strict unless it says otherwise.
    tools = [
        {"type": "function", **function(each), "strict": each.strict} for each in request.tools
    ]
    system = {"instructions": request.system} if request.system else {}
    return {**system, "input": items, "tools": tools}


def responses_tool_choice(choice: str) -> object:
    return choice if choice in ("none", "required") else {"type": "function", "name": choice}


def _input(messages: list[Message], vendor: str) -> Iterator[Block]:
    for message in messages:
        if message.role == "assistant":
            yield from _assistant(message, vendor)
        elif message.role == "user":
            yield {"role": "user", "content": _content(message.content, message)}
        else:
            output = _content(result_text(message), message)
            yield {
                "type": "function_call_output",
                "call_id": message.tool_call_id,
                "output": output,
            }


def _content(text: str, message: Message) -> str | list[Block]:
    if not message.images:
        return text
    parts = [{"type": "input_text", "text": text}] if text.strip() else []
    images = ({"type": "input_image", "image_url": each.url} for each in message.images)
    return [*parts, *(image | {"detail": "auto"} for image in images)]


def _assistant(message: Message, vendor: str) -> list[Block]:
    items = list(_items(message, vendor))
    # The API refuses a reasoning item that no message or call follows, as in a cut-off reply.
    while items and items[-1].get("type") == "reasoning":
        items.pop()
    return items or [{"role": "assistant", "content": EMPTY}]


def _items(message: Message, vendor: str) -> Iterator[Block]:
    for part, fields in fill(own(message, vendor).get("layout", []), message):
        if part is None:
            yield fields
        elif isinstance(part, ToolCall):
            arguments = json.dumps(part.arguments, ensure_ascii=False)
            call = {"call_id": part.id, "name": part.name, "arguments": arguments}
            yield {**fields, "type": "function_call", **call}
        elif "id" in fields:
            content = [{"type": "output_text", "text": part or EMPTY, "annotations": []}]
            said = {"type": "message", "role": "assistant", "status": "completed"}
            yield {**fields, **said, "content": content}
        elif part.strip():
            yield {**fields, "role": "assistant", "content": part}
