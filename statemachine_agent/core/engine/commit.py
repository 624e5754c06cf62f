"""The end of a transition: apply the limits, let the table route, record the hop, and announce it.

Nothing here awaits, so a cancellation cannot leave a transition half committed.
"""

from __future__ import annotations

from msgspec import structs

from ..machine.program import Program
from ..machine.router import STEP_LIMIT, Route
from ..values.call import Slot, abandoned, is_same_call, to_message
from ..values.errors import ContractError
from ..values.event import RunEnded, TextDiscarded, ToolCallEnded, Transitioned
from ..values.log import Log
from ..values.message import Message, ToolCall
from ..values.path import Checkpoint, Hop
from ..values.pending import with_sub_runs_halted
from ..values.run import RESTING, Run
from ..values.story import FROM_MIDDLEWARE, SubRuns
from .scope import Scope

_AboutCalls = tuple[tuple[str, ...], tuple[str, ...], tuple[ToolCall, ...]]
"""A hop's `unrun`, `edited` and `rewritten`."""
_NO_CALLS: _AboutCalls = (), (), ()


def commit(scope: Scope, run: Run) -> tuple[Run, Route]:
    """Move the run that a transition returned to its next state. Gives it, and the route taken."""
    before, observers, router = scope.committed, scope.observers, scope.program.router
    if scope.notepad.writes or scope.notepad.told:
        run = scope.notepad.handed_over(run)
    if scope.redactor:
        run = scope.redactor.run(run, before)
    route = router.route(run)
    if halted := _halted_by_a_limit(scope, run, route):
        run, route = halted, router.route(halted)

    if observers.listening:
        observers.post_user_messages(run)
        if run.marks is not before.marks and _has_newly_refused_text(before, run):
            observers.post(TextDiscarded, run)
    if run.reason and not scope.program.may_redact:
        run = run.replace(partial_text=scope.model_calls.text_cut_short())
    run = scope.commit(_moved(scope, run, route))
    if observers.listening:
        observers.post(Transitioned, run, before.state, run.state, run.elapsed - before.elapsed)
        if run.state in RESTING:
            observers.post(RunEnded, run)
    return run, route


def _has_newly_refused_text(before: Run, run: Run) -> bool:
    new = (run.messages[i] for i, mark in run.marks.items() if mark and not before.marks.get(i))
    return any(each.role == "assistant" and each.content for each in new)


def _halted_by_a_limit(scope: Scope, run: Run, route: Route) -> Run | None:
    """The halted run, if a limit closes the edge that the table has picked."""
    program = scope.program
    # A saved run may go on under an agent that no longer has the limit which set `due_halt`.
    if (
        route.ends_turn
        and run.reply
        and (due := run.due_halt)
        and due[0] in program.last_turn_halts
    ):
        # The last turn's answer counts only if it got as far as `done`.
        return run.halt(*due, answer=run.proposal if route.dest == "done" else None)
    # An answer that was proposed in time may be judged until the watchdog interrupts it. But once
    # the deadline has passed, the run may not go round a cycle again.
    if halt := scope.watchdog.halt_due(run.proposal is None or route.ends_cycle):
        return run.halt(halt.reason, halt.detail)
    if (
        route.ends_cycle
        and len(run.path) + 1 >= STEP_LIMIT
        and (why := _endless(program, run, route))
    ):
        return run.halt("step_limit", why)
    return None


def _endless(program: Program, run: Run, route: Route) -> str | None:
    """The last defence against a run that never ends: say why no limit would stop this one."""
    steps, bounds = len(run.path) + 1, program.bounds
    if route.missing_limit:
        return (
            f"The run took {steps} transitions, and nothing limits its loop. "
            f"Add a limit on {route.missing_limit}, such as Timeout(600)."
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


def _moved(scope: Scope, run: Run, route: Route) -> Run:
    """The run in its next state, with the hop on its path."""
    before, dest, messages = scope.committed, route.dest, run.messages
    if scope.tool_calls.sub_runs:
        run = scope.tool_calls.with_sub_runs(run)
    if messages is not before.messages:
        messages = _with_authors(messages, len(before.messages))
    batch, about_calls = run.batch, _NO_CALLS
    if batch and not route.keeps_calls_open:
        results, about_calls = _close_calls(scope, run)
        messages, batch = messages.plus(*results), ()
    elapsed, tokens = scope.elapsed(), run.usage.total_tokens
    exchanges, count = scope.model_calls.exchanges(), len(messages)
    totals = elapsed, run.turns, tokens, run.cost, count
    hop = Hop(run.state, dest, *totals, exchanges, *about_calls, time=scope.time)
    if route.ends_turn or dest in RESTING:
        hop = _with_outcome(hop, scope, run)
    if None in scope.tool_calls.sub_runs:
        runs = scope.tool_calls.runs_of(None)
        names = tuple(scope.tool_calls.agent_names[each.id] for each in runs)
        hop = structs.replace(hop, runs=SubRuns(runs), agent_names=names)
    if before.notes and not before.path:
        hop = structs.replace(hop, first_notes=before.notes)
    if (judges := scope.judges) and ((changes := judges.changes()) or judges.refused_answer):
        hop = structs.replace(hop, changes=changes, refused_by=judges.refused_answer or None)
    if judges and (remarks := judges.remarks_on_answer):
        watched = tuple(each.rule for each in remarks.would_refuse if not judges.refused_answer)
        errors, facts = tuple(remarks.errors), tuple(remarks.facts.items())
        hop = structs.replace(hop, rule_errors=errors, would_refuse=watched, facts=facts)
    return run.replace(
        state=dest,
        answer=run.proposal if dest == "done" else run.answer,
        messages=messages,
        batch=batch,
        elapsed=elapsed,
        path=before.path.plus(hop),
    )


def _with_outcome(hop: Hop, scope: Scope, run: Run) -> Hop:
    """The hop out of a turn or into a resting state, with why that is, and what a fork needs."""
    before = scope.committed
    if hop.dest == "halted":
        return structs.replace(hop, reason=run.reason, detail=run.detail)
    if hop.dest == "paused":
        return structs.replace(hop, waits=scope.work_has_begun)
    if hop.dest != "done":
        point = Checkpoint(run.usage, run.gauges, run.notes, run.feedback, run.empty_replies)
        return structs.replace(hop, checkpoint=point)
    if run.usage is before.usage and run.notes is before.notes:
        return hop
    # A fork of the last turn stands just before this hop, and takes it again.
    return structs.replace(hop, checkpoint=Checkpoint(before.usage, before.gauges, before.notes))


def _with_authors(messages: Log[Message], start: int) -> Log[Message]:
    """Mark each user's message that a hook has appended, since the caller did not write it."""
    for index, message in enumerate(messages.since(start), start):
        if message.role == "user" and message.story is None:
            marked = message.replace(story=FROM_MIDDLEWARE)
            messages = messages[:index].plus(marked, *messages.since(index + 1))
    return messages


def _close_calls(scope: Scope, run: Run) -> tuple[list[Message], _AboutCalls]:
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
        if slot.call is not asked and not is_same_call(slot.call, asked):
            rewritten.append(slot.call)
    return results, (tuple(unrun), tuple(edited), tuple(rewritten))


def _ended(slot: Slot, run: Run) -> Slot:
    """The call with a result. One that has none gets an error that says why."""
    if slot.result is None and run.reason:
        slot = abandoned(slot, f"the run halted ({run.reason})", "too_late")
    elif slot.result is None:
        slot = abandoned(slot, "the run went on without it", "skipped")
    return with_sub_runs_halted(slot) if slot.runs else slot
