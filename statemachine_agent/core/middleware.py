"""`Middleware` and `Step`: all that the author of a middleware or a custom state has to read."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from .limits.bounds import Bound, Quantity, lowered
from .limits.ledger import Share
from .values.call import Slot
from .values.event import Event, Observer
from .values.message import Message, ToolCall
from .values.model import Model, Reply, Request
from .values.run import Run

if TYPE_CHECKING:
    from .agent import Agent


class Step(Struct, frozen=True, eq=False):
    """One transition under way, as a hook or a custom state sees it.

    A step is frozen. To change what the inner layers get, pass `step.using(...)` to `call_next`.
    """

    _scope: _Engine
    transition: str
    """The transition's name, which is that of the state that it leaves."""
    run: Run
    """The run as the outer layers have handed it in."""
    model: Model
    """The model that a call made with this step goes to."""
    deadline: float
    """When the work must have ended, on the clock of `now`. It is infinite if nothing sets it."""
    bounds: Mapping[str, Bound]
    """The tightest bound on each quantity, such as `bounds["tokens"]`."""
    _model_call: Any = None
    """Inside `wrap_model`, the engine's record of that call."""
    _tool_call: Any = None
    """Inside `wrap_tool`, the engine's record of that call."""

    @property
    def slot(self) -> Slot | None:
        """Inside `wrap_tool`: the call's record as it is now, whatever id a middleware passes."""
        return self._tool_call.slot if self._tool_call else None

    @property
    def is_turn(self) -> bool:
        """Inside `wrap_model`: whether the call is a turn's, and not one made with `ask`."""
        return bool(self._model_call and self._model_call.is_turn)

    @property
    def agent(self) -> Agent:
        """The agent that is being run."""
        return self._scope.agent

    @property
    def depth(self) -> int:
        """0 in the run that was called, 1 in its sub-agents, and so on."""
        return self._scope.parent.depth + 1 if self._scope.parent else 0

    @property
    def deps(self) -> Any:
        """What the caller passed as `deps=`."""
        return self._scope.deps

    @property
    def now(self) -> float:
        """The time on the agent's clock, in seconds."""
        return self._scope.now()

    @property
    def time(self) -> float:
        """The Unix time at which this transition began. A replay gives the saved one."""
        return self._scope.time

    @property
    def notes(self) -> Mapping[str, Any]:
        """The run's notes as they are now, with what parallel calls have written.

        They cannot be assigned to. To change one, pass `note` a new value.
        """
        return self._scope.notes()

    def note(self, key: str, value: object, lasting: bool = False) -> None:
        """Keep a value in the run's notes, where it is saved with the run. It works in any hook.

        Args:
            key: Its name. Names that start with "statemachine_agent." are taken.
            value: Any JSON value. It is kept as a load would give it, so a tuple becomes a list.
            lasting: Whether the next run of the conversation begins with this note.

        Raises:
            TypeError: The value is not JSON.
            ContractError: The run has already come back to its caller.
        """
        self._scope.note(key, value, lasting, self._is_in_a_call)

    def tell(self, text: str) -> None:
        """Send the model a user message at the start of the next turn. It works in any hook.

        Args:
            text: The text of that message.

        Raises:
            TypeError: It is not text.
            ContractError: The run has already come back to its caller.
        """
        if not isinstance(text, str):
            raise TypeError(f"step.tell takes text, not {type(text).__name__}")
        self._scope.tell(text, self._is_in_a_call)

    @property
    def _is_in_a_call(self) -> bool:
        return bool(self._model_call or self._tool_call)

    @property
    def elapsed(self) -> float:
        """The seconds that the run has taken so far, this transition included."""
        return self._scope.elapsed()

    @property
    def time_left(self) -> float:
        """The seconds until `deadline`."""
        return self.deadline - self.now

    @property
    def request(self) -> Request:
        """What `call_model` would send now: the assembled request, unless it has been answered.

        Otherwise it is a request for the whole history, which no middleware has edited.
        """
        run = self.run
        if run.request and not run.reply:
            return run.request
        return self.agent.program.request(run.messages, run.marks)

    def using(
        self,
        *,
        run: Run | None = None,
        model: Model | None = None,
        deadline: float | None = None,
        limits: Mapping[Quantity, float] | None = None,
    ) -> Step:
        """A changed step, to hand to `call_next` or to `ask` with.

        Args:
            run: The run for the inner layers to work on. In `wrap_model` and `wrap_tool`, which
                return no run, its new notes and feedback are kept as by `note` and `tell`.
            model: The model for them to call.
            deadline: An earlier deadline, on the clock of `now`; a later one changes nothing. A
                model call or tool call that passes it fails, and the run goes on.
            limits: Lower limits for quantities that the stack bounds, such as `{"tokens": 900}`.
                A higher one changes nothing.

        Returns:
            A step that is otherwise the same as this one.

        Raises:
            ValueError: `limits` names "seconds", or a quantity that the stack does not bound.
        """
        if run is not None and self._is_in_a_call:
            self._scope.keep_additions(self.run, run)
        return Step(
            self._scope,
            self.transition,
            self.run if run is None else run,
            self.model if model is None else model,
            self.deadline if deadline is None else min(deadline, self.deadline),
            lowered(self.bounds, limits) if limits else self.bounds,
            self._model_call,
            self._tool_call,
        )

    async def ask(self, request: Request) -> Reply:
        """Call the model, through every `wrap_model` and within the run's budgets and deadline.

        The reply is not added to the history, and is no turn. Several calls may run side by side.

        Args:
            request: What to send.

        Returns:
            The model's reply.

        Raises:
            ModelError: The call failed. If you let it rise, the run halts as `model_error`.
            Halt: A limit was reached. Let it rise, and the run halts for that reason.
            ContractError: Neither the state nor any middleware on it declares `asks`.
        """
        return await self._scope.ask(self, request)

    def snapshot(self) -> Run:
        """What should be left of the run if its process died now.

        Returns:
            The run as of its last transition, with the time, the tokens and the results since. A
            call that is about to run counts as started, and a model call under way costs its input.
        """
        return self._scope.snapshot()

    def estimate(self, request: Request) -> int:
        """Forecast the size of a request to this step's model, without calling it.

        Args:
            request: The request to measure.

        Returns:
            A cautious count of its input tokens, which is the one that budgets use.
        """
        return self._scope.estimate(self, request)

    def why_not(self, call: ToolCall) -> str | None:
        """Find out whether a call could run in this turn, without running it.

        Args:
            call: The call to check.

        Returns:
            The error that the model would get, as for an unknown tool or invalid arguments; or
            None if the call could run.
        """
        return self._scope.why_not(self, call)

    async def sleep(self, seconds: float) -> None:
        """Wait on the agent's clock. At the step's deadline the wait ends early.

        Args:
            seconds: How long to wait.

        Raises:
            Halt: The run's time is up, or it was stopped. Let it rise.
        """
        await self._scope.sleep(seconds, self.deadline)

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a user's function in such a way that it cannot hold the run past its time.

        Args:
            function: An async function, or a sync one, which then runs on a thread.
            *arguments: What to pass to it.

        Returns:
            What the function returns. What it raises is raised here.

        Raises:
            Halt: The run's time is up, or it was stopped. Let it rise.
        """
        return await self._scope.call(function, *arguments)

    def _report_progress(self, text: str) -> None:
        self._scope.report_progress(self, text)


Next = Callable[[Step], Awaitable[Run]]
"""The `call_next` of `wrap`: the inner middleware, and then the state's work."""
NextModel = Callable[[Step, Request], Awaitable[Reply]]
"""The `call_next` of `wrap_model`: the inner middleware, and then the model."""
NextTool = Callable[[Step, ToolCall], Awaitable[Message]]
"""The `call_next` of `wrap_tool`: the inner middleware, and then the tool."""


