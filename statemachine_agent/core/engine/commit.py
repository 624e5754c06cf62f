"""The end of a transition: apply the limits, let the table route, record the hop, and announce it.

Nothing here awaits, so a cancellation cannot leave a transition half committed.
"""

from __future__ import annotations

from operator import is_
from typing import Any

from ..machine.program import STEP_LIMIT, Program
from ..values.call import Slot, abandoned, is_same_call, to_message
from ..values.errors import ContractError
from ..values.event import RunEnded, ToolCallEnded, Transitioned
from ..values.log import Log
from ..values.message import Message
from ..values.path import Checkpoint, Hop
from ..values.pending import with_sub_runs_halted
from ..values.run import RESTING, Run
from ..values.story import FROM_MIDDLEWARE, SubRuns
from .scope import Scope


def commit(scope: Scope, run: Run) -> Run:
    """Move the run that a transition returned to its next state, and return it there."""
    before, observers, router = scope.committed, scope.observers, scope.program.router
    dest = router.next_state(run)
    if halted := _halted_by_a_limit(scope, run, dest):
        run, dest = halted, router.next_state(halted)

    if observers.listening:
        observers.post_user_messages(run)
    if dest == "halted" and not scope.program.may_redact:
        run = run.replace(partial_text=scope.model_calls.text_cut_short())
    run = scope.commit(_moved(scope, run, dest))
    if observers.listening:
        observers.post(Transitioned, run, before.state, dest, run.elapsed - before.elapsed)
        if dest in RESTING:
            observers.post(RunEnded, run)
    return run


def _halted_by_a_limit(scope: Scope, run: Run, dest: str) -> Run | None:
    """The halted run, if a limit closes the edge that the table has picked."""
    program, watchdog, edge = scope.program, scope.watchdog, (run.state, dest)
    if edge in program.turn_ends and (due := _halt_after_turn(program, run)):
        # The last turn's answer counts only if it got as far as `done`.
        return run.halt(*due, answer=run.proposal if dest == "done" else None)

    ends_cycle = edge in program.cycle_ends
    # An answer that was proposed in time may be judged until the alarm rings. But once the deadline
    # has passed, the run may not go round a cycle again.
    if halt := watchdog.halt_due(read_clock=run.proposal is None or ends_cycle):
        return run.halt(halt.reason, halt.detail)
    if ends_cycle and len(run.path) + 1 >= STEP_LIMIT and (why := _endless(program, run, edge)):
        return run.halt("step_limit", why)
    return None


def _endless(program: Program, run: Run, edge: tuple[str, str]) -> str | None:
    """The last defence against a run that never ends: say why no limit would stop this one."""
    steps, bounds = len(run.path) + 1, program.bounds
    if missing := program.unlimited_cycle_ends.get(edge):
        return (
            f"The run took {steps} transitions, and nothing limits its loop. "
            f"Add a limit on {missing}, such as Timeout(600)."
        )
    # A limit may also stand still, as with a free model or a fake clock. A caller who resumes a
    # paused run too early, again and again, has made no loop.
    if steps == STEP_LIMIT or "paused" in ((then := run.path[-STEP_LIMIT]).source, then.dest):
        return None
    if (
        ("seconds" in bounds and run.elapsed > then.elapsed)
        or ("turns" in bounds and run.turns > then.turns)
        or ("tokens" in bounds and run.usage.total_tokens > then.tokens)
        or ("dollars" in bounds and run.cost > then.cost)
    ):
        return None
    fix = "Add a limit on time, such as Timeout(600)."
    if "seconds" in bounds:
        fix = "The agent's clock stands still; advance it, or add a limit on turns."
    return f"The last {STEP_LIMIT} transitions used nothing that is limited. {fix}"


def _halt_after_turn(program: Program, run: Run) -> tuple[str, str] | None:
    """The reason and the detail from `Run.halt_after_turn`, once that turn has had its reply."""
    due = run.due_halt if run.reply else None
    # A saved run may go on under an agent that no longer has the limit.
    return due if due and due[0] in program.last_turn_halts else None


