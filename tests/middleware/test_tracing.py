import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from statemachine_agent import Image, Message, ModelError, Reply, Usage
from statemachine_agent.middleware import EventLog, Retry, Timeout, Tracing
from statemachine_agent.policy import Fact, Policy, Require
from statemachine_agent.stores import Conversation
from statemachine_agent.testing import call, reply

from ..cast import ADD, agent, hooked, overrunning


@pytest.fixture
def provider():
    provider = TracerProvider(shutdown_on_exit=False)
    provider.exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(provider.exporter))
    return provider


def spans_of(provider):
    return sorted(provider.exporter.get_finished_spans(), key=lambda span: span.start_time)


def tree(provider):
    names = {span.context.span_id: span.name for span in spans_of(provider)}
    return [(span.name, span.parent and names[span.parent.span_id]) for span in spans_of(provider)]


def failures(provider):
    return [span.attributes.get("error.type") for span in spans_of(provider)]


def test_a_span_for_the_run_each_attempt_and_each_call_with_no_content(provider):
    first = Reply("A secret", [ADD], Usage(10, 5, cached_tokens=4))
    script = [ModelError("A secret", True), first, call("fail"), "A secret"]
    stack = [Retry(backoff=0), Tracing("adder", tracer_provider=provider)]
    agent(*script, middleware=stack, system="A secret").run("A secret")
    chat = "chat scripted"
    children = [chat, chat, "execute_tool add", chat, "execute_tool fail", chat]
    root = "invoke_agent adder"
    assert tree(provider) == [(root, None), *((name, root) for name in children)]
    assert failures(provider) == [None, "ModelError", None, None, None, "RuntimeError", None]
    about = spans_of(provider)[2].attributes
    counts = [about[f"gen_ai.usage.{n}_tokens"] for n in ("input", "output", "cache_read.input")]
    assert (counts, about["gen_ai.response.finish_reasons"]) == ([10, 5, 4], ("tool_call",))
    exported = "".join(span.to_json() for span in spans_of(provider))
    assert ("secret" in exported, "it broke" in exported) == (False, False)


def test_content_is_there_when_asked_for(provider):
    agent(ADD, "Yes.", middleware=[Tracing(content=True, tracer_provider=provider)]).run("Add.")
    _, _, tool, last = (span.attributes for span in spans_of(provider))
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == ADD.arguments
    assert tool["gen_ai.tool.call.result"] == "42"
    shown = json.loads(last["gen_ai.input.messages"])
    assert [each["parts"][0]["type"] for each in shown] == [
        "text",
        "tool_call",
        "tool_call_response",
    ]
    assert json.loads(last["gen_ai.output.messages"])[0]["parts"][0]["content"] == "Yes."


@pytest.mark.parametrize("own", [False, True])
def test_spans_nest_from_the_caller_through_a_sub_agent_to_a_tool_s_own(provider, own):
    tracer = provider.get_tracer("app")

    def query() -> str:
        with tracer.start_as_current_span("SELECT"):
            return "rows"

    stack = [Tracing("sub-agent", tracer_provider=provider)] * own
    inner = agent(call("query"), "Done.", tools=[query], middleware=stack).as_tool("inner", "")
    script = call("inner", task="Do."), "Ok."
    with tracer.start_as_current_span("request"):
        agent(*script, tools=[inner], middleware=[Tracing(tracer_provider=provider)]).run("Go.")
    assert [pair for pair in tree(provider) if not pair[0].startswith("chat")] == [
        ("request", None),
        ("invoke_agent agent", "request"),
        ("execute_tool inner", "invoke_agent agent"),
        ("invoke_agent sub-agent", "execute_tool inner"),
        ("execute_tool query", "invoke_agent sub-agent"),
        ("SELECT", "execute_tool query"),
    ]
    assert len(tree(provider)) == 10


def test_every_span_ends_after_a_timeout(provider, clock):
    stack = [Timeout(10), Tracing(tracer_provider=provider)]
    agent(call("hang"), tools=[overrunning(clock)], middleware=stack, clock=clock).run("Go.")
    assert failures(provider) == ["timeout", None, "ToolError"]


def test_every_span_ends_after_a_bug(provider):
    async def broken(step, call, call_next):
        raise KeyError

    with pytest.raises(KeyError):
        agent(ADD, middleware=[Tracing(tracer_provider=provider), hooked(wrap_tool=broken)]).run(
            "Go."
        )
    assert failures(provider) == ["KeyError", None, "cancelled"]


def test_the_event_log_has_a_line_of_json_for_each_event(tmp_path):
    script = reply("Line\none \ud800", call("fail"), tokens=(10, 5)), "Ok."
    goal = Message("user", "Go.", images=[Image(b"\x89PNG")])
    run = agent(*script, middleware=[EventLog(tmp_path / "logs/{id}.jsonl")]).run(goal)
    text = (tmp_path / f"logs/{run.id}.jsonl").read_text()
    lines = [json.loads(line) for line in text.splitlines()]
    first = {line["event"]: line for line in reversed(lines)}
    assert (len(lines), {line["run"] for line in lines}) == (16, {run.id})
    assert first["UserMessage"]["message"]["images"] == ["<Image image/png, 4 bytes>"]
    assert first["ModelCallEnded"]["reply"]["text"] == "Line\none \ud800"
    assert first["ToolCallEnded"]["error"] == "RuntimeError('it broke')"
    assert (lines[-1]["state"], lines[-1]["answer"]) == ("done", "Ok.")


def test_a_refusal_is_an_event_of_a_span_with_its_rule(provider):
    policy = Policy(Require("add", Fact("failed", "fail")))
    agent(ADD, "No.", middleware=[Tracing(tracer_provider=provider), policy]).run("Go.")
    [event] = [event for span in spans_of(provider) for event in span.events]
    assert (event.name, event.attributes["statemachine_agent.rule"]) == (
        "refusal",
        "Require(add, failed)",
    )


def test_spans_name_the_response_and_the_conversation(provider, tmp_path):
    answer = Reply("Hi.", response_id="r_1", response_model="m-2026")
    traced = agent(answer, middleware=[Tracing(tracer_provider=provider)])
    Conversation(tmp_path / "chat.db", "ann").run(traced, "Hi.")
    root, chat = (span.attributes for span in spans_of(provider))
    assert (chat["gen_ai.response.id"], chat["gen_ai.response.model"]) == ("r_1", "m-2026")
    assert root["gen_ai.conversation.id"] == chat["gen_ai.conversation.id"] == "ann"
