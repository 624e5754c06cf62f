"""Every token that arrives is charged, and a reply that runs away is cut."""

import asyncio
import threading

import pytest

from statemachine_agent import Agent, ModelError, Reply, Run, TextDelta
from statemachine_agent.middleware import MaxTurns, Retry, Timeout, TokenBudget, wrap_model
from statemachine_agent.models import TextProtocolModel, connection
from statemachine_agent.stores import Save
from statemachine_agent.testing import FunctionModel

from ..cast import add, agent, eventually, hang
from ..loopback import chunk, sse
from .apis import ANTHROPIC, CHAT, RESPONSES, each_api


def pieces(api, piece, count, kind="text"):
    """The start of a stream with this many pieces of text, arguments or reasoning."""
    if api is CHAT:
        call = [{"index": 0, "id": "c", "function": {"name": "add", "arguments": piece}}]
        deltas = {"text": {"content": piece}, "arguments": {"tool_calls": call}}
        return [chunk(**deltas.get(kind, {"reasoning_content": piece}))] * count
    if api is RESPONSES:
        name = {"text": "output_text", "arguments": "function_call_arguments"}.get(kind, kind)
        return [{"type": f"response.{name}.delta", "delta": piece}] * count
    block, field = {
        "text": ({"type": "text", "text": ""}, "text"),
        "arguments": ({"type": "tool_use", "id": "c", "name": "add", "input": {}}, "partial_json"),
        "reasoning": ({"type": "thinking", "thinking": ""}, "thinking"),
    }[kind]
    delta = {"type": f"{field}_delta", field: piece}
    return [
        {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 20}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *[{"type": "content_block_delta", "index": 0, "delta": delta}] * count,
    ]


def cap_of(body):
    return next(value for name, value in body.items() if name.startswith("max_"))


@each_api
@pytest.mark.parametrize("kind", ["text", "arguments", "reasoning"])
def test_streams_that_time_out_are_charged_and_never_pass_the_budget(server, api, kind, clock):
    sent = []

    def stall_after_400_tokens(path, body):
        if "tokens" in path:
            return 404, {}, b"{}"
        sent.append(min(400, cap_of(body)))
        last = pieces(api, "end", 1)
        if api is ANTHROPIC:
            last = [each | {"index": 1} for each in last[1:]]
        events = sse(pieces(api, "ab ", sent[-1] - 1, kind) + last)
        return 200, {"content-type": "text/event-stream", "stall": "1"}, events

    def time_out_after_the_last_token(event):
        if isinstance(event, TextDelta) and event.text.endswith("end"):
            clock.advance(11)

    server.respond = stall_after_400_tokens
    stack = [TokenBudget(1000), Timeout(model_call=10), Retry(5, backoff=0)]
    stalling = Agent(api.model("m", server.url), middleware=stack, clock=clock)
    run = asyncio.run(stalling.arun("Go.", on_event=time_out_after_the_last_token))
    assert (run.reason, len(sent) > 1) == ("token_budget", True)
    assert sum(sent) <= run.usage.output_tokens < run.usage.total_tokens <= 1000


def stopped_after(pieces_shown, runner):
    shown, stop = [], threading.Event()

    def watch(event):
        if isinstance(event, TextDelta):
            shown.append(event.text)
            if len(shown) == pieces_shown:
                stop.set()

    return runner.run("Go.", on_event=watch, stop=stop)


@each_api
def test_a_stream_that_is_stopped_is_charged_and_its_text_is_kept(server, api, tmp_path):
    server.stream(*pieces(api, "word ", 50), stall=True)
    save = Save(tmp_path / "runs.db")
    run = stopped_after(50, Agent(api.model("m", server.url), middleware=[Retry(), save]))
    assert (run.reason, run.partial_text, len(run.messages)) == ("interrupted", "word " * 50, 1)
    assert run.usage.output_tokens >= 50
    assert (Run.from_json(run.to_json()), run.reopen().partial_text) == (run, "")
    eventually(lambda: save.store.load(run.id) == run)


def test_a_model_that_wraps_an_adapter_is_charged_for_its_stream(server):
    server.stream(*pieces(CHAT, "word ", 50), stall=True)
    model = TextProtocolModel(CHAT.model("m", server.url))
    run = Agent(model, [add], middleware=[Timeout(model_call=1)]).run("Go.")
    assert (run.reason, run.usage.output_tokens >= 50) == ("model_error", True)


