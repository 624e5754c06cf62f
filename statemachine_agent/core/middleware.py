"""`Middleware`: three hooks, an observer, and the declarations that the diagram is drawn from."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from .engine.observers import Observer
from .engine.step import Step
from .limits.bounds import Bound
from .values.event import Event
from .values.message import Message, ToolCall
from .values.model import Model, Reply, Request
from .values.run import Run

if TYPE_CHECKING:
    from .agent import Agent

Next = Callable[[Step], Awaitable[Run]]
NextModel = Callable[[Step, Request], Awaitable[Reply]]
NextTool = Callable[[Step, ToolCall], Awaitable[Message]]


class Middleware:
    """One concern, wrapped around the machine's work. The first one listed is outermost.

    Override the hooks that you need. Keep a run's state in `run.notes`, never on `self`: one
    instance serves many runs at once.
    """

    on: Collection[str] | None = None
    """The transitions that `wrap` goes around; all by default. "start" is the table's first."""
    halts: Collection[str] | Mapping[str, Collection[str]] = ()
    """The reasons that it can halt a run with; or, to be more exact, those of each transition."""
    pauses: bool = False
    asks: bool = False
    """Whether it calls `step.ask`."""
    bounds: Sequence[Bound] = ()
    label: str = ""
    """Its name in diagrams and errors; the class's by default."""
    tools: Sequence[Callable[..., Any]] = ()
    """Tools that it adds to the agent's."""
    instructions: str = ""
    """Text that it adds to the system prompt."""

    models: Sequence[Model] = ()
    """Models that it may call instead of the agent's."""
    parts: Sequence[Middleware] = ()
    """Middleware that come with it, just inside it."""

    def validate(self, agent: Agent) -> None:
        """Raise if this middleware cannot work with `agent`. Called as the agent is built."""

    async def wrap(self, step: Step, call_next: Next) -> Run:
        """Around a transition. The run that `call_next` returns may be halted, with no reply."""
        return await call_next(step)

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        """Around every model call, in any transition. A failure rises as a `ModelError`."""
        return await call_next(step, request)

    async def wrap_tool(self, step: Step, call: ToolCall, call_next: NextTool) -> Message:
        """Around one tool call. A failure rises as a `ToolError`."""
        return await call_next(step, call)

    async def observe(self, event: Event) -> None:
        """Told of each event before the run goes on. An exception here stops the run."""

    def attend(self, step: Step) -> AbstractAsyncContextManager[Observer | None]:
        """A context around one call to `run` or `step`, which is left however that ends.

        It may give an observer for just that call. It is the place for a lock, a file or a span.
        """
        return nullcontext()

    def for_sub_agents(self) -> Middleware | None:
        """What to put innermost in the stack of any run that this one is the parent of."""
        return None

    def __repr__(self) -> str:
        return self.label or type(self).__name__


def has_hook(middleware: Middleware, hook: str) -> bool:
    method = getattr(middleware, hook)
    return getattr(method, "__func__", method) is not getattr(Middleware, hook)
