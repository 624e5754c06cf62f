"""What has arrived of a reply, so that a call which never returns is still charged for it."""

from __future__ import annotations

import re
from contextvars import ContextVar
from typing import Protocol

from msgspec import Struct, field

from ..values.model import Reply, Usage
from .estimate import estimate_reply

_MOST_CHARACTERS_A_TOKEN = 10
"""More than any tokenizer averages over a whole reply. English is about four."""

_DENSE, _DENSE_WEIGHT = "[\u2e80-\ud7af]", 4
"""Chinese, Japanese and Korean have under two characters a token, so each counts as several.

The pattern is compiled on first use, because its wide range takes milliseconds.
"""

_LONG_PIECE = 100_000
# A table for `bytes.translate`: whitespace becomes a space, the first byte of a dense character
# becomes "#", and all else is "a".
_BYTE_CLASSES = bytes(
    ord(" " if bytes([b]).isspace() else "#" if 0xE3 <= b <= 0xEC else "a") for b in range(256)
)


class Written:
    """Counts the pieces of a reply as they come, and gives the fewest tokens that they can be."""

    def __init__(self) -> None:
        self.pieces = 0
        self._words = self.characters = 0
        self._is_in_a_word = False

    def add(self, piece: str) -> None:
        if len(piece) > _LONG_PIECE:
            self._add_long(piece)
        elif piece:
            goes_on_with_a_word = self._is_in_a_word and not piece[0].isspace()
            self._words += len(piece.split()) - goes_on_with_a_word
            self._is_in_a_word = not piece[-1].isspace()
            self.characters += len(piece)
            if not piece.isascii():
                self.characters += (_DENSE_WEIGHT - 1) * len(re.findall(_DENSE, piece))
            self.pieces += 1

    def _add_long(self, piece: str) -> None:
        """Count by bytes. That misses a few words, and builds no list of millions of them."""
        classes = piece.encode(errors="replace").translate(_BYTE_CLASSES)
        self._words += classes.count(b" a")
        self._is_in_a_word = not piece[-1].isspace()
        self.characters += len(piece) + (_DENSE_WEIGHT - 1) * classes.count(b"#")
        self.pieces += 1

    @property
    def least_tokens(self) -> int:
        return max(self._words, self.characters // _MOST_CHARACTERS_A_TOKEN)


def least_tokens(reply: Reply) -> int:
    written = Written()
    for text in (reply.text, *(str(call.arguments) for call in reply.tool_calls)):
        written.add(text)
    return written.least_tokens


class ResponseReader(Protocol):
    """What an adapter reads a response with."""

    @property
    def passed_cap(self) -> bool:
        """Whether the server has sent more tokens, or more pieces, than the request allowed."""

    def billed(self) -> Usage | None:
        """The usage so far: what the server has reported, and an estimate of the rest."""


class Meter(Struct):
    """Follows one attempt. An adapter gives it a `source`; any other model's text is counted."""

    source: ResponseReader | None = None
    text: list[str] = field(default_factory=list)
    """The pieces that the model has passed to `Request.on_text`."""

    def reading(self) -> Usage | None:
        """The usage so far; or None, if nothing has arrived."""
        if self.source:
            return self.source.billed()
        if not self.text:
            return None
        guess = max(len(self.text), estimate_reply(Reply("".join(self.text))))
        return Usage(0, guess, estimated_tokens=guess)

    def passed_cap(self, cap: int, reply: Reply | None = None) -> bool:
        """Whether more than `cap` tokens have arrived, in `reply` if there is one."""
        if self.source:
            return self.source.passed_cap
        return least_tokens(reply or Reply("".join(self.text))) > cap


current_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)
"""The meter of the attempt under way. It reaches an adapter through any model that wraps it."""
