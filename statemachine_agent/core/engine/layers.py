"""Nests a stack's hooks around the machine's work, and holds each of them to its contract.

Every `call_next` that a hook is given is a boundary, built here once for each agent. It keeps the
scope's newest run up to date, and refuses whatever would make a limit or the diagram untrue.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from typing import Any

import attrs

from ..machine.declarations import LAST_TURN, halts_of, has_hook
from ..machine.program import Program, Transition
from ..machine.table import State
from ..middleware import Middleware, Next, NextModel, NextTool, Step
from ..values.errors import ContractError, Halt
from ..values.message import Message, ToolCall
from ..values.model import ModelError, Reply
from ..values.run import Run
from . import work
from .call import attempt_tool
from .model import ask, attempt_model
from .scope import Hooks, Scope, scope_of

_NextCall = Callable[[Step, Any], Awaitable[Any]]


@attrs.frozen
class Layer:
    """One middleware's `wrap`, or a state's own work, with the outcomes that it has declared."""

    name: str
    """What an error calls it."""
    halts: Collection[str] | None
    """The reasons that it may halt with; or None, if it may use any."""
    pauses: bool = False
    is_state: bool = False
    is_ours: bool = False
    """Whether it is the work of a standard state, whose result needs no check."""


def nest(program: Program) -> Hooks:
    around_model: NextModel = attempt_model
    around_tool: NextTool = attempt_tool
    for each in reversed(program.stack):
        if has_hook(each, "wrap_model"):
            around_model = _call_boundary(each, "wrap_model", Reply, around_model)
        if has_hook(each, "wrap_tool"):
            around_tool = _tool_boundary(_call_boundary(each, "wrap_tool", Message, around_tool))
    around = {name: _nested(transition) for name, transition in program.transitions.items()}
    return Hooks(
        around={**around, "paused": work.resume},
        around_model=around_model,
        around_tool=around_tool,
        ask=ask,
        observe=[each.observe for each in program.stack if has_hook(each, "observe")],
        attend=[each.attend for each in program.stack if has_hook(each, "attend")],
    )


def _nested(transition: Transition) -> Next:
    call_next = _state_layer(transition.state)
    for each in reversed(transition.wrapping):
        call_next = _middleware_layer(each, transition.state.name, call_next)
    return call_next


def _state_layer(state: State) -> Next:
    # A turn can also be cut off by the budget of a parent run, whose reason is not known here.
    halts = None if state.counts_turn else state.halts
    layer = Layer(f"state {state.name!r}", halts, is_state=True, is_ours=state.work is None)
    return _boundary(layer, work.work_of(state), None)


def _middleware_layer(middleware: Middleware, transition: str, inner: Next) -> Next:
    layer = Layer(f"middleware {middleware!r}", halts_of(middleware, transition), middleware.pauses)
    return _boundary(layer, middleware.wrap, inner)


def _boundary(layer: Layer, hook: Callable[..., Awaitable[Run]], inner: Next | None) -> Next:
    """A `call_next` for `wrap`. Whatever the layer does, a halt comes back as a run."""

    async def call_next(step: Step) -> Run:
        scope, run = scope_of(step), step.run
        run = scope.update(run) if run is scope.newest else _handed_in(scope, run, layer)
        if run.reason is not None or run.paused:
            return run
        if run is not step.run:
            step = step.using(run=run)
        try:
            if inner is None:
                scope.work_has_begun = True
                run = await hook(step)
            else:
                run = await hook(step, inner)
        except (Halt, ModelError) as error:
            return scope.update(_halted_by(error, step, layer))
        if run is not scope.newest and not layer.is_ours:
            run = _checked_result(step, run, layer)
        return scope.update(run)

    return call_next


def _handed_in(scope: Scope, run: Run, layer: Layer) -> Run:
    """Check a changed run that the layer outside has passed in, and give the run to work on."""
    if scope.newest.has_outcome:
        return scope.update(scope.newest)  # A second `call_next` cannot undo a halt or a pause.
    scope.watchdog.leave_if_given_up()
    if run.has_outcome:
        # The layer outside set this outcome. The run goes straight back, to be checked there.
        return scope.with_progress(run)
    _check_change(scope, run, f"the middleware just outside {layer.name}")
    return scope.update(run)


def _halted_by(error: Halt | ModelError, step: Step, layer: Layer) -> Run:
    """The newest run, halted for an exception that came out of a layer."""
    scope = scope_of(step)
    if isinstance(error, Halt):
        _check_raised(error, layer.name, layer.halts)
        return scope.newest.halt(error.reason, error.detail)
    if not scope.program.transitions[step.transition].asks:
        _check_halt(layer.name, "model_error", layer.halts)
    return scope.newest.halt("model_error", f"The model call failed: {error}")


def _call_boundary(middleware: Middleware, name: str, kind: type, inner: _NextCall) -> _NextCall:
    """A `call_next` for `wrap_model` or `wrap_tool`, whose result must be of this `kind`."""
    hook, who = getattr(middleware, name), f"middleware {middleware!r}"

    async def call_next(step: Step, subject: Any) -> Any:
        try:
            result = await hook(step, subject, inner)
        except Halt as halt:
            _check_raised(halt, who, halts_of(middleware, step.transition))
            raise
        if not isinstance(result, kind):
            raise ContractError(f"{who}: {name} returned {result!r}, not a {kind.__name__}")
        return result

    return call_next


def _tool_boundary(inner: NextTool) -> NextTool:
    """Keep what the judges must know of a call, whatever the layers further out make of it."""

    async def call_next(step: Step, call: ToolCall) -> Message:
        if (active := step._tool_call) and call.name == active.asked.name:
            active.innermost = call
        result = await inner(step, call)
        if active and result.story and result.story.cut_by and call.name == active.asked.name:
            active.cut_by = result.story.cut_by
        return result

    return call_next


def _checked_result(step: Step, run: object, layer: Layer) -> Run:
    """Check a changed run that a layer has returned, and give the run to go on with."""
    scope = scope_of(step)
    if not isinstance(run, Run):
        source = "as it is now, such as step.run" if layer.is_state else "from call_next"
        raise ContractError(f"{layer.name} returned {run!r}; return the Run {source}")
    _check_change(scope, run, layer.name)

    inner = scope.newest
    if inner.has_outcome:
        # The first halt or pause wins. The layer may edit that run, but not change its outcome.
        return run if (run.reason, run.paused) == (inner.reason, inner.paused) else inner
    if run.turns > inner.turns and (bound := step.bounds.get("turns")) and run.turns > bound.limit:
        # A middleware that answers for the model never meets the check in `call_model`.
        return inner.halt(bound.reason, bound.reached().detail)
    if run.reason is not None:
        _check_halt(layer.name, run.reason, layer.halts)
    elif run.paused:
        _check_pause(layer, scope.work_has_begun)
    return run


def _check_change(scope: Scope, run: Run, who: str) -> None:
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


def _check_halt(who: str, reason: str, declared: Collection[str] | None) -> None:
    if declared is not None and reason not in declared:
        raise ContractError(
            f"{who} halted the run with {reason!r}, which it does not declare; "
            f"add halts = {{{reason!r}}}"
        )


def _check_raised(halt: Halt, who: str, declared: Collection[str] | None) -> None:
    """Check a raised halt against the first hook that it leaves, and against none further out."""
    if not halt._is_checked:
        _check_halt(who, halt.reason, declared)
        halt._is_checked = True


def _check_pause(layer: Layer, work_has_begun: bool) -> None:
    who = layer.name
    if layer.is_state:
        raise ContractError(f"{who} paused the run; only a middleware can, before call_next")
    if not layer.pauses:
        raise ContractError(f"{who} paused the run, which it does not declare; add pauses = True")
    if work_has_begun:
        raise ContractError(
            f"{who} paused the run after call_next, so the work would be done twice; "
            "pause before call_next"
        )
