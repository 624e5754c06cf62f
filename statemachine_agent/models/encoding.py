"""Turns the body of a request into JSON, and keeps the JSON of its history for the next request.

Encoding 200 kB of history afresh came to a twentieth of a streamed turn's CPU.
"""

from __future__ import annotations

import json
from functools import cached_property
from typing import Any

import msgspec

_HISTORY_FIELDS = ("messages", "input")


class Sealed(dict[str, Any]):
    """A message in a vendor's form that nobody will change again, so that its JSON can be kept."""

    @cached_property
    def as_json(self) -> msgspec.Raw:
        return msgspec.Raw(msgspec.json.encode(self, enc_hook=str))


def encoded(body: dict[str, Any]) -> bytes:
    """The body as JSON. Lone surrogates, NaN and infinities are replaced: vendors refuse them."""
    try:
        histories = {
            name: [each.as_json if type(each) is Sealed else each for each in body[name]]
            for name in _HISTORY_FIELDS
            if name in body
        }
        return msgspec.json.encode(body | histories, enc_hook=str)
    except (UnicodeError, TypeError):
        text = json.dumps(body, ensure_ascii=False, default=str).encode(errors="replace")
        return msgspec.json.encode(json.loads(text))
