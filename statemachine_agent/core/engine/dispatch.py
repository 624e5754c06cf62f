"""Decides which calls of a reply run together, and runs them in that order."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Iterator

from ..concurrency.tasks import spawn
from ..judging import Touched, waves
from ..machine.program import Program
from ..middleware import Step
from ..values.call import Slot, abandoned, cut_short, reported, unreported
from ..values.errors import Halt
from ..values.event import CallDecided, ToolCallEnded
from ..values.history import events_of
from ..values.run import Run
from .call import run_call
from .judges import Judges
from .scope import Scope, scope_of


async def run_open_calls(step: Step) -> Run:
    """Give each open call its result, or pause the run if one of them has to wait.

    In a pause, the calls that ran beside that one keep their results, and later ones stay open.
    """
    scope = scope_of(step)
    if scope.observers.listening:
        step = step.using(run=report_decisions(step))
    scope.tool_calls.begin(scope.committed.batch, step.run.batch)
    for group in _groups(scope.program, _slots_to_run(scope, step.run)):
        if scope.judges and len(group) > 1:
            await _run_in_waves(step, scope.judges, group)
        else:
            await _run_all(step, group)
        if not all(map(scope.tool_calls.has_ended, group)):
            return _paused(scope.tool_calls.with_sub_runs(scope.update(step.run)))
    return scope.update(step.run)


def report_decisions(step: Step) -> Run:
    """Tell observers of each decision that they have not heard of, and mark it as reported."""
    run, observers = step.run, scope_of(step).observers
    new = [(slot, each) for slot in run.batch if slot.decision for each in unreported(slot)]
    if not new or not observers.listening:
        return run
    for slot, decision in new:
        observers.post(CallDecided, run, slot.call, decision)
    return run.replace(batch=tuple(map(reported, run.batch)))


def _slots_to_run(scope: Scope, run: Run) -> list[Slot]:
    """The calls that have yet to run, or that can go on. Any other that a crash cut short is ended.

    A call that a rule has made to wait is listed too, since it keeps its place in the order.
    """
    slots = []
    for slot in run.batch:
        if slot.result or (slot.pending and not slot.judged):
            continue
        if not slot.started or (slot.runs and scope.program.pauses_for(slot.call.name)):
            slots.append(slot)
            continue
        lost = abandoned(slot, "it was cut short")
        if scope.judges and slot.runs:  # Until now, the judges took it to be still at work.
            scope.judges.tell(events_of(lost)[-1])
        if scope.program.may_enter_again(slot.call.name):
            slots.append(cut_short(slot))
        else:
            scope.tool_calls.put(lost)
            scope.observers.post(ToolCallEnded, scope.newest, slot.call, lost.result)
    return slots


def _groups(program: Program, slots: list[Slot]) -> Iterator[list[Slot]]:
    """The calls that may run together, in order. Control tools go last, to see the results."""
    together: list[Slot] = []
    last: list[list[Slot]] = []
    for slot in slots:
        tool = program.tool_named.get(slot.call.name)
        if tool and tool.control:
            last.append([slot])
        elif tool and tool.alone:
            yield from filter(None, (together, [slot]))
            together = []
        else:
            together.append(slot)
    yield from filter(None, (together, *last))


async def _run_in_waves(step: Step, judges: Judges, group: list[Slot]) -> None:
    """Run clashing calls in the model's order. One that clashes with a waiting call stays open."""
    touches, waiting = [judges.touches(slot.call) for slot in group], Touched()
    for wave in waves(touches):
        await _run_all(step, [group[index] for index in wave if not waiting.clash(touches[index])])
        for index in wave:
            if not scope_of(step).tool_calls.has_ended(group[index]):
                waiting.add(touches[index])


def _run_all(step: Step, slots: list[Slot]) -> Awaitable[None]:
    if (run := scope_of(step).update(step.run)) is not step.run:
        step = step.using(run=run)  # So that these calls see the results of earlier ones.
    return run_call(step, slots[0]) if len(slots) == 1 else _run_together(step, deque(slots))


async def _run_together(step: Step, queue: deque[Slot]) -> None:
    """Run these calls side by side, at most `max_concurrent_calls` at a time."""

    async def worker() -> None:
        try:
            while queue:
                await run_call(step, queue.popleft())
        finally:
            queue.clear()  # After an exception, the other workers start nothing more.

    workers = [spawn(worker()) for _ in range(min(len(queue), step.agent.max_concurrent_calls))]
    halt: Halt | None = None
    try:
        while workers:
            await asyncio.wait(workers, return_when=asyncio.FIRST_COMPLETED)
            for task in [each for each in workers if each.done()]:
                workers.remove(task)
                try:
                    task.result().unwrap()
                except Halt as error:
                    # The halt waits, so that the calls that are under way keep their results.
                    halt = halt or error
    finally:
        for task in workers:
            task.cancel()
    if halt:
        raise halt


def _paused(run: Run) -> Run:
    if names := ", ".join(dict.fromkeys(call.name for call in run.pending)):
        return run.pause(f"The run waits for a decision on: {names}.")
    return run.pause("The run waits for a sub-agent, which is paused.")
