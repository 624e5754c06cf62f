"""The marks on refused and blocked text. `Run.marks` says why they are kept beside the history."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import attrs

from .log import Log
from .message import Message
from .story import Mark, Story

_LEFT_OUT = "[This message was blocked, and is left out.]"


def mark_of(message: Message) -> Mark:
    return message.story.mark if message.story else ""


def marks_in(messages: Iterable[Message]) -> dict[int, Mark]:
    return {index: mark for index, each in enumerate(messages) if (mark := mark_of(each))}


def marked(messages: Log[Message], marks: Mapping[int, Mark]) -> Log[Message]:
    """The messages, each with its mark in its story."""
    if not (new := {i: mark for i, mark in marks.items() if mark_of(messages[i]) != mark}):
        return messages
    every = list(messages)
    for index, mark in new.items():
        story = attrs.evolve(every[index].story or Story(), mark=mark)
        every[index] = every[index].replace(story=story)
    return Log(every)


def index_of_answer(messages: Log[Message], goal_index: int) -> int | None:
    """Where the newest reply stands, if it holds an answer: as its text, or in a call to "done"."""
    for index in reversed(range(goal_index, len(messages))):
        if (reply := messages[index]).role == "assistant":
            names = [call.name for call in reply.tool_calls]
            return index if not names or "done" in names else None
    return None


def without_blocked_text(messages: Log[Message], marks: Mapping[int, Mark]) -> Log[Message]:
    """The messages for a model. A blocked one keeps its place, so that roles still alternate."""
    if "blocked" not in marks.values():
        return messages
    return Log(_emptied(each) if mark_of(each) == "blocked" else each for each in messages)


def _emptied(message: Message) -> Message:
    calls = (c.replace(arguments={}) if c.name == "done" else c for c in message.tool_calls)
    return message.replace(content=_LEFT_OUT, tool_calls=calls, images=(), vendor=None)
