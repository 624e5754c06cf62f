"""Writes each event as a line of JSON."""

from __future__ import annotations

import json
import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from statemachine_agent import (
    Event,
    Middleware,
    Observer,
    ReasoningDelta,
    Step,
    TextDelta,
    TextDiscarded,
)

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
        if isinstance(event, TextDelta | ReasoningDelta | TextDiscarded):
            return
        line = json.dumps(event.to_dict())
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
