"""The calls of a whole tree of runs: what ran, what waits, and decisions on what waits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from msgspec import structs

from .batch import Slot, close_batch
from .message import Message, ToolCall
from .path import Hop
from .run import CallRecord, Run
from .story import Judged, Story, SubRuns

Change = Callable[[Run, Slot], Slot]
"""A function of a pending slot and the run that holds it."""


def records(run: Run, start: int, depth: int = 0) -> Iterator[CallRecord]:
    """Each call from message `start` on, followed by those of the sub-agents that it ran."""
    # The sub-agents of a custom state belong to no call, and go where the transcript then stood.
    of_states = [(hop.messages, hop.runs) for hop in run.path if hop.runs]
    asked: list[ToolCall] = []
    for index, message in enumerate(run.messages.since(start), start):
        while of_states and of_states[0][0] <= index:
            yield from _records_below(of_states.pop(0)[1], depth)
        if message.role == "assistant":
            asked = list(reversed(message.tool_calls))
        elif message.role == "tool" and asked:
            yield from _closed(asked.pop(), message, depth)
    for _, runs in of_states:
        yield from _records_below(runs, depth)
    for slot in run.batch:
        last = slot.runs.last if slot.runs else None
        shown = slot.pending_id or slot.call.id
        ended = slot.call, slot.result, slot.outcome, slot.decision
        yield CallRecord(*ended, depth, last, shown, _refused_by(slot.judged))
        yield from _records_below(slot.runs, depth)


def _closed(call: ToolCall, result: Message, depth: int) -> Iterator[CallRecord]:
    story = result.story or Story()
    if story.name is not None:
        call = call.replace(name=story.name, arguments=story.arguments)
    status = story.status or ("failed" if result.is_error else "ok")
    last = story.runs.last if story.runs else None
    for entry in story.judged.earlier if story.judged else ():
        ran = call.replace(name=entry.name, arguments=entry.arguments)
        yield CallRecord(ran, None, entry.status, None, depth, None, call.id)
    shown, rule = story.pending_id or call.id, _refused_by(story.judged)
    yield CallRecord(call, result, status, story.decision, depth, last, shown, rule)
    yield from _records_below(story.runs, depth)


def _refused_by(judged: Judged | None) -> str | None:
    return (judged.refused_by or None) if judged else None


def _records_below(runs: SubRuns | None, depth: int) -> Iterator[CallRecord]:
    for run in runs or ():
        yield from records(run, run.goal_index, depth + 1)


def pending_slots(run: Run) -> Iterator[Slot]:
    """The slots that wait for a decision, in this run and in the sub-agents that it waits for."""
    for slot in run.batch:
        if slot.pending:
            yield slot
        elif sub_run := slot.sub_run_under_way:
            yield from pending_slots(sub_run)


def changing_pending(run: Run, change: Change) -> Run:
    """The run with `change` applied to each of `pending_slots`. What stays is not copied."""

    def changed(slot: Slot) -> Slot:
        if slot.pending:
            return change(run, slot)
        if slot.runs and (before := slot.sub_run_under_way):
            after = changing_pending(before, change)
            return slot if after is before else structs.replace(slot, runs=slot.runs.plus(after))
        return slot

    batch = tuple(map(changed, run.batch))
    is_same = all(new is old for new, old in zip(batch, run.batch, strict=True))
    return run if is_same else run.replace(batch=batch)


def with_pending_ids(run: Run) -> Run:
    """A paused run in which each pending call has an id that no other call of the tree has had.

    Some servers use one id in every reply, and sub-agents know nothing of each other's. A click
    on an old request for approval must not then allow a call that nobody has seen.
    """
    unnamed = [slot for slot in pending_slots(run) if not slot.pending_id]
    if run.state != "paused" or not unnamed:
        return run
    every = Counter(each.id.rstrip("+") for each in records(run, run.goal_index))
    taken = set(every - Counter(slot.call.id.rstrip("+") for slot in unnamed))

    def named(holder: Run, slot: Slot) -> Slot:
        if slot.pending_id:
            return slot
        name, repeats = slot.call.id, 0
        while name.rstrip("+") in taken:
            repeats += 1
            name = f"{slot.call.id}@{holder.turns}" + (f".{repeats}" if repeats > 1 else "")
        taken.add(name.rstrip("+"))
        return structs.replace(slot, pending_id=name)

    return changing_pending(run, named)


def decided(run: Run, call_id: str, decide: Callable[[Slot], Slot]) -> Run:
    """The run with this pending call's slot replaced. Raises `ValueError` if there is none."""
    run = with_pending_ids(run)
    slots = [slot for slot in pending_slots(run) if (slot.pending_id or slot.call.id) == call_id]
    if not slots:
        ids = ", ".join(call.id for call in run.pending)
        waiting = f"those that are: {ids}" if ids else "none is"
        raise ValueError(f"no call {call_id!r} of run {run.id} is pending; {waiting}")
    return changing_pending(run, lambda _, slot: decide(slot) if slot is slots[0] else slot)


def with_sub_runs_ended(slot: Slot) -> Slot:
    """The slot of a call that was cut short, with each sub-agent that it leaves behind halted."""
    if slot.runs is None or slot.outcome != "unknown":
        return slot
    return structs.replace(slot, runs=SubRuns(r if r.finished else _ended(r) for r in slot.runs))


def _ended(run: Run) -> Run:
    reason, detail = "interrupted", "The calling run went on without it."
    batch = [with_sub_runs_ended(slot) for slot in run.batch]
    results = close_batch(batch, run.messages[-1].tool_calls, "its caller went on without it")
    messages = run.messages.plus(*results)
    totals = run.elapsed, run.turns, run.usage.total_tokens, run.cost, len(messages)
    path = run.path.plus(Hop(run.state, "halted", *totals, reason=reason, detail=detail))
    run = run.replace(state="halted", reason=reason, detail=detail, paused=False)
    return run.replace(messages=messages, batch=(), path=path)
