"""`Agent`: a model, tools and a stack of middleware, compiled into a program and run."""

from __future__ import annotations

import warnings
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from copy import deepcopy
from inspect import isfunction, signature
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, TypeVar, Unpack

from ..models.given import as_model
from . import middleware as middleware_module
from .concurrency.blocking import iterate, wait_for
from .concurrency.clock import Clock
from .engine.layers import nest
from .engine.loop import drive
from .engine.redaction import Redactor
from .engine.scope import Scope, scope_of, step_of
from .engine.stream import stream
from .functions.context import Context
from .functions.registry import ToolRegistry, Tools
from .functions.sub_agent import SubAgent
from .functions.tool import Tool
from .limits.bounds import Bound
from .limits.deadline import StopSignal
from .machine import custom as custom_module
from .machine.custom import Machine
from .machine.declarations import as_stack
from .machine.program import Program, compile_program
from .middleware import Middleware, Step
from .pickling import check_parts, part_refused
from .settings import check_amount, check_options
from .values import event as event_module
from .values.event import Event, Observer
from .values.message import Message
from .values.model import Model, name_of
from .values.run import Run, new_run

Goal = str | Message | Run
"""What to do, as text or as a user's message with images; or a run that is under way."""


if TYPE_CHECKING:  # Python 3.11 has no defaults for type variables, and only a checker needs one.
    import typing_extensions

    Deps = typing_extensions.TypeVar("Deps", default=Any)
else:
    Deps = TypeVar("Deps")
K = TypeVar("K", bound=type)


class RunOptions(TypedDict, Generic[Deps], total=False):
    """The keywords that `Agent.run`, `step` and `stream` take. None of them is kept in the run."""

    deps: Deps
    """Any object. Tools get it as `context.deps`, and middleware as `step.deps`."""
    on_event: Observer | None
    """A function, sync or async, that is called with each event on the run's event loop."""
    stop: StopSignal | None
    """A `threading.Event` or `asyncio.Event`. Once it is set, the run halts as `interrupted`."""
    parent: Context[Any] | Step | None
    """An async tool's context, or a custom state's step.

    The run is then a sub-agent's. It shares that run's deadline, budgets and observers, and is kept
    as a part of it.
    """


def with_plain_options(kind: K) -> K:
    """Take the type parameter off `RunOptions` in a class's signatures, where only checkers use it.

    Code that reads a signature at run time then still finds the class with the keywords.
    """
    for method in filter(isfunction, vars(kind).values()):
        if "options" in method.__annotations__:
            method.__annotations__["options"] = "Unpack[RunOptions]"
    return kind


