"""Under each built-in middleware, a request begins with the one before it, byte for byte."""

import json
from itertools import pairwise

import pytest

from statemachine_agent import Agent
from statemachine_agent import middleware as m
from statemachine_agent.policy import Fact, Phase, Phases, Policy, Require
from statemachine_agent.stores import Save

from ..cast import add, never_empty
from ..models.apis import each_api

KEEPING = {
    "Approval": lambda: m.Approval(["add"], decide=lambda made: made.arguments["a"] != 1),
    "CostBudget": lambda: m.CostBudget(10, prices={"m": (1, 1)}, wrap_up=True),
    "Diagram": lambda: m.Diagram("run.dot"),
    "DoneTool": m.DoneTool,
    "EventLog": lambda: m.EventLog("log"),
    "Fallback": lambda: m.Fallback("ollama:never"),
    "Guard": lambda: m.Guard(answer=lambda _: "Again."),
    "HistoryWindow": lambda: m.HistoryWindow(100),
    "Redact": lambda: m.Redact(str.upper),
    "Inbox": lambda: m.Inbox(never_empty),
    "Lenient": m.Lenient,
    "MaxTurns": lambda: m.MaxTurns(6, wrap_up=True),
    "RateLimit": lambda: m.RateLimit(10**6),
    "Retry": m.Retry,
    "SelectTools": lambda: m.SelectTools(lambda _: ["add"]),
    "Stack": lambda: m.Stack("all", [m.Retry(), Save("runs.db"), Phases(Phase("one", ["add"]))]),
    "StopRepeating": m.StopRepeating,
    "Summarize": lambda: m.Summarize(100),
    "SystemPrompt": lambda: m.SystemPrompt(lambda _: "The same each turn."),
    "Timeout": lambda: m.Timeout(600, wrap_up=True),
    "TokenBudget": lambda: m.TokenBudget(10**6, wrap_up=True),
    "ToolCallLimit": lambda: m.ToolCallLimit(2),
    "ToolOutputLimit": m.ToolOutputLimit,
    "ToolRetry": m.ToolRetry,
    "Tracing": lambda: m.Stack("traced", [m.Tracing(), Policy(Require("add", ~Fact("f", "add")))]),
}


def test_every_built_in_middleware_is_listed():
    assert set(KEEPING) == {name for name in m.__all__ if name[0].isupper()}


def breaks(api, server, middleware):
    """How many of the five later requests do not begin with the one before."""
    repeats = isinstance(middleware, m.StopRepeating)
    for turn in range(6):
        server.send(api.body(api.call("add", {"a": min(turn, 2) if repeats else turn, "b": 1})))
    Agent(api.model("m", server.url), [add], "Be exact.", [middleware, m.MaxTurns(6)]).run("Go.")
    parts = ("tools", "system", "instructions", "messages", "input")
    texts = [
        json.dumps([b[name] for name in parts if name in b]).rstrip("]}") for b in server.bodies
    ]
    assert len(texts) == 6
    return sum(not later.startswith(before) for before, later in pairwise(texts))


@each_api
@pytest.mark.parametrize("name", KEEPING)
def test_a_request_extends_the_one_before(api, server, elsewhere, name):
    assert breaks(api, server, KEEPING[name]()) == 0


@each_api
@pytest.mark.parametrize(("down_to", "expected"), [(None, 3), (2, 2)])
def test_a_full_window_breaks_the_cache_when_it_drops(api, server, down_to, expected):
    assert breaks(api, server, m.HistoryWindow(4, down_to=down_to)) == expected
