"""The texts that `From` may find a value in, indexed so that a search does not grow with them."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Container, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from statemachine_agent.middleware.context.shorten import CUT_NOTE

from ..language.functions import decoded
from .words import as_number, has_word, numbers_in, pieces_of

_PART_OF_A_WORD = re.compile(r"[\w.,@+/:%'-]*")


class _Entry(NamedTuple):
    text: str
    given: str
    """The arguments of the call that returned it. A word that is in both was only echoed."""


class Source:
    """What the user wrote, or what one tool returned. Any thread may search it."""

    def __init__(self, is_results: bool) -> None:
        self._is_results, self._lock = is_results, threading.Lock()
        self._added: list[tuple[str, Any]] = []
        self._indexes: dict[int, _Index] = {}
        """One for each function that normalises the texts, by its `id`."""

    def add(self, text: str, arguments: Any = None, is_cut: bool = False) -> None:
        self._added.append((_without_broken_words(text) if is_cut else text, arguments))

    def has(self, word: str, key: Callable[[str], str] | None = None) -> bool:
        with self._lock:
            index, normal = self._indexes.setdefault(id(key), _Index()), key or str
            for text, arguments in self._added[len(index.entries) :]:
                # JSON is decoded, or the "n" of an escaped newline would join the word after it.
                is_json = self._is_results and isinstance(value := decoded(text), dict | list)
                texts = words_in(value, ()) if is_json else [text]
                given = "\n".join(map(normal, words_in(arguments, ())))
                index.add(_Entry("\n".join(map(normal, texts)), given.casefold()))
            return index.has(normal(word))


class _Index:
    def __init__(self) -> None:
        self.entries: list[_Entry] = []
        self._with_piece: dict[str, list[_Entry]] = {}
        self._numbers: set[Decimal] = set()

    def add(self, entry: _Entry) -> None:
        self.entries.append(entry)
        self._numbers |= numbers_in(entry.text) - numbers_in(entry.given, is_strict=False)
        for piece in set(pieces_of(entry.text)):
            self._with_piece.setdefault(piece, []).append(entry)

    def has(self, word: str) -> bool:
        if as_number(word) in self._numbers:
            return True
        lists = (self._with_piece.get(piece, []) for piece in pieces_of(word))
        return any(
            has_word(text, word) and not _is_echo(word, given)
            for text, given in reversed(min(lists, key=len, default=self.entries))
        )


def _is_echo(word: str, given: str) -> bool:
    is_given = has_word(given, word.casefold(), is_strict=False)
    return is_given or as_number(word) in numbers_in(given, is_strict=False)


def _without_broken_words(text: str) -> str:
    """A cut result without the note on the cut, and without the two words that it went through."""
    head, *rest = CUT_NOTE.split(text)
    head = _PART_OF_A_WORD.sub("", head[::-1], count=1)[::-1]
    return f"{head}\n{_PART_OF_A_WORD.sub('', rest[-1], count=1)}" if rest else ""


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
