"""Finds out whether Ollama has left part of a request out.

When a request exceeds its context length, Ollama drops the oldest messages, and the goal with them.
Its Chat Completions route does not report that, and has no option to prevent it. Its native route,
/api/chat, has such an option, so a doubtful request is sent there again to see if it fits.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from statemachine_agent.core.limits.estimate import estimate_tokens
from statemachine_agent.core.limits.meter import least_tokens
from statemachine_agent.core.values.model import ModelError, Reply, Request, Usage

from .connection import Connection

FINGERPRINT = "fp_ollama"
_SMALLEST_CONTEXT = 256


async def check_nothing_was_dropped(
    connection: Connection, request: Request, body: dict[str, Any], usage: Usage
) -> None:
    """Raise a `ModelError` that is an overflow, if the reply with this usage saw only a part."""
    sizes = [estimate_tokens(each) for each in request.messages]
    # Ollama drops no more messages than it must. So if the context had room for the largest message
    # on top of the tokens that were used, nothing was dropped.
    with_one_more = usage.total_tokens + max(sizes, default=0)
    if with_one_more <= _SMALLEST_CONTEXT or not usage.input_tokens:
        return
    context = await _context_length(connection, body["model"])
    if context is None:  # Its own routes are out of reach, as behind a proxy.
        text = "\n".join(each.content for each in request.messages)
        was_cut = usage.input_tokens < least_tokens(Reply(text))
    else:
        was_cut = usage.total_tokens > context or (
            with_one_more > context and await _overflows_without_truncation(connection, body)
        )
    if was_cut:
        size = f" of {context:,} tokens" if context else ""
        raise ModelError(
            f"the conversation does not fit Ollama's context length{size}, so it left the start "
            "out; raise OLLAMA_CONTEXT_LENGTH on the server, or add Summarize or HistoryWindow",
            usage=usage,
            overflow=True,
        )


async def _context_length(connection: Connection, model: str) -> int | None:
    try:
        loaded = (await connection.beside("/api/ps"))["models"]
        names = model.lower(), f"{model.lower()}:latest"
        return next((int(m["context_length"]) for m in loaded if m["name"].lower() in names), None)
    except (ModelError, LookupError, TypeError, ValueError):
        return None


async def _overflows_without_truncation(connection: Connection, body: dict[str, Any]) -> bool:
    """Send the request again with truncation off, and return whether Ollama finds it too long.

    If the request fits, it is in Ollama's cache already, so this costs only one token.
    """
    again = {
        "model": body["model"],
        "messages": list(_native_messages(body)),
        "tools": body.get("tools"),
    }
    again |= {"stream": False, "truncate": False, "options": {"num_predict": 1}}
    try:
        await connection.beside("/api/chat", again)
    except ModelError as error:
        return error.overflow
    return False


def _native_messages(body: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for message in body["messages"]:
        content = message.get("content") or ""
        parts: Any = [{"text": content}] if isinstance(content, str) else content
        functions = [each["function"] for each in message.get("tool_calls", ())]
        yield {
            "role": message["role"],
            "content": "".join(each.get("text", "") for each in parts),
            "thinking": message.get("reasoning", ""),
            "images": [p["image_url"]["url"].partition(",")[2] for p in parts if "image_url" in p],
            "tool_calls": [
                {"function": each | {"arguments": json.loads(each["arguments"])}}
                for each in functions
            ],
        }
