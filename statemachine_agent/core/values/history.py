"""The one walk over a tree of runs, and the order in which the calls of that tree really ran."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any, Literal

from msgspec import Struct

from .call import (
    NOT_JUDGED,
    Slot,
    attempts_of,
    call_of,
    from_message,
    has_given_result,
    outcome_of_attempts,
    own_outcome,
)
from .message import Message, ToolCall
from .path import Hop
from .story import AttemptRecord, Decision, Judged, Status


class Node(Struct, gc=False):
    """One thing that `walk` finds."""

    item: Message | Slot | Hop
    """A message, a call with any result that it has, or a transition that ran agents."""
    depth: int
    """0 in the run that is walked, 1 in its sub-agents, and so on."""
    position: int
    """How many messages its own run had when it happened."""
    asked: ToolCall | None = None
    """For a call: the call as the model wrote it."""
    run: Any = None
    """For a call: the `Run` that made it."""


def walk(run: Any, start: int = 0, first_hop: int = 0, depth: int = 0) -> Iterator[Node]:
    """Go through a `Run` in the order of its transcript, from message `start` and hop `first_hop`.

    Each call is followed by all that its sub-agents did. An agent that a custom state ran belongs
    to no call, so it follows its hop. The calls of the open batch come last.
    """
    hops = deque(hop for hop in run.path.since(first_hop) if hop.runs)
    reply = start
    while 0 < reply < len(run.messages) and run.messages[reply].role == "tool":
        reply -= 1
    unanswered = deque(run.messages[reply].tool_calls[start - reply - 1 :] if reply < start else ())

    def hops_up_to(position: int) -> Iterator[Node]:
        while hops and hops[0].messages <= position:
            hop = hops.popleft()
            yield Node(hop, depth, hop.messages)
            yield from _walk_each(hop.runs, depth + 1)

    def with_sub_agents(slot: Slot, asked: ToolCall, position: int) -> Iterator[Node]:
        yield Node(slot, depth, position, asked, run)
        yield from _walk_each(slot.runs, depth + 1) if slot.runs else ()

    for index, message in enumerate(run.messages.since(start), start):
        yield from hops_up_to(index) if hops else ()
        if message.role == "tool" and unanswered:
            asked = unanswered.popleft()
            yield from with_sub_agents(from_message(message, asked), asked, reply + 1)
        else:
            yield Node(message, depth, index)
            reply, unanswered = index, deque(message.tool_calls)
    yield from hops_up_to(len(run.messages))
    for slot, asked in zip(run.batch, run.batch and run.messages[-1].tool_calls, strict=False):
        yield from with_sub_agents(slot, asked, len(run.messages))


def _walk_each(runs: Iterable[Any], depth: int) -> Iterator[Node]:
    for run in runs:
        yield from walk(run, run.goal_index, depth=depth)


class CallEvent(Struct, gc=False):
    """A call's tool was entered, or the call has ended.

    A retry after a failure, or of a repeatable tool, shares the events of the first attempt.
    """

    call: ToolCall
    """The call, with the arguments that its tool got."""
    status: Status | Literal["started"]
    result: Message | None = None
    is_own: bool = True
    """Whether the run made the call itself, and not one of its sub-agents."""
    tick: int = 0
    """Its place among the starts and ends of its reply's calls; or 0, if that was not recorded."""
    began: int = 0
    """The tick of the call's start, by which an end can be paired with its start."""
    may_still_run: bool = False
    """Whether any of its attempts was cut short."""
    judged: Judged = NOT_JUDGED
    decision: Decision | None = None
    node: Node | None = None
    """Where the call stands in a tree of runs, if it was read from one."""

    @property
    def counts_as(self) -> str:
        """How rules count it: as its status, or as "given" for a result that no tool gave.

        A success whose result was dropped, or was turned into an error, counts as "unknown".
        """
        has_good_result = self.result is not None and not self.result.is_error
        if self.status == "ok" and not has_good_result:
            return "unknown"
        return "given" if self.status == "not_run" and has_good_result else self.status


