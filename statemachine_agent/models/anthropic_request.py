"""A `Request` in the form of the Messages API."""

from __future__ import annotations

import copy
import hashlib
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any

from statemachine_agent.core.values.image import Image
from statemachine_agent.core.values.message import Message, ToolCall
from statemachine_agent.core.values.model import ModelError, Request

from .encoding import Sealed
from .image_size import longest_side
from .kept import converted
from .layout import Block, fill
from .portable import EMPTY, own, portable
from .schemas import parameters_of
from .strict import OF_ANTHROPIC, strict_parameters

THINKING = ("thinking", "redacted_thinking")
_LONGEST_SIDE = 8000
_vendor_of = attrgetter("vendor")


def tools_of(request: Request) -> list[Block]:
    tools: list[Block] = []
    for each in request.tools:
        schema = strict_parameters(each, OF_ANTHROPIC) if each.strict else parameters_of(each)
        tool = {"name": each.name, "description": each.description, "input_schema": schema}
        tools.append(tool | {"strict": True} if each.strict else tool)
    return tools


def container_of(request: Request, vendor: str) -> str | None:
    """The id of the container in which the vendor's own tools last ran, unless it has expired."""
    for message in reversed(list(filter(_vendor_of, request.messages))):
        if container := own(message, vendor).get("container"):
            now = datetime.now(UTC).isoformat()
            return container["id"] if (container.get("expires_at") or now) >= now else None
    return None


def refuse_new_oversized_image(request: Request) -> None:
    """Raise `ModelError` if the newest message is the user's and has an image that is too large.

    If such an image is in a tool's result or an earlier message, the model gets a note instead.
    """
    newest = request.messages[-1] if request.messages else Message("user")
    for image in newest.images if newest.role == "user" else ():
        if problem := _why_too_large(image):
            raise ModelError(f"{problem}; scale it down")


def _why_too_large(image: Image) -> str | None:
    if (side := longest_side(image.data)) <= _LONGEST_SIDE:
        return None
    return f"an image has a side of {side:,} pixels, and the limit is {_LONGEST_SIDE:,}"


class Transcript:
    """The `messages` of a request.

    Signed thinking is bound to the system prompt, the tools and the messages before it, and is
    refused once any of those has changed. The vendor's remedy is to leave it out. So each reply
    keeps a fingerprint of its request, and its thinking is sent only after that same prefix.
    """

    def __init__(self, preamble: object, vendor: str, thinking: bool, unpaired: set[str]) -> None:
        self.messages: list[dict[str, Any]] = []
        self._hash, self._unhashed = hashlib.sha256(), [preamble]
        self._vendor, self._thinking, self._unpaired = vendor, thinking, unpaired
        self._taken: set[str] = set()

    @staticmethod
    def of(preamble: object, request: Request, vendor: str, thinking: bool = True) -> Transcript:
        settings = preamble, vendor, thinking, _unpaired_server_ids(request.messages, vendor)
        whole = converted(request.messages, settings, lambda: Transcript(*settings))
        last = whole.messages[-1]
        text = last["content"][-1].get("text", "") if last["role"] == "assistant" else ""
        # The API refuses trailing whitespace only in an assistant's message that ends the request.
        # Later requests send this text unstripped, so the fingerprint must differ from theirs.
        if text != text.rstrip():
            last["content"][-1] = last["content"][-1] | {"text": text.rstrip()}
            whole._unhashed.append("stripped")  # noqa: SLF001
        return whole

    def copy(self) -> Transcript:
        twin, last = copy.copy(self), self.messages[-1]
        twin.messages = [*self.messages[:-1], last | {"content": list(last["content"])}]
        vars(twin).update(
            _hash=self._hash.copy(), _unhashed=[*self._unhashed], _taken={*self._taken}
        )
        return twin

    def extend(self, messages: Sequence[Message]) -> None:
        vendor, thinking, unpaired = self._vendor, self._thinking, self._unpaired
        history = portable(messages, vendor, self._taken, is_start=not self.messages)
        for message in history:
            if message.role != "assistant":
                self._add(
                    "user",
                    [_result(message)] if message.role == "tool" else _text_and_images(message),
                )
                continue
            kept = own(message, vendor)
            valid = thinking and "prefix" in kept and kept["prefix"] == self.fingerprint()
            blocks = [
                block
                for block in _blocks(kept.get("layout", []), message)
                if (valid or block["type"] not in THINKING) and _server_id(block) not in unpaired
            ]
            if not blocks or blocks[-1]["type"] in THINKING:
                blocks.append({"type": "text", "text": EMPTY})
            self._add("assistant", blocks)

    def _add(self, role: str, blocks: list[Block]) -> None:
        self._unhashed.append((role, blocks))
        if not self.messages or self.messages[-1]["role"] != role:
            # Only the last message can still gain blocks.
            self.messages[-1:] = map(Sealed, self.messages[-1:])
            self.messages.append({"role": role, "content": []})
        self.messages[-1]["content"] += blocks

    def fingerprint(self) -> str:
        """Return a hash of the system prompt, the tools and the messages added so far."""
        for each in self._unhashed:
            self._hash.update(json.dumps(each, default=str).encode())
        self._unhashed = []
        return self._hash.hexdigest()[:16]

    def can_think(self) -> bool:
        """Return whether the API allows thinking in the next reply.

        To the API, a whole tool loop is one assistant turn. Thinking is allowed if the next reply
        starts a turn, or if the turn under way began with thinking.
        """
        opening = None
        for message in reversed(self.messages):
            kind = message["content"][0]["type"]
            if message["role"] == "assistant":
                opening = kind
            elif kind != "tool_result":
                break
        return opening is None or opening in THINKING


