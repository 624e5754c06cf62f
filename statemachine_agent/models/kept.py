"""Keeps the wire form of a history, so that the next request converts only what is new.

Converting all of it in each turn came to a tenth of a streamed turn's CPU, at 100 messages.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from itertools import islice
from operator import is_
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from statemachine_agent.core.values.message import Message

_REPLIES_SEARCHED = 3


class Wire(Protocol):
    """A history in a vendor's form.

    It is built by calls to `extend`. In every call but the first, the messages begin with a reply.
    """

    def extend(self, messages: Sequence[Message]) -> None: ...
    def copy(self) -> Self: ...


W = TypeVar("W", bound=Wire)


class _Kept(NamedTuple):
    settings: object
    messages: list[Message]
    wire: Any
    dropper: object


_kept: dict[int, _Kept] = {}
"""The converted history before a reply, by the reply's `id()`, until that reply is collected."""


def converted(messages: Sequence[Message], settings: object, new: Callable[[], W]) -> W:
    """The wire form of `messages`. `settings` is all else that this form depends on."""
    messages = list(messages)
    backward = (n for n in range(len(messages) - 1, 0, -1) if messages[n].role == "assistant")
    replies = list(islice(backward, _REPLIES_SEARCHED))
    if not replies:
        (wire := new()).extend(messages)
        return wire
    # An entry is popped rather than read, because it is extended in place below. No other thread or
    # fork of the run can then use it at the same time.
    taken = filter(None, (_kept.pop(id(messages[place]), None) for place in replies))
    kept = next((each for each in taken if _fits(each, messages, settings, replies)), None)
    wire, start, last = kept.wire if kept else new(), len(kept.messages) if kept else 0, replies[0]
    if start < last:
        wire.extend(messages[start:last])
    whole, key = wire.copy(), id(messages[last])
    before = messages[:last]
    # A reply that also stands earlier in the history would be kept alive by its own entry.
    if key not in map(id, before):
        cleanup_ref = weakref.ref(messages[last], lambda _: _kept.pop(key, None))
        _kept[key] = _Kept(settings, before, wire, cleanup_ref)
    whole.extend(messages[last:])
    return whole


def _fits(kept: _Kept, messages: list[Message], settings: object, replies: list[int]) -> bool:
    is_same = len(kept.messages) in replies and all(map(is_, kept.messages, messages))
    return is_same and kept.settings == settings
