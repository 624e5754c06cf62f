"""Reads a transcript as its user sees it: who said what to whom, without the tools."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from .call import Slot
from .history import walk
from .marks import index_of_answer, mark_of
from .message import Message
from .story import USER_ROLE, Decision, decisions_up_to

_BY_BUTTON = {"allowed": "Yes", "edited": "Yes, with changes", "denied": "No"}
"""The user's reply, where it was a call to `Run.allow` or `Run.deny` and had no words."""


def is_callers(message: Message) -> bool:
    """Whether the user wrote it, and not a middleware or a model."""
    return message.role == "user" and (message.story is None or message.story.author == "caller")


def is_mid_run(message: Message) -> bool:
    return message.story is not None and message.story.is_mid_run


def is_goal(message: Message) -> bool:
    """Whether a run of the conversation began with it."""
    return is_callers(message) and not is_mid_run(message)


def answers_in(messages: Sequence[Message]) -> dict[int, str]:
    """Find the answers that the user was given: a goal comes next, or the messages end there.

    Each is under the number of messages that came before it was given.
    """
    answers: dict[int, str] = {}
    said: str | None = None
    for index, message in enumerate(messages):
        if message.role == "assistant":
            calls = () if mark_of(message) else message.tool_calls
            said = None if message.tool_calls or mark_of(message) else message.content or None
            finishing = {c.id: c.arguments for c in calls if c.name == "done"}
            text = message.content
        elif message.role == "tool" and message.tool_call_id in finishing and not message.is_error:
            given = finishing[message.tool_call_id]
            answer = given.get("answer") if isinstance(given, dict) else None
            said = answer or text if isinstance(answer, str | None) else json.dumps(answer)
        elif message.role == "user":
            if said is not None and is_goal(message):
                answers[index] = said
            said = None
    return answers if said is None else answers | {len(messages): said}


def dialogue(run: Any) -> list[Message]:
    """What `Run.dialogue` gives."""
    shown: list[Message] = []
    answers, decisions = answers_in(run.messages), list[Decision]()
    # A middleware may have edited the answer, which then takes the place of the model's own words.
    replaced = None if run.answer is None else index_of_answer(run.messages, run.goal_index)

    def show_answer(answer: str | None) -> None:
        if answer is not None and shown[-1:] != [Message("assistant", answer)]:
            shown.append(Message("assistant", answer))

    for node in walk(run):
        if isinstance(item := node.item, Slot):
            decisions += decisions_up_to(item.decision)
        elif isinstance(item, Message) and node.depth == 0:
            shown += _confirmations(decisions)
            decisions.clear()
            show_answer(answers.get(node.position))
            if is_callers(item):
                shown.append(Message("user", item.content, images=item.images))
            elif _is_said_to_user(item) and (node.position != replaced or item.tool_calls):
                shown.append(Message("assistant", item.content))
    shown += _confirmations(decisions)
    shown += [Message("assistant", each.text) for each in run.questions if each.role == USER_ROLE]
    show_answer(run.answer)
    return shown


def _is_said_to_user(message: Message) -> bool:
    return message.role == "assistant" and bool(message.content.strip()) and not mark_of(message)


def _confirmations(decisions: Iterable[Decision]) -> Iterator[Message]:
    """The questions to the user, in the order of their replies. One yes may answer several."""
    at = attrgetter("at")
    for _, group in groupby(sorted((each for each in decisions if each.question), key=at), at):
        first, *others = group
        yield from (Message("assistant", each.question) for each in (first, *others))
        if first.role == USER_ROLE:
            yield Message("user", first.reply or _BY_BUTTON[first.verdict])
