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

# What chat templates add around a request, a list of tools, a message and a call.
_REQUEST, _TOOLS, _MESSAGE, _CALL = 16, 48, 8, 16
# A full-size image at the vendors' usual settings costs less than this.
_IMAGE = 5000

_COMMON_LETTERS = b"abcdefghilmnoprstuwy"
_SHAPES = bytes(ord("a" if b in _COMMON_LETTERS else " " if b == 32 else "#") for b in range(256))


def _estimate_text(text: str) -> int:
    """A count of tokens that real tokenizers rarely exceed.

    Only words of common lower-case letters compress dependably, and a very long one is likely
    no word. Every other byte is taken as a token: what digits, code and Chinese cost at worst.
    """
    return _estimate_bytes(text.encode("utf-8", "replace"))


def _estimate_bytes(data: bytes) -> int:
    shape = data.translate(_SHAPES)
    if 97 not in shape:  # No "a".
        return len(shape)
    letters, spaced = shape.count(b"a"), shape.count(b" a")
    joined = shape.count(b"#a") + shape.startswith(b"a")
    eighths = 2 * letters + 6 * spaced + 7 * joined + 8 * shape.count(b"aaaaaaaa")
    return len(shape) - letters - spaced + (eighths + 7) // 8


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
    """A cautious guess at a message's tokens: about twice the real count, for English."""
    body = _estimate_body(message.content, message.tool_calls, message.vendor)
    return _MESSAGE + body + _IMAGE * len(message.images)


def estimate_reply(reply: Reply) -> int:
    return max(1, _estimate_body(reply.text, reply.tool_calls, reply.vendor))


class Preamble(NamedTuple):
    """The system prompt and the tools, which are mostly the same objects in every request."""

    system: str
    tools: tuple[ToolSchema, ...]
    """Held, so that their id in the cache's key cannot pass to other tools."""
    tokens: int
    checksum: int


# By the identity of the tools, since schemas hold dicts and cannot be hashed.
_preambles: dict[tuple[str, int], Preamble] = {}


def preamble(request: Request) -> Preamble:
    system, tools = request.system, request.tools
    if (known := _preambles.get((system, id(tools)))) is None:
        if len(_preambles) >= 256:
            _preambles.clear()
        tokens = _TOOLS + sum(_CALL + _estimate_json(tool) for tool in tools) if tools else 0
        text = "\0".join([system, *(tool.name for tool in tools)]).encode(errors="replace")
        known = Preamble(system, tools, _REQUEST + _estimate_text(system) + tokens, crc32(text))
        _preambles[system, id(tools)] = known
    return known


def forecast(request: Request, history: Log[Message], last: Gauge) -> Gauge:
    """What `request` will cost: the last call's real size, plus an estimate of what is new.

    The result is the gauge to keep for the next forecast, once the real counts are put in.
    """
    messages, fixed, known = request.messages, preamble(request).tokens, last.messages
    is_whole = messages is history or history.starts_with(messages)
    count = len(messages)
    if 0 < known <= count and (
        is_whole or (known <= len(history) and messages.starts_with(history[:known]))
    ):
        new = list(map(estimate_tokens, messages.since(known)))
        added = sum(new)
        estimate = last.estimate - last.preamble + fixed + added
        tokens = last.input_tokens + added + (fixed if fixed != last.preamble else 0)
        # The last reply is among the new messages, and may have been longer than it looks.
        if new and last.output_tokens > new[0]:
            tokens += last.output_tokens - new[0]
    else:
        # No real count covers these messages. Keep whatever the estimate fell short by.
        estimate = fixed + sum(map(estimate_tokens, messages))
        tokens = estimate + max(0, last.input_tokens - last.estimate)
    return Gauge(count if is_whole else 0, fixed, estimate, tokens)
