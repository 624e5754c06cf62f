"""Our reader and the SDKs' on the same bytes, and the errors that particular vendors send."""

import json

import anthropic
import httpx2
import openai
import pytest

from statemachine_agent import Agent, ModelError, Run
from statemachine_agent.middleware import MaxTurns, Retry
from statemachine_agent.models.cut_stream import LARGEST_ERROR
from statemachine_agent.testing import FakeClock, replay

from ..loopback import chunk, completion, message, sse, wire_call
from .apis import ANTHROPIC, CHAT, RESPONSES, each_api, streamed_or_not
from .test_ready_clients import use

TEXT = "Do not refund\u2028caf\u00e9."
HI = [{"role": "user", "content": "Hi."}]


def read_by_the_sdk(api, url):
    if api is ANTHROPIC:
        with anthropic.Anthropic(base_url=url, api_key="k", max_retries=0) as client:
            events = client.messages.create(model="m", messages=HI, max_tokens=9, stream=True)
            return "".join(e.delta.text for e in events if e.type == "content_block_delta")
    with openai.OpenAI(base_url=url, api_key="k", max_retries=0) as client:
        if api is RESPONSES:
            events = client.responses.create(model="m", input=HI, stream=True)
            return "".join(e.delta for e in events if e.type == "response.output_text.delta")
        events = client.chat.completions.create(model="m", messages=HI, stream=True)
        return "".join(c.delta.content or "" for e in events for c in e.choices)


def stream_of(api):
    return sse(api.events(api.body(TEXT))).replace(b"\\u2028", "\u2028".encode())


FORMS = {
    "plain": lambda data: data,
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "CR": lambda data: data.replace(b"\n", b"\r"),
    "no space": lambda data: data.replace(b"data: ", b"data:").replace(b"event: ", b"event:"),
    "comments": lambda data: b": waiting\n\n" + data.replace(b"\n\n", b"\n: ping\n\n"),
    "blank lines": lambda data: b"\n\n" + data.replace(b"\n\n", b"\n\n\n\n"),
    "other fields": lambda data: data.replace(b"data: ", b"retry: 5\nx: y\nid: 1\ndata: "),
    "data in two lines": lambda data: data.replace(b"data: {", b"data: {\ndata: "),
    "no last blank line": lambda data: data[:-1],
    "no last line end": lambda data: data[:-2],
    "words after the end marker": lambda data: data.replace(b"[DONE]", b"[DONE] bye"),
}


@each_api
@pytest.mark.parametrize("kind", ["text/event-stream", "application/json"])
def test_what_the_sdk_reads_we_read(server, api, kind):
    model = api.model("m", server.url)
    for name, changed in FORMS.items():
        for _ in "ab":
            server.send(changed(stream_of(api)), content_type=kind)
        theirs, ours = read_by_the_sdk(api, server.url), Agent(model).run("Hi.")
        assert (name, theirs, ours.answer, ours.usage.total_tokens) == (name, TEXT, TEXT, 15)


@pytest.mark.parametrize("stray", [b"null", b"keep-alive", b'"ping"', b"[]", b"{}"])
def test_an_event_without_a_name_is_skipped_as_by_anthropics_sdk(server, stray):
    for _ in "ab":
        data = stream_of(ANTHROPIC).replace(b"event: ", b"data: %s\n\nevent: " % stray)
        server.send(data, content_type="text/event-stream")
    assert (read_by_the_sdk(ANTHROPIC, server.url), ANTHROPIC.ask(server).text) == (TEXT, TEXT)


@pytest.mark.parametrize("kind", ["text/event-stream", "application/json"])
def test_a_byte_order_mark_does_not_cost_the_first_event(server, kind):
    data = sse([chunk(content="Do not "), chunk("stop", content="refund.")])
    server.send(b"\xef\xbb\xbf" + data, content_type=kind)
    assert CHAT.ask(server).text == "Do not refund."


@each_api
@pytest.mark.parametrize("fault", ["an error event", "a lost connection", "broken gzip"])
def test_what_is_an_error_of_the_sdk_is_a_model_error(server, api, fault):
    start = stream_of(api).partition(b"\n\n")[0] + b"\n\n"
    error = sse([{"type": "error", "error": {"message": "Overloaded"}}])
    body, headers = {
        "an error event": (start + error, {}),
        "a lost connection": (start, {"content_length": "99999"}),
        "broken gzip": (start, {"content_encoding": "gzip"}),
    }[fault]
    for _ in "ab":
        server.send(body, content_type="text/event-stream", **headers)
    with pytest.raises((openai.APIError, anthropic.APIError, httpx2.HTTPError)):
        read_by_the_sdk(api, server.url)
    with pytest.raises(ModelError) as caught:
        api.ask(server)
    assert caught.value.retryable


