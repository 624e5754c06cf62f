"""From flags to an agent."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import attrs

from statemachine_agent import Agent, Middleware, Model
from statemachine_agent.core.settings import choices
from statemachine_agent.extras import import_extra
from statemachine_agent.middleware import (
    Approval,
    DoneTool,
    Lenient,
    MaxTurns,
    Retry,
    Timeout,
    TokenBudget,
    ToolOutputLimit,
)
from statemachine_agent.models.spec import from_spec, split_spec
from statemachine_agent.stores import Store
from statemachine_agent.stores.save import saving
from statemachine_agent.testing import ScriptedModel
from statemachine_agent.tools import Files

from .driving import Driver
from .exits import Exit, Failure, failing_with
from .flags import SECONDS, TOKENS, TURNS, Flags, default_reply_tokens
from .loading import load_agent
from .mcp_file import open_tools
from .terminal import ask_during_a_run
from .tool_sets import TOOL_SETS

_GATED = ("run_command", "write_file")


@contextmanager
def opened(flags: Flags, open_store: Callable[[], Store | None]) -> Iterator[Driver]:
    """Yield a `Driver` for the agent that the flags describe, and keep its MCP servers running.

    The store is opened last, so that a bad flag or a failed server leaves no new store behind.
    """
    agent = _bare(flags, lambda spec: from_spec(spec, flags.base_url, stream=not flags.no_stream))
    gated = _gated(agent)
    with ExitStack() as cleanup:
        if flags.mcp:
            with failing_with(Exit.FAILED):
                taken = {each.name for each in agent.tools}
                tools, not_read_only, instructions = open_tools(Path(flags.mcp), taken, cleanup)
                system = "\n\n".join(filter(None, [agent.system, *instructions]))
                agent = agent.replace(tools=[*agent.tools, *tools], system=system)
                gated += not_read_only
        own_limits = {each.reason: each.limit for each in agent.bounds.values()}
        with failing_with(Exit.USAGE):
            agent = _with_safeguards(agent, flags, gated)
        store = open_store()
        yield Driver(saving(agent, store) if store else agent, flags, gated, store, own_limits)


def for_drawing(flags: Flags) -> Agent:
    """An agent with the same machine that `opened` builds, which needs no key or MCP server."""
    agent = _bare(attrs.evolve(flags, sandbox=False), lambda _: ScriptedModel([]))
    return _with_safeguards(agent, flags, _gated(agent))


def as_the_command_ran_it(agent: Agent, flags: Flags) -> Agent:
    """The agent with the limits and the approvals that these flags added for a saved run."""
    return _with_safeguards(agent, flags, _gated(agent))


def _gated(agent: Agent) -> list[str]:
    tools = [each for holder in (agent, *agent.sub_agents()) for each in holder.tools]
    gated = [name for name in _GATED if any(each.name == name for each in tools)]
    # Only the built-in `edit_file` is gated, and not a user's own tool of that name.
    edits = (t.name for t in tools if getattr(t.function, "__func__", None) is Files.edit_file)
    return [*gated, *dict.fromkeys(edits)]


def _asking_for_sub_agents(middleware: Middleware, yes: bool) -> Middleware:
    """A sub-agent cannot pause, so for its calls an `Approval` asks at the terminal instead."""
    if isinstance(middleware, Approval) and middleware.pauses:
        inner = Approval.for_sub_agents(middleware)
        inner.decide = (lambda _: True) if yes else ask_during_a_run
        middleware = copy.copy(middleware)
        middleware.for_sub_agents = lambda: inner  # type: ignore[method-assign]
    elif middleware.parts:
        middleware = copy.copy(middleware)
        middleware.parts = [_asking_for_sub_agents(each, yes) for each in middleware.parts]
    return middleware


def _bare(flags: Flags, model_of: Callable[[str], Model]) -> Agent:
    if flags.model is not None and flags.agent is None:
        with failing_with(Exit.USAGE):
            split_spec(flags.model)
        sets = _tool_sets("calculator" if flags.tools is None else flags.tools)
        with failing_with(Exit.FAILED):
            agent = _build(model_of(flags.model), sets, Path(flags.workspace or ""), flags.sandbox)
        return agent.replace(max_tokens=default_reply_tokens(flags.model))
    if flags.agent is None or flags.model is not None:
        raise Failure("give either --model SPEC or --agent MODULE:NAME", Exit.USAGE)
    if flags.base_url or flags.no_stream or flags.tools or flags.workspace or flags.sandbox:
        names = "--base-url, --no-stream, --tools, --workspace and --sandbox"
        raise Failure(f"{names} go with --model; your agent has its own", Exit.USAGE)
    return load_agent(flags.agent)


def _tool_sets(text: str) -> list[str]:
    names = list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
    for name in names:
        if name not in TOOL_SETS:
            raise Failure(f"--tools has no {name!r}; {choices(name, TOOL_SETS)}", Exit.USAGE)
    return names


def _build(model: Model, sets: list[str], workspace: Path, sandbox: bool) -> Agent:
    if "search" in sets:
        import_extra("ddgs", "search")
    names = [name for name in sets if name != "files" or "code" not in sets]
    tools = [each for name in names for each in TOOL_SETS[name](workspace, sandbox)]
    done = [DoneTool()] if "done" in sets else []
    return Agent(model, tools, middleware=[Retry(), Lenient(), ToolOutputLimit(30_000), *done])


def _with_safeguards(agent: Agent, flags: Flags, gated: list[str]) -> Agent:
    """Add the limits that were asked for, and a default for each one that the agent lacks."""
    limits: list[Middleware] = []
    settings: list[tuple[str, Callable[[Any], Middleware], float | None, float]] = [
        ("seconds", Timeout, flags.timeout, SECONDS),
        ("turns", MaxTurns, flags.max_turns, TURNS),
        ("tokens", TokenBudget, flags.token_budget, TOKENS),
    ]
    for quantity, limit, given, default in settings:
        if given is not None or quantity not in agent.bounds:
            limits.append(limit(default if given is None else given))
    # Innermost, so that the person sees a call after any other middleware has edited it.
    approval = [Approval(gated)] if gated and not flags.yes else []
    stack = [_asking_for_sub_agents(m, flags.yes) for m in (*agent.middleware, *approval)]
    max_tokens = flags.max_tokens or agent.max_tokens
    return agent.replace(middleware=[*limits, *stack], max_tokens=max_tokens)