class Middleware:
    """One concern, wrapped around the machine's work. The first one listed is outermost.

    Override the hooks that you need, and declare what they do in the attributes below. Diagrams
    are drawn from the declarations, so an outcome that is not declared is a `ContractError`.

    Keep a run's state in `step.notes`, never on `self`: one instance serves many runs at once.
    """

    on: Collection[str] | None = None
    """The transitions that `wrap` goes around; all by default. "start" is the table's first."""
    halts: Collection[str] | Mapping[str, Collection[str]] = ()
    """The reasons that it can halt a run with, or a dict of those for each transition.

    A `wrap_model` that halts only in a turn's call declares `{"call_model": {"my_reason"}}`. The
    key "last turn" has the reasons that it gives to `Run.halt_after_turn`.
    """
    pauses: bool = False
    """Whether its `wrap` can pause a run."""
    pauses_for: Collection[str] | None = None
    """The names of the tools whose calls it pauses for, if it pauses for nothing else.

    No pause is then drawn for an agent that has none of them.
    """
    asks: bool = False
    """Whether it calls `step.ask`."""
    selects_tools: bool = False
    """Whether its `wrap` around `assemble` hides tools, and does nothing else there.

    The test kit then uses it to arrange a run in a later state, so that hidden tools stay hidden.
    """
    bounds: Sequence[Bound] = ()
    """Ceilings for the machine to hold, wherever the middleware stands in the stack."""
    label: str = ""
    """Its name in diagrams and errors; the class's by default."""
    tools: Sequence[Callable[..., Any]] = ()
    """Tools that it adds to the agent's."""
    instructions: str = ""
    """Text that it adds to the system prompt."""
    models: Sequence[Model] = ()
    """Models that it may call instead of the agent's."""
    parts: Sequence[Middleware] = ()
    """Other middleware that it brings along. They go into the stack just inside it."""

    def validate(self, agent: Agent) -> None:
        """Raise an error if this middleware cannot work with an agent. By default it can.

        Args:
            agent: The agent that is being built with this middleware.
        """

    async def wrap(self, step: Step, call_next: Next) -> Run:
        """Go around each transition that `on` names.

        Args:
            step: The transition under way.
            call_next: Runs the inner layers. It returns their run, which may be halted and may
                have no reply. A limit or a model's error is never raised from it.

        Returns:
            The run from `call_next`, or a changed copy such as `run.halt(reason)`. To skip the
            inner layers, return `step.run` or a copy of that.
        """
        return await call_next(step)

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        """Go around every model call, in any transition.

        Args:
            step: The transition under way.
            request: What is about to be sent.
            call_next: Runs the inner layers and the model. Each call of it is one attempt.

        Returns:
            The reply for the outer layers.

        Raises:
            ModelError: The call failed. `call_next` raises it too.
            Halt: To halt the run.
        """
        return await call_next(step, request)

    async def wrap_tool(self, step: Step, call: ToolCall, call_next: NextTool) -> Message:
        """Go around each tool call. The calls of one reply may be in here at the same time.

        If a rule or a sub-agent makes the call wait for a person, `call_next` is left as a
        cancellation would leave it, and this hook is entered again once the run goes on.

        Args:
            step: The transition under way.
            call: The call that is about to run. Its arguments have not been validated yet.
            call_next: Runs the inner layers and the tool.

        Returns:
            The result for the outer layers. `call.result(text)` makes one.

        Raises:
            ToolError: To give the model an error result. `call_next` raises it too.
            Halt: To halt the run.
        """
        return await call_next(step, call)

    async def observe(self, event: Event) -> None:
        """Be told of each event before the run goes on. An exception here stops the run.

        Args:
            event: What has happened, in the run or in one of its sub-agents.
        """

    def attend(self, step: Step) -> AbstractAsyncContextManager[Observer | None]:
        """Go around one whole call to `run` or `step`. It is the place for a lock, file or span.

        Args:
            step: The first transition of that call.

        Returns:
            An async context manager, which is left however the call ends. It may give an observer,
            which gets the events of that call alone.
        """
        return nullcontext()

    def check_on(self, tool_name: str) -> str | None:
        """Say how this middleware governs a tool, for the list that `check` prints.

        Args:
            tool_name: One of the agent's tools.

        Returns:
            A few words, such as "a person approves". By default, nothing.
        """
        return None

    def for_sub_agents(self) -> Middleware | None:
        """Extend this middleware to sub-agents, which otherwise have only their own stacks.

        Returns:
            What to put innermost in each sub-agent's stack, such as `self`. By default, nothing.
        """
        return None

    def for_pausing_sub_agents(self) -> Middleware | None:
        """Extend this middleware to the sub-agents that were made tools with `pauses=True`.

        Returns:
            What to put innermost in their stacks. By default, what `for_sub_agents` returns.
        """
        return self.for_sub_agents()

    def for_replay(self, decide: Callable[[ToolCall], bool | str]) -> Middleware | None:
        """Choose the middleware that takes this one's place in a replay, which must stay offline.

        A replay never calls `observe` or `attend`, whatever this returns.

        Args:
            decide: Gives the saved run's decision on a call: True, or the reason of a denial.

        Returns:
            The middleware to use, or None to leave it out. By default it is `self`.
        """
        return self

    def __repr__(self) -> str:
        return self.label or type(self).__name__


