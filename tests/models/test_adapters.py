"""What holds for all three adapters."""

import asyncio
import json
import sys

import anthropic
import openai
import pytest

from statemachine_agent import Agent, Message, ModelError, Request, Run, TextDelta, TextDiscarded
from statemachine_agent.middleware import Fallback, Retry, Timeout, TokenBudget, wrap_model
from statemachine_agent.models import AnthropicModel, OpenAIResponsesModel

from ..cast import add, results
from ..loopback import free_port
from .apis import ANTHROPIC, CHAT, PNG, RESPONSES, each_api, streamed_or_not

KEY = "sk-a-secret-key"


def run(agent, goal="Go.", **options):
    return asyncio.run(agent.arun(goal, **options))


def told(events):
    texts = (TextDelta, TextDiscarded)
    return [getattr(event, "text", None) for event in events if isinstance(event, texts)]


def until_the_text(api, text):
    events = list(api.events(api.body(text)))
    return events[: 1 + max(n for n, e in enumerate(events) if f'"{text[2:]}"' in json.dumps(e))]


@each_api
@streamed_or_not
def test_a_run_with_a_call(server, api, stream):
    api.play(server, api.body("I add.", api.call("add", {"a": 12, "b": 30})), stream)
    api.play(server, api.body("It is 42.", usage=(20, 2)), stream)
    model = api.model(
        "m", server.url, KEY, stream, options={"top_p": 1, "extra_headers": {"x": "y"}}
    )
    ended = run(Agent(model, [add], "Be exact.", max_tokens=99))
    assert (ended.answer, results(ended), ended.usage.total_tokens) == ("It is 42.", ["42"], 37)
    sent, headers = server.bodies[1], server.headers[1]
    assert [value for name, value in sent.items() if name.startswith("max_")] == [99]
    assert (sent["model"], sent["top_p"], sent.get("stream", False)) == ("m", 1, stream)
    assert (headers["authorization"], headers["x"]) == (f"Bearer {KEY}", "y")
    assert all(text in json.dumps(sent) for text in ("Be exact.", "I add.", "Add two numbers."))


@each_api
@streamed_or_not
def test_a_reply_without_usage_is_estimated(server, api, stream):
    api.play(server, api.body("Hello.", usage=None), stream)
    usage = run(Agent(api.model("m", server.url, stream=stream))).usage
    assert usage.estimated_tokens == usage.total_tokens > 10


@each_api
def test_text_arrives_in_pieces_and_a_retry_discards_them(server, api):
    server.stream(*until_the_text(api, "Broken"))
    api.play(server, api.body("Whole."), stream=True)
    events = []
    agent = Agent(api.model("m", server.url), middleware=[Retry(backoff=0)])
    ended = run(agent, on_event=events.append)
    assert told(events) == ["Br", "oken", None, "Wh", "ole."]
    assert (ended.answer, ended.usage.total_tokens > 15) == ("Whole.", True)


@pytest.mark.parametrize("rejects", [False, True])
def test_text_that_a_middleware_replaces_or_rejects_is_discarded(server, rejects):
    @wrap_model
    async def picky(step, request, call_next):
        reply = await call_next(step, request)
        if rejects and reply.text == "Bad.":
            raise ModelError("rejected")
        return reply.replace(text="Good.")

    for text in ("Bad.", "Good."):
        CHAT.play(server, CHAT.body(text), stream=True)
    model, events = CHAT.model("m", server.url), []
    run(Agent(model, middleware=[Fallback(model), picky]), on_event=events.append)
    assert told(events) == ["Ba", "d.", None, *(["Go", "od."] if rejects else ["Good."])]


@each_api
def test_a_stream_that_just_ends_dispatches_nothing(server, api):
    events = list(api.events(api.body(api.call("add", {"a": 1, "b": 2}))))
    server.stream(*events[: {"chat": -3, "responses": -1, "anthropic": -2}[api.name]])
    ended = run(Agent(api.model("m", server.url), [add]))
    assert (ended.reason, len(ended.messages)) == ("model_error", 1)
    assert "the stream ended" in ended.detail


