"""A valid run in any state, in one line; and one transition fired on it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import attrs

from statemachine_agent import (
    Agent,
    Clock,
    Machine,
    Middleware,
    Model,
    Reply,
    Run,
    Step,
    Tool,
    ToolCall,
    ToolRegistry,
    Usage,
)
from statemachine_agent.core.machine.table import LOOP, RESTING
from statemachine_agent.core.settings import choices
from statemachine_agent.core.values.errors import LimitReached

from .scripted import FunctionModel, ScriptedModel, reply


def run_in(
    state: str,
    *said: str | ToolCall | Reply,
    agent: Agent | None = None,
    goal: str = "The goal.",
    tokens: int | None = None,
    **fields: Any,
) -> Run:
    """A run in `state` whose model has just `said` this text and these calls.

    In "dispatch" and "paused" the calls are open. In any other state each has the result "ok",
    and text alone is the proposed answer where the state comes after a turn. `tokens` is the
    usage so far, and `fields` are any of `Run`'s own, such as `turns` or `elapsed`. Pass the
    `agent` if it has custom states, or if the middleware under test read `run.request`.
    """
    owner = agent or Agent(ScriptedModel([]))
    states = [*(each.name for each in owner._table.states), *RESTING]
    if state not in states:
        raise ValueError(f"no state is named {state!r}; {choices(state, states)}")
    run = owner.start(goal)
    before_a_turn = state in ("assemble", "call_model", run.state)
    if said or not before_a_turn:
        run = _after(run.replace(request=agent and agent._request(run.messages)), said, state)
    if before_a_turn:
        run = run.replace(request=None, reply=None, proposal=None)
    elif state == "paused":
        run = run.replace(state="dispatch").pause()
    elif state == "halted":
        run = run.replace(proposal=None).halt("interrupted")
    elif state == "done":
        run = run.replace(answer=run.proposal or "The answer.")
    if tokens is not None:
        run = run.replace(usage=Usage(tokens))
    run = run.replace(state=state, **fields)
    if state == "call_model" and agent and "request" not in fields:
        return run.replace(request=agent._request(run.messages))
    return run


def _after(run: Run, said: tuple[str | ToolCall | Reply, ...], state: str) -> Run:
    parts = [part for part in said if not isinstance(part, Reply)]
    if len(parts) < len(said) and len(said) > 1:
        raise TypeError("give either one Reply, or text and calls")
    whole = said[0] if said and isinstance(said[0], Reply) else reply(*parts or ["Some text."])
    run = run.with_reply(whole).replace(usage=whole.usage or Usage())
    if state in ("dispatch", "paused"):
        return run
    results = [slot.result or slot.call.result("ok") for slot in run.batch]
    proposal = whole.text if said and not results else None
    return run.replace(messages=run.messages + results, batch=(), proposal=proposal)


def fire(agent: Agent, state: str, *said: str | ToolCall | Reply, **fields: Any) -> Run:
    """Arrange a run as `run_in` does, fire that one transition, and return the result.

    `deps` and `on_event` go to the step.
    """
    options = {name: fields.pop(name) for name in ("deps", "on_event") if name in fields}
    return agent.step(run_in(state, *said, agent=agent, **fields), **options)


def fire_alone(
    middleware: Middleware,
    state: str,
    *said: str | ToolCall | Reply,
    inner: Callable[[Step], Run | Awaitable[Run]] | None = None,
    model: Model | None = None,
    tools: Iterable[Callable[..., Any]] = (),
    clock: Clock | None = None,
    **fields: Any,
) -> Run:
    """Fire one transition through this middleware and no other.

    `inner(step)` stands in for all that `wrap` would call, and may return any halt. Without it
    the real work runs, on a model that says "ok" and a tool for each call that returns "ok".
    """

    async def stand_in(step: Step) -> Run:
        assert inner is not None
        run = inner(step)
        run = await run if isinstance(run, Awaitable) else run
        if isinstance(run, Run) and run.reason and run.detail:
            step._scope.keep(run.replace(reason=None, detail=None))
            raise LimitReached(run.reason, run.detail)
        return run

    async def answer(**_: Any) -> str:
        return "ok"

    given = ToolRegistry(tools)
    known = {tool.name for tool in (*given, *ToolRegistry(middleware.tools))}
    parts = [c for part in said for c in (part.tool_calls if isinstance(part, Reply) else [part])]
    for name in dict.fromkeys(part.name for part in parts if isinstance(part, ToolCall)):
        if name not in known:
            given.register(Tool(answer, name=name))
    states = [attrs.evolve(each, work=stand_in) if inner else each for each in LOOP.states]
    model = model or FunctionModel(lambda _: "ok")
    agent = Agent(
        model, given, middleware=[middleware], machine=Machine(_states=tuple(states)), clock=clock
    )
    return fire(agent, state, *said, **fields)
