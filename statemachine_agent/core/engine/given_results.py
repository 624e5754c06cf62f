"""Puts a result that no tool gave before the judges, so that a cache cannot get round a rule."""

from __future__ import annotations

from contextlib import suppress

from ..judging import STILL_RUNNING, Refusal
from ..limits.deadline import Overdue
from ..middleware import Step
from ..values.call import NOT_JUDGED, given_result_judged, has_given_result
from ..values.errors import Halt
from ..values.event import Refused
from ..values.history import events_of
from ..values.run import Run
from .progress import ActiveCall, ToolCalls
from .scope import Scope, scope_of


async def with_given_results_judged(scope: Scope, run: Run) -> Run:
    """At the end of a transition, judge the results that came from outside `wrap_tool`."""
    batch = list(run.batch)
    for index, slot in enumerate(batch):
        judged = slot.judged or NOT_JUDGED
        if scope.judges and has_given_result(slot) and (judged.refused_by or not judged.ended):
            active = ActiveCall(slot, ToolCalls())
            await judge_given_result(scope.new_step().using(run=run), active)
            scope.judges.leave(active)
            batch[index] = active.slot
            run = run.replace(batch=tuple(batch))
    return run


async def judge_given_result(step: Step, active: ActiveCall) -> None:
    """A refusal replaces the result, and never pauses. A person's own answer is only counted."""
    scope, call, decision = scope_of(step), active.innermost, active.slot.decision
    if not (scope.judges and (ticket := scope.judges.ticket_for(active, call.name))):
        return
    refusal: Refusal | None = None
    ticket.tick = 0
    if not (decision and decision.verdict == "answered"):
        refusal = Refusal(STILL_RUNNING, "No time was left to check the rules.")
        with suppress(Overdue, Halt):  # The machine halts the run as the transition ends.
            held_up = await ticket.take_place(call, scope.watchdog, step.deadline)
            refusal = held_up or await ticket.refusal(step, call, is_repeat=False, is_given=True)
    rule, reason = refusal[:2] if refusal else ("", "")
    active.record(given_result_judged, call, ticket.tick or scope.judges.tick(), rule, reason)
    if refusal:
        scope.observers.post(Refused, scope.newest, active.slot.call, rule, reason, refusal.error)
    else:
        scope.post_would_refuse(active.slot.call, ticket.would_refuse)
        scope.judges.tell(events_of(active.slot)[0])
