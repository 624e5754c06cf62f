"""Makes any history fit the rules that all vendors share.

The history may have been written by another adapter, a misbehaving model or a middleware. Each
repair depends only on what came before it, so a longer history keeps the same prefix, as prompt
caches and signed thinking need.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from statemachine_agent.core.functions.tool import portable_name
from statemachine_agent.core.values.message import Message, ToolCall

EMPTY = "(empty)"
_GO_ON = Message("user", "Continue.")

is_portable_id = re.compile(r"[A-Za-z0-9_-]{1,40}").fullmatch


def own(value: Message | ToolCall, vendor: str) -> dict[str, Any]:
    """Return the fields that the server `vendor` wrote. They are sent back to that server alone."""
    fields: dict[str, Any] = value.vendor.get(vendor, {}) if value.vendor else {}
    return fields


def portable(
    messages: Iterable[Message], vendor: str, taken: set[str], is_start: bool, id_pattern: str = ""
) -> list[Message]:
    """Return a part of a history, repaired so that any vendor accepts it.

    A history does not start or end with a reply, unless the server paused that last reply. No
    user's message or result is empty. Each call has a valid name, and is followed by its result.
    Its id is not among those `taken` by the parts before, and is added to them.
    """
    result: list[Message] = []
    for message, results in _with_results(messages):
        if message.role != "assistant":
            result.append(_never_empty(message))
            continue
        if (result or is_start) and _needs_prompt(result, vendor):
            result.append(_GO_ON)
        calls = [_call(call, taken, vendor, id_pattern) for call in message.tool_calls]
        same = all(new is old for new, old in zip(calls, message.tool_calls, strict=True))
        result.append(message if same else message.replace(tool_calls=calls))
        for call, answer in zip(calls, results, strict=True):
            answer = answer or call.result("The result is not available.", is_error=True)
            moved = answer.tool_call_id != call.id
            result.append(_never_empty(answer.replace(tool_call_id=call.id) if moved else answer))
    return [*result, _GO_ON] if _needs_prompt(result, vendor) else result


def _with_results(messages: Iterable[Message]) -> Iterator[tuple[Message, list[Message | None]]]:
    """Pair each assistant's message with the results of its calls, with `None` for a missing one.

    A result that matches no call becomes a user's message. The list beside a user's message has no
    meaning.
    """
    entries: list[tuple[Message, list[Message | None]]] = []
    unanswered: dict[str | None, list[int]] = {}
    results: list[Message | None] = []
    for message in messages:
        if message.role == "assistant":
            unanswered, results = {}, [None] * len(message.tool_calls)
            for place, call in enumerate(message.tool_calls):
                unanswered.setdefault(call.id, []).append(place)
        if message.role != "tool":
            entries.append((message, results))
        elif places := unanswered.get(message.tool_call_id):
            results[places.pop(0)] = message
        else:
            text = f"The result of an earlier call: {message.content}"
            entries.append((Message("user", text, images=message.images), []))
    return iter(entries)


def _needs_prompt(before: list[Message], vendor: str) -> bool:
    """Return whether a user's message must be inserted before the model speaks next.

    The model may not speak first, and may speak twice in a row only if its own server paused it.
    """
    return not before or (
        before[-1].role == "assistant" and "paused" not in own(before[-1], vendor)
    )


def _never_empty(message: Message) -> Message:
    return message if message.content.strip() or message.images else message.replace(content=EMPTY)


def _call(call: ToolCall, taken: set[str], vendor: str, id_pattern: str) -> ToolCall:
    """Return the call with a valid id, name and arguments, and add that id to `taken`."""
    call_id = call.id
    fits = re.fullmatch(id_pattern, call_id) if id_pattern else is_portable_id(call_id)
    usable = fits or call_id == own(call, vendor).get("id")
    while call_id in taken or not usable:
        seed = f"{len(taken)} {call_id}".encode(errors="replace")
        call_id, usable = hashlib.sha256(seed).hexdigest()[:9], True
    taken.add(call_id)
    name = portable_name(str(call.name))
    if (call_id, name) == (call.id, call.name) and isinstance(call.arguments, dict):
        return call
    # Servers that parse the history refuse arguments that are no JSON object.
    arguments = call.arguments if isinstance(call.arguments, dict) else {"invalid": call.arguments}
    return call.replace(id=call_id, name=name, arguments=arguments)
