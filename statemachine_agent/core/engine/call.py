"""One tool call, from `wrap_tool` to its result. Every call takes this path, with or without rules.

`values/call.py` has the table of its states.
"""

from __future__ import annotations

import asyncio
from copy import deepcopy
from functools import partial
from typing import Any, Literal, NoReturn

from msgspec import structs

from ..functions.context import Context
from ..functions.execution import Output
from ..functions.tool import Tool
from ..judging import STILL_RUNNING, Refusal
from ..limits.deadline import Overdue
from ..middleware import Step
from ..values import call as lifecycle
from ..values.arguments import decode_arguments
from ..values.call import UNKNOWN_OUTCOME, AttemptOutcome, Slot, attempts_of, call_of, is_same_call
from ..values.errors import CallWaits, ContractError, OutcomeUnknown, ToolError
from ..values.event import CallAdmitted, Refused, ToolCallEnded, ToolCallStarted
from ..values.message import Message, ToolCall
from ..values.run import Run
from ..values.story import Story
from .given_results import judge_given_result
from .judges import Ticket
from .progress import ActiveCall
from .redaction import Redactor
from .scope import Scope, deadline_for, scope_of

_CANNOT_ASK = " A sub-agent cannot wait for approval. It could as a tool with pauses=True."


async def run_call(step: Step, slot: Slot) -> None:
    """Send one call through `wrap_tool`, and give it the result or the error that comes out."""
    scope = scope_of(step)
    observers, call = scope.observers, slot.call
    if slot.pending:
        return
    scope.watchdog.check()
    active = scope.tool_calls.active[call.id] = ActiveCall(slot, scope.tool_calls)
    step, waits = structs.replace(step, _tool_call=active), False
    try:
        if observers.listening:
            observers.post(ToolCallStarted, scope.newest, call)
            await observers.deliver()
        began, error = scope.now(), None
        try:
            result = await scope.hooks.around_tool(step, call)
        except ToolError as raised:
            failure = scope.redactor.tool_error(raised) if scope.redactor else raised
            result, error = call.result(str(failure), is_error=True), failure.__cause__ or failure
        if scope.redactor:
            result = scope.redactor.message(result)
        if result.tool_call_id != call.id:  # A middleware may have answered from a cache.
            result = result.replace(tool_call_id=call.id)
        if active.cut_by:
            result = result.replace(story=Story(cut_by=active.cut_by))
        if active.outputs and not is_same_call(
            source := active.source_of(result), active.slot.call
        ):
            active.record(lifecycle.credited_to, source)
        active.record(lifecycle.finished, result, "too_late" if active.was_too_late else None)
        if scope.judges and not active.slot.started and not result.is_error:
            await judge_given_result(step, active)
            result = active.slot.result or result
    except CallWaits:
        waits = True
    finally:
        if scope.judges:
            scope.judges.leave(active, waits)
        active.has_ended = True
        scope.tool_calls.active.pop(call.id, None)
    scope.watchdog.leave_if_given_up()
    if observers.listening and not waits:
        run = scope.update(scope.newest)
        observers.post(ToolCallEnded, run, call, result, error, step.now - began)
        await observers.deliver()
    if scope.judges and scope.judges.settling:
        await asyncio.wait(scope.judges.settling)


async def attempt_tool(step: Step, call: ToolCall) -> Message:
    """The centre of `wrap_tool`: validate the call, put it before any judges, and run its tool."""
    scope, active = scope_of(step), step._tool_call
    if active is None:
        raise ContractError("a wrap_tool must pass on its own step, or step.using(...)")
    call = _as_it_will_run(active, call)
    ticket = scope.judges.ticket_for(active, call.name) if scope.judges else None
    if ticket or scope.hooks.around_tool is not attempt_tool:
        # The record gets a copy, since a middleware may go on to change the arguments in place.
        call = call.replace(arguments=deepcopy(call.arguments))
    if call.name == active.asked.name:
        active.last_passed = call
    if ticket is None:
        return await _attempt(step, call, None)
    async with ticket.attempt_lock:
        return await _attempt(step, call, ticket)


