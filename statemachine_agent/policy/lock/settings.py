"""What a lock file records beside tools and rules: options, custom states, and the middleware.

Whatever is not known here is recorded as a digest, so any change to it fails the comparison.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from statemachine_agent import Agent, Middleware, Tool
from statemachine_agent import middleware as built_in
from statemachine_agent.core.functions.sub_agent import SubAgent
from statemachine_agent.core.machine.program import is_built_in
from statemachine_agent.core.machine.table import LOOP
from statemachine_agent.stores import Quota
from statemachine_agent.tools import Files, MCPServer, Shell

from ..language.conditions import APPROVED, Confirmed, leaves
from ..language.holder import rulebooks_of
from ..language.wording import label
from .digest import Digests
from .powers import Powers
from .schemas import without_prose

WHOLE_RUN = "*"
"""Stands in place of a tool, for a gate that is not about one tool."""
_NEEDING_NO_LINE = {
    # These only watch, or choose the model and what it is shown.
    *("Diagram", "EventLog", "Tracing", "Save", "Stack"),
    *("Fallback", "Retry", "HistoryWindow", "Inbox", "Summarize", "SystemPrompt"),
    # These are recorded as limits and rules.
    *("MaxTurns", "Timeout", "TokenBudget", "CostBudget", "Policy", "Phases"),
    *("KeepBack", "_LastTurn", "_TimeWrapUp"),
}


def add_settings(powers: Powers, agent: Agent, digests: Digests) -> None:
    powers.limits |= {
        "tokens in a reply": agent.max_tokens,
        "calls at once": agent.max_concurrent_calls,
    }
    powers.gates.clear()
    for tool in (each for each in agent.tools if each.name in powers.tools):
        _add_tool(powers, tool, digests)
    _add_machine(powers, agent, digests)
    _add_stack(powers, agent, digests)
    powers.gates += _gates_of_confirmations(agent, digests)


def _gates_of_confirmations(agent: Agent, digests: Digests) -> Iterator[tuple[str, str]]:
    """A proof takes all confirmations for one, so their words and their yes are recorded here."""
    for book in rulebooks_of(agent.program):
        for tool, rules in book.rules_on.items():
            has_several = len(book.confirmations_of(tool)) > 1
            for rule, each in ((r, c) for r in rules for c in leaves(*r.conditions)):
                if not isinstance(each, Confirmed):
                    continue
                # Where the rule has another way, it decides whether this question is the one asked.
                is_sure = any(each is condition for condition in rule.conditions)
                when = (
                    ""
                    if is_sure or not has_several
                    else f", under {' & '.join(map(label, rule.conditions))}"
                )
                ask = "the arguments" if each.ask is None else digests.identity(each.ask.function)
                yield tool, f"the user's question comes from {ask}{when}"
                is_yes = digests.identity(each.is_yes) if each.is_yes else "the usual words"
                yield tool, f"the user's yes is known by {is_yes}"


def _add_tool(powers: Powers, tool: Tool[..., Any], digests: Digests) -> None:
    options: dict[str, Any] = {"schema": without_prose(tool.schema.parameters)}
    options |= {
        flag: True for flag in ("alone", "repeatable", "isolated", "control") if getattr(tool, flag)
    }
    if tool.failed:
        options["failed"] = digests.identity(tool.failed)
    if isinstance(tool, SubAgent):
        options |= {"is_agent": True, "pauses": tool.pauses}
    function = getattr(tool.function, "func", tool.function)  # It may be a `functools.partial`.
    owner = getattr(getattr(function, "function", function), "__self__", None)
    if isinstance(owner, Files | Shell):
        options["folder"] = digests.path(owner.workspace)
        powers.limits[f"bytes of {tool.name}"] = owner.max_bytes
    if isinstance(owner, Shell):
        options |= {"sandbox": owner.sandbox, "network": owner.network}
        options["read_only"] = sorted(map(digests.path, owner.read_only))
        options["env"] = owner.env and digests.identity(dict(sorted(owner.env.items())))
        powers.limits[f"seconds of {tool.name}"] = owner.timeout
    if isinstance(server := getattr(function, "server", None), MCPServer):
        options["server"] = digests.identity(_address_of(server))
    powers.options |= {(tool.name, name): value for name, value in options.items()}


def _address_of(server: MCPServer) -> list[Any]:
    """A server's command or URL, without what differs between machines or may hold a key."""
    if isinstance(server.target, str):
        return [urlsplit(server.target).hostname, urlsplit(server.target).path]
    return [server.cwd, *("python" if each == sys.executable else each for each in server.target)]


