"""What a run records: decisions, attempts, and what really ran."""

import json
import time

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from statemachine_agent import CallDecided, ModelCallStarted, ModelError, Run, Usage
from statemachine_agent.diagrams.traffic import path_alone
from statemachine_agent.middleware import (
    Approval,
    EventLog,
    Fallback,
    MaxTurns,
    Retry,
    Timeout,
    Tracing,
)
from statemachine_agent.testing import FakeClock, ScriptedModel, call, replay, reply

from ..cast import ADD, add, agent, endless, fail, overrunning, results
from ..trees import clerk, office


def gated(paid, *amounts, **options):
    return clerk(paid, *amounts, middleware=[Approval(["refund"], **options)])


@pytest.mark.parametrize(
    "decide", [Run.allow, Run.deny, lambda run, id: run.answer_call(id, "No.")]
)
def test_a_second_click_does_not_reach_the_next_call_with_that_id(decide):
    paid = []
    runner = gated(paid, 5, 5000)
    run = runner.run(runner.run("Go.").allow("call_0"))
    with pytest.raises(
        ValueError, match=r"no call 'call_0' .* is pending; those that are: call_0@2"
    ):
        decide(run, "call_0")
    with pytest.raises(ValueError, match="is pending"):
        decide(decide(run, "call_0@2"), "call_0@2")
    run = runner.run(run.deny("call_0@2"))
    assert (paid, {each.tool_call_id for each in run.messages}) == ([5], {None, "call_0"})
    assert replay(runner, run)


def test_each_verdict_is_recorded_with_who_and_when():
    runner, began = gated([], 1, 2, 3, 4), time.time()
    run = runner.run("Go.")
    run = runner.run(run.allow("call_0", by="ann"))
    run = runner.run(run.allow("call_0@2", {"amount": 20}, by="bob"))
    run = runner.run(run.deny("call_0@3", by="cy"))
    calls = Run.from_json(
        runner.run(run.answer_call("call_0@4", "Done.", by="di")).to_json()
    ).calls()
    assert [
        (c.decision.verdict, c.decision.by, c.status, c.call.arguments["amount"]) for c in calls
    ] == [
        ("allowed", "ann", "ok", 1),
        ("edited", "bob", "ok", 20),
        ("denied", "cy", "not_run", 3),
        ("answered", "di", "not_run", 4),
    ]
    assert all(began <= each.decision.at <= time.time() for each in calls)


def test_the_model_is_told_of_an_edit_and_the_stored_result_stays_the_tool_s():
    runner, events = gated([], 5000), []
    run = runner.run(runner.run("Go.").allow("call_0", {"amount": 5}), on_event=events.append)
    (sent,) = [each.request for each in events if isinstance(each, ModelCallStarted)]
    assert sent.messages[-1].content.endswith('to: {"amount": 5}]\nRefunded 5.')
    assert (results(run), run.messages[1].tool_calls[0].arguments) == (
        ["Refunded 5."],
        {"amount": 5000},
    )


def test_when_and_decide_may_take_the_step():
    def policy(call, step):
        return call.arguments["amount"] < step.deps

    paid = []
    runner = gated(paid, 1, 50, when=lambda step, call: step.deps > 0, decide=policy)
    decisions = [each.decision for each in runner.run("Go.", deps=10).calls()]
    assert [(each.verdict, each.by, each.is_automatic) for each in decisions] == [
        ("allowed", "policy", True),
        ("denied", "policy", True),
    ]
    gated(paid, 2, decide=lambda call, limit=3: call.arguments["amount"] < limit).run("Go.")
    assert paid == [1, 2]


def test_a_decision_is_one_event_and_reaches_the_log_and_the_spans(tmp_path):
    provider, spans, events = TracerProvider(), InMemorySpanExporter(), []
    provider.add_span_processor(SimpleSpanProcessor(spans))
    runner = office([], EventLog(tmp_path / "log"), Tracing(tracer_provider=provider))
    runner.run(runner.run("Go.").allow("call_0", by="ann"), on_event=events.append)
    assert [each.depth for each in events if isinstance(each, CallDecided)] == [2]
    lines = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert [line["decision"]["by"] for line in lines if line["event"] == "CallDecided"] == ["ann"]
    (event,) = [event for span in spans.get_finished_spans() for event in span.events]
    assert event.attributes["statemachine_agent.decision.by"] == "ann"
    assert all(span.status.is_ok for span in spans.get_finished_spans())


def test_calls_says_how_each_one_ended(clock):
    calls = reply(ADD, call("fail"), call("nothing"), call("hang"))
    tools = [add, fail, overrunning(clock).replace(alone=True)]
    run = agent(calls, tools=tools, middleware=[Timeout(10)], clock=clock).run("Go.")
    assert [each.status for each in run.calls()] == ["ok", "failed", "not_run", "unknown"]
    later = agent("Ok.").run("More.", history=run.messages)
    assert (later.calls(), later.calls(history=True)) == ([], run.calls())


def test_each_retry_and_fallback_is_recorded():
    spare = ScriptedModel([reply("Ok.", tokens=(7, 3))])
    spare.name = "spare"
    errors = [ModelError("busy", True, usage=Usage(4)), ModelError("down", True, usage=Usage(5))]
    runner = agent(*errors, middleware=[Fallback(spare), Retry(2)], clock=FakeClock())
    (exchange,) = Run.from_json(runner.run("Go.").to_json()).path[1].exchanges
    assert [(each.model, each.error, each.usage.total_tokens) for each in exchange.attempts] == [
        ("scripted", "busy", 4),
        ("scripted", "down", 5),
        ("spare", None, 10),
    ]


def test_a_saved_run_keeps_each_halt_and_can_be_drawn_with_its_limits():
    run = endless(MaxTurns(2)).run(endless(MaxTurns(1)).run("Go.").reopen())
    run = Run.from_json(run.to_json())
    assert [hop.reason for hop in run.path if hop.dest == "halted"] == ["max_turns"] * 2
    assert any("max_turns: 2" in arrow.lines.values() for arrow in path_alone(run).arrows)


def test_a_model_that_repeats_the_very_same_call_needs_a_new_decision():
    same = ADD.replace(id="call_0")
    runner = agent(same, same, middleware=[Approval(["add"])])
    first = runner.run("Go.")
    second = runner.run(first.allow(first.pending[0].id))
    assert second.pending[0].id == f"{first.pending[0].id}@2"


def test_a_pending_call_can_be_edited_by_its_pending_id_and_is_recorded_as_edited():
    paid = []
    runner = gated(paid, 1, 500)
    run = runner.run(runner.run("Go.").allow("call_0"))
    run = runner.run(run.edit_call("call_0@2", {"amount": 7}).allow("call_0@2"))
    assert (paid, run.calls()[1].decision.verdict) == ([1, 7], "edited")
    assert run.fork(2).answer_call(run.calls()[1].id, "No.").messages[-1].content == "No."
