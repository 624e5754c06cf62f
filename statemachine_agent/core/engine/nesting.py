"""Nests a stack's hooks around the machine's work, once, and polices each boundary."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

from ..limits.bounds import Bound, tightest
from ..machine.declarations import declared, halts_of, wraps
from ..machine.table import State, Table
from ..middleware import Middleware, Next, NextModel, NextTool, has_hook
from ..values.errors import ContractError, Halt
from ..values.message import Message
from ..values.model import ModelError, Reply
from ..values.run import Run
from . import work
from .attempt import attempt
from .dispatching import invoke
from .step import Step


class Onion:
    def __init__(self, stack: Sequence[Middleware], table: Table) -> None:
        self.bounds = tightest(bound for each in stack for bound in each.bounds)
        self.declared = {s.name: declared(s, table, stack, self.bounds) for s in table.states}
        self.observers = [each.observe for each in stack if has_hook(each, "observe")]
        self.attendants = [each.attend for each in stack if has_hook(each, "attend")]
        self.around: dict[str, Next] = {"paused": _resume}
        for state in table.states:
            self.around[state.name] = _centre(state)
        self.ask: NextModel = attempt
        self.invoke: NextTool = invoke
        for each in reversed(stack):
            for name in self.declared:
                if wraps(each, name, table):
                    self.around[name] = _layer(each, name, self.around[name])
            if has_hook(each, "wrap_model"):
                self.ask = _call_layer(each, "wrap_model", Reply, self.ask)
            if has_hook(each, "wrap_tool"):
                self.invoke = _call_layer(each, "wrap_tool", Message, self.invoke)


async def _resume(step: Step) -> Run:
    return step._scope.keep(await work.resume(step))


def _centre(state: State) -> Next:
    # A sub-agent halts with its parent's reasons too, so a model call's are not listed here.
    halts = None if state.name == "call_model" else state.halts
    return _boundary(None, state.work, f"state {state.name!r}", halts, False)


def _layer(middleware: Middleware, transition: str, inner: Next) -> Next:
    who, halts = f"middleware {middleware!r}", halts_of(middleware, transition)
    return _boundary(middleware.wrap, inner, who, halts, middleware.pauses)


def _boundary(
    hook: Callable[[Step, Next], Awaitable[Run]] | None,
    inner: Next,
    who: str,
    halts: Collection[str] | None,
    pauses: bool,
) -> Next:
    """Whatever happens inside, the caller gets a `Run` with a declared outcome or none.

    Without a `hook`, `inner` is a state's own work.
    """

    async def call_next(step: Step) -> Run:
        scope, run = step._scope, step.run
        if scope.watchdog.gave_up:
            scope.watchdog.leave_if_given_up()
        if run is not scope.run:
            if scope.run.has_outcome:
                return scope.keep(scope.run)
            if not run.has_outcome:
                scope.check_change(run, f"the middleware just outside {who}")
                step = step.using(run=(run := scope.keep(run)))
        elif scope.slots or run.usage is not scope.ledger.usage:
            step = step.using(run=(run := scope.keep(run)))
        if run.reason is not None or run.paused:
            return scope.fold(run)
        try:
            if hook is None:
                scope.worked = True
            run = await (inner(step) if hook is None else hook(step, inner))
        except Halt as halt:
            if not halt._declared:
                _check_halt(who, halt.reason, halts)
            return scope.keep(scope.run.halt(halt.reason, halt.detail))
        except ModelError as error:
            if not scope.agent._onion.declared[step.transition].asks:
                _check_halt(who, "model_error", halts)
            return scope.keep(scope.run.halt("model_error", f"The model call failed: {error}"))

        first = scope.run
        if run is not first:
            if not isinstance(run, Run):
                source = "from call_next" if hook else "as it is now, such as step.run"
                raise ContractError(f"{who} returned {run!r}; return the Run {source}")
            scope.check_change(run, who)
            if first.reason is not None or first.paused:
                if (run.reason, run.paused) != (first.reason, first.paused):
                    run = first  # The first halt or pause wins.
            elif run.turns > first.turns and (bound := _past_the_last_turn(step, run)):
                run = first.halt(bound.reason, bound.reached().detail)
            elif run.reason is not None:
                _check_halt(who, run.reason, halts)
            elif run.paused:
                _check_pause(who, pauses, scope.worked, is_state=hook is None)
        return scope.keep(run)

    return call_next


def _call_layer(
    middleware: Middleware, name: str, kind: type, inner: Callable[[Step, Any], Awaitable[Any]]
) -> Callable[[Step, Any], Awaitable[Any]]:
    hook, who = getattr(middleware, name), f"middleware {middleware!r}"

    async def call_next(step: Step, subject: Any) -> Any:
        try:
            result = await hook(step, subject, inner)
        except Halt as halt:
            if not halt._declared:
                _check_halt(who, halt.reason, halts_of(middleware, step.transition))
                halt._declared = True
            raise
        if not isinstance(result, kind):
            raise ContractError(f"{who}: {name} returned {result!r}, not a {kind.__name__}")
        return result

    return call_next


def _past_the_last_turn(step: Step, run: Run) -> Bound | None:
    """A middleware that answers for the model never meets the refusal in `call_model`."""
    bound = step.bounds.get("turns")
    return bound if bound and run.turns > bound.limit else None


def _check_halt(who: str, reason: str, halts: Collection[str] | None) -> None:
    if halts is not None and reason not in halts:
        raise ContractError(
            f"{who} halted the run with {reason!r}, which it does not declare; "
            f"add halts = {{{reason!r}}}"
        )


def _check_pause(who: str, pauses: bool, worked: bool, is_state: bool) -> None:
    if is_state:
        raise ContractError(f"{who} paused the run; only a middleware can, before call_next")
    if not pauses:
        raise ContractError(f"{who} paused the run, which it does not declare; add pauses = True")
    if worked:
        raise ContractError(
            f"{who} paused the run after call_next, so the work would be done twice; "
            "pause before call_next"
        )
