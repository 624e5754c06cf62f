"""`Agent`: a model, tools and a stack of middleware, put on the table."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from inspect import signature
from itertools import chain
from typing import Any, TypedDict, Unpack
from weakref import WeakKeyDictionary

from ..models.spec import as_model
from .concurrency.blocking import iterate, wait_for
from .concurrency.clock import Clock
from .engine.loop import drive
from .engine.nesting import Onion
from .engine.observers import Observer
from .engine.scope import Scope
from .engine.stream import stream
from .functions.context import Context
from .functions.registry import ToolRegistry, Tools
from .functions.sub_agent import SubAgent
from .functions.tool import Tool
from .limits.bounds import Bound
from .limits.deadline import StopSignal
from .limits.step_limit import Brake
from .machine.custom import Machine
from .machine.declarations import as_stack, flatten
from .machine.router import Router
from .middleware import Middleware
from .settings import check_amount, check_options
from .values.batch import close_history
from .values.event import Event
from .values.log import Log
from .values.message import Message
from .values.model import Model, Request
from .values.run import Run

Goal = str | Message | Run
"""What to do, as text or as a user's message with images; or a run that is under way."""


class RunOptions(TypedDict, total=False):
    """What `run`, `step` and `stream` also take. None of it is kept in the `Run`."""

    deps: Any
    """Handed to tools as `context.deps`, and to middleware as `step.deps`."""
    on_event: Observer | None
    """Called with each event, on the run's event loop."""
    stop: StopSignal | None
    """Set it from any thread or task, and the run halts as `interrupted`."""
    parent: Context[Any] | None
    """A tool's context. The run then shares that tool's deadline, budgets and observers."""


