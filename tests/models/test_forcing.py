"""A forced call and a strict tool: what is sent, and what is refused before it is."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, Any

import pydantic
import pytest

from statemachine_agent import Agent, Message, ModelError, Request, Run, tool
from statemachine_agent.middleware import MaxTurns
from statemachine_agent.models import TextProtocolModel
from statemachine_agent.testing import ScriptedModel

from ..cast import results
from .apis import ANTHROPIC, CHAT, RESPONSES, each_api


@dataclass
class Address:
    street: str
    floor: int = 0


@tool(strict=True)
def ship(to: Address, kilos: Annotated[int, pydantic.Field(le=30)] = 1) -> str:
    """Ship a parcel."""
    return f"{kilos} kg to floor {to.floor}"


def request(choice="auto", tools=(ship.schema,)):
    return Request(messages=[Message("user", "Hi.")], tools=tools, tool_choice=choice)


@pytest.mark.parametrize(
    ("api", "choice", "worded"),
    [
        (ANTHROPIC, "required", {"type": "any"}),
        (ANTHROPIC, "ship", {"type": "tool", "name": "ship"}),
        (CHAT, "required", "required"),
        (CHAT, "ship", {"type": "function", "function": {"name": "ship"}}),
        (RESPONSES, "required", "required"),
        (RESPONSES, "ship", {"type": "function", "name": "ship"}),
    ],
)
def test_a_forced_call_in_each_vendors_words(server, api, choice, worded):
    api.play(server, api.body("Hi."), stream=True)
    api.ask(server, request=request(choice))
    assert server.bodies[0]["tool_choice"] == worded


@pytest.mark.parametrize(
    ("api", "name", "settings", "asked", "words"),
    [
        (CHAT, "m", {}, request("shipp"), "no tool on offer"),
        (RESPONSES, "m", {}, request("required", ()), "offers no tool"),
        (ANTHROPIC, "claude-opus-5-5", {}, request("ship"), "cannot be made to call"),
        (CHAT, "anthropic/claude-fable-5.1", {}, request("required"), "cannot be made to call"),
        (
            ANTHROPIC,
            "m",
            {"options": {"thinking": {"type": "enabled"}}},
            request("ship"),
            "thinking budget",
        ),
        (CHAT, "m", {"server": "ollama"}, request("required"), "Ollama cannot"),
        (CHAT, "m", {"server": "ollama"}, request(), "Ollama has no strict mode"),
        (ANTHROPIC, "claude-sonnet-4-20250514", {}, request(), "no strict mode"),
    ],
)
def test_what_a_vendor_cannot_do_is_said_before_anything_is_sent(
    server, api, name, settings, asked, words
):
    with pytest.raises(ModelError, match=words) as caught:
        asyncio.run(api.model(name, server.url, **settings).complete(asked))
    assert (server.bodies, caught.value.retryable) == ([], False)


def test_a_model_without_tool_calling_cannot_be_forced():
    with pytest.raises(ModelError, match="cannot be made to call"):
        asyncio.run(TextProtocolModel(ScriptedModel([])).complete(request("required")))


@each_api
def test_a_strict_tool_is_closed_at_every_depth_and_its_defaults_still_work(server, api):
    api.play(
        server,
        api.body(api.call("ship", {"to": {"street": "A", "floor": None}, "kilos": None})),
        stream=True,
    )
    agent = Agent(api.model("m", server.url), [ship], middleware=[MaxTurns(1)])
    run = agent.run("Go.")
    assert results(run) == ["1 kg to floor 0"]
    assert Run.from_json(run.to_json()).request.tools[0].strict
    sent = server.bodies[0]["tools"][0]
    sent = sent.get("function", sent)
    top = sent.get("parameters") or sent["input_schema"]
    address, kilos = top["properties"].values()
    assert (sent["strict"], top["additionalProperties"], address["additionalProperties"]) == (
        True,
        False,
        False,
    )
    if api is ANTHROPIC:
        assert (top["required"], "maximum" in kilos, "maximum: 30" in kilos["description"]) == (
            ["to"],
            False,
            True,
        )
    else:
        assert (top["required"], address["required"]) == (["to", "kilos"], ["street", "floor"])
        assert kilos["anyOf"] == [{"type": "integer", "maximum": 30}, {"type": "null"}]


@each_api
@pytest.mark.parametrize("kind", [dict[str, int], dict, Any, list])
def test_a_parameter_that_strict_mode_cannot_describe_is_named_as_the_cause(server, api, kind):
    def free(value: kind) -> None: ...

    with pytest.raises(ModelError, match="'free' has strict=True, and strict mode cannot describe"):
        api.ask(server, request=request(tools=[tool(free, strict=True).schema]))


def test_a_local_server_is_offered_only_the_tool_that_is_named(server):
    CHAT.play(server, CHAT.body("Hi."), stream=True)
    asked = request("ship", [ship.replace(name="other").schema, ship.schema])
    asyncio.run(CHAT.model("m", server.url, server="local").complete(asked))
    sent = server.bodies[0]
    assert (sent["tool_choice"], [each["function"]["name"] for each in sent["tools"]]) == (
        "required",
        ["ship"],
    )
