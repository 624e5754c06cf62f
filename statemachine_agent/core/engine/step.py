"""`Step`: what a hook is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from ..concurrency.threads import call
from ..limits.bounds import Bound, Quantity, lowered
from ..limits.deadline import Overdue
from ..limits.estimate import forecast
from ..values.errors import ToolError
from ..values.message import ToolCall
from ..values.model import Model, Reply, Request
from ..values.run import Gauge, Run
from .asking import ask
from .attempt import gauge_key
from .dispatching import admit

if TYPE_CHECKING:
    from ..agent import Agent
    from .scope import Scope


class Step(Struct, frozen=True, eq=False):
    """One transition under way. `deadline` is on the clock of `now`, and infinite if unset."""

    _scope: Scope
    transition: str
    run: Run
    model: Model
    deadline: float
    bounds: Mapping[str, Bound]
    """The tightest bound on each quantity."""

    @property
    def agent(self) -> Agent:
        return self._scope.agent

    @property
    def deps(self) -> Any:
        """What the caller passed as `deps=`."""
        return self._scope.deps

    @property
    def now(self) -> float:
        return self._scope.now()

    @property
    def elapsed(self) -> float:
        """The run's time so far, this transition included."""
        return self._scope.elapsed

    @property
    def time_left(self) -> float:
        return self.deadline - self.now

    @property
    def request(self) -> Request:
        """What `call_model` would send now: the assembled request, unless it was answered."""
        run = self.run
        return run.request if run.request and not run.reply else self.agent._request(run.messages)

    def using(
        self,
        *,
        run: Run | None = None,
        model: Model | None = None,
        deadline: float | None = None,
        limits: Mapping[Quantity, float] | None = None,
    ) -> Step:
        """The step to hand to `call_next`. A deadline or a declared limit can only be tightened.

        A model call or tool call that passes such a deadline fails, and the run goes on.
        """
        return Step(
            self._scope,
            self.transition,
            self.run if run is None else run,
            self.model if model is None else model,
            self.deadline if deadline is None else min(deadline, self.deadline),
            lowered(self.bounds, limits) if limits else self.bounds,
        )

    async def ask(self, request: Request) -> Reply:
        """Call the model, through every `wrap_model` and within the run's budgets and deadline.

        The reply is not added to the history, and is no turn. A `ModelError` that is not caught
        halts the run.
        """
        return await ask(self, request)

    def snapshot(self) -> Run:
        """What should be left of the run if its process died now.

        That is the last commit, with the time, the tokens and the results since. A call that is
        about to run counts as started, and a model call under way costs its input.
        """
        return self._scope.snapshot()

    def estimate(self, request: Request) -> int:
        """A cautious forecast of the request's input tokens. It makes no call."""
        gauge = self._scope.ledger.gauges.get(gauge_key(self)) or Gauge()
        return forecast(request, self.run.messages, gauge).input_tokens

    def why_not(self, call: ToolCall) -> str | None:
        """Why this call would not run in this turn, such as invalid arguments; or None."""
        try:
            admit(self, call)
        except ToolError as error:
            return str(error)
        return None

    async def sleep(self, seconds: float) -> None:
        """Wait on the agent's clock, until the step's deadline at most."""
        with suppress(Overdue):
            clock = self.agent.clock
            await self._scope.watchdog.guard(lambda: clock.sleep(seconds), self.deadline)

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a user's function, sync or async, so that it cannot hold the run past its time."""
        return await self._scope.watchdog.guard(lambda: call(function, *arguments))

    def _deadline_for(self, quantity: Literal["model_seconds", "tool_seconds"]) -> float:
        """The deadline of a model call or tool call that starts now."""
        bound = self.bounds.get(quantity)
        return min(self.deadline, self.now + bound.limit) if bound else self.deadline
