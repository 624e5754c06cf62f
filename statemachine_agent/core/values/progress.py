"""The starts and ends of the calls in a tree of runs, in the order in which they happened."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Literal

from msgspec import Struct

from .batch import Slot
from .message import Message, ToolCall
from .run import Run
from .story import Decision, Judged, Status, Story

_NO_STORY, _NOT_JUDGED = Story(), Judged()


class Progress(Struct, gc=False):
    """A call's tool was entered, or the call has ended."""

    call: ToolCall
    """The call, with the arguments that its tool got."""
    status: Status | Literal["started"]
    result: Message | None = None
    is_own: bool = True
    """Whether the run made the call itself, and not one of its sub-agents."""
    judged: Judged = _NOT_JUDGED
    decision: Decision | None = None
    tick: int = 0
    """Its place among the starts and ends of its reply's calls."""


def history(
    run: Run, start: int = 0, first_hop: int = 0
) -> Iterator[tuple[int, Message | Progress]]:
    """Each message from `start` on that is no result, and the progress of the calls in between.

    Each comes with the number of messages that the history had at that moment.
    """
    # The sub-agents of a custom state belong to no call, and go where the transcript then stood.
    of_states = [(hop.messages, hop.runs) for hop in run.path.since(first_hop) if hop.runs]
    reply = start
    while 0 < reply < len(run.messages) and run.messages[reply].role == "tool":
        reply -= 1
    asked = list(reversed(run.messages[reply].tool_calls)) if reply < start else []
    del asked[len(asked) - (start - reply - 1) :]
    batch: list[Progress] = []
    for index, message in enumerate(run.messages.since(start), start):
        if message.role == "tool":
            batch += _of_result(asked.pop(), message) if asked else ()
            continue
        yield from ((reply + 1, each) for each in _in_order(batch))
        while of_states and of_states[0][0] <= index:
            yield from ((index, each) for each in _in_order(_below(of_states.pop(0)[1])))
        yield index, message
        reply, asked, batch = index, list(reversed(message.tool_calls)), []
    yield from ((reply + 1, each) for each in _in_order(batch))
    for place, runs in of_states:
        yield from ((place, each) for each in _in_order(_below(runs)))


def open_batch(run: Run) -> list[Progress]:
    """The progress of the calls whose results are not yet in the history."""
    return _in_order([each for slot in run.batch for each in _of_slot(slot)])


def _of_result(call: ToolCall, result: Message) -> list[Progress]:
    story = result.story or _NO_STORY
    if story.name is not None:
        call = call.replace(name=story.name, arguments=story.arguments)
    status = story.status or ("failed" if result.is_error else "ok")
    end = Progress(call, status, result, True, story.judged or _NOT_JUDGED, story.decision)
    return _of_call(end, story.runs)


def _of_slot(slot: Slot) -> list[Progress]:
    if not slot.started and slot.result is None:
        return []
    judged = slot.judged or _NOT_JUDGED
    every = _of_call(
        Progress(slot.call, slot.outcome, slot.result, True, judged, slot.decision), slot.runs
    )
    return every[:-1] if slot.sub_run_under_way else every


def _of_call(end: Progress, runs: Iterable[Run] | None) -> list[Progress]:
    """All that led up to this end of a call, and then the end itself."""
    judged, every = end.judged, []
    for entry in judged.earlier:
        call = end.call.replace(name=entry.name, arguments=entry.arguments)
        every.append(Progress(call, "started", tick=entry.began))
        every.append(Progress(call, entry.status, tick=entry.ended))
    if end.status != "not_run":
        every.append(Progress(end.call, "started", None, True, judged, end.decision, judged.began))
    below = _below(runs) if runs else []
    end.tick = judged.ended or max([judged.began, *(each.tick for each in below)])
    return [*every, *below, end]


def _below(runs: Iterable[Run]) -> list[Progress]:
    every = []
    for run in runs:
        every += [each for _, each in history(run, run.goal_index) if isinstance(each, Progress)]
        every += open_batch(run)
    for each in every:
        each.is_own = False
    return every


def _in_order(every: list[Progress]) -> list[Progress]:
    """Sorted by tick. What has none, since nothing judged it, stays behind what it follows."""
    tick = 0
    for each in every:
        tick = each.tick = each.tick or tick
    return sorted(every, key=attrgetter("tick"))