class SharedBudget(Middleware):
    """The base of `stores.Quota`. The engine enforces it inside all middleware, as it does a bound.

    So it covers every retry, fallback and sub-agent, wherever it stands in the stack.
    """

    def __init__(self, bound: Bound, share_for: Callable[[Step], Awaitable[Share]]) -> None:
        self.halts = {bound.reason}
        self.bound, self.share_for = bound, share_for

    def for_replay(self, decide: Callable[[ToolCall], bool | str]) -> None:
        return None


class Redacting(Middleware):
    """The base of `Redact`. The engine applies its function, inside all middleware."""

    function: Callable[[str], str]


class _Engine(Protocol):
    """What a step asks of the engine. `engine/scope.py` provides it."""

    agent: Agent
    deps: Any
    parent: Step | None
    now: Callable[[], float]
    time: float

    def notes(self) -> Mapping[str, Any]: ...
    def note(self, key: str, value: object, lasting: bool, is_in_a_call: bool) -> None: ...
    def tell(self, text: str, is_in_a_call: bool) -> None: ...
    def keep_additions(self, before: Run, run: Run) -> None: ...
    def elapsed(self) -> float: ...
    def snapshot(self) -> Run: ...
    def estimate(self, step: Step, request: Request) -> int: ...
    def why_not(self, step: Step, call: ToolCall) -> str | None: ...
    def report_progress(self, step: Step, text: str) -> None: ...
    def ask(self, step: Step, request: Request) -> Awaitable[Reply]: ...
    def sleep(self, seconds: float, deadline: float) -> Awaitable[None]: ...
    def call(self, function: Callable[..., Any], *arguments: Any) -> Awaitable[Any]: ...
