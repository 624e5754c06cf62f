"""Caching across runs, on servers that follow the vendors' rules."""

import asyncio
import json

import pytest

from benchmarks import bill
from statemachine_agent import Agent, Message, Request, ToolSchema, tool
from statemachine_agent.middleware import MaxTurns
from statemachine_agent.models import OpenAIChatModel

from .apis import ANTHROPIC, CHAT, RESPONSES

each_vendor = pytest.mark.parametrize("model_at", bill.MODELS.values(), ids=bill.MODELS)
LONG_TOOL = ToolSchema("long", "It does much. " * 500, {"type": "object"})


def sent(server, api, name, system=bill.PROMPT, tools=(), **settings):
    api.play(server, api.body("Hi."), stream=True)
    request = Request(system, [Message("user", "Hi.")], tools)
    asyncio.run(api.model(name, server.url, **settings).complete(request))
    return server.bodies[-1]


@each_vendor
@pytest.mark.parametrize(("load", "size"), [(bill.short_runs, 5), (bill.long_run, 25)])
def test_the_bill_is_close_to_the_least_that_the_rules_allow(model_at, load, size):
    with bill.Vendor() as vendor:
        load(vendor, model_at(vendor.url), size)
    assert vendor.dollars < min(1.1 * vendor.least(), vendor.uncached / 3)


@pytest.mark.parametrize("vendor_name", ["Anthropic", "OpenRouter"])
def test_the_tools_are_shared_though_each_run_has_its_own_prompt(vendor_name):
    with bill.Vendor() as vendor:
        model = bill.MODELS[vendor_name](vendor.url)
        tools = [tool(bill.look_up, description=bill.PROMPT)]
        for name in "abcde":
            vendor.script = ["Hi."]
            Agent(model, tools, f"The customer is {name}.", [MaxTurns(1)]).run("Hi.")
    assert vendor.dollars < 1.1 * vendor.least()


@pytest.mark.parametrize("users", [1, 2, 3, 4])
def test_the_users_own_breakpoints_count_towards_the_four(server, users):
    own = [{"name": f"t{n}", "cache_control": {"type": "ephemeral"}} for n in range(users)]
    body = sent(server, ANTHROPIC, "claude", tools=[LONG_TOOL], options={"tools": own})
    assert json.dumps(body).count("cache_control") == 4


def test_every_breakpoint_has_the_lifetime_that_was_asked_for(server):
    control = {"type": "ephemeral", "ttl": "1h"}
    body = sent(server, ANTHROPIC, "claude", tools=[LONG_TOOL], options={"cache_control": control})
    assert [e["cache_control"] for e in (body, *body["system"], *body["tools"])] == [control] * 3


def test_a_short_prompt_is_left_as_it_is(server):
    assert sent(server, ANTHROPIC, "claude", "Be brief.")["system"] == "Be brief."
    assert sent(server, RESPONSES, "gpt-6.2-sol", "Be brief.")["instructions"] == "Be brief."


@pytest.mark.parametrize("api", [CHAT, RESPONSES])
@pytest.mark.parametrize(
    ("name", "settings", "is_marked"),
    [
        ("gpt-5.6-sol", {}, True),
        ("gpt-6-astra", {}, True),
        ("gpt-5.5", {}, False),
        ("gpt-35-turbo", {}, False),
        ("gpt-oss-120b", {}, False),
        ("gpt-6-astra", {"cache": False}, False),
        ("gpt-6-astra", {"options": {"prompt_cache_options": {"mode": "explicit"}}}, False),
    ],
)
def test_only_a_gpt_that_takes_breakpoints_gets_one(server, api, name, settings, is_marked):
    body = sent(server, api, name, **settings)
    assert ("prompt_cache_breakpoint" in json.dumps(body)) == is_marked


@pytest.mark.parametrize(
    ("name", "cache", "marks"),
    [
        ("anthropic/claude-x", True, 2),
        ("anthropic/claude-x", False, 0),
        ("openai/gpt-6-sol", True, 1),
        ("qwen/q", True, 0),
    ],
)
def test_openrouter_gets_marks_for_the_models_that_need_them(server, name, cache, marks):
    CHAT.play(server, CHAT.body("Hi."), stream=True)
    Agent(
        OpenAIChatModel(name, server.url, server="openrouter", cache=cache), system=bill.PROMPT
    ).run("Hi.")
    assert json.dumps(server.bodies).count("cache_control") == marks


def test_signed_thinking_is_sent_back_after_a_request_with_breakpoints(server):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    for body in (ANTHROPIC.body(thought, ANTHROPIC.call("look_up", {})), ANTHROPIC.body("Hi.")):
        ANTHROPIC.play(server, body, stream=True)
    tools = [tool(bill.look_up, description=bill.PROMPT)]
    Agent(ANTHROPIC.model("claude", server.url), tools, bill.PROMPT, [MaxTurns(2)]).run("Hi.")
    assert server.bodies[1]["messages"][1]["content"][0] == thought
