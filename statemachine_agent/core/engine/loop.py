"""The loop: do a state's work inside its middleware, commit the result, and repeat."""

from __future__ import annotations

import asyncio
from functools import partial

from ..judging import Case, Remarks
from ..values.errors import Halt, attach_run
from ..values.event import Refused
from ..values.message import ToolCall
from ..values.run import RESTING, Run
from . import work
from .commit import commit
from .given_results import with_given_results_judged
from .judges import Judges, stragglers
from .scope import Scope


async def drive(scope: Scope, *, once: bool = False) -> Run:
    """Fire one transition, or all of them until the run rests. It returns by the deadline."""
    give_up = partial(_give_up, scope, given=scope.committed)
    try:
        await scope.watchdog.supervise(_loop(scope, once), on_give_up=give_up)
    except BaseException as error:
        attach_run(error, scope.last_good())
        await _close(scope, error)
        raise
    await _close(scope, None)
    return scope.committed


async def _close(scope: Scope, error: BaseException | None) -> None:
    scope.has_returned = True
    if scope.judges:
        scope.judges.close()
    await scope.observers.close(scope.watchdog, error)


async def _loop(scope: Scope, once: bool) -> None:
    program, observers, run = scope.program, scope.observers, scope.committed
    await observers.open(scope.new_step())
    observers.post_user_messages(run)
    fire = work.skip_work if program.has_worked_before_halt(run) else scope.hooks.around[run.state]
    while True:
        if observers.listening:
            await observers.deliver()
        run = await fire(scope.new_step())
        if scope.judges and run.batch:
            run = await with_given_results_judged(scope, run)
        if scope.judges and scope.judges.own:
            run = await _with_answer_judged(scope, scope.judges, run)
        run, route = commit(scope, run)
        if once or run.state in RESTING:
            return await observers.deliver()
        if route.ends_cycle:
            # Yield once in each cycle, or a model and tools that never wait would starve the loop.
            await asyncio.sleep(0)
        fire = scope.hooks.around[run.state]


async def _with_answer_judged(scope: Scope, judges: Judges, run: Run) -> Run:
    """If the run is about to end with an answer, ask the judges. Remove it if one refuses it."""
    answer = run.answer if run.reason else run.proposal
    if answer is None or not (run.reason or scope.program.router.route(run).dest == "done"):
        return run
    call, step = ToolCall("", "done", {"answer": answer}), scope.new_step().using(run=run)
    case = Case(step, call, Remarks(), is_answer=True, stragglers=stragglers())
    judges.remarks_on_answer = case.remarks
    for judge in judges.own:
        try:
            refusal = await judge.refusal(case)
        except Halt as halt:
            return run.replace(answer=None).halt(halt.reason, halt.detail)
        if refusal:
            judges.refused_answer = refusal.rule
            scope.observers.post(Refused, run, call, refusal.rule, refusal.reason, refusal.error)
            run = run.replace(answer=None).with_mark("refused")
            return run.reject(f"Your answer was refused: {refusal.reason}")
    scope.post_would_refuse(call, case.remarks.would_refuse)
    return run


def _give_up(scope: Scope, given: Run) -> None:
    """The work ignored a deadline or a stop. End the run without it, on what it had finished.

    `given` is the run that the caller passed.
    """
    scope.model_calls.ledger.settle_abandoned()
    if scope.committed is given and given.state == "paused":
        # No edge leads from `paused` to `halted`, so the run first returns to the state it left.
        commit(scope, work.lift_pause(scope.new_step()))
    if scope.committed.state not in RESTING and (halt := scope.watchdog.halt_due()):
        run = scope.with_progress(scope.newest).halt(halt.reason, halt.detail)
        if scope.judges and scope.judges.govern("done"):  # No time is left to judge an answer.
            run = run.replace(answer=None)
        commit(scope, run)
