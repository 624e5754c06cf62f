"""The calls of a tree of runs that wait for a decision, and the sub-agents that wait with them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from .call import Slot, abandoned, denied, to_message, with_pending_id, with_sub_runs
from .history import walk
from .path import Hop
from .questions import decision_on, question_to_user
from .run import Run
from .story import SubRuns


def map_pending(run: Run, change: Callable[[Slot, Run], Slot]) -> Run:
    """Apply `change` to each pending slot, with the run that holds it. Nothing else is copied."""

    def changed(slot: Slot) -> Slot:
        if slot.pending:
            return change(slot, run)
        if slot.runs and (before := slot.sub_run_under_way):
            after = map_pending(before, change)
            return slot if after is before else with_sub_runs(slot, slot.runs.plus(after))
        return slot

    batch = tuple(map(changed, run.batch))
    is_same = all(new is old for new, old in zip(batch, run.batch, strict=True))
    return run if is_same else run.replace(batch=batch)


def pending_slots(run: Run) -> list[Slot]:
    """The slots that wait for a decision, in this run and in the sub-agents that it waits for."""
    found = []

    def collect(slot: Slot, holder: Run) -> Slot:
        found.append(slot)
        return slot

    map_pending(run, collect)
    return found


def with_pending_ids(run: Run) -> Run:
    """A paused run in which each pending call has an id that no other call of the tree has had.

    Some servers use one id in every reply, and sub-agents know nothing of each other's. A click
    on an old request for approval must not then allow a call that nobody has seen.
    """
    if run.state != "paused" or all(slot.pending_id for slot in pending_slots(run)):
        return run
    # A user's yes is sent to a conversation and not to a run, so its ids differ from earlier runs'.
    start = 0 if any(slot.needs for slot in pending_slots(run)) else run.goal_index
    slots = (node.item for node in walk(run, start) if isinstance(node.item, Slot))
    used = Counter((slot.pending_id or slot.call.id).rstrip("+") for slot in slots)
    unnamed = Counter(s.call.id.rstrip("+") for s in pending_slots(run) if not s.pending_id)
    taken = set(used - unnamed)

    def named(slot: Slot, holder: Run) -> Slot:
        if slot.pending_id:
            return slot
        name, repeats = slot.call.id, 0
        while name.rstrip("+") in taken:
            repeats += 1
            name = f"{slot.call.id}@{holder.turns}" + (f".{repeats}" if repeats > 1 else "")
        taken.add(name.rstrip("+"))
        return with_pending_id(slot, name)

    return map_pending(run, named)


def decided(run: Run, call_id: str, decide: Callable[[Slot], Slot]) -> Run:
    """The run with this pending call's slot replaced. Raises `ValueError` if there is none."""
    run = with_pending_ids(run)
    slots = [slot for slot in pending_slots(run) if (slot.pending_id or slot.call.id) == call_id]
    if not slots:
        ids = ", ".join(call.id for call in run.pending)
        waiting = f"those that are: {ids}" if ids else "none is at present"
        ended = (each.decision for each in run.calls() if each.id == call_id and run.finished)
        why = next((f". {each.reason}" for each in ended if each and each.reason), "")
        raise ValueError(f"no call {call_id!r} of run {run.id} is pending; {waiting}{why}")
    return map_pending(run, lambda slot, _: decide(slot) if slot is slots[0] else slot)


def withdrawn(run: Run) -> Run:
    """Deny every pending call, because the user has written something else. The model is told so.

    The result of a sub-agent's call says it too, since the top model never sees those below.
    """

    def deny(slot: Slot, holder: Run) -> Slot:
        return denied(slot, decision_on(slot, "denied", "", reason=_why_withdrawn(slot)))

    def stopped(before: Slot, after: Slot) -> Slot:
        if not (sub_run := before.sub_run_under_way):
            return after
        why = " ".join(map(_why_withdrawn, pending_slots(sub_run)))
        return abandoned(after, f"its sub-agent was stopped. {why}".rstrip(". "))

    run = with_pending_ids(run)
    return run.replace(batch=tuple(map(stopped, run.batch, map_pending(run, deny).batch)))


def _why_withdrawn(slot: Slot) -> str:
    if question := question_to_user(slot):
        return f'The user was asked "{question}" and did not say yes.'
    return f"The user withdrew the call to {slot.call.name} while it waited for approval."


def with_sub_runs_halted(slot: Slot) -> Slot:
    """If the call was cut short, halt each unfinished sub-agent that it leaves behind."""
    if slot.runs is None or slot.outcome != "unknown":
        return slot
    detail = "The calling run went on without it."
    runs = (each if each.finished else halted(each, "interrupted", detail) for each in slot.runs)
    return with_sub_runs(slot, SubRuns(runs))


def halted(run: Run, reason: str, detail: str) -> Run:
    """Halt a run that nothing is advancing, without its agent. Its open calls get their results."""
    messages = run.messages
    for slot, asked in zip(run.batch, messages[-1].tool_calls, strict=False):
        slot = slot if slot.result else abandoned(slot, "its caller went on without it", "too_late")
        messages = messages.plus(to_message(with_sub_runs_halted(slot), asked))
    totals = run.elapsed, run.turns, run.usage.total_tokens, run.cost, len(messages)
    path = run.path.plus(Hop(run.state, "halted", *totals, reason=reason, detail=detail))
    run = run.replace(state="halted", reason=reason, detail=detail, paused=False)
    return run.replace(messages=messages, batch=(), path=path)