def talking(then):
    async def respond(request):
        for _ in range(30):
            await request.on_text("secret ")
        return await then()

    return FunctionModel(respond)


async def break_down():
    return ModelError("It broke.")


async def ignore_cancellation():
    with pytest.raises(asyncio.CancelledError):
        await hang()
    await hang()


@pytest.mark.parametrize("then", [hang, break_down, ignore_cancellation])
def test_the_text_of_any_model_is_charged_and_kept_however_the_call_ends(then):
    run = stopped_after(30, Agent(talking(then)))
    assert (run.partial_text, run.usage.output_tokens >= 30) == ("secret " * 30, True)


class Subclassed(Retry):
    async def wrap_model(self, step, request, call_next):
        return await call_next(step, request)


@wrap_model
async def decorated(step, request, call_next):
    return await call_next(step, request)


@pytest.mark.parametrize("own", [Subclassed(), decorated])
def test_text_is_not_kept_where_a_user_s_middleware_might_have_redacted_it(own):
    run = stopped_after(30, Agent(talking(hang), middleware=[own]))
    assert ("secret" in run.to_json(), run.usage.output_tokens >= 30) == (False, True)


@each_api
@pytest.mark.parametrize("kind", ["text", "arguments", "reasoning"])
@pytest.mark.parametrize(("piece", "most"), [("word ", 140), ("x" * 100, 14), ("字", 330)])
def test_a_stream_that_ignores_the_cap_is_cut_soon_after_it_and_counted_in_full(
    server, api, kind, piece, most
):
    server.stream(*pieces(api, piece, 2000, kind), stall=True)
    server.handle_error = lambda *_: None
    runner = Agent(
        api.model("m", server.url), [add], middleware=[TokenBudget(10**6)], max_tokens=100
    )
    run = runner.step(runner.step(runner.start("Go.")))
    said = run.reply.text + "".join(str(call.arguments) for call in run.reply.tool_calls)
    assert (run.reply.stop, len(said) <= most * len(piece), run.open_calls) == ("length", True, [])
    assert run.usage.output_tokens >= 126


@each_api
def test_a_reply_that_fills_its_cap_in_tiny_pieces_is_not_cut(server, api):
    start = pieces(api, "", 1)[:-1]
    events = [each for letter in "international " * 100 for each in pieces(api, letter, 1)[-1:]]
    ending = list(api.events(api.body("", usage=(10, 100))))[-2 if api is ANTHROPIC else -3 :]
    server.stream(*start, *events, *ending)
    run = Agent(api.model("m", server.url), middleware=[MaxTurns(1)], max_tokens=120).run("Go.")
    (exchange,) = run.path[1].exchanges
    assert (exchange.stop, exchange.usage.output_tokens) == ("end", 100)


def test_a_whole_reply_past_the_cap_without_usage_is_counted_in_full():
    run = agent(Reply("word " * 5000), max_tokens=100).run("Go.")
    assert run.usage.output_tokens >= 5000


@pytest.mark.parametrize("form", ["body", "event", "events"])
def test_a_response_past_the_limit_of_size_is_an_error_that_costs_the_cap(
    server, monkeypatch, form
):
    monkeypatch.setattr(connection, "LARGEST_RESPONSE", 10**6)
    server.handle_error = lambda *_: None
    if form == "body":
        server.send(CHAT.body("x" * 2 * 10**6))
    else:
        count = 1 if form == "event" else 200
        server.stream(*[{"padding": "x" * (2 * 10**6 // count)}] * count)
    run = Agent(CHAT.model("m", server.url), middleware=[Retry()], max_tokens=100).run("Go.")
    assert run.detail.endswith("the response is larger than the limit of 1 MB")
    assert (run.usage.output_tokens, len(server.bodies)) == (100, 1)


def test_every_piece_of_a_whole_stream_without_usage_is_charged(server):
    end = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    piece = {"choices": [{"index": 0, "delta": {"content": "ก"}}]}
    server.stream(*[piece] * 500, end)
    run = Agent(CHAT.model("m", server.url), middleware=[MaxTurns(1)], max_tokens=100).run("Go.")
    assert run.usage.output_tokens >= 500
