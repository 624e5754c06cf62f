"""A `Request` as a Chat Completions body."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from statemachine_agent.core.values.image import Image
from statemachine_agent.core.values.message import Message, ToolCall
from statemachine_agent.core.values.model import Request, ToolSchema

from .encoding import Sealed
from .kept import converted
from .portable import EMPTY, own, portable
from .schemas import parameters_of
from .servers import Server
from .strict import OF_OPENAI, strict_parameters


class Items:
    """A history as the flat list that both of OpenAI's APIs take."""

    def __init__(
        self, vendor: str, convert: Callable[[list[Message]], Iterable[Any]], id_pattern: str = ""
    ) -> None:
        self._vendor, self._convert, self._id_pattern = vendor, convert, id_pattern
        self.items: list[Any] = []
        self._taken: set[str] = set()

    def extend(self, messages: Sequence[Message]) -> None:
        repaired = portable(messages, self._vendor, self._taken, not self.items, self._id_pattern)
        self.items += map(Sealed, self._convert(repaired))

    def copy(self) -> Items:
        twin = copy.copy(self)
        vars(twin).update(items=list(self.items), _taken=set(self._taken))
        return twin


def chat_body(request: Request, vendor: str, server: Server) -> dict[str, Any]:
    system = [{"role": "system", "content": request.system}] if request.system else []
    convert = partial(_messages, vendor=vendor, server=server)
    new = partial(Items, vendor, convert, server.id_pattern)
    history = converted(request.messages, (vendor, server), new)
    return {
        "messages": [*system, *history.items],
        "tools": [{"type": "function", "function": function(each)} for each in request.tools],
    }


def function(tool: ToolSchema) -> dict[str, Any]:
    """Describe a tool in the form that both of OpenAI's APIs take."""
    parameters = strict_parameters(tool, OF_OPENAI) if tool.strict else parameters_of(tool)
    described = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return described | {"strict": True} if tool.strict else described


def chat_tool_choice(choice: str) -> object:
    is_name = choice not in ("none", "required")
    return {"type": "function", "function": {"name": choice}} if is_name else choice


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
    if thought := fields.pop("thinking_chunk", None):  # Mistral's goes first in the content.
        fields["content"] = [thought, *([{"type": "text", "text": text}] if text else [])]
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
