"""Runs the open calls of a batch, and records each one's start and result as it happens."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Iterator
from typing import TYPE_CHECKING, Any

from ..concurrency.tasks import spawn
from ..functions.context import Context
from ..functions.registry import unknown_tool
from ..functions.text import Output
from ..limits.deadline import Overdue
from ..values.arguments import decode_arguments
from ..values.batch import NO_TIME, UNKNOWN, Slot
from ..values.errors import Halt, ToolError
from ..values.event import ToolCallEnded, ToolCallStarted
from ..values.message import Message, ToolCall
from ..values.run import Run

if TYPE_CHECKING:
    from .step import Step


async def run_open_calls(step: Step) -> Run:
    scope = step._scope
    calls = _recover(step)
    for group in [calls] if len(calls) == 1 else _groups(step, calls):
        if scope.slots:
            step = step.using(run=scope.keep(step.run))
        if len(group) == 1:
            await _answer(step, group[0])
        else:
            await _answer_together(step, deque(group))
    return step.run


def _recover(step: Step) -> list[ToolCall]:
    """The calls to run. One that was begun and never ended runs again only if that is safe."""
    calls, scope = [], step._scope
    for slot in step.run.batch:
        if slot.result or slot.pending:
            continue
        if not slot.started or ((tool := step.agent.tools.get(slot.call.name)) and tool.repeatable):
            calls.append(slot.call)
        else:
            result = slot.call.result(UNKNOWN.format("it was cut short"), is_error=True)
            scope.slots[slot.call.id] = Slot(slot.call, True, result)
            scope.observers.post(ToolCallEnded, scope.run, slot.call, result)
    return calls


def _groups(step: Step, calls: list[ToolCall]) -> Iterator[list[ToolCall]]:
    """The calls that may run together, in order. Control tools go last, to see the results."""
    together: list[ToolCall] = []
    last: list[list[ToolCall]] = []
    for call in calls:
        tool = step.agent.tools.get(call.name)
        if tool and tool.control:
            last.append([call])
        elif tool and tool.alone:
            yield from filter(None, (together, [call]))
            together = []
        else:
            together.append(call)
    yield from filter(None, (together, *last))


async def _answer_together(step: Step, queue: deque[ToolCall]) -> None:
    async def worker() -> None:
        try:
            while queue:
                await _answer(step, queue.popleft())
        finally:
            queue.clear()

    pending = {spawn(worker()) for _ in range(min(len(queue), step.agent.max_concurrent_calls))}
    halt: Halt | None = None
    try:
        while pending:
            ended, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                try:
                    task.result().unwrap()
                except Halt as error:
                    # Nothing more starts, but a call that is under way keeps its result.
                    halt = halt or error
    finally:
        for task in pending:
            task.cancel()
    if halt:
        raise halt


async def _answer(step: Step, call: ToolCall) -> None:
    scope, observers = step._scope, step._scope.observers
    scope.watchdog.check()
    scope.begun[call.id] = call
    try:
        if observers.listening:
            observers.post(ToolCallStarted, scope.run, call)
            await observers.deliver()
        began, error = scope.now(), None
        try:
            result = await scope.agent._onion.invoke(step, call)
        except ToolError as failure:
            result, error = call.result(str(failure), is_error=True), failure.__cause__ or failure
    finally:
        del scope.begun[call.id]
    scope.watchdog.leave_if_given_up()
    if result.tool_call_id != call.id:
        result = result.replace(tool_call_id=call.id)
    ran = scope.slots.get(call.id)
    scope.slots[call.id] = Slot(ran.call if ran else call, ran is not None, result)
    if observers.listening:
        observers.post(ToolCallEnded, scope.keep(scope.run), call, result, error, step.now - began)
        await observers.deliver()


def admit(step: Step, call: ToolCall) -> dict[str, Any]:
    """The call's validated arguments, or the `ToolError` that says why it cannot run."""
    registry, request = step._scope.agent.tools, step.run.request
    if request is not None and request.tools is not registry.schemas:
        offered = [schema.name for schema in request.tools]
        if call.name not in offered:
            raise unknown_tool(call.name, offered)
    arguments = registry.validate(call.name, call.arguments)
    if request is not None and request.tool_choice == "none" and not registry[call.name].control:
        raise ToolError("Not run: no tools may be called in this turn.")
    return arguments


async def invoke(step: Step, call: ToolCall) -> Message:
    """The centre of `wrap_tool`: validate the call as it now stands, and run its tool."""
    if not isinstance(call.arguments, dict):  # A middleware may hand them on as JSON text.
        call = call.replace(arguments=decode_arguments(call.arguments))
    arguments = admit(step, call)
    scope = step._scope
    tool = scope.agent.tools[call.name]
    deadline, began = step._deadline_for("tool_seconds"), scope.now()
    if deadline < step.deadline:
        step = step.using(deadline=deadline)

    def start() -> Awaitable[Output]:
        scope.slots[call.id] = Slot(call, started=True)
        return tool._run(arguments, Context(step.run, call, scope.deps, step))

    try:
        output = await scope.watchdog.guard(start, deadline)
        scope.returned[call.id] = output.text
        return Message("tool", output.text, (), call.id, images=output.images)
    except ToolError as error:
        scope.returned[call.id] = str(error)
        raise
    except Overdue:
        if call.id not in scope.slots:
            raise ToolError(NO_TIME) from None
        waited = f"the call timed out after {step.now - began:.3g} s"
        raise ToolError(UNKNOWN.format(waited), retryable=True) from TimeoutError(waited)
