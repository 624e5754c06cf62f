"""Writes each event as a line of JSON."""

from __future__ import annotations

import json
import os
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

import attrs
import msgspec

from statemachine_agent import (
    Event,
    Image,
    Middleware,
    ModelCallStarted,
    Observer,
    RunEnded,
    Step,
    TextDelta,
    TextDiscarded,
)

_OUTCOME = ("state", "reason", "detail", "answer", "turns", "usage", "cost", "elapsed", "pending")
_SCALARS = frozenset({type(None), str, int, float, bool})
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


class EventLog(Middleware):
    """Appends each event of a run, and of its sub-agents, to a JSON Lines file.

    The log holds what was said and done. It leaves out streamed pieces of text and vendor fields,
    and has only the size of a request or an image. A failed write stops the run with its `OSError`.

    Args:
        path: The file, in which `{id}` stands for the run's id. Missing directories are created.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(path)

    def attend(self, step: Step) -> nullcontext[Observer]:
        return nullcontext(partial(self._append, Path(self.path.replace("{id}", step.run.id))))

    def _append(self, file: Path, event: Event) -> None:
        if isinstance(event, TextDelta | TextDiscarded):
            return
        head = {"time": datetime.now(UTC), "event": type(event).__name__, "run": event.run.id}
        fields = {name: _plain(value) for name, value in _fields(event).items()}
        line = json.dumps(msgspec.to_builtins(head | fields, enc_hook=repr))
        try:
            log = os.open(file, _APPEND, 0o666)
        except FileNotFoundError:
            file.parent.mkdir(parents=True, exist_ok=True)
            log = os.open(file, _APPEND, 0o666)
        # One unbuffered append, so that the lines of several processes do not mix.
        try:
            os.write(log, f"{line}\n".encode())
        finally:
            os.close(log)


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


def _plain(value: object) -> object:
    """`value` as dicts and lists, without vendor fields, stories or the bytes of images."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Image):
        return repr(value)
    if attrs.has(kind):
        return {name: _plain(getattr(value, name)) for name in _logged_names(kind)}
    return value