def test_any_failure_of_the_transport_in_mid_stream_is_a_model_error():
    async def broken():
        yield sse([chunk(content="Hi")])
        raise OSError("bad record mac")

    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=broken()))
    client = openai.AsyncOpenAI(api_key="k", http_client=httpx2.AsyncClient(transport=transport))
    with pytest.raises(ModelError, match="bad record mac"):
        use(CHAT, client)


def test_a_stream_that_ends_within_an_event_may_be_tried_again(server):
    server.send(stream_of(CHAT)[:120], content_type="text/event-stream")
    with pytest.raises(ModelError, match="ended before") as caught:
        CHAT.ask(server)
    assert caught.value.retryable


def test_a_token_provider_that_fails_is_a_retryable_error(server):
    def token():
        raise RuntimeError("the login timed out")

    client = openai.AsyncAzureOpenAI(
        azure_endpoint=server.url, azure_ad_token_provider=token, api_version="1"
    )
    with pytest.raises(ModelError, match="the login timed out") as caught:
        use(CHAT, client)
    assert caught.value.retryable


def test_the_middleware_of_anthropics_client_gets_the_body(server):
    seen = []

    async def note(request, call_next):
        seen.append(request.json["model"])
        return await call_next(request)

    ANTHROPIC.play(server, message("Hello."), stream=True)
    client = anthropic.AsyncAnthropic(base_url=server.url, api_key="k", middleware=[note])
    assert (use(ANTHROPIC, client).text, seen) == ("Hello.", ["m"])


@each_api
def test_only_the_start_of_a_huge_error_is_read(server, api):
    server.send(b"Bad gateway. " + b"x" * 2 * LARGEST_ERROR, 502, stall="1")
    with pytest.raises(ModelError, match="HTTP 502: Bad gateway"):
        api.ask(server)


def test_an_error_has_its_request_id_and_the_cause_at_openrouters_provider(server):
    raw = json.dumps({"error": {"message": "Bad tool schema."}})
    error = {"message": "Provider returned error", "metadata": {"raw": raw, "provider_name": "X"}}
    server.send({"error": error}, 500, x_request_id="req_7")
    with pytest.raises(ModelError) as caught:
        CHAT.ask(server)
    assert (
        str(caught.value)
        == "HTTP 500: Provider returned error (X said: Bad tool schema.) (request id req_7)"
    )


def test_geminis_wait_is_read_from_the_body(server):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "22s"}]
    server.send([{"error": {"code": 429, "message": "Quota exceeded.", "details": details}}], 429)
    server.send(completion("Hi."))
    run = Agent(CHAT.model("m", server.url), middleware=[Retry()], clock=FakeClock()).run("Hi.")
    assert (run.answer, run.elapsed) == ("Hi.", 22)


@streamed_or_not
def test_the_model_tries_again_after_groq_has_rejected_its_call(server, stream):
    error = {"message": "Unknown tool.", "code": "tool_use_failed", "failed_generation": "<fn=x>"}
    server.stream(chunk(content="Hm"), {"error": error}) if stream else server.send(
        {"error": error}, 400
    )
    server.send(completion("Hi."))
    agent = Agent(CHAT.model("m", server.url, stream=stream), middleware=[MaxTurns(2)])
    run = agent.run("Hi.")
    assert (run.answer, run.turns, run.usage.total_tokens > 15) == ("Hi.", 2, True)
    assert "Unknown tool." in server.bodies[1]["messages"][-1]["content"]
    assert replay(agent, run)


@streamed_or_not
def test_mistrals_thinking_is_sent_back_in_the_content(server, stream):
    def thinking(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    said, called = {"type": "text", "text": "One moment."}, wire_call("f", {}, "abcdefghi")
    if stream:
        pieces = [chunk(content=[each]) for each in (thinking("Call "), thinking("f."), said)]
        server.stream(*pieces, chunk("tool_calls", tool_calls=[called]))
    else:
        server.send(completion([thinking("Call f."), said], called))
    server.send(completion("Done."))
    agent = Agent(CHAT.model("m", server.url, server="mistral"), middleware=[MaxTurns(2)])
    paused = agent.step(agent.step(agent.start("Hi.")))
    agent.run(Run.from_json(paused.to_json()))
    assert server.bodies[1]["messages"][1]["content"] == [thinking("Call f."), said]


@each_api
@streamed_or_not
def test_a_reply_has_the_responses_id_and_model(server, api, stream):
    names = {"id": "r_1", "model": "m-2026"}
    body = api.body("Hi.") | names
    events = list(api.events(body))
    events[0].get("message", events[0]).update(names)
    server.stream(*events) if stream else server.send(body)
    reply = api.ask(server, stream=stream)
    assert (reply.response_id, reply.response_model) == ("r_1", "m-2026")
