"""Gives the model what the user has typed while the run was under way."""

from __future__ import annotations

import asyncio
import queue
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from statemachine_agent import Message, Middleware, Next, Run, Step, Story

Queue = queue.Queue[Any] | asyncio.Queue[Any]


class Inbox(Middleware):
    """Adds the messages in a queue to the history, at the start of each turn.

    They count as the user's own, so `From(USER)` reads them, and `Guard(goal=)` checks each one. If
    one is waiting when the run would be done, the run takes another turn. If no turn is left, the
    run is done, and the message stays in the queue.

    A sub-agent's run does not read the queue, and a replay takes the messages from the saved run.

    Args:
        queue_of: A function of the `Step` that gives this run's `queue.Queue` or `asyncio.Queue`,
            such as `lambda step: step.deps.queue`. Each item is text or a user's `Message`. Any
            other item raises `TypeError` in the run, and the queue keeps all that it had.

    Raises:
        TypeError: `queue_of` is not a function.
    """

    on = frozenset({"assemble", "check_controls"})

    def __init__(self, queue_of: Callable[[Step], Queue]) -> None:
        if not callable(queue_of):
            raise TypeError("Inbox takes a function, as in Inbox(lambda step: step.deps.queue)")
        self.queue_of = queue_of

    def for_replay(self, decide: object) -> None:
        return None

    async def wrap(self, step: Step, call_next: Next) -> Run:
        if step.depth or not _has_a_turn_left(step):
            return await call_next(step)
        inbox = self.queue_of(step)
        if not isinstance(inbox, queue.Queue | asyncio.Queue):
            raise TypeError(f"Inbox needs a queue.Queue or an asyncio.Queue, and got {inbox!r}")
        if step.transition == "assemble":
            messages = step.run.messages.plus(*_take_all(inbox))
            return await call_next(step.using(run=step.run.replace(messages=messages)))
        run = await call_next(step)
        if inbox.empty() or run.has_outcome or run.due_halt:
            return run
        return run.replace(proposal=None)


def _has_a_turn_left(step: Step) -> bool:
    turns = step.bounds.get("turns")
    return turns is None or step.run.turns < turns.limit


def _take_all(inbox: Queue) -> list[Message]:
    items = []
    with suppress(queue.Empty, asyncio.QueueEmpty):
        while True:
            items.append(inbox.get_nowait())
            inbox.task_done()
    try:
        return list(map(_as_message, items))
    except TypeError:
        for each in items:
            inbox.put_nowait(each)
        raise


def _as_message(item: object) -> Message:
    message = Message("user", item) if isinstance(item, str) else item
    if not isinstance(message, Message) or message.role != "user":
        raise TypeError(f"an item in the inbox is text or a user's Message, not {item!r:.200}")
    if not message.content.strip() and not message.images:
        raise TypeError("an item in the inbox is empty")
    return message.replace(story=Story(is_mid_run=True))
