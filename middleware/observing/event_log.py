"""Writes each event as a line of JSON."""

from __future__ import annotations

import json
import os
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import partial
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
        line = json.dumps(msgspec.to_builtins(_plain(head | _fields(event)), enc_hook=repr))
        try:
            log = os.open(file, _APPEND, 0o666)
        except FileNotFoundError:
            file.parent.mkdir(parents=True, exist_ok=True)
            log = os.open(file, _APPEND, 0o666)
        # One unbuffered append, so that the lines of several processes do not mix.
        with open(log, "wb", buffering=0) as lines:
            lines.write(f"{line}\n".encode())


def _fields(event: Event) -> dict[str, object]:
    """The event's own fields, with a request cut down to its size and a run to its outcome."""
    fields = attrs.asdict(event, recurse=False)
    del fields["run"], fields["agent"]
    if isinstance(event, ModelCallStarted):
        request = event.request
        fields["request"] = {"messages": len(request.messages), "max_tokens": request.max_tokens}
    elif isinstance(event, RunEnded):
        fields |= {name: getattr(event.run, name) for name in _OUTCOME}
    return fields


def _plain(value: object) -> object:
    """`value` as dicts and lists, without vendor fields, stories or the bytes of images."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Image):
        return repr(value)
    if attrs.has(type(value)):
        fields = attrs.asdict(value, recurse=False)  # type: ignore[arg-type]
        return {
            name: _plain(each) for name, each in fields.items() if name not in ("vendor", "story")
        }
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
