"""Nests a stack's hooks around the machine's work, once for each agent.

Every `call_next` that a hook is given is a boundary, built here. It holds the layer inside it to
the rules of `contract.py`, and keeps the scope's newest run up to date.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from ..machine.declarations import halts_of, has_hook
from ..machine.program import Program, Transition
from ..machine.table import State
from ..middleware import Middleware, Next, NextModel, NextTool, Step
from ..values.errors import ContractError, Halt
from ..values.message import Message
from ..values.model import ModelError, Reply
from ..values.run import Run
from . import work
from .asking import ask
from .attempt import attempt
from .contract import Layer, check_change, check_halt, check_raised, checked_result
from .dispatching import invoke
from .hooks import Hooks
from .scope import Scope, scope_of

_NextCall = Callable[[Step, Any], Awaitable[Any]]


def nest(program: Program) -> Hooks:
    around_model: NextModel = attempt
    around_tool: NextTool = invoke
    for each in reversed(program.stack):
        if has_hook(each, "wrap_model"):
            around_model = _call_boundary(each, "wrap_model", Reply, around_model)
        if has_hook(each, "wrap_tool"):
            around_tool = _call_boundary(each, "wrap_tool", Message, around_tool)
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
    def begin(step: Step, do_work: Next) -> Awaitable[Run]:
        scope_of(step).work_has_begun = True
        return do_work(step)

    # A turn can also be cut off by the budget of a parent run, whose reason is not known here.
    halts = None if state.counts_turn else state.halts
    return _boundary(
        Layer(f"state {state.name!r}", halts, state.runs_tools and not state.work, is_state=True),
        begin,
        work.work_of(state),
    )


def _middleware_layer(middleware: Middleware, transition: str, inner: Next) -> Next:
    layer = Layer(f"middleware {middleware!r}", halts_of(middleware, transition), middleware.pauses)
    return _boundary(layer, middleware.wrap, inner)


def _boundary(layer: Layer, wrap: Callable[[Step, Next], Awaitable[Run]], inner: Next) -> Next:
    """A `call_next` for `wrap`. Whatever the layer does, a halt comes back as a run."""

    async def call_next(step: Step) -> Run:
        scope, run = scope_of(step), step.run
        run = scope.update(run) if run is scope.newest else _handed_in(scope, run, layer)
        if run.has_outcome:
            return run
        if run is not step.run:
            step = step.using(run=run)
        try:
            run = await wrap(step, inner)
        except (Halt, ModelError) as error:
            return scope.update(_halted_by(error, step, layer))
        if run is not scope.newest:
            run = checked_result(step, run, layer)
        return scope.update(run)

    return call_next


def _handed_in(scope: Scope, run: Run, layer: Layer) -> Run:
    """The run for a layer to work on, given a changed one from the layer outside."""
    if scope.newest.has_outcome:
        return scope.update(scope.newest)  # After a halt or a pause, a second try gets that again.
    scope.watchdog.leave_if_given_up()
    if run.has_outcome:
        # It goes straight back, and is checked as a result of the layer outside, which set it.
        return scope.with_progress(run)
    check_change(scope, run, f"the middleware just outside {layer.name}")
    return scope.update(run)


def _halted_by(error: Halt | ModelError, step: Step, layer: Layer) -> Run:
    """The newest run, halted for an exception that came out of a layer."""
    scope = scope_of(step)
    if isinstance(error, Halt):
        check_raised(error, layer.name, layer.halts)
        return scope.newest.halt(error.reason, error.detail)
    if not scope.program.transitions[step.transition].asks:
        check_halt(layer.name, "model_error", layer.halts)
    return scope.newest.halt("model_error", f"The model call failed: {error}")


def _call_boundary(middleware: Middleware, name: str, kind: type, inner: _NextCall) -> _NextCall:
    """A `call_next` for `wrap_model` or `wrap_tool`, whose result must be of this `kind`."""
    hook, who = getattr(middleware, name), f"middleware {middleware!r}"

    async def call_next(step: Step, subject: Any) -> Any:
        try:
            result = await hook(step, subject, inner)
        except Halt as halt:
            check_raised(halt, who, halts_of(middleware, step.transition))
            raise
        if not isinstance(result, kind):
            raise ContractError(f"{who}: {name} returned {result!r}, not a {kind.__name__}")
        return result

    return call_next