class Agent:
    """Holds no run's state, so one agent serves many runs at once.

    `model` may be a spec, such as "anthropic:NAME".

    `max_tokens` caps each reply. `max_concurrent_calls` caps the calls of one reply that run
    together. A mistake in the tools or the middleware raises here, before any run.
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
        self.model = as_model(model, "Agent")
        self.max_tokens = max_tokens
        self.max_concurrent_calls = max_concurrent_calls
        self.clock = clock or Clock()
        self.machine = machine or Machine()
        self._table = self.machine._table()
        self.middleware = as_stack(middleware)
        self.stack = tuple(flatten(self.middleware, self._table))
        """`middleware`, with each one's parts after it."""
        self.system = system
        self.tools = ToolRegistry(tools)
        self._offered = [self.tools.register(t) for each in self.stack for t in each.tools]
        self.tools._is_sealed = True
        parts = (system, *(each.instructions for each in self.stack))
        self._prompt = "\n\n".join(filter(None, parts))
        self._onion = Onion(self.stack, self._table)
        self.bounds: Mapping[str, Bound] = self._onion.bounds
        """The tightest bound on each quantity."""
        self._router = Router(self._table)
        self._brake = Brake(self._table, self.bounds)
        for each in self.stack:
            each.validate(self)
        self._handed_down = list(filter(None, (each.for_sub_agents() for each in self.stack)))
        self._as_child: WeakKeyDictionary[Agent, Agent] = WeakKeyDictionary()

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            raise AttributeError(f"an Agent cannot be changed; use agent.replace({name}=...)")
        super().__setattr__(name, value)

    def replace(self, **changes: Any) -> Agent:
        """A new agent with some of the constructor's arguments changed."""
        kept = {name: getattr(self, name) for name in signature(Agent).parameters}
        tools = ToolRegistry(changes.get("tools", self.tools))
        # A middleware's tools come and go with it.
        changes["tools"] = [each for each in tools if each not in self._offered]
        return Agent(**kept | changes)

    def as_tool(self, name: str, description: str) -> Tool[..., Any]:
        """This agent as another's tool. It runs under that agent's deadline and budgets too."""
        return SubAgent(self, name, description)

    def models(self) -> list[Model]:
        """Every model that a run may call: its own, its middleware's and its sub-agents'."""
        return [
            model
            for agent in (self, *self.sub_agents())
            for model in (agent.model, *chain(*(each.models for each in agent.stack)))
        ]

    def sub_agents(self) -> list[Agent]:
        """The agents among its tools, and among theirs."""
        inner = [each.agent for each in self.tools if isinstance(each, SubAgent)]
        return [each for agent in inner for each in (agent, *agent.sub_agents())]

    def _request(self, messages: Log[Message]) -> Request:
        """The request for these messages, before any middleware has edited it."""
        return Request(self._prompt, messages, self.tools.schemas, self.max_tokens)

    def start(self, goal: str | Message, history: Iterable[Message] = ()) -> Run:
        """A new run that has taken no step. An unanswered call in `history` is closed, not run."""
        return new_run(goal, history, self._table.states[0].name)

    async def astep(self, run: Run, **options: Unpack[RunOptions]) -> Run:
        """Fire exactly one transition. A finished run is a `ValueError`."""
        if not isinstance(run, Run):
            raise TypeError(f"step takes a Run, not {type(run).__name__}; get one from start()")
        return await drive(self._scope(run, (), **options), once=True)

    async def arun(
        self, goal: Goal, history: Iterable[Message] = (), **options: Unpack[RunOptions]
    ) -> Run:
        """Step a new run, or a run that is under way, until it is done, halted or paused.

        A limit or a model's error is a result, not an exception. Bugs, Ctrl-C and cancellation
        propagate, and `last_run(error)` then gives the run.
        """
        return await drive(self._scope(goal, history, **options))

    def astream(
        self, goal: Goal, history: Iterable[Message] = (), **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Event, None]:
        """Like `arun`, but yields each event, `RunEnded` last. Leaving early stops the run."""
        return stream(lambda reader: self._scope(goal, history, reader, **options))

    def step(self, run: Run, **options: Unpack[RunOptions]) -> Run:
        """`astep` for sync code."""
        return wait_for(self.astep(run, **_blocking(options)))

    def run(
        self, goal: Goal, history: Iterable[Message] = (), **options: Unpack[RunOptions]
    ) -> Run:
        """`arun` for sync code. It also works inside a running event loop, as in a notebook."""
        return wait_for(self.arun(goal, history, **_blocking(options)))

    def stream(
        self, goal: Goal, history: Iterable[Message] = (), **options: Unpack[RunOptions]
    ) -> Generator[Event, None, None]:
        """`astream` for sync code."""
        return iterate(self.astream(goal, history, **_blocking(options)))

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from ..diagrams.notebook import show_agent

        return show_agent(self)

    def _scope(
        self,
        goal: Goal,
        history: Iterable[Message],
        reader: Observer | None = None,
        **options: Unpack[RunOptions],
    ) -> Scope:
        check_options("a run", options, RunOptions)
        if (stop := options.get("stop")) is not None and not hasattr(stop, "is_set"):
            raise TypeError(f"stop= takes a threading.Event or an asyncio.Event, not {stop!r}")
        if isinstance(goal, Run) and history:
            raise ValueError("a run that is under way has its history; leave history= out")
        run = goal if isinstance(goal, Run) else self.start(goal, history)
        if run.finished:
            raise ValueError(
                f"run {run.id} is {run.state} and cannot be stepped; to talk on, start a new "
                "one with history=run.messages, or let a halted one go on with run.reopen()"
            )
        if run.state not in self._onion.around:
            raise ValueError(f"run {run.id} is in state {run.state!r}, which this agent lacks")
        parent = options.get("parent")
        deps = options.get("deps", parent.deps if parent else None)
        observers = [each for each in (options.get("on_event"), reader) if each is not None]
        above = parent._step if parent else None
        agent = self._under(above.agent) if above else self
        return Scope(agent, run, deps, observers, stop, above)

    def _under(self, parent: Agent) -> Agent:
        if parent._handed_down and parent not in self._as_child:
            stack = [*self.middleware, *parent._handed_down]
            self._as_child[parent] = self.replace(middleware=stack)
        return self._as_child.get(parent, self)


def new_run(goal: str | Message, history: Iterable[Message], state: str = "assemble") -> Run:
    goal = Message("user", goal) if isinstance(goal, str) else goal
    if not isinstance(goal, Message) or goal.role != "user":
        raise TypeError(f"the goal is text or a user's Message, not {type(goal).__name__}")
    if not goal.content.strip() and not goal.images:
        raise ValueError("the goal is empty; say what the agent should do")
    if isinstance(history, Run):
        raise TypeError("history= takes messages; pass run.messages")
    earlier = close_history(history)
    messages = [*earlier, goal]
    return Run(state=state, messages=messages, goal_index=len(earlier))


def _blocking(options: RunOptions) -> RunOptions:
    if options.get("parent"):
        raise ValueError("a parent cannot cancel a sync run; await arun in an async tool")
    return options
