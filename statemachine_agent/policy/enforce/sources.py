"""The texts that `From` may find a value in, indexed so that a search does not grow with them."""

from __future__ import annotations

import json
import re
import threading
import unicodedata
from collections.abc import Container, Iterator
from typing import Any

from ..language.functions import decoded

_PIECE = re.compile(r"[^\W_]+")
_JOINERS = ".@+/:-"


class Source:
    """What the user wrote, or what one tool returned. Any thread may search it."""

    def __init__(self, is_results: bool) -> None:
        self._is_results, self._lock = is_results, threading.Lock()
        self._added: list[tuple[str, Any]] = []
        self._read: list[tuple[str, str]] = []
        """Each indexed text, with its call's arguments. A word that is in both was only echoed."""
        self._with_piece: dict[str, list[tuple[str, str]]] = {}

    def add(self, text: str, arguments: Any = None) -> None:
        self._added.append((text, arguments))

    def has(self, word: str) -> bool:
        with self._lock:
            self._index()
            lists = (self._with_piece.get(piece, []) for piece in _PIECE.findall(word))
            return any(
                _has_word(text, word, _JOINERS) and not _has_word(given, word.casefold(), "")
                for text, given in reversed(min(lists, key=len, default=self._read))
            )

    def _index(self) -> None:
        for text, arguments in self._added[len(self._read) :]:
            # JSON is decoded, or the "n" of an escaped newline would join the word after it.
            if self._is_results and isinstance(value := decoded(text), dict | list):
                text = "\n".join(words_in(value, ()))
            entry = text, "\n".join(words_in(arguments, ())).casefold()
            self._read.append(entry)
            for piece in set(_PIECE.findall(text)):
                self._with_piece.setdefault(piece, []).append(entry)


def words_in(value: Any, fields: Container[str] | None) -> Iterator[str]:
    """The text of each item of a JSON value, at any depth.

    A dict's keys are data too, apart from those in `fields`. If `fields` is None, no key is.
    """
    waiting = [value]
    while waiting:
        each = waiting.pop()
        if isinstance(each, dict):
            waiting += [
                *each.values(),
                *(k for k in each if fields is not None and k not in fields),
            ]
        elif isinstance(each, list | tuple):
            waiting += each
        elif isinstance(each, float) and each.is_integer():
            yield str(int(each))
        elif each is not None:
            yield each if isinstance(each, str) else json.dumps(each, default=str)


def _has_word(text: str, word: str, joiners: str) -> bool:
    """Whether `text` has `word` as a whole. "ann" is no whole word of "joann" or "ann.lee"."""
    start = text.find(word) if word.strip() else -1
    while start >= 0:
        end = start + len(word)
        before, after = text[max(0, start - 2) : start][::-1], text[end : end + 2]
        if not _goes_on(before, joiners) and not _goes_on(after, joiners):
            return True
        start = text.find(word, start + 1)
    return False


def _goes_on(outward: str, joiners: str) -> bool:
    """Whether these characters, read away from a word, make it part of a longer one."""
    nearest = outward[1:] if outward and outward[0] in joiners else outward[:1]
    return bool(nearest) and (nearest.isalnum() or unicodedata.category(nearest)[0] == "M")
