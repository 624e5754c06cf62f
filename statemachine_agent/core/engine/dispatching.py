"""Runs the open calls of a batch, and reports each one's start and result as it happens."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Iterator
from typing import Any

from msgspec import structs

from ..concurrency.tasks import spawn
from ..functions.context import Context
from ..functions.registry import ToolRegistry
from ..functions.text import Output
from ..limits.deadline import Overdue
from ..middleware import Step
from ..ordering import Touched, waves
from ..values.arguments import decode_arguments
from ..values.batch import NO_TIME, UNKNOWN, Slot
from ..values.errors import CallWaits, Halt, ToolError
from ..values.event import CallDecided, ToolCallEnded, ToolCallStarted
from ..values.message import Message, ToolCall
from ..values.run import Run
from .admitting import through_judges
from .judges import Judges
from .scope import deadline_for, scope_of
from .tool_calls import valid_arguments


async def run_open_calls(step: Step) -> Run:
    """The run, with a result for each call that was open; or paused, if a call waits.

    Then the calls that ran beside that one keep their results, and those after it stay open.
    """
    scope = scope_of(step)
    if scope.observers.listening:
        step = step.using(run=report_decisions(step))
    for group in _groups(scope.program.tools, _slots_to_run(step)):
        if scope.judges and len(group) > 1:
            await _answer_in_waves(step, scope.judges, group)
        else:
            await _answer_all(step, group)
        may_wait = scope.judges or scope.sub_runs.by_call
        if may_wait and not all(map(scope.tool_calls.has_ended, group)):
            return _paused(scope.sub_runs.in_batch(scope.update(step.run)))
    return scope.update(step.run)


def _answer_all(step: Step, slots: list[Slot]) -> Awaitable[None]:
    if (run := scope_of(step).update(step.run)) is not step.run:
        step = step.using(run=run)  # So that these calls see the results of earlier ones.
    return _answer(step, slots[0]) if len(slots) == 1 else _answer_together(step, deque(slots))


async def _answer_in_waves(step: Step, judges: Judges, group: list[Slot]) -> None:
    """Answer calls that clash in call order. One that clashes with a call that waits stays open."""
    touches, waiting = [judges.touches(slot.call) for slot in group], Touched()
    for wave in waves(touches):
        await _answer_all(step, [group[each] for each in wave if not waiting.clash(touches[each])])
        for each in wave:
            if not scope_of(step).tool_calls.has_ended(group[each]):
                waiting.add(touches[each])


def report_decisions(step: Step) -> Run:
    """Tell observers of each decision that they have not heard of, and mark it as reported."""
    run, observers = step.run, scope_of(step).observers
    new = [slot for slot in run.batch if slot.decision and not slot.is_reported]
    if not new or not observers.listening:
        return run
    for slot in new:
        observers.post(CallDecided, run, slot.call, slot.decision)
    batch = (structs.replace(slot, is_reported=slot.decision is not None) for slot in run.batch)
    return run.replace(batch=tuple(batch))


def _paused(run: Run) -> Run:
    if names := ", ".join(dict.fromkeys(call.name for call in run.pending)):
        return run.pause(f"The run waits for a decision on: {names}.")
    return run.pause("The run waits for a sub-agent, which is paused.")


def _slots_to_run(step: Step) -> list[Slot]:
    """The open calls, those that a judge holds, and those that were cut short and can go on.

    Other calls that were cut short are ended.
    """
    slots, scope = [], scope_of(step)
    for slot in step.run.batch:
        if slot.result or (slot.pending and not slot.judged):
            continue
        if not slot.started or scope.program.can_go_on_with(slot.call.name):
            slots.append(slot)
        else:
            result = slot.call.result(UNKNOWN.format("it was cut short"), is_error=True)
            scope.tool_calls.end(slot, result)
            if scope.judges and slot.runs:
                scope.judges.tell(slot.call, "unknown")
            scope.observers.post(ToolCallEnded, scope.newest, slot.call, result)
    return slots


def _groups(tools: ToolRegistry, slots: list[Slot]) -> Iterator[list[Slot]]:
    """The calls that may run together, in order. Control tools go last, to see the results."""
    together: list[Slot] = []
    last: list[list[Slot]] = []
    for slot in slots:
        tool = tools.get(slot.call.name)
        if tool and tool.control:
            last.append([slot])
        elif tool and tool.alone:
            yield from filter(None, (together, [slot]))
            together = []
        else:
            together.append(slot)
    yield from filter(None, (together, *last))


async def _answer_together(step: Step, queue: deque[Slot]) -> None:
    """Answer these calls side by side, at most `max_concurrent_calls` at a time."""

    async def worker() -> None:
        try:
            while queue:
                await _answer(step, queue.popleft())
        finally:
            queue.clear()  # After an exception, the other workers start nothing more.

    pending = {spawn(worker()) for _ in range(min(len(queue), step.agent.max_concurrent_calls))}
    halt: Halt | None = None
    try:
        while pending:
            ended, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                try:
                    task.result().unwrap()
                except Halt as error:
                    # The halt waits, so that the calls that are under way keep their results.
                    halt = halt or error
    finally:
        for task in pending:
            task.cancel()
    if halt:
        raise halt


async def _answer(step: Step, slot: Slot) -> None:
    """Send one call through `wrap_tool`, and give it the result or the error that comes out."""
    scope = scope_of(step)
    observers, call = scope.observers, slot.call
    if slot.pending:
        return
    scope.watchdog.check()
    scope.tool_calls.announce(slot)
    passage, result = scope.judges.open(slot) if scope.judges else None, None
    if passage:
        step = structs.replace(step, _passage=passage)
    try:
        if observers.listening:
            observers.post(ToolCallStarted, scope.newest, call)
            await observers.deliver()
        began, error = scope.now(), None
        try:
            result = await scope.hooks.around_tool(step, call)
        except ToolError as failure:
            result, error = call.result(str(failure), is_error=True), failure.__cause__ or failure
        except CallWaits:
            if passage:
                passage.entered = None  # It has not ended.
            return
    finally:
        if passage:
            passage.judges.leave(passage, result)
        slot = scope.tool_calls.withdraw(call)
    scope.watchdog.leave_if_given_up()
    if result.tool_call_id != call.id:  # A middleware may have answered from a cache.
        result = result.replace(tool_call_id=call.id)
    scope.tool_calls.end(slot, result)
    if observers.listening:
        run = scope.update(scope.newest)
        observers.post(ToolCallEnded, run, call, result, error, step.now - began)
        await observers.deliver()


def invoke(step: Step, call: ToolCall) -> Awaitable[Message]:
    """The centre of `wrap_tool`: validate the call as it now stands, and run its tool."""
    if step._passage:
        return through_judges(step, call, _run_tool)
    if not isinstance(call.arguments, dict):  # A middleware may hand them on as JSON text.
        call = call.replace(arguments=decode_arguments(call.arguments))
    return _run_tool(step, call, None)


async def _run_tool(step: Step, call: ToolCall, arguments: dict[str, Any] | None) -> Message:
    scope = scope_of(step)
    if arguments is None:
        arguments = valid_arguments(call, scope.program.tools, step.run.request)
    tool = scope.program.tools[call.name]
    used = scope.tool_calls.seconds_before_pause(call)
    deadline, began = deadline_for(step, "tool_seconds", used), scope.now() - used
    if deadline < step.deadline:
        step = step.using(deadline=deadline)

    def enter() -> Awaitable[Output]:
        scope.tool_calls.enter(call)
        return tool._run(arguments, Context(step.run, call, scope.deps, step))

    try:
        output = await scope.watchdog.interruptibly(enter, deadline)
    except ToolError as error:
        scope.tool_calls.note_output(call, str(error), "failed")
        raise
    except Overdue:
        if not scope.tool_calls.was_entered(call):
            raise ToolError(NO_TIME) from None
        waited = f"the call timed out after {step.now - began:.3g} s"
        raise ToolError(UNKNOWN.format(waited), retryable=True) from TimeoutError(waited)
    scope.tool_calls.note_output(call, output.text, "ok")
    return Message("tool", output.text, (), call.id, images=output.images)