def _add_machine(powers: Powers, agent: Agent, digests: Digests) -> None:
    table = agent.program.table
    for state in (each for each in table.states if each.work):
        is_first = state is table.states[0]
        powers.exact[f"state {state.name}"] = digests.identity(state.work) + ", first" * is_first
    for name in (each.name for each in table.states):
        edges = [each for each in table.edges if each.source == name]
        if edges != [each for each in LOOP.edges if each.source == name]:
            powers.exact[f"edges from {name}"] = [
                f"{each.dest} if {digests.identity(each.condition)}"
                if each.condition
                else each.dest
                for each in edges
            ]


def _add_stack(powers: Powers, agent: Agent, digests: Digests) -> None:
    """The order matters, since a user's middleware may change a call after a gate has seen it."""
    users = [each for each in agent.stack if not _is_understood(each)]
    powers.limits["attempts at a call"] = math.prod(
        each.attempts for each in agent.stack if isinstance(each, built_in.ToolRetry)
    )
    if dollars := agent.bounds.get("dollars"):
        powers.gates.append((WHOLE_RUN, f"the budget has {_prices(dollars.price, digests)}"))
    passed = 0
    for each in agent.stack:
        if each in users:
            passed += 1
            hook = (
                vars(each).get("wrap")
                or vars(each).get("wrap_tool")
                or vars(each).get("wrap_model")
            )
            name = getattr(hook, "__name__", type(each).__name__)
            powers.exact[f"middleware {passed}"] = digests.identity(each, name)
        elif (name := type(each).__name__) not in _NEEDING_NO_LINE:
            place = f", inside {passed} of your middleware" if users else ""
            for what, most in _limits_of(each, agent, digests):
                powers.limits[what] = min(most, powers.limits.get(what, most))
            gates = list(_gates_of(each, agent, powers, digests))
            powers.gates += [(tool, said + place) for tool, said in gates]
            if isinstance(each, built_in.Lenient) or (
                users and isinstance(each, built_in.ToolRetry)
            ):
                powers.exact[name + place] = True
            elif users and not isinstance(each, built_in.Guard | built_in.Approval | Quota):
                powers.gates.append((WHOLE_RUN, name + place))


def _is_understood(middleware: Middleware) -> bool:
    kinds = (built_in.Approval, built_in.DoneTool, built_in.Guard, built_in.Lenient, Quota)
    more = (built_in.RateLimit, built_in.SelectTools, built_in.StopRepeating, built_in.ToolRetry)
    limiting = (built_in.ToolCallLimit, built_in.ToolOutputLimit)
    kind = type(middleware)
    return kind in (*kinds, *more, *limiting) or (
        is_built_in(kind) and kind.__name__ in _NEEDING_NO_LINE
    )


def _limits_of(each: Middleware, agent: Agent, digests: Digests) -> Iterator[tuple[str, float]]:
    match each:
        case built_in.RateLimit():
            yield "model calls a minute", each._most
        case built_in.StopRepeating():
            yield f"repeats of up to {each.longest_cycle} calls", each.halt_at
        case built_in.ToolOutputLimit():
            spared = agent.tools.names_of(each.spare, "ToolOutputLimit")
            cut = (tool.name for tool in agent.tools if tool.name not in spared)
            yield from ((f"characters of {name}", each.characters) for name in cut)
        case Quota():
            words = [f"{each.bound.quantity} per {each.per or 'all time'}"]
            words += [f"named {each.name}"] if each.name else []
            words += [f"for each {digests.identity(each.key)}"] if each.key else []
            words += [f"at {_prices(each.bound.price, digests)}"] if each.bound.price else []
            yield f"quota of {', '.join(words)}", each.bound.limit


def _gates_of(
    each: Middleware, agent: Agent, powers: Powers, digests: Digests
) -> Iterator[tuple[str, str]]:
    match each:
        case built_in.Guard():
            for subject, check in each._checks.items():
                yield WHOLE_RUN, f"a Guard checks each {subject}, by {digests.identity(check)}"
        case built_in.Approval():
            by = "".join(
                f", by {digests.identity(f)}"
                for f in (each.when, each.decide)
                if f and not is_built_in(f)
            )
            for name in (tool.name for tool in agent.tools):
                if (said := each.check_on(name)) and (name, APPROVED) not in powers.rules:
                    yield name, said + by
        case built_in.SelectTools():
            yield WHOLE_RUN, f"the tools are chosen by {digests.identity(each.choose)}"
        case built_in.DoneTool():
            yield WHOLE_RUN, f"an answer goes through done, as {digests.identity(each._output)}"


def _prices(price: Any, digests: Digests) -> str:
    rates = getattr(price, "_rates", price)
    return f"the prices {digests.identity(rates)}" if rates else "list prices"
