"""One transition, fired on a run that is arranged for it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import attrs

from statemachine_agent import (
    Agent,
    Clock,
    Machine,
    Message,
    Middleware,
    Model,
    Observer,
    Reply,
    Run,
    Step,
    Tool,
    ToolCall,
    ToolRegistry,
)
from statemachine_agent.core.machine.table import LOOP
from statemachine_agent.policy import Phase
from statemachine_agent.testing.stand_ins import halt_undeclared

from .arrange import Earlier, Said, arranged, begun, with_selected_tools
from .copies import of_one_middleware
from .scripted import FunctionModel


def fire(
    agent: Agent,
    state: str,
    *said: Said,
    goal: str = "The goal.",
    history: Iterable[Message] = (),
    phase: str | Phase | None = None,
    after: Iterable[Earlier] = (),
    tokens: int | None = None,
    deps: Any = None,
    on_event: Observer | None = None,
    **fields: Any,
) -> Run:
    """Arrange a run as `run_in` does, and fire one transition on it.

    No earlier transition runs. A tool that `SelectTools` hides is refused all the same.

    Args:
        agent: The agent whose middleware and work are under test.
        state: The state to leave, which is also the transition's name.
        *said: What the model has just said: text and calls, or one whole `Reply`.
        goal: The run's goal.
        history: The messages before the goal.
        phase: The phase to be in, for an agent with `Phases`. The calls of `after` are made there.
        after: Calls that have run already, each in a turn of its own. Each is a call, whose result
            is "ok", or a pair of a call and what its tool returned. A `ToolError` is a failure.
        tokens: The usage so far.
        deps: What tools and middleware get as `deps`.
        on_event: Called with each event of the transition.
        **fields: Any of `Run`'s own, such as `turns` or `elapsed`.

    Returns:
        The run in its next state.

    Raises:
        ValueError: There is no such state or phase, or `messages=` lacks the calls that are open.
    """
    run = arranged(agent, state, said, begun(agent, goal, history, phase, after), tokens, fields)
    if "request" not in fields:
        run = with_selected_tools(agent, run, deps)
    return agent.step(run, deps=deps, on_event=on_event)


def fire_alone(
    middleware: Middleware,
    state: str,
    *said: Said,
    inner: Callable[[Step], Run | Awaitable[Run]] | None = None,
    model: Model | None = None,
    tools: Iterable[Callable[..., Any]] = (),
    clock: Clock | None = None,
    **fields: Any,
) -> Run:
    """Fire one transition of the standard loop through this middleware, and no other.

    Args:
        middleware: The middleware under test.
        state: The state to leave, which is also the transition's name.
        *said: What the model has just said: text and calls, or one whole `Reply`.
        inner: A function of the step that stands for `call_next` in `wrap`, and returns the run.
            It may halt with any reason. Without it, the state's real work runs.
        model: The model for the real work. By default it says "ok".
        tools: The tools for the real work. Any other tool that is called returns "ok".
        clock: The source of time, such as a `FakeClock`.
        **fields: Any keyword of `fire`.

    Returns:
        The run in its next state.
    """
    earlier = [each[0] if isinstance(each, tuple) else each for each in fields.get("after", ())]
    agent = Agent(
        model or FunctionModel(lambda _: "ok"),
        _with_stand_ins(tools, middleware, [*said, *earlier]),
        middleware=[middleware],
        machine=_machine_with_work(inner) if inner else None,
        clock=clock,
    )
    of_one_middleware.add(agent)
    return fire(agent, state, *said, **fields)


def _with_stand_ins(
    tools: Iterable[Callable[..., Any]], middleware: Middleware, said: Iterable[Said]
) -> ToolRegistry:
    """These tools, and one that returns "ok" for each other name that is called."""

    async def answer(**_: Any) -> str:
        return "ok"

    given = ToolRegistry(tools)
    known = {tool.name for tool in (*given, *ToolRegistry(middleware.tools))}
    parts = [c for part in said for c in (part.tool_calls if isinstance(part, Reply) else [part])]
    for name in dict.fromkeys(part.name for part in parts if isinstance(part, ToolCall)):
        if name not in known:
            given.register(Tool(answer, name=name))
    return given


def _machine_with_work(inner: Callable[[Step], Run | Awaitable[Run]]) -> Machine:
    """The standard loop, with `inner` as the work of every state."""

    async def work(step: Step) -> Run:
        run = inner(step)
        run = await run if isinstance(run, Awaitable) else run
        if isinstance(run, Run) and run.reason and run.detail:
            halt_undeclared(step, run)
        return run

    return Machine(_states=tuple(attrs.evolve(each, work=work) for each in LOOP.states))