def _as_it_will_run(active: ActiveCall, call: ToolCall) -> ToolCall:
    """The call with its arguments decoded, or as a person saw and allowed it when a rule asked.

    What the person saw had been through the middleware, which must not edit it a second time.
    """
    if not isinstance(call.arguments, dict):  # A middleware may hand them on as JSON text.
        call = call.replace(arguments=decode_arguments(call.arguments))
    judged, decision = active.slot.judged, active.slot.decision
    was_shown = judged and judged.asked_by and decision and decision.verdict == "allowed"
    if was_shown and active.allowed and active.allowed.name == call.name:
        active.first_passed = active.first_passed or deepcopy(call)
        if is_same_call(call, active.first_passed):
            return active.allowed.replace(id=call.id)
    return call


async def _attempt(step: Step, call: ToolCall, ticket: Ticket | None) -> Message:
    scope, active = scope_of(step), step._tool_call
    if active.slot.pending:  # A rule has made another attempt at this call wait.
        raise CallWaits
    arguments = scope.program.valid_arguments(call, step.run.request)
    tool, sub_run = scope.program.tool_named[call.name], _sub_run_to_resume(scope, active, call)
    is_repeat = _is_repeat(active, call, tool)
    try:
        if ticket:
            await _admit(step, ticket, call, is_repeat, resumes=sub_run is not None)
        scope.watchdog.check(deadline_for(step, "tool_seconds", sub_run.elapsed if sub_run else 0))
    except Overdue:
        active.was_too_late = True
        raise ToolError("Not run: no time was left for it.") from None

    if sub_run:
        active.record(lifecycle.attempt_resumed, call)
    else:
        tick = ticket.begin_attempt(call, is_repeat) if ticket else 0
        active.record(lifecycle.attempt_began, call, is_repeat, tick)
    # `Save` writes the run on `CallAdmitted`, so that no crash hides an attempt from the rules,
    # or loses a note that `wrap_tool` has just made.
    must_announce = not sub_run and (active.is_resuming or not is_repeat)
    index = len(active.slot.attempts) - 1
    if call.name == active.asked.name:
        active.is_resuming = False
    state: AttemptOutcome | Literal["suspended"] = "unknown"
    try:
        if (scope.judges or scope.notepad.writes) and must_announce and scope.observers.listening:
            scope.observers.post(CallAdmitted, scope.newest, active.slot.call)
            await scope.observers.deliver()
        entering = _enter(step, call, tool, arguments, sub_run)
        result = await (ticket.watch(call, entering) if ticket else entering)
        state = "ok"
        active.outputs.append((call, result.content))
        return result
    except ToolError as error:
        state = "unknown" if isinstance(error, OutcomeUnknown) else "failed"
        active.outputs.append((call, str(error)))
        raise
    except CallWaits:
        state = "suspended"
        raise
    finally:
        active.record(lifecycle.attempt_moved, index, state)


def _sub_run_to_resume(scope: Scope, active: ActiveCall, call: ToolCall) -> Run | None:
    """The run that this call's sub-agent had begun before a pause or a crash, if there is one."""
    if (
        active.is_resuming
        and call.name == active.asked.name
        and scope.program.pauses_for(call.name)
    ):
        run: Run | None = active.slot.sub_run_under_way
        return run
    return None


def _is_repeat(active: ActiveCall, call: ToolCall, tool: Tool[..., Any]) -> bool:
    """Whether this attempt repeats the last one, and cannot do its work a second time."""
    if not (attempts := attempts_of(active.slot)):
        return False
    is_safe = tool.repeatable or active.is_resuming or attempts[-1].state == "failed"
    return is_safe and is_same_call(call, call_of(active.slot, attempts[-1]))