@each_api
def test_the_deadline_covers_a_stream_that_stalls(server, api, clock):
    server.stream(*until_the_text(api, "Slowly"), stall=True)
    agent = Agent(api.model("m", server.url), middleware=[Timeout(60)], clock=clock)
    ended = run(agent, on_event=lambda event: told([event]) == ["owly"] and clock.advance(60))
    assert (ended.reason, server.hung_up.wait(30)) == ("timeout", True)


@each_api
def test_leaving_the_iterator_closes_the_connection_and_the_run(server, api):
    server.stream(*until_the_text(api, "Slowly"), stall=True)
    seen = []
    for event in Agent(api.model("m", server.url)).stream("Go.", on_event=seen.append):
        if isinstance(event, TextDelta):
            break
    assert (seen[-1].run.reason, server.hung_up.wait(30)) == ("interrupted", True)


@each_api
@pytest.mark.parametrize(("name", "connections"), [("llama.cpp", 2), ("nginx", 1)])
def test_a_stream_s_connection_is_used_again_unless_llama_cpp_is_about_to_close_it(
    server, api, monkeypatch, name, connections
):
    accepted = []
    monkeypatch.setattr(server.RequestHandlerClass, "protocol_version", "HTTP/1.1")
    monkeypatch.setattr(server.RequestHandlerClass, "version_string", lambda _: name)
    server.verify_request = lambda _, address: accepted.append(address) or True
    server.stream(*api.events(api.body(api.call("add", {"a": 1, "b": 2}))))
    server.stream(*api.events(api.body("Three.")))
    ended = run(Agent(api.model("m", server.url), [add]), "Go.")
    assert (ended.answer, len(accepted)) == ("Three.", connections)


@each_api
def test_images_go_out_from_the_user_and_from_a_tool_and_are_saved(server, api):
    def look() -> list:
        return ["A screenshot:", PNG]

    server.send(api.body(api.call("look", {})))
    server.send(api.body("Two."))
    ended = run(Agent(api.model("m", server.url), [look]), Message("user", images=[PNG]))
    assert [json.dumps(body).count(PNG.base64) for body in server.bodies] == [1, 2]
    assert results(ended) == ["A screenshot:\n[image]"]
    assert Run.from_json(ended.to_json()) == ended


@each_api
@pytest.mark.parametrize(
    ("status", "message", "retryable"),
    [
        (401, f"Incorrect key: {KEY}", False),
        (401, "x" * 485 + KEY, False),
        (404, "The model m does not exist", False),
        (400, "The prompt is too long:\n9 > 8", False),
        (429, "Slow down", True),
        (529, "Overloaded", True),
    ],
)
def test_an_error_is_one_request_and_one_line_with_no_key(server, api, status, message, retryable):
    server.send({"type": "error", "error": {"message": message}}, status, retry_after="7")
    model, events = api.model("m", server.url, KEY), []
    ended = run(Agent(model), on_event=events.append)
    (error,) = [event.error for event in events if getattr(event, "error", None)]
    assert ended.detail.startswith(f"The model call failed: HTTP {status}: {message[:14]}")
    assert (error.retryable, error.retry_after, len(server.bodies)) == (retryable, 7, 1)
    assert ("\n" in ended.detail, error.__context__) == (False, None)
    assert KEY[:4] not in f"{model!r} {events!r} {ended.to_json()}"


@each_api
def test_a_wait_past_the_deadline_halts_at_once(server, api, clock):
    server.send({"error": "Later."}, 429, retry_after="3600")
    ended = run(Agent(api.model("m", server.url), middleware=[Timeout(60), Retry()], clock=clock))
    assert (ended.reason, ended.elapsed, len(server.bodies)) == ("model_error", 0, 1)


