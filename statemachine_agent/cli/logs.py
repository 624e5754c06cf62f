"""Finds the transcripts in a file or a store, for `audit`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from statemachine_agent import Run
from statemachine_agent.core.values.saved import FORMAT
from statemachine_agent.stores import Store, StoreError
from statemachine_agent.stores.address import open_store

_SQLITE = b"SQLite format 3\0"


class Transcript(NamedTuple):
    where: str
    read: Callable[[], Run | list[Any]]
    """Raises `ValueError` or `OSError` if it cannot be read."""
    start: int = 0
    """The index of the first message to audit. Earlier ones are audited with their own runs."""


def in_store(address: str) -> Iterator[Transcript]:
    store = open_store(address, create=False)
    for summary in reversed(store.runs()):
        yield _saved(store, summary["id"], is_continued=summary["conversation"] is not None)


def _saved(store: Store, run_id: str, is_continued: bool) -> Transcript:
    try:
        run = store.load(run_id)
    except StoreError as error:
        return Transcript(f"run {run_id}", partial(_unreadable, str(error)))
    return Transcript(f"run {run_id}", lambda: run, run.goal_index * is_continued)


def in_file(file: Path) -> Iterator[Transcript]:
    """The file is a SQLite store, one JSON value, or a transcript or a message on each line."""
    try:
        data = file.read_bytes()
        if data.startswith(_SQLITE):
            return (yield from in_store(str(file)))
        text = data.decode(json.detect_encoding(data), "surrogateescape")
    except (OSError, ValueError) as error:
        yield Transcript(
            str(file), partial(_unreadable, getattr(error, "strerror", None) or str(error))
        )
        return
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if len(lines) < 2 or _is_json(text) or not any(_is_whole(line) for _, line in lines):
        yield from _in_text(str(file), text)
    elif all(_is_message(json.loads(line)) for _, line in lines if _is_whole(line)):
        yield from _in_text(str(file), f"[{','.join(line for _, line in lines)}]")
    else:
        for number, line in lines:
            yield from _in_text(f"{file}, line {number}", line)


def _in_text(where: str, text: str) -> Iterator[Transcript]:
    """One JSON value, which is a transcript or a list of them."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        yield Transcript(where, partial(_unreadable, f"it is not JSON: {error}"))
        return
    if isinstance(value, list) and value and all(map(_is_transcript, value)):
        for number, each in enumerate(value, 1):
            yield Transcript(f"{where}, transcript {number}", partial(_messages, each))
    else:
        yield Transcript(where, partial(_messages, value))


def _is_transcript(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and "messages" in value)


def _is_message(value: Any) -> bool:
    return not _is_transcript(value) and ("role" in value or "type" in value)


def _is_whole(line: str) -> bool:
    return line.startswith(("{", "[")) and _is_json(line)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _messages(value: Any) -> Run | list[Any]:
    if isinstance(value, dict) and value.get("format") == FORMAT:
        return Run.from_json(json.dumps(value))
    messages = value.get("messages") if isinstance(value, dict) else value
    if not isinstance(messages, list):
        raise ValueError('it is no saved run, list of messages, or object with "messages"')
    return messages


def _unreadable(why: str) -> NoReturn:
    raise ValueError(why)
