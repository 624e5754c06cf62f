"""The loop: do a state's work inside its middleware, let the table pick the next state, commit."""

from __future__ import annotations

import asyncio

from ..machine.table import RESTING
from ..values.batch import HALTED, NOTHING_CLOSED, Account, account, close_batch
from ..values.errors import ContractError, attach_run
from ..values.event import RunEnded, ToolCallEnded, Transitioned
from ..values.log import Log
from ..values.message import Message
from ..values.path import Hop
from ..values.run import Run
from .scope import Scope
from .step import Step

# The states in which every call must have its result in the history.
_NO_OPEN_BATCH = ("assemble", "call_model", "done", "halted")


async def drive(scope: Scope, *, once: bool = False) -> Run:
    """Fire one transition, or all of them until the run rests."""
    try:
        await scope.watchdog.supervise(_loop(scope, once), lambda: _give_up(scope))
    except BaseException as error:
        attach_run(error, scope.last_good())
        await scope.observers.leave(scope.watchdog, error)
        raise
    await scope.observers.leave(scope.watchdog, None)
    return scope.committed


def _step(scope: Scope) -> Step:
    agent, run = scope.agent, scope.committed
    return Step(scope, run.state, run, agent.model, scope.watchdog.deadline, agent.bounds)


async def _loop(scope: Scope, once: bool) -> None:
    agent = scope.agent
    if agent._onion.attendants:
        await scope.observers.arrive(_step(scope))
    scope.announce_user_messages(scope.committed)
    around, laps, observers = agent._onion.around, agent._brake.edges, scope.observers
    while True:
        if observers.listening:
            await observers.deliver()
        source = scope.committed.state
        run = _commit(scope, await around[source](_step(scope)))
        if once or run.state in RESTING:
            return await observers.deliver()
        if (source, run.state) in laps:
            # A model and tools that never wait would otherwise starve the event loop.
            await asyncio.sleep(0)


def _give_up(scope: Scope) -> None:
    """The work ignored a deadline or a stop. End the run without it, on what it had finished."""
    scope.ledger.settle_abandoned()
    if scope.committed.state not in RESTING:
        _commit(scope, scope.fold(scope.run))


def _commit(scope: Scope, run: Run) -> Run:
    agent, before, listening = scope.agent, scope.committed, scope.observers.listening
    now = scope.now()
    # An answer that was proposed in time may still be judged, unless the alarm has rung.
    if halt := scope.watchdog.due(now, strictly=run.proposal is None):
        run = run.halt(halt.reason, halt.detail)

    dest = agent._router.next_state(run)
    if (run.state, dest) in agent._brake.edges and (
        halt := agent._brake.check(run, dest, scope.watchdog)
    ):
        run = run.halt(halt.reason, halt.detail)
        dest = agent._router.next_state(run)

    if listening:
        scope.announce_user_messages(run)
    messages, batch, closed = run.messages, run.batch, NOTHING_CLOSED
    if batch and dest != "paused" and (run.state == "dispatch" or dest in _NO_OPEN_BATCH):
        (messages, closed), batch = _close_batch(scope, run), ()

    elapsed, tokens = now - scope.origin, run.usage.total_tokens
    hop = Hop(
        run.state,
        dest,
        elapsed,
        run.turns,
        tokens,
        run.cost,
        len(messages),
        scope.exchanges,
        *closed,
    )
    run = scope.commit(
        run.replace(
            state=dest,
            answer=run.proposal if dest == "done" else run.answer,
            messages=messages,
            batch=batch,
            elapsed=elapsed,
            path=before.path.plus(hop),
        )
    )
    if listening:
        scope.observers.post(Transitioned, run, before.state, dest, elapsed - before.elapsed)
        if dest in RESTING:
            scope.observers.post(RunEnded, run)
    return run


def _close_batch(scope: Scope, run: Run) -> tuple[Log[Message], Account]:
    if not (asked := run.messages[-1].tool_calls):
        raise ContractError(
            "a middleware put a message between tool calls and their results; use run.tell()"
        )
    cause = f"{HALTED} ({run.reason})" if run.reason else "the run went on without it"
    results = close_batch(run.batch, cause)
    if scope.observers.listening:
        for slot, result in zip(run.batch, results, strict=True):
            if not scope.has_result(slot.call):
                scope.observers.post(ToolCallEnded, run, slot.call, result)
    return run.messages.plus(*results), account(run.batch, asked, scope.returned)
