"""The end of a transition: apply the limits, let the table route, record the hop, and announce it.

Nothing here awaits, so a cancellation cannot leave a transition half committed.
"""

from __future__ import annotations

from ..values.batch import HALTED, NOTHING_CLOSED, Closed, close_batch
from ..values.errors import ContractError
from ..values.event import RunEnded, ToolCallEnded, Transitioned
from ..values.path import Hop
from ..values.run import RESTING, Run
from .scope import Scope


def commit(scope: Scope, run: Run) -> Run:
    """Move the run that a transition returned to its next state, and return it there."""
    before, elapsed = scope.committed, scope.elapsed()
    run = _halted_if_out_of_time(scope, run)
    run, dest = _routed(scope, run)

    scope.observers.post_user_messages(run)
    closed = NOTHING_CLOSED
    if run.batch and _must_close_calls(scope, run.state, dest):
        run, closed = _with_calls_closed(scope, run)

    run = scope.commit(_moved(scope, run, dest, elapsed, closed))
    if scope.observers.listening:
        scope.observers.post(Transitioned, run, before.state, dest, elapsed - before.elapsed)
        if dest in RESTING:
            scope.observers.post(RunEnded, run)
    return run


def _halted_if_out_of_time(scope: Scope, run: Run) -> Run:
    halt = scope.watchdog.alarm()
    # An answer that was proposed in time may still be judged, until the alarm really rings.
    if halt is None and run.proposal is None:
        halt = scope.watchdog.late()
    return run.halt(halt.reason, halt.detail) if halt else run


def _routed(scope: Scope, run: Run) -> tuple[Run, str]:
    """Ask the table for the next state. If a limit closes that edge, halt the run and ask again."""
    router = scope.program.router
    dest = router.next_state(run)
    if halted := _halted_after_last_turn(scope, run, dest) or _halted_on_a_lap(scope, run, dest):
        return halted, router.next_state(halted)
    return run, dest


def _halted_after_last_turn(scope: Scope, run: Run, dest: str) -> Run | None:
    """The halt of `Run.halt_after_turn`. An answer counts only if it got as far as `done`."""
    program = scope.program
    if (run.state, dest) not in program.turn_ends or run.reply is None:
        return None
    # A saved run may go on under an agent that no longer has the limit.
    if (due := run.due_halt) is None or due[0] not in program.last_turn_halts:
        return None
    return run.halt(*due, answer=run.proposal if dest == "done" else None)


def _halted_on_a_lap(scope: Scope, run: Run, dest: str) -> Run | None:
    """The halt for a run that would go round again after its deadline, or with no end in sight."""
    step_limit = scope.program.step_limit
    if (run.state, dest) not in step_limit.edges:
        return None
    halt = scope.watchdog.late() or step_limit.halt_for(run, dest)
    return run.halt(halt.reason, halt.detail) if halt else None


def _must_close_calls(scope: Scope, source: str, dest: str) -> bool:
    """Whether each call of the batch must now have its result in the history."""
    if dest in RESTING:
        return dest != "paused"
    transitions = scope.program.transitions
    have_run = source in transitions and transitions[source].state.runs_tools
    return have_run or not transitions[dest].state.may_have_open_calls


def _with_calls_closed(scope: Scope, run: Run) -> tuple[Run, Closed]:
    """Append the batch's results. A call that has none gets an error that says why."""
    if not (asked := run.messages[-1].tool_calls):
        raise ContractError(
            "a middleware put a message between tool calls and their results; use run.tell()"
        )
    cause = f"{HALTED} ({run.reason})" if run.reason else "the run went on without it"
    results = close_batch(run.batch, cause)
    if scope.observers.listening:
        for slot, result in zip(run.batch, results, strict=True):
            if not scope.tool_calls.has_ended(slot.call):
                scope.observers.post(ToolCallEnded, run, slot.call, result)
    closed = scope.tool_calls.summarize(run.batch, asked)
    return run.replace(messages=run.messages.plus(*results), batch=()), closed


def _moved(scope: Scope, run: Run, dest: str, elapsed: float, closed: Closed) -> Run:
    """The run in its next state, with the hop on its path."""
    totals = elapsed, run.turns, run.usage.total_tokens, run.cost, len(run.messages)
    hop = Hop(run.state, dest, *totals, scope.model_calls.exchanges(), *closed)
    answer = run.proposal if dest == "done" else run.answer
    path = scope.committed.path.plus(hop)
    return run.replace(state=dest, answer=answer, elapsed=elapsed, path=path)
