"""Each server gets a request that it accepts, and an overflow is told from other errors."""

import asyncio
import json
import pickle
import re
import struct

import pytest

from statemachine_agent import Agent, Image, Message, ModelError, Request, ToolCall
from statemachine_agent.models import AnthropicModel, OpenAIChatModel
from statemachine_agent.models.image_size import longest_side
from statemachine_agent.models.schemas import portable_schema
from statemachine_agent.models.spec import from_spec

from ..loopback import completion, message
from .apis import ANTHROPIC, each_api

FOREIGN = ToolCall("toolu_from_another_model", "add", {})
HISTORY = [Message("user", "Go."), Message("assistant", "", [FOREIGN]), FOREIGN.result("3")]
HISTORY.append(Message("user", "And now?"))


def sent(server, spec):
    server.send(completion("Hi."))
    asyncio.run(from_spec(spec, server.url).complete(Request(messages=HISTORY, max_tokens=9)))
    return server.bodies[-1]


@pytest.mark.parametrize(
    ("name", "cap"),
    [
        *((each, "max_tokens") for each in ("deepseek", "mistral", "openrouter")),
        *((each, "max_completion_tokens") for each in ("gemini", "groq")),
    ],
)
def test_a_spec_has_its_own_key_and_name_for_the_cap(server, monkeypatch, name, cap):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-them")
    monkeypatch.delenv(variable := f"{name.upper()}_API_KEY", raising=False)
    with pytest.raises(ValueError, match=f"set {variable}"):
        from_spec(f"{name}:m")
    monkeypatch.setenv(variable, "their-own-key")
    assert b"their-own-key" not in pickle.dumps(from_spec(f"{name}:m"))
    assert [field for field in sent(server, f"{name}:m") if field.startswith("max_")] == [cap]
    assert server.headers[0]["authorization"] == "Bearer their-own-key"


def test_another_models_history_is_fitted_to_the_server(server):
    body = sent(server, "mistral:m")
    _, reply, result, *rest = body["messages"]
    assert re.fullmatch("[a-z0-9]{9}", result["tool_call_id"])[0] == reply["tool_calls"][0]["id"]
    assert ([each["role"] for each in rest], "stream_options" in body) == (
        ["assistant", "user"],
        False,
    )
    [signed] = sent(server, "gemini:m")["messages"][1]["tool_calls"]
    assert signed["extra_content"]["google"]["thought_signature"].startswith("skip_")
    assert sent(server, "deepseek:m")["messages"][1]["reasoning_content"] == " "


def test_a_server_is_told_from_its_url():
    assert OpenAIChatModel("m", "https://api.mistral.ai/v1", "key").provider == "mistral_ai"


def test_a_local_server_gets_both_names_of_the_cap_until_it_refuses_one(server):
    server.send({"error": {"message": "Unsupported parameter: 'max_tokens'"}}, 400)
    sent(server, "chat:m")
    assert [len([name for name in body if name.startswith("max_")]) for body in server.bodies] == [
        2,
        1,
    ]


def test_ollama_behind_a_proxy_is_found_out_by_its_count(server):
    server.send(completion("Hi.", usage=(4096, 2)) | {"system_fingerprint": "fp_ollama"})
    run = Agent(OpenAIChatModel("m", server.url)).run("word " * 9000)
    assert (run.reason, "Ollama's context" in run.detail) == ("model_error", True)


@each_api
@pytest.mark.parametrize(
    ("status", "words", "overflow"),
    [
        (400, "prompt is too long: 300000 tokens > 200000 maximum", True),
        (400, "This model's maximum context length is 8192 tokens.", True),
        (400, "Your input exceeds the context window of this model.", True),
        (400, "request (2009 tokens) exceeds the available context size (512 tokens)", True),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8).", True),
        (400, "Input is too long for requested model.", True),
        (413, "Request Entity Too Large", True),
        (429, "Too many tokens; reduce the length of the messages or wait.", False),
        (400, "max_tokens is too large", False),
    ],
)
def test_an_overflow_is_recognised(server, api, status, words, overflow):
    server.send({"error": {"message": words}}, status)
    with pytest.raises(ModelError) as caught:
        api.ask(server)
    assert caught.value.overflow is overflow


def action(name, **more):
    properties = {"action": {"const": name}, **more}
    return {"type": "object", "properties": properties, "required": list(properties)}


def test_every_member_of_a_choice_is_offered():
    members = [action("list"), {"$ref": "#/$defs/delete"}]
    schema = {"oneOf": members, "$defs": {"delete": action("delete", id={"type": "integer"})}}
    assert portable_schema(schema) == {
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["list", "delete"]},
            "id": {"type": "integer"},
        },
        "required": ["action"],
    }


def test_every_array_has_items_and_only_a_recursive_reference_stays():
    node = {"properties": {"items": {"type": ["array", "null"]}, "next": {"$ref": "#/$defs/node"}}}
    pair = {"type": "array", "prefixItems": [{"type": "integer"}] * 2, "maxItems": 2}
    schema = {
        "properties": {"root": {"$ref": "#/$defs/node"}, "pair": pair},
        "$defs": {"node": node},
    }
    flat = portable_schema(schema)
    assert flat["properties"]["pair"]["items"] == {"type": "integer"}
    assert flat["properties"]["root"] == flat["$defs"]["node"]
    assert flat["$defs"]["node"]["properties"]["items"]["items"] == {}


def test_references_cannot_multiply_a_schema_without_end():
    levels = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    schema = {"properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": levels | {"d40": {}}}
    assert len(json.dumps(portable_schema(schema))) < 100_000


TALL = Image(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 10, 9000))


@pytest.mark.parametrize(
    "data",
    [
        TALL.data,
        b"GIF89a" + struct.pack("<HH", 9000, 10),
        b"\xff\xd8\xff\xe0\0\4..\xff\xc2\0\x11\x08" + struct.pack(">HH", 9000, 10),
        b"RIFF....WEBPVP8X........" + (8999).to_bytes(3, "little") + b"\0\0\0",
    ],
)
def test_the_size_of_an_image_is_read(data):
    assert (longest_side(data), longest_side(data[:9])) == (9000, 0)


def test_an_image_that_anthropic_would_refuse_never_reaches_it(server):
    agent = Agent(AnthropicModel("m", server.url))
    first = agent.run(Message("user", "Look.", images=[TALL]))
    assert ("9,000 pixels" in first.detail, server.bodies) == (True, [])
    server.send(message("Hi."))
    assert agent.run("Hello.", first.messages).answer == "Hi."
    assert "[Not shown: an image has a side" in json.dumps(server.bodies)


@pytest.mark.parametrize(
    ("expires", "expected"), [("2999-01-01T00:00:00Z", "c1"), ("2020-01-01T00:00:00Z", None)]
)
def test_a_container_is_sent_back_until_it_expires(server, expires, expected):
    server.send(message("One.", container={"id": "c1", "expires_at": expires}))
    server.send(ANTHROPIC.body("Two."))
    agent = Agent(AnthropicModel("m", server.url))
    agent.run("Again.", agent.run("Go.").messages)
    assert server.bodies[1].get("container") == expected


def test_a_bedrock_client_is_traced_as_bedrock(server):
    from anthropic import AsyncAnthropicBedrock

    keys = {"aws_access_key": "a", "aws_secret_key": "b", "aws_region": "us-east-1"}
    client = AsyncAnthropicBedrock(base_url=server.url, **keys)
    assert AnthropicModel("m", client=client).provider == "aws.bedrock"
    asyncio.run(client.close())
