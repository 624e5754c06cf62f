"""An event as plain JSON data, for a log or a client."""

from __future__ import annotations

from datetime import UTC, datetime
from functools import cache
from typing import Any

import attrs
import msgspec

from .event import Event, ModelCallStarted, RunEnded
from .image import Image

_OUTCOME = ("state", "reason", "detail", "answer", "turns", "usage", "cost", "elapsed", "pending")
_SCALARS = frozenset({type(None), str, int, float, bool})


def as_data(event: Event) -> dict[str, Any]:
    head = {"time": datetime.now(UTC), "event": type(event).__name__, "run": event.run.id}
    fields = {name: _loggable(value) for name, value in _fields(event).items()}
    data: dict[str, Any] = msgspec.to_builtins(head | fields, enc_hook=repr)
    return data


def _fields(event: Event) -> dict[str, object]:
    """The event's own fields, with a request cut down to its size and a run to its outcome."""
    kind: type = type(event)
    fields = {name: getattr(event, name) for name in _logged_names(kind)}
    del fields["run"], fields["agent"]
    if isinstance(event, ModelCallStarted):
        request = event.request
        fields["request"] = {"messages": len(request.messages), "max_tokens": request.max_tokens}
    elif isinstance(event, RunEnded):
        fields |= {name: getattr(event.run, name) for name in _OUTCOME}
    return fields


@cache
def _logged_names(kind: type) -> tuple[str, ...]:
    return tuple(each.name for each in attrs.fields(kind) if each.name not in ("vendor", "story"))


def _loggable(value: object) -> object:
    """`value` as dicts and lists, without vendor fields, stories or the bytes of images."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if isinstance(value, dict):
        return {name: _loggable(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_loggable, value))
    if isinstance(value, Image):
        return repr(value)
    if attrs.has(kind):
        return {name: _loggable(getattr(value, name)) for name in _logged_names(kind)}
    return value
