"""The loop: do a state's work inside its middleware, commit the result, and repeat."""

from __future__ import annotations

import asyncio

from ..values.errors import attach_run
from ..values.run import RESTING, Run
from . import work
from .admitting import with_answer_judged
from .commit import commit
from .scope import Scope


async def drive(scope: Scope, *, once: bool = False) -> Run:
    """Fire one transition, or all of them until the run rests. It returns by the deadline."""
    try:
        await scope.watchdog.supervise(_loop(scope, once), on_give_up=lambda: _give_up(scope))
    except BaseException as error:
        attach_run(error, scope.last_good())
        await _close(scope, error)
        raise
    await _close(scope, None)
    return scope.committed


async def _close(scope: Scope, error: BaseException | None) -> None:
    if scope.judges:
        scope.judges.close()
    await scope.observers.close(scope.watchdog, error)


async def _loop(scope: Scope, once: bool) -> None:
    program, observers, run = scope.program, scope.observers, scope.committed
    await observers.open(scope.new_step())
    observers.post_user_messages(run)
    fire = work.go_on if program.has_worked_before_halt(run) else scope.hooks.around[run.state]
    while True:
        if observers.listening:
            await observers.deliver()
        source = run.state
        run = await fire(scope.new_step())
        if scope.judges and scope.judges.own:
            run = await with_answer_judged(scope, scope.judges, run)
        run = commit(scope, run)
        if once or run.state in RESTING:
            return await observers.deliver()
        if (source, run.state) in program.step_limit.edges:
            # Once a lap, or a model and tools that never wait would starve the event loop.
            await asyncio.sleep(0)
        fire = scope.hooks.around[run.state]


def _give_up(scope: Scope) -> None:
    """The work ignored a deadline or a stop. End the run without it, on what it had finished."""
    scope.model_calls.ledger.settle_abandoned()
    if scope.committed.state not in RESTING and (halt := scope.watchdog.halt_due()):
        run = scope.with_progress(scope.newest).halt(halt.reason, halt.detail)
        # No time is left to judge an answer.
        commit(scope, run.replace(answer=None) if scope.program.judging else run)
