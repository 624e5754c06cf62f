"""Puts each call before the judges as its tool is about to be entered, and each final answer."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from ..concurrency.tasks import tracked_work
from ..judging import STILL_RUNNING, Case, Refusal
from ..limits.deadline import Overdue
from ..middleware import Step
from ..values.arguments import decode_arguments
from ..values.batch import NO_TIME
from ..values.errors import CallWaits, Halt, ToolError
from ..values.event import CallAdmitted, Refused
from ..values.message import Message, ToolCall
from ..values.run import Run
from .judges import Judges, Passage, stragglers
from .scope import Scope, scope_of
from .tool_calls import valid_arguments

RunTool = Callable[[Step, ToolCall, dict[str, Any]], Awaitable[Message]]

_CANNOT_ASK = " A sub-agent cannot wait for approval. It could as a tool with pauses=True."


async def through_judges(step: Step, call: ToolCall, run_tool: RunTool) -> Message:
    """Run the tool if every judge admits the call. A repeat of it is not judged again."""
    scope, passage = scope_of(step), step._passage
    async with passage.turn:
        call = _as_it_will_run(passage, call)
        arguments = valid_arguments(call, scope.program.tools, step.run.request)
        if call != passage.entered:
            await _admit(step, passage, call)
        token = tracked_work.set(passage.work)
        try:
            return await run_tool(step, call, arguments)
        finally:
            tracked_work.reset(token)
            status = scope.tool_calls.status_of(call.id)
            passage.in_doubt = passage.in_doubt or status == "unknown"
            if passage.in_doubt and status == "failed":  # An attempt before may have succeeded.
                scope.tool_calls.note_output(call, "", "unknown")


def _as_it_will_run(passage: Passage, call: ToolCall) -> ToolCall:
    """The call under its slot's id; or the call that a judge had shown, if a person allowed that.

    What was shown had been through the middleware already, which must not edit it a second time.
    """
    slot = passage.slot
    if call.id != slot.call.id or not isinstance(call.arguments, dict):
        call = call.replace(id=slot.call.id, arguments=decode_arguments(call.arguments))
    passage.first_given = passage.first_given or call
    as_shown = passage.judged.asked_by and slot.decision and slot.decision.verdict == "allowed"
    return slot.allowed if as_shown and slot.allowed and call == passage.first_given else call


async def _admit(step: Step, passage: Passage, call: ToolCall) -> None:
    scope, judges, slot = scope_of(step), passage.judges, passage.slot
    if slot.sub_run_under_way:  # It was admitted before its sub-agent paused.
        return judges.start(passage, call)
    before, status = passage.entered, scope.tool_calls.status_of(call.id)
    judges.end(passage, None, status)
    if before is None and slot.started and call != slot.call:
        before = slot.call
    try:
        await _wait_for_turn(step, passage, call)
        refusal = await _refusal(step, passage, call, passage.judged.began * (before is None))
        scope.watchdog.check(step.deadline)
    except Overdue:
        raise ToolError(NO_TIME) from None
    if refusal:
        judges.release(passage)
        _turn_away(scope, passage, call, refusal, may_ask=before is None and not slot.started)
    if before:
        judges.put_aside(passage, before, status)
    judges.start(passage, call)
    if scope.observers.listening:
        scope.observers.post(CallAdmitted, scope.newest, call)
        await scope.observers.deliver()


async def _wait_for_turn(step: Step, passage: Passage, call: ToolCall) -> None:
    judges = passage.judges
    while other := next(judges.clashing(call), None):
        other.released = other.released or asyncio.Event()
        await scope_of(step).watchdog.interruptibly(other.released.wait, step.deadline)
    judges.hold(passage, call)


async def _refusal(step: Step, passage: Passage, call: ToolCall, repeats: int) -> Refusal | None:
    """The first refusal that no approval would lift; or else the first that one would."""
    scope, slot = scope_of(step), passage.slot
    if call.name != slot.call.name and (
        scope.sub_runs.by_call or any(each.sub_run_under_way for each in step.run.batch)
    ):
        # The calls of the reply were put in order by the tools that they named then.
        return Refusal(STILL_RUNNING, "A sub-agent of this reply may be at work. Call it again.")
    asking, running = None, stragglers()
    for judge, is_own in passage.judges.all:
        case = Case(step, call, is_own, False, slot.allowed == call, repeats, running)
        if (refusal := await judge.refusal(case)) and not refusal.asks:
            return refusal
        asking = asking or refusal
    return asking


def _turn_away(
    scope: Scope, passage: Passage, call: ToolCall, refusal: Refusal, may_ask: bool
) -> NoReturn:
    """Make the call wait for a person where that would do, and otherwise fail it."""
    judges, reason = passage.judges, refusal.reason
    if refusal.asks and may_ask and judges.can_pause:
        judges.record(passage, asked_by=refusal.rule)
        scope.tool_calls.hold(call)
        raise CallWaits
    if refusal.asks and not judges.can_pause:
        reason += _CANNOT_ASK
    judges.record(passage, refused_by=refusal.rule)
    if not passage.judged.began:
        judges.record(passage, ended=judges.tick())
        scope.tool_calls.amend(call.id, call=call)
    scope.observers.post(Refused, scope.newest, call, refusal.rule, reason)
    raise ToolError(f"Not run: {reason}")


async def with_answer_judged(scope: Scope, judges: Judges, run: Run) -> Run:
    """The run that a transition returned, less any answer that it would end with and may not."""
    answer = run.answer if run.reason else run.proposal
    if answer is None or not (run.reason or scope.program.router.next_state(run) == "done"):
        return run
    call, step = ToolCall("", "done", {"answer": answer}), scope.new_step().using(run=run)
    case = Case(step, call, is_answer=True, stragglers=stragglers())
    for judge in judges.own:
        try:
            refusal = await judge.refusal(case)
        except Halt as halt:
            return run.replace(answer=None).halt(halt.reason, halt.detail)
        if refusal:
            judges.refused_answer = refusal.rule
            scope.observers.post(Refused, run, call, refusal.rule, refusal.reason)
            return run.replace(answer=None).reject(f"Your answer was refused: {refusal.reason}")
    return run