def timeline(
    run: Any, start: int = 0, first_hop: int = 0
) -> Iterator[tuple[int, Message | CallEvent]]:
    """The run's own messages, with the starts and ends of all calls in the order of time.

    Each comes with the number of messages that the history had at that moment.
    """
    events: list[CallEvent] = []
    # The end of a call comes after all that its sub-agents did, so it waits here with its depth.
    ends: list[tuple[int, CallEvent]] = []
    position, is_in_hop = 0, False
    for node in (*walk(run, start, first_hop), None):
        while ends and (node is None or ends[-1][0] >= node.depth):
            events.append(ends.pop()[1])
        is_own = node is None or node.depth == 0
        is_call = node is not None and isinstance(node.item, Slot)
        # Ticks start afresh with each reply, and with each transition that runs agents.
        if is_own and (is_in_hop or not is_call):
            yield from ((position, each) for each in _by_tick(events))
            events = []
        if node is None:
            return
        if is_own:
            position, is_in_hop = node.position, isinstance(node.item, Hop)
        if isinstance(node.item, Slot):
            *beginning, end = events_of(node.item, is_own)
            for each in (*beginning, end):
                each.node = node
            events += beginning
            if node.item.result or (beginning and not node.item.sub_run_under_way):
                ends.append((node.depth, end))
        elif is_own and isinstance(node.item, Message):
            yield position, node.item


def open_timeline(run: Any) -> list[CallEvent]:
    """The starts and ends of the calls whose results are not yet in the history."""
    if not any(slot.started or slot.result or slot.attempts for slot in run.batch):
        return []
    every = timeline(run, len(run.messages), len(run.path))
    return [each for _, each in every if isinstance(each, CallEvent)]


def events_of(
    slot: Slot, is_own: bool = True, *, has_next_attempt: bool = False
) -> list[CallEvent]:
    """A start and an end for each time that the call ran. One that never did has only an end.

    A call that has no result counts as cut short, unless it `has_next_attempt`.
    """
    judged, decision, attempts = slot.judged or NOT_JUDGED, slot.decision, attempts_of(slot)
    events, own_end = [], None
    for group in _with_their_repeats(attempts):
        call, began = call_of(slot, group[0]), group[0].began
        start = CallEvent(call, "started", None, is_own, began, began, False, judged, decision)
        end = CallEvent(call, outcome_of_attempts(group), None, is_own, group[-1].ended, began)
        end.may_still_run = any(each.state not in ("ok", "failed") for each in group)
        end.judged, end.decision = judged, decision
        events += [start, end]
        if group[0].name is None:
            own_end = end
        # A person's decision does not cover the attempts after one that may have done its work.
        if call.name == slot.call.name and end.status != "failed":
            judged, decision = NOT_JUDGED, None
    if own_end is None:
        tick = judged.ended or (0 if has_given_result(slot) else judged.asked_at)
        end = CallEvent(slot.call, "not_run", slot.result, is_own, tick)
        end.judged, end.decision = judged, decision
        return [end, *events] if slot.result or not events else events
    own_end.result = slot.result
    if slot.outcome != own_outcome(attempts) and not has_next_attempt:
        own_end.status = slot.outcome  # Its result was lost, or a fork gave it another.
    return events


def _with_their_repeats(attempts: Iterable[AttemptRecord]) -> list[list[AttemptRecord]]:
    groups: list[list[AttemptRecord]] = []
    for attempt in attempts:
        if attempt.is_repeat and groups:
            groups[-1].append(attempt)
        else:
            groups.append([attempt])
    return groups


def _by_tick(events: list[CallEvent]) -> list[CallEvent]:
    """Sort the events. One that has no tick comes after all those that are listed before it."""
    latest = 0
    for each in events:
        each.tick = each.tick or latest
        latest = max(latest, each.tick)
    return sorted(events, key=attrgetter("tick"))