@with_plain_options
class Agent(Generic[Deps]):
    """A model, tools and middleware, which together run as a state machine.

    An agent holds no run's state, so one agent serves many runs, threads and tasks at once. It
    cannot be changed; `replace` makes a changed copy. It can be deep-copied and pickled, and a part
    that cannot is named in a `TypeError`.

    Write `Agent[Shop](...)`, and a type checker makes sure that each run's `deps` is a `Shop`.

    Args:
        model: An object with `complete(request)`, or a spec such as "anthropic:NAME".
        tools: Typed functions, or `Tool` objects, that the model may call.
        system: The system prompt.
        middleware: The stack, outermost first. Limits such as `MaxTurns` go here.
        machine: The states and edges. By default it is the standard loop.
        max_tokens: The most tokens that the model may write in one reply.
        max_concurrent_calls: How many tool calls of one reply may run at the same time.
        clock: The source of time. Tests can pass a `FakeClock`.

    Raises:
        TypeError, ValueError: An argument, a tool or a middleware could not work. The message says
            which, and how to mend it.
    """

    def __init__(
        self,
        model: Model | str,
        tools: Tools = (),
        system: str = "",
        middleware: Iterable[Middleware] = (),
        *,
        machine: Machine | None = None,
        max_tokens: int = 4096,
        max_concurrent_calls: int = 8,
        clock: Clock | None = None,
    ) -> None:
        if machine is not None and not isinstance(machine, Machine):
            raise TypeError(f"machine= takes a Machine(), not {machine!r}")
        if not isinstance(system, str):
            raise TypeError(f"system= takes text, not {system!r}")
        check_amount("max_tokens", max_tokens, whole=True, least=1)
        check_amount("max_concurrent_calls", max_concurrent_calls, whole=True, least=1)
        self.model: Model = as_model(model, "Agent")
        """The model that takes the turns."""
        self.system = system
        """The system prompt as it was given, without the middleware's instructions."""
        self.middleware = as_stack(middleware)
        """The middleware as they were given."""
        self.machine = machine or Machine()
        """The states and edges."""
        self.max_tokens = max_tokens
        """The most tokens that the model may write in one reply."""
        self.max_concurrent_calls = max_concurrent_calls
        """How many tool calls of one reply may run at the same time."""
        self.clock = clock or Clock()
        """The source of time."""
        self.program: Program = compile_program(
            self.machine.table, name_of(self.model), self.middleware, tools, system, max_tokens
        )
        """The arguments, compiled, for this package's own use. Its fields are not public."""
        self.tools: ToolRegistry = self.program.tools
        """All of its tools, including those that middleware add."""
        self.stack: tuple[Middleware, ...] = self.program.stack
        """`middleware`, with each one's parts after it."""
        self.bounds: Mapping[str, Bound] = self.program.bounds
        """The tightest bound on each quantity, such as `bounds["turns"]`."""
        self._hooks = nest(self.program)
        for each in self.stack:
            each.validate(self)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            raise AttributeError(f"an Agent cannot be changed; use agent.replace({name}=...)")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        check_parts(self._parts())
        return self._state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        arguments = {name: state.pop(name) for name in signature(Agent).parameters}
        vars(self).update(state)
        Agent.__init__(self, **arguments)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        for name, part in self._parts():
            try:
                deepcopy(part, memo)
            except TypeError as error:
                raise TypeError(part_refused(name, "copied", error)) from error
        twin.__setstate__(deepcopy(self._state(), memo))
        return twin

    def _state(self) -> dict[str, Any]:
        """The constructor's arguments, and a subclass's attributes. The rest is compiled again."""
        compiled = ("program", "stack", "bounds", "_hooks", "__orig_class__")
        state = {name: value for name, value in vars(self).items() if name not in compiled}
        own_tools = [each for each in self.tools if each not in self.program.middleware_tools]
        return state | {"tools": own_tools}

    def _parts(self) -> list[tuple[str, object]]:
        """Each argument that may hold something which cannot be copied, and what to call it."""
        return [
            (f"its model {name_of(self.model)!r}", self.model),
            *((f"its tool {each.name!r}", each) for each in self._state()["tools"]),
            *((f"its middleware {each!r}", each) for each in self.middleware),
            ("its machine", self.machine),
            ("its clock", self.clock),
        ]

    def replace(self, **changes: Any) -> Agent[Deps]:
        """Make a changed copy.

        Args:
            **changes: Any of the constructor's arguments. The tools that a middleware adds come
                and go with that middleware.

        Returns:
            A new agent. It raises what the constructor does.
        """
        kept = {name: getattr(self, name) for name in signature(Agent).parameters}
        tools = ToolRegistry(changes.get("tools", self.tools))
        changes["tools"] = [each for each in tools if each not in self.program.middleware_tools]
        return Agent(**kept | changes)

    def as_tool(self, name: str, description: str, *, pauses: bool = False) -> Tool[..., Any]:
        """Make this agent a tool of another, whose deadline and budgets then hold for it too.

        Args:
            name: The tool's name.
            description: What the calling model is told that it is for.
            pauses: Whether it can pause. Its pending calls are then those of the calling run, and
                it goes on where it was after a decision or a crash. Without this, a call that
                needs approval is denied.

        Returns:
            A tool that takes a `task`, and gives this agent's answer. If the agent halts instead,
            the calling model gets an error result that says why.
        """
        return SubAgent(self, name, description, pauses)

    def models(self) -> list[Model]:
        """List every model that a run may call.

        Returns:
            Its own model, those that its middleware and states declare, and the same for its
            sub-agents.
        """
        found: list[Model] = []
        for agent in (self, *self.sub_agents()):
            found.append(agent.model)
            found += [model for each in agent.stack for model in each.models]
            found += [model for each in agent.program.table.states for model in each.models]
        return found

    def sub_agents(self) -> list[Agent]:
        """List the agents that a run may hand a task to.

        Returns:
            The agents among its tools and those that its states declare, each
            followed by its own sub-agents.
        """
        direct = [branch.agent for branch in self.program.branches]
        return [each for agent in direct for each in (agent, *agent.sub_agents())]

    def start(self, goal: str | Message, history: Iterable[Message] = ()) -> Run:
        """Make a new run, without taking a step.

        Args:
            goal: What to do, as text or as a user's `Message` with images.
            history: Earlier messages, such as another run's. A call among them that has no result
                gets an error result, and is not run.

        Returns:
            A run in the machine's first state, for `step`, `run` or `stream`.

        Raises:
            ValueError: The goal is empty, or the history has a result with no call before it.
            TypeError: The goal is neither text nor a user's message.
        """
        run = new_run(goal, history).replace(state=self.program.first_state)
        if functions := self.program.redactions:
            redacted = Redactor(functions).message(run.messages[-1])
            run = run.replace(messages=run.messages[:-1].plus(redacted))
        return run

    def run(
        self, goal: Goal, history: Iterable[Message] = (), **options: Unpack[RunOptions[Deps]]
    ) -> Run:
        """Run the agent until it is done, halted or paused, and wait for that.

        It also works inside a running event loop, as in a notebook. In async code, use `arun`.

        Args:
            goal: What to do, as text or as a user's `Message`. Or a `Run` to go on with: one that
                was started, paused, loaded or reopened.
            history: Earlier messages, as for `start`. It does not go with a `Run`.
            **options: `deps`, `on_event` and `stop`; see `RunOptions`.

        Returns:
            The run. A limit or a model's error is a result, not an exception, so look at its
            `state`, and then at its `answer`, its `reason` or its `pending` calls.

        Raises:
            ValueError: The goal is empty, or the run has finished already.
            ContractError: A middleware or a model broke a rule of the machine. Any other bug in
                them propagates too, as does Ctrl-C. `last_run(error)` then gives the run.
        """
        return wait_for(self.arun(goal, history, **for_sync_code(options)))

    async def arun(
        self, goal: Goal, history: Iterable[Message] = (), **options: Unpack[RunOptions[Deps]]
    ) -> Run:
        """Run the agent until it is done, halted or paused, on the caller's event loop.

        Args:
            goal: What to do, as text or as a user's `Message`. Or a `Run` to go on with.
            history: Earlier messages, as for `start`. It does not go with a `Run`.
            **options: `deps`, `on_event`, `stop` and `parent`; see `RunOptions`.

        Returns:
            The run. A limit or a model's error is a result, not an exception.

        Raises:
            ValueError: The goal is empty, or the run has finished already.
            ContractError: A middleware or a model broke a rule of the machine. Any other bug in
                them propagates too, as does cancellation. `last_run(error)` then gives the run.
        """
        return await drive(self._scope(goal, history, **options))

    def step(self, run: Run, **options: Unpack[RunOptions[Deps]]) -> Run:
        """Fire exactly one transition, and wait for it. In async code, use `astep`.

        Args:
            run: A run that has not finished, such as one from `start`.
            **options: `deps`, `on_event` and `stop`; see `RunOptions`.

        Returns:
            The run in its next state.

        Raises:
            ValueError: The run has finished, or is in a state that this agent lacks. Bugs
                propagate as they do from `run`.
        """
        return wait_for(self.astep(run, **for_sync_code(options)))

    async def astep(self, run: Run, **options: Unpack[RunOptions[Deps]]) -> Run:
        """Fire exactly one transition, on the caller's event loop.

        Args:
            run: A run that has not finished, such as one from `start`.
            **options: `deps`, `on_event`, `stop` and `parent`; see `RunOptions`.

        Returns:
            The run in its next state.

        Raises:
            ValueError: The run has finished, or is in a state that this agent lacks. Bugs
                propagate as they do from `arun`.
        """
        if not isinstance(run, Run):
            raise TypeError(f"step takes a Run, not {type(run).__name__}; get one from start()")
        return await drive(self._scope(run, (), **options), once=True)

    def stream(
        self, goal: Goal, history: Iterable[Message] = (), **options: Unpack[RunOptions[Deps]]
    ) -> Generator[Event, None, None]:
        """Run the agent, and yield its events on the caller's thread.

        The run waits while you handle an event. Leaving the loop early halts it as `interrupted`.

        Args:
            goal: What to do, or a `Run` to go on with, as for `run`.
            history: Earlier messages, as for `start`.
            **options: `deps`, `on_event` and `stop`; see `RunOptions`.

        Returns:
            The events. The last is a `RunEnded`, whose `run` is what `run` would return. What
            `run` would raise is raised as you iterate.
        """
        return iterate(self.astream(goal, history, **for_sync_code(options)))

    def astream(
        self, goal: Goal, history: Iterable[Message] = (), **options: Unpack[RunOptions[Deps]]
    ) -> AsyncGenerator[Event, None]:
        """Run the agent on the caller's event loop, and yield its events.

        The run waits while you handle an event. Leaving the loop early halts it as `interrupted`.

        Args:
            goal: What to do, or a `Run` to go on with, as for `arun`.
            history: Earlier messages, as for `start`.
            **options: `deps`, `on_event`, `stop` and `parent`; see `RunOptions`.

        Returns:
            The events. The last is a `RunEnded`, whose `run` is what `arun` would return. What
            `arun` would raise is raised as you iterate.
        """
        return stream(lambda reader: self._scope(goal, history, reader, **options))

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from ..diagrams.notebook import show_agent

        return show_agent(self)

    def _scope(
        self,
        goal: Goal,
        history: Iterable[Message],
        reader: Observer | None = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> Scope:
        """Check the arguments of one call to `run`, `step` or `stream`, and set that call up."""
        check_options("a run", options, RunOptions)
        if (stop := options.get("stop")) is not None and not hasattr(stop, "is_set"):
            raise TypeError(f"stop= takes a threading.Event or an asyncio.Event, not {stop!r}")
        given = options.get("parent")
        if given is not None and not isinstance(given, Context | Step):
            raise TypeError(f"parent= takes a tool's context or a state's step, not {given!r}")
        deps = options.get("deps", given.deps if given else None)
        observers = [each for each in (options.get("on_event"), reader) if each is not None]
        call = given.call if isinstance(given, Context) else None
        parent = step_of(given) if isinstance(given, Context) else given
        agent = self
        if parent:
            above = parent.agent.program
            if call is None and scope_of(parent).judges:
                _warn_unless_declared(self, above, parent.transition)
            agent = above.as_sub_agent(self, call is not None and above.pauses_for(call.name))
        run = agent._run_to_advance(goal, history)  # noqa: SLF001
        return Scope(agent, run, deps, observers, stop, parent, call)

    def _run_to_advance(self, goal: Goal, history: Iterable[Message]) -> Run:
        if not isinstance(goal, Run):
            return self.start(goal, history)
        run = goal
        if history:
            raise ValueError("a run that is under way has its history; leave history= out")
        if run.finished:
            raise ValueError(
                f"run {run.id} is {run.state} and cannot be stepped; to talk on, start a new "
                "one with history=run.messages, or let a halted one go on with run.reopen()"
            )
        if run.state not in self.program.table.names:
            raise ValueError(f"run {run.id} is in state {run.state!r}, which this agent lacks")
        return self.program.ready_to_go_on(run)


def _warn_unless_declared(agent: Agent, above: Program, state_name: str) -> None:
    state = above.transitions[state_name].state if state_name in above.transitions else None
    if state and state.work and not any(each is agent for _, each in state.agents):
        warnings.warn(
            f"the state {state_name!r} runs an agent that its agents= does not name. Under a "
            "policy, that agent's calls will be forgotten after a crash and in the conversation's "
            f"next run, and no proof sees them; use add_state({state_name!r}, ..., agents={{...}})",
            stacklevel=4,
        )


def for_sync_code(options: RunOptions) -> RunOptions:
    if options.get("parent"):
        raise ValueError("a parent cannot cancel a sync run; await arun in an async tool")
    return options


# The layers below annotate with `Agent`, which they cannot import. They are given the name here, so
# that `help()` and `typing.get_type_hints` can resolve it. An attrs `__init__` has its own globals.
for _namespace in (
    *map(vars, (event_module, middleware_module, custom_module)),
    *(vars(kind)["__init__"].__globals__ for kind in (Event, *Event.__subclasses__())),
):
    _namespace["Agent"] = Agent