def _moved(scope: Scope, run: Run, dest: str) -> Run:
    """The run in its next state, with the hop on its path."""
    before, calls, edge = scope.committed, scope.tool_calls, (run.state, dest)
    if calls.sub_runs:
        run = calls.with_sub_runs(run)
    messages, batch = run.messages, run.batch
    more: dict[str, Any] = {}  # The fields that most hops leave empty.
    if messages is not before.messages:
        messages = _with_authors(messages, len(before.messages))
    if batch and edge not in scope.program.edges_with_open_calls:
        results, more = _close_calls(scope, run)
        messages, batch = messages.plus(*results), ()
    if dest in RESTING:
        more["reason"], more["detail"] = run.reason, run.detail if run.reason else None
        more["waits"] = dest == "paused" and scope.work_has_begun
    if None in calls.sub_runs:
        more["runs"] = SubRuns(calls.runs_of(None))
    if edge in scope.program.turn_ends or dest == "done":
        more["checkpoint"] = _checkpoint(before, run, dest)
    if before.notes and not before.path:
        more["first_notes"] = before.notes
    if judges := scope.judges:
        more["changes"], more["refused_by"] = judges.changes(), judges.refused_answer or None
    elapsed, exchanges = scope.elapsed(), scope.model_calls.exchanges()
    totals = elapsed, run.turns, run.usage.total_tokens, run.cost, len(messages)
    return run.replace(
        state=dest,
        answer=run.proposal if dest == "done" else run.answer,
        messages=messages,
        batch=batch,
        elapsed=elapsed,
        path=before.path.plus(Hop(run.state, dest, *totals, exchanges, **more)),
    )


def _checkpoint(before: Run, run: Run, dest: str) -> Checkpoint | None:
    """What a fork needs of a run that is leaving a turn."""
    if dest != "done":
        return Checkpoint(run.usage, run.gauges, run.notes, run.feedback, run.empty_replies)
    # A fork of the last turn stands just before this hop, and takes it again.
    has_changed = run.usage is not before.usage or run.notes is not before.notes
    return Checkpoint(before.usage, before.gauges, before.notes) if has_changed else None


def _with_authors(messages: Log[Message], start: int) -> Log[Message]:
    """Mark each user's message that a hook has appended, since the caller did not write it."""
    new = messages.since(start)
    marked = [
        each.replace(story=FROM_MIDDLEWARE) if each.role == "user" and not each.story else each
        for each in new
    ]
    return messages if all(map(is_, new, marked)) else messages[:start].plus(*marked)


def _close_calls(scope: Scope, run: Run) -> tuple[list[Message], dict[str, Any]]:
    """The result of each call of the batch, and what the hop records about those calls."""
    if not (written := run.messages[-1].tool_calls):
        raise ContractError(
            "a middleware put a message between tool calls and their results; use run.tell()"
        )
    results, unrun, edited, rewritten = [], [], [], []
    for slot, asked in zip(run.batch, written, strict=False):
        results.append(result := to_message(_ended(slot, run), asked))
        if scope.observers.listening and not scope.tool_calls.has_ended(slot):
            scope.observers.post(ToolCallEnded, run, slot.call, result)
        if not slot.started:
            unrun.append(asked.id)
        elif (result.content, slot.status) != scope.tool_calls.outputs.get(asked.id):
            edited.append(asked.id)
        if not is_same_call(slot.call, asked):
            rewritten.append(slot.call)
    return results, {"unrun": tuple(unrun), "edited": tuple(edited), "rewritten": tuple(rewritten)}


def _ended(slot: Slot, run: Run) -> Slot:
    """The call with a result. One that has none gets an error that says why."""
    if slot.result is None and run.reason:
        slot = abandoned(slot, f"the run halted ({run.reason})", "too_late")
    elif slot.result is None:
        slot = abandoned(slot, "the run went on without it", "skipped")
    return with_sub_runs_halted(slot) if slot.runs else slot