@each_api
@pytest.mark.parametrize(("kind", "retryable"), [("overloaded_error", True), ("invalid_x", False)])
def test_an_error_event_under_http_200_is_billed_what_came_before(server, api, kind, retryable):
    fields = {"message": "It broke.", "code": kind}
    error = {"type": "error", **(fields if api is RESPONSES else {"error": fields})}
    server.stream(*until_the_text(api, "Partial"), error)
    with pytest.raises(ModelError, match=r"^It broke\.$") as caught:
        api.ask(server)
    assert (caught.value.retryable, caught.value.usage.output_tokens > 0) == (retryable, True)


@each_api
@pytest.mark.parametrize(
    "body", [b"<html>", b"[]", b"{}", b'{"choices": [3], "content": [3], "output": [3]}']
)
def test_a_body_in_another_format_is_a_model_error(server, api, body):
    server.send(body)
    with pytest.raises(ModelError, match="the response is not in the"):
        api.ask(server)


@each_api
def test_a_server_that_is_down_is_a_retryable_error(server, api):
    server.url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(ModelError, match=r"connection to 127\.0\.0\.1:\d+ failed") as caught:
        api.ask(server)
    assert caught.value.retryable


@each_api
def test_bad_settings_fail_at_construction(api, monkeypatch):
    sdk, url = anthropic if api is ANTHROPIC else openai, "http://127.0.0.1:1"
    with pytest.raises(ValueError, match=f"set {sdk.__name__.upper()}_API_KEY"):
        api.model("m")
    with pytest.raises(ValueError, match="must start with http"):
        api.model("m", "127.0.0.1:8080")
    with pytest.raises(ValueError, match="options cannot set 'max_tokens'"):
        api.model("m", url, options={"max_tokens": 9})
    with sdk.Client(base_url=url, api_key="k") as blocking, pytest.raises(TypeError, match="Async"):
        api.model("m", client=blocking)
    monkeypatch.setitem(sys.modules, sdk.__name__, None)
    with pytest.raises(ImportError, match=rf"statemachine-agent\[{sdk.__name__}\]"):
        api.model("m", url)


@pytest.mark.parametrize("api", [ANTHROPIC, RESPONSES])
def test_the_server_counts_the_input_when_the_budget_is_near(server, api):
    server.send({"input_tokens": 900})
    server.send(api.body("Hi."))
    run(Agent(api.model("m", server.url), [add], middleware=[TokenBudget(1000)]))
    counted, sent = server.bodies
    assert server.paths[0] in ("/v1/messages/count_tokens", "/v1/responses/input_tokens")
    assert sent.keys() - counted.keys() <= {
        *("max_tokens", "max_output_tokens", "stream", "store", "cache_control")
    }
    assert [value for name, value in sent.items() if name.startswith("max_")] == [100]


@pytest.mark.parametrize("api", [ANTHROPIC, RESPONSES])
def test_a_server_that_cannot_count_is_asked_once_and_the_estimate_serves(server, api):
    server.send({"error": "Not found"}, 404)
    agent = Agent(api.model("m", server.url), middleware=[TokenBudget(1000)])
    for _ in range(2):
        server.send(api.body("Hi."))
        assert run(agent).answer == "Hi."
    assert len(server.bodies) == 3


@each_api
def test_options_about_tools_are_left_out_of_a_request_without_tools(server, api):
    server.send(api.body("Hi."))
    api.ask(
        server, request=Request(), options={"tool_choice": "auto", "parallel_tool_calls": False}
    )
    assert not [name for name in server.bodies[0] if "tool" in name]


def test_a_spec_stands_for_a_model(monkeypatch, server):
    for vendor in ("ANTHROPIC", "OPENAI"):
        monkeypatch.setenv(f"{vendor}_BASE_URL", server.url)
    agent = Agent("anthropic:first", middleware=[Fallback("openai:second")])
    assert [type(model) for model in agent.models()] == [AnthropicModel, OpenAIResponsesModel]
    with pytest.raises(ValueError, match="'claude' is not a model spec; use one of anthropic:NAME"):
        Agent("claude")


def test_a_key_in_a_header_is_hidden_too(server):
    server.send({"error": f"Bad {KEY}"}, 401)
    with pytest.raises(ModelError, match=r"Bad \[key\]"):
        CHAT.ask(server, options={"extra_headers": {"api-key": KEY}})
