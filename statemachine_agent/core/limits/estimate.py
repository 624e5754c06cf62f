"""A cautious guess at token counts, for when the model does not give them.

It is meant to come out too high. benchmarks/estimate.py compares it with real tokenizers.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import NamedTuple
from zlib import crc32

import msgspec

from ..values.log import Log
from ..values.message import Message, ToolCall
from ..values.model import Reply, Request, ToolSchema
from ..values.run import Gauge

# The tokens that chat templates add around a request, a list of tools, a message and a call.
_REQUEST, _TOOLS, _MESSAGE, _CALL = 16, 48, 8, 16
# A full-size image at the vendors' usual settings costs fewer tokens than this.
_IMAGE = 5000

_COMMON_LETTERS = b"abcdefghilmnoprstuwy"
# A table for `bytes.translate`: a common letter becomes "a", a space stays, and all else is "#".
_BYTE_CLASSES = bytes(
    ord("a" if b in _COMMON_LETTERS else " " if b == 32 else "#") for b in range(256)
)


def _estimate_text(text: str) -> int:
    """A count of tokens that real tokenizers rarely exceed.

    Only words of common lower-case letters compress dependably, and a very long run of them is
    probably not a word. Every other byte counts as one token, which is the most that digits, code
    and Chinese cost.
    """
    return _estimate_bytes(text.encode("utf-8", "replace"))


def _estimate_bytes(data: bytes) -> int:
    classes = data.translate(_BYTE_CLASSES)
    if 97 not in classes:  # 97 is "a", so the text has no common letter.
        return len(classes)
    letters, spaced = classes.count(b"a"), classes.count(b" a")
    joined = classes.count(b"#a") + classes.startswith(b"a")
    # In eighths of a token: each common letter costs 2. A word costs 6 more if it follows a space,
    # which is then free, or 7 more if it does not. Every eight letters in a row cost another 8.
    eighths = 2 * letters + 6 * spaced + 7 * joined + 8 * classes.count(b"aaaaaaaa")
    return len(classes) - letters - spaced + (eighths + 7) // 8


def _estimate_json(value: object) -> int:
    try:
        return _estimate_bytes(msgspec.json.encode(value))
    except (TypeError, UnicodeError):
        return _estimate_text(json.dumps(value, default=str))


def _estimate_body(text: str, calls: Iterable[ToolCall], vendor: object) -> int:
    tokens = _estimate_text(text) if text else 0
    for call in calls:
        tokens += _CALL + _estimate_json((call.name, call.arguments, call.vendor or 0))
    return tokens + (_estimate_json(vendor) if vendor else 0)


def estimate_tokens(message: Message) -> int:
    """Estimate a message's tokens without a tokenizer, as budgets and windows do.

    Args:
        message: The message. Its text, calls, images and vendor data all count.

    Returns:
        A count that is meant to be too high: about twice the real one, for English.
    """
    body = _estimate_body(message.content, message.tool_calls, message.vendor)
    return _MESSAGE + body + _IMAGE * len(message.images)


def estimate_reply(reply: Reply) -> int:
    return max(1, _estimate_body(reply.text, reply.tool_calls, reply.vendor))


class Preamble(NamedTuple):
    """A system prompt and tools, measured once because most requests of a run share them."""

    system: str
    tools: tuple[ToolSchema, ...]
    tokens: int
    checksum: int


def preamble_of(system: str, tools: tuple[ToolSchema, ...]) -> Preamble:
    sent = (
        {"name": t.name, "description": t.description, "parameters": t.parameters} for t in tools
    )
    tokens = _TOOLS + sum(_CALL + _estimate_json(tool) for tool in sent) if tools else 0
    text = "\0".join([system, *(tool.name for tool in tools)]).encode(errors="replace")
    return Preamble(system, tools, _REQUEST + _estimate_text(system) + tokens, crc32(text))


def forecast(request: Request, history: Log[Message], last: Gauge, fixed: int = 0) -> Gauge:
    """Predict a request's input tokens: the last call's real count, plus an estimate of the rest.

    `last` is the gauge of the last call to the same model, and `fixed` the preamble's tokens if
    they are known. The result has the prediction as its `input_tokens`.
    """
    messages, known = request.messages, last.messages
    fixed = fixed or preamble_of(request.system, request.tools).tokens
    is_whole = messages is history or history.starts_with(messages)
    count = len(messages)
    if 0 < known <= count and (
        is_whole or (known <= len(history) and messages.starts_with(history[:known]))
    ):
        new = list(map(estimate_tokens, messages.since(known)))
        added = sum(new)
        estimate = last.estimate - last.preamble + fixed + added
        tokens = last.input_tokens + added + (fixed if fixed != last.preamble else 0)
        # The first new message is the last reply. Use its billed size if that is above the
        # estimate, as it can be with hidden reasoning.
        if new and last.output_tokens > new[0]:
            tokens += last.output_tokens - new[0]
    else:
        # The request does not extend the last one, so estimate all of it. If the last estimate was
        # too low, add that shortfall.
        estimate = fixed + sum(map(estimate_tokens, messages))
        tokens = estimate + max(0, last.input_tokens - last.estimate)
    return Gauge(count if is_whole else 0, fixed, estimate, tokens)
