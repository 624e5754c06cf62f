"""Runs the open calls of a batch, and reports each one's start and result as it happens."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Iterator

from ..concurrency.tasks import spawn
from ..functions.context import Context
from ..functions.registry import ToolRegistry
from ..functions.text import Output
from ..limits.deadline import Overdue
from ..middleware import Step
from ..values.arguments import decode_arguments
from ..values.batch import NO_TIME, UNKNOWN
from ..values.errors import Halt, ToolError
from ..values.event import ToolCallEnded, ToolCallStarted
from ..values.message import Message, ToolCall
from ..values.run import Run
from .scope import deadline_for, scope_of
from .tool_calls import valid_arguments


async def run_open_calls(step: Step) -> Run:
    """The run, with a result for each call that was open."""
    scope = scope_of(step)
    for group in _groups(scope.program.tools, _calls_to_run(step)):
        if (run := scope.update(step.run)) is not step.run:
            step = step.using(run=run)  # So that these calls see the results of earlier ones.
        if len(group) == 1:
            await _answer(step, group[0])
        else:
            await _answer_together(step, deque(group))
    return scope.update(step.run)


def _calls_to_run(step: Step) -> list[ToolCall]:
    """The open calls. One that a crash cut short runs again only if its tool is repeatable."""
    calls, scope = [], scope_of(step)
    for slot in step.run.batch:
        if slot.result or slot.pending:
            continue
        if not slot.started or ((tool := step.agent.tools.get(slot.call.name)) and tool.repeatable):
            calls.append(slot.call)
        else:
            result = slot.call.result(UNKNOWN.format("it was cut short"), is_error=True)
            scope.tool_calls.enter(slot.call)
            scope.tool_calls.end(slot.call, result)
            scope.observers.post(ToolCallEnded, scope.newest, slot.call, result)
    return calls


def _groups(tools: ToolRegistry, calls: list[ToolCall]) -> Iterator[list[ToolCall]]:
    """The calls that may run together, in order. Control tools go last, to see the results."""
    together: list[ToolCall] = []
    last: list[list[ToolCall]] = []
    for call in calls:
        tool = tools.get(call.name)
        if tool and tool.control:
            last.append([call])
        elif tool and tool.alone:
            yield from filter(None, (together, [call]))
            together = []
        else:
            together.append(call)
    yield from filter(None, (together, *last))


async def _answer_together(step: Step, queue: deque[ToolCall]) -> None:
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


async def _answer(step: Step, call: ToolCall) -> None:
    """Send one call through `wrap_tool`, and give it the result or the error that comes out."""
    scope = scope_of(step)
    observers = scope.observers
    scope.watchdog.check()
    scope.tool_calls.announce(call)
    try:
        if observers.listening:
            observers.post(ToolCallStarted, scope.newest, call)
            await observers.deliver()
        began, error = scope.now(), None
        try:
            result = await scope.hooks.around_tool(step, call)
        except ToolError as failure:
            result, error = call.result(str(failure), is_error=True), failure.__cause__ or failure
    finally:
        scope.tool_calls.withdraw(call)
    scope.watchdog.leave_if_given_up()
    if result.tool_call_id != call.id:  # A middleware may have answered from a cache.
        result = result.replace(tool_call_id=call.id)
    scope.tool_calls.end(call, result)
    if observers.listening:
        run = scope.update(scope.newest)
        observers.post(ToolCallEnded, run, call, result, error, step.now - began)
        await observers.deliver()


async def invoke(step: Step, call: ToolCall) -> Message:
    """The centre of `wrap_tool`: validate the call as it now stands, and run its tool."""
    scope = scope_of(step)
    if not isinstance(call.arguments, dict):  # A middleware may hand them on as JSON text.
        call = call.replace(arguments=decode_arguments(call.arguments))
    arguments = valid_arguments(call, scope.program.tools, step.run.request)
    tool = scope.program.tools[call.name]
    deadline, began = deadline_for(step, "tool_seconds"), scope.now()
    if deadline < step.deadline:
        step = step.using(deadline=deadline)

    def enter() -> Awaitable[Output]:
        scope.tool_calls.enter(call)
        return tool._run(arguments, Context(step.run, call, scope.deps, step))

    try:
        output = await scope.watchdog.interruptibly(enter, deadline)
    except ToolError as error:
        scope.tool_calls.note_output(call, str(error))
        raise
    except Overdue:
        if not scope.tool_calls.was_entered(call):
            raise ToolError(NO_TIME) from None
        waited = f"the call timed out after {step.now - began:.3g} s"
        raise ToolError(UNKNOWN.format(waited), retryable=True) from TimeoutError(waited)
    scope.tool_calls.note_output(call, output.text)
    return Message("tool", output.text, (), call.id, images=output.images)
