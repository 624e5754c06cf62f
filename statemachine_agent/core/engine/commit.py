"""The end of a transition: apply the limits, let the table route, record the hop, and announce it.

Nothing here awaits, so a cancellation cannot leave a transition half committed.
"""

from __future__ import annotations

from msgspec import structs

from ..machine.program import Program
from ..values.batch import HALTED, NOTHING_CLOSED, Closed, close_batch
from ..values.calls import with_sub_runs_ended
from ..values.errors import ContractError
from ..values.event import RunEnded, ToolCallEnded, Transitioned
from ..values.log import Log
from ..values.message import Message
from ..values.path import Checkpoint, Hop
from ..values.run import RESTING, Run
from ..values.story import FROM_MIDDLEWARE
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

    is_lap = edge in program.step_limit.edges
    # An answer that was proposed in time may be judged until the alarm rings, but not go round.
    halt = watchdog.halt_due(punctually=run.proposal is None or is_lap)
    if halt is None and is_lap:
        halt = program.step_limit.halt_for(run, dest)
    return run.halt(halt.reason, halt.detail) if halt else None


def _halt_after_turn(program: Program, run: Run) -> tuple[str, str] | None:
    """The reason and the detail from `Run.halt_after_turn`, once that turn has had its reply."""
    due = run.due_halt if run.reply else None
    # A saved run may go on under an agent that no longer has the limit.
    return due if due and due[0] in program.last_turn_halts else None


def _must_close_calls(scope: Scope, source: str, dest: str) -> bool:
    """Whether each call of the batch must now have its result in the history."""
    if dest in RESTING:
        return dest != "paused"
    transitions = scope.program.transitions
    have_run = source in transitions and transitions[source].state.runs_tools
    return have_run or not transitions[dest].state.may_have_open_calls


def _moved(scope: Scope, run: Run, dest: str) -> Run:
    """The run in its next state, with the hop on its path."""
    before = scope.committed
    if scope.sub_runs.by_call:
        run = scope.sub_runs.in_batch(run)
    messages, batch, closed = run.messages, run.batch, NOTHING_CLOSED
    if messages is not before.messages:
        messages = _with_authors(messages, len(before.messages))
    if batch and _must_close_calls(scope, run.state, dest):
        (results, closed), batch = _close_calls(scope, run), ()
        messages = messages.plus(*results)
    elapsed, tokens = scope.elapsed(), run.usage.total_tokens
    exchanges = scope.model_calls.exchanges()
    hop = Hop(
        run.state, dest, elapsed, run.turns, tokens, run.cost, len(messages), exchanges, *closed
    )
    is_unusual = dest in RESTING or scope.sub_runs.by_call or (before.notes and not before.path)
    if is_unusual or (run.state, dest) in scope.program.turn_ends:
        hop = _with_more(hop, scope, run)
    if (judges := scope.judges) and ((changes := judges.changes()) or judges.refused_answer):
        hop = structs.replace(hop, changes=changes, refused_by=judges.refused_answer or None)
    return run.replace(
        state=dest,
        answer=run.proposal if dest == "done" else run.answer,
        messages=messages,
        batch=batch,
        elapsed=elapsed,
        path=before.path.plus(hop),
    )


def _with_more(hop: Hop, scope: Scope, run: Run) -> Hop:
    """The hop, with the fields that most hops leave empty."""
    before, checkpoint = scope.committed, None
    if hop.dest not in RESTING and (hop.source, hop.dest) in scope.program.turn_ends:
        checkpoint = Checkpoint(run.usage, run.gauges, run.notes, run.feedback, run.empty_replies)
    elif hop.dest == "done" and (run.usage is not before.usage or run.notes is not before.notes):
        # A fork of the last turn stands just before this hop, and takes it again.
        checkpoint = Checkpoint(before.usage, before.gauges, before.notes)
    return structs.replace(
        hop,
        reason=run.reason,
        detail=run.detail if run.reason else None,
        waits=hop.dest == "paused" and scope.work_has_begun,
        runs=scope.sub_runs.of_state(),
        checkpoint=checkpoint,
        first_notes=before.notes if before.notes and not before.path else None,
    )


def _with_authors(messages: Log[Message], start: int) -> Log[Message]:
    """Mark each user's message that a hook has appended, since the caller did not write it."""
    for message in (new := messages.since(start)):
        if message.role == "user" and message.story is None:
            marked = (
                m.replace(story=m.story or FROM_MIDDLEWARE) if m.role == "user" else m for m in new
            )
            return messages[:start].plus(*marked)
    return messages


def _close_calls(scope: Scope, run: Run) -> tuple[list[Message], Closed]:
    """The batch's results. A call that has none gets an error that says why."""
    if not (asked := run.messages[-1].tool_calls):
        raise ContractError(
            "a middleware put a message between tool calls and their results; use run.tell()"
        )
    cause = f"{HALTED} ({run.reason})" if run.reason else "the run went on without it"
    results = close_batch(map(with_sub_runs_ended, run.batch), asked, cause)
    if scope.observers.listening:
        for slot, result in zip(run.batch, results, strict=True):
            if not scope.tool_calls.has_ended(slot):
                scope.observers.post(ToolCallEnded, run, slot.call, result)
    return results, scope.tool_calls.summarize(run.batch, asked)
