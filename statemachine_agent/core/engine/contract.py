"""What a hook or a custom state may not do, because it would make a limit or the diagram untrue."""

from __future__ import annotations

from collections.abc import Collection

import attrs

from ..machine.declarations import LAST_TURN
from ..middleware import Step
from ..values.errors import ContractError, Halt
from ..values.run import Run
from .scope import Scope, scope_of


@attrs.frozen
class Layer:
    """One middleware's `wrap`, or a state's own work, with the outcomes that it has declared."""

    name: str
    """What an error calls it."""
    halts: Collection[str] | None
    """The reasons that it may halt with; or None, if it may use any."""
    pauses: bool = False
    is_state: bool = False


def checked_result(step: Step, run: object, layer: Layer) -> Run:
    """The run to go on with, given the changed one that a layer returned."""
    scope = scope_of(step)
    if not isinstance(run, Run):
        source = "as it is now, such as step.run" if layer.is_state else "from call_next"
        raise ContractError(f"{layer.name} returned {run!r}; return the Run {source}")
    check_change(scope, run, layer.name)

    inner = scope.newest
    if inner.has_outcome:
        # The first halt or pause wins. The layer may edit that run, but not change its outcome.
        return run if (run.reason, run.paused) == (inner.reason, inner.paused) else inner
    if run.turns > inner.turns and (bound := step.bounds.get("turns")) and run.turns > bound.limit:
        # A middleware that answers for the model never meets the check in `call_model`.
        return inner.halt(bound.reason, bound.reached().detail)
    if run.reason is not None:
        check_halt(layer.name, run.reason, layer.halts)
    elif run.paused:
        _check_pause(layer, scope.work_has_begun)
    return run


def check_change(scope: Scope, run: Run, who: str) -> None:
    """Refuse a run that differs from the last committed one in what only the machine may change."""
    scope.watchdog.leave_if_given_up()
    before, program = scope.committed, scope.program
    if run.state != before.state:
        raise ContractError(f"{who} set the run's state; set an outcome, such as run.halt()")
    if run.turns != before.turns and (
        run.turns < before.turns or not program.transitions[run.state].state.counts_turn
    ):
        raise ContractError(f"{who} changed the count of turns, which only call_model raises")
    if run.messages is not before.messages and not run.messages.starts_with(before.messages):
        raise ContractError(
            f"{who} rewrote the history, which is append-only; to change what the model "
            "sees, edit run.request"
        )
    if run.notes is not before.notes:
        due = run.due_halt
        if due and due != before.due_halt and due[0] not in program.last_turn_halts:
            raise ContractError(
                f"{who} called halt_after_turn with {due[0]!r}, which no middleware declares; "
                f"add halts = {{{LAST_TURN!r}: {{{due[0]!r}}}}}"
            )


def check_halt(who: str, reason: str, declared: Collection[str] | None) -> None:
    if declared is not None and reason not in declared:
        raise ContractError(
            f"{who} halted the run with {reason!r}, which it does not declare; "
            f"add halts = {{{reason!r}}}"
        )


def check_raised(halt: Halt, who: str, declared: Collection[str] | None) -> None:
    """Check a raised halt against the first hook that it leaves, and against none further out."""
    if not halt._is_checked:
        check_halt(who, halt.reason, declared)
        halt._is_checked = True


def _check_pause(layer: Layer, work_has_begun: bool) -> None:
    who = layer.name
    if layer.is_state:
        if layer.pauses:
            return  # A call can wait: the results so far stay in their slots.
        raise ContractError(f"{who} paused the run; only a middleware can, before call_next")
    if not layer.pauses:
        raise ContractError(f"{who} paused the run, which it does not declare; add pauses = True")
    if work_has_begun:
        raise ContractError(
            f"{who} paused the run after call_next, so the work would be done twice; "
            "pause before call_next"
        )