def _text_and_images(message: Message) -> list[Block]:
    blocks: list[Block] = [{"type": "text", "text": message.content}]
    for image in message.images:
        if problem := _why_too_large(image):
            blocks.append({"type": "text", "text": f"[Not shown: {problem}.]"})
            continue
        source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
        blocks.append({"type": "image", "source": source})
    return blocks if message.content.strip() else blocks[1:]


def _result(message: Message) -> Block:
    content = _text_and_images(message) if message.images else message.content
    block: Block = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": content}
    # The API accepts only text in an error result.
    if message.is_error:
        block |= {"is_error": True, "content": message.content.strip() or EMPTY}
    return block


def _blocks(layout: list[Block], message: Message) -> Iterator[Block]:
    """Yield the content blocks of an assistant's message, in their original order."""
    for part, fields in fill(layout, message):
        if part is None:
            yield fields
        elif isinstance(part, ToolCall):
            call = {"id": part.id, "name": part.name, "input": part.arguments}
            yield {**fields, "type": "tool_use", **call}
        elif part.strip():
            yield {**fields, "type": "text", "text": part}


def _server_id(block: Block) -> str | None:
    """Return the id in a call to one of the vendor's own tools, or in its result."""
    return block.get("id") if block["type"].endswith("_tool_use") else block.get("tool_use_id")


def _unpaired_server_ids(history: Sequence[Message], vendor: str) -> set[str]:
    """Return the ids of the vendor's own tool calls that lack a result, and the reverse.

    A call in the last reply of the history is not included, because the server can still supply its
    result when the model goes on.
    """
    calls: set[str] = set()
    results: set[str] = set()
    waiting: set[str] = set()
    last = next((each for each in reversed(history) if each.role != "tool"), None)
    # A user's message is put after a last reply that made no call, unless the server paused it.
    goes_on = last and (last.tool_calls or "paused" in own(last, vendor))
    for message in filter(_vendor_of, history):
        for mark in own(message, vendor).get("layout", ()):
            if "type" in mark["fields"] and (found := _server_id(mark["fields"])):
                (results if "tool_use_id" in mark["fields"] else calls).add(found)
                waiting |= {found} if goes_on and message is last else set()
    return (calls - results - waiting) | (results - calls)