async def _enter(
    step: Step, call: ToolCall, tool: Tool[..., Any], arguments: Any, sub_run: Run | None
) -> Message:
    """Run the tool until the call's deadline. The time that a sub-agent has had already counts."""
    scope, used = scope_of(step), sub_run.elapsed if sub_run else 0
    deadline, began = deadline_for(step, "tool_seconds", used), scope.now() - used
    if deadline < step.deadline:
        step = step.using(deadline=deadline)
    context = Context(step.run, call, scope.deps, step, sub_run)
    outputs, call_id = scope.tool_calls.outputs, step._tool_call.asked.id
    outputs.pop(call_id, None)
    run = partial(_run_redacted, scope.redactor, tool) if scope.redactor else tool._run
    try:
        output = await scope.watchdog.interruptibly(lambda: run(arguments, context), deadline)
    except ToolError as error:
        outputs[call_id] = str(error), "unknown" if isinstance(error, OutcomeUnknown) else "failed"
        raise
    except Overdue:
        waited = f"the call timed out after {step.now - began:.3g} s"
        raise OutcomeUnknown(UNKNOWN_OUTCOME.format(waited), retryable=True) from TimeoutError(
            waited
        )
    outputs[call_id] = output.text, "ok"
    return Message("tool", output.text, (), call.id, images=output.images)


async def _run_redacted(
    redactor: Redactor, tool: Tool[..., Any], arguments: Any, context: Context[Any]
) -> Output:
    try:
        output = await tool._run(arguments, context)
    except ToolError as error:
        failure = redactor.tool_error(error)
    else:
        return Output(redactor.text(output.text), output.images)
    raise failure  # Outside the `except`, so that a new error is not chained to the old one.


async def _admit(
    step: Step, ticket: Ticket, call: ToolCall, is_repeat: bool, resumes: bool
) -> None:
    """Return once the attempt may begin. Otherwise make the call wait for a person, or fail it."""
    scope, active = scope_of(step), ticket.call
    if is_repeat and ticket.admitted:
        return
    refusal = await ticket.take_place(call, scope.watchdog, step.deadline)
    if refusal is None and resumes:  # It was admitted before its sub-agent paused.
        return ticket.resume(call)
    if refusal is None and call.name != active.asked.name and ticket.touches:
        # A middleware has changed this call's tool since the reply's calls were put in order. So
        # it may clash with a sub-agent that has started.
        others = (each for each in scope.tool_calls.dispatched.values() if each is not active.slot)
        if any(
            each.sub_run_under_way or lifecycle.state_of(each) == "suspended" for each in others
        ):
            reason = "A sub-agent of this reply may be at work. Call it again."
            refusal = Refusal(STILL_RUNNING, reason)
    if refusal := refusal or await ticket.refusal(step, call, is_repeat):
        _turn_away(scope, ticket, call, refusal)
    scope.post_would_refuse(call.replace(id=active.asked.id), ticket.would_refuse)


def _turn_away(scope: Scope, ticket: Ticket, call: ToolCall, refusal: Refusal) -> NoReturn:
    active, reason = ticket.call, refusal.reason
    attempts = active.attempts_before(call)
    if refusal.needs and scope.can_pause and not attempts and not active.has_ended:
        active.record(lifecycle.held_by_rule, call, refusal.rule, refusal.needs, ticket.tick)
        raise CallWaits
    if refusal.needs and not scope.can_pause:
        reason += _CANNOT_ASK
    if any(each.state != "failed" for each in attempts):
        reason += " An earlier attempt at this call may have done its work."
    active.record(lifecycle.refused_by_rule, call, refusal.rule, ticket.judges.tick())
    call = call.replace(id=active.asked.id)
    scope.observers.post(Refused, scope.newest, call, refusal.rule, reason, refusal.error)
    raise ToolError(f"Not run: {reason}")
