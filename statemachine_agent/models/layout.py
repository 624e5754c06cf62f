"""Where a reply's text and calls stood among its vendor's own blocks.

A layout holds the vendor's blocks as they came, and a mark in place of each text and call. The
marks are filled from the message, so that an edit to it, such as a redaction, is what gets sent.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from statemachine_agent.core.values.message import Message, ToolCall

Block = dict[str, Any]


def text_mark(text: str, fields: Block) -> Block:
    return {"text": len(text), "fields": fields}


def call_mark(fields: Block) -> Block:
    return {"call": True, "fields": fields}


def own_mark(fields: Block) -> Block:
    """Return the layout entry for a vendor's own block, such as thinking, which is kept whole."""
    return {"fields": fields}


def fill(layout: list[Block], message: Message) -> Iterator[tuple[str | ToolCall | None, Block]]:
    """Yield the parts of `message` in the layout's order, each with the vendor's fields for it.

    A part is text, a call, or `None` for a vendor's own block. If the text's length has changed,
    all of it goes in the place of the first text. Whatever has no mark is yielded as well.
    """
    lengths = [mark["text"] for mark in layout if "text" in mark]
    text, calls = message.content, list(message.tool_calls)
    edited = sum(lengths) != len(text)
    for mark in layout:
        if "text" in mark:
            end = len(text) if edited else mark["text"]
            yield text[:end], mark["fields"]
            text = text[end:]
        elif "call" not in mark:
            yield None, mark["fields"]
        elif calls:
            if text and not lengths:
                yield text, {}
                text = ""
            yield calls.pop(0), mark["fields"]
    if text:
        yield text, {}
    yield from ((call, {}) for call in calls)
