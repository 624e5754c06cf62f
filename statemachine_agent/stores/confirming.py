"""Decides whether a user's message says yes to the questions of a paused run."""

from __future__ import annotations

import time
from collections.abc import Collection
from inspect import isawaitable

import attrs

from statemachine_agent import Agent, Message, Question, Run, Slot
from statemachine_agent.core.values.call import allowed
from statemachine_agent.core.values.pending import decided
from statemachine_agent.core.values.questions import decision_on
from statemachine_agent.core.values.story import USER_ROLE


def questions_to_user(run: Run | None) -> list[Question]:
    every = run.questions if run and run.state == "paused" else ()
    return [each for each in every if each.role == USER_ROLE]


def questions_answered(run: Run | None, answering: Collection[str] | None) -> list[Question]:
    """The open questions that a message answers. Raises `ValueError` for an id that is stale."""
    questions = questions_to_user(run)
    ids = [each.id for each in questions]
    if stale := [each for each in answering or () if each not in ids]:
        open_now = f"those that are: {', '.join(ids)}" if ids else "none is at present"
        raise ValueError(f"no question {stale[0]!r} is open to the user; {open_now}")
    return [each for each in questions if answering is None or each.id in answering]


def says_yes(agent: Agent, message: Message, question: Question) -> bool:
    """If several rules confirm the call, the message must be a yes to each of them."""
    verdicts = [
        is_yes(message.content)
        for _, program in agent.program.tree()
        for judging in program.judging
        for is_yes in judging._yes_checks(program, question.call.name)
    ]
    if wrong := [each for each in verdicts if isawaitable(each)]:
        raise TypeError(f"is_yes must be a sync function, and returned {wrong[0]!r}")
    return bool(verdicts) and all(verdicts) and not message.images


def confirmed(run: Run, questions: list[Question], reply: str) -> Run:
    # The decisions all get the same time, which tells `Run.dialogue` that one reply gave them all.
    now = time.time()

    def confirm(slot: Slot) -> Slot:
        decision = decision_on(slot, "allowed", "", USER_ROLE)
        return allowed(slot, None, attrs.evolve(decision, at=now, reply=reply))

    for each in questions:
        run = decided(run, each.id, confirm)
    return run
