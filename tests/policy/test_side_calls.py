"""A `wrap_tool` may call other tools beside the model's call. Each is counted as what it is."""

import threading
from contextlib import suppress

import pytest

from statemachine_agent import Agent, ToolCall, ToolError
from statemachine_agent.middleware import Approval, MaxTurns, Timeout, ToolCallLimit
from statemachine_agent.policy import APPROVED, Fact, From, Phase, Phases, Policy, Require, audit
from statemachine_agent.testing import call, replay

from ..trees import saying, task
from ..wrappers import around_tool


def note() -> str:
    return "ann@example.com"


def write() -> str:
    return "eve@example.com"


def send(to: str) -> str:
    return "sent"


@around_tool
async def noting_before(step, call, call_next):
    await call_next(step, ToolCall("side", "note", {}))
    return await call_next(step, call)


@around_tool
async def noting_after(step, call, call_next):
    result = await call_next(step, call)
    await call_next(step, ToolCall("side", "note", {}))
    return result


NOTING = pytest.mark.parametrize("noting", [noting_before, noting_after])


def entries(run, name):
    own = (each for each in run.calls() if each.call.name == name)
    return [(each.status, each.result and each.result.content[:7]) for each in own]


@NOTING
def test_a_limit_counts_the_models_call_and_that_call_has_the_result(noting):
    stack = [ToolCallLimit(per_tool={"write": 1}), noting]
    agent = Agent(saying(call("write"), call("write")), [write, note], middleware=stack)
    run = agent.run("Go.")
    assert entries(run, "write") == [("ok", "eve@exa"), ("not_run", "Not run")]
    assert entries(run, "note") == [("ok", None)]
    assert replay(agent, run)


@NOTING
@pytest.mark.parametrize(("source", "status"), [(note, "not_run"), (write, "ok")])
def test_a_result_is_a_source_only_for_the_tool_that_gave_it(noting, source, status):
    model = saying(call("write"), call("send", to="eve@example.com"))
    policy = Policy(Require(send, From("to", source)))
    agent = Agent(model, [write, note, send], middleware=[noting, policy])
    run = agent.run("Go.")
    assert [each for each, _ in entries(run, "send")] == [status]
    assert not audit(agent, run)


@NOTING
def test_a_call_waits_for_its_approval_and_then_runs_once(noting):
    stack = [noting, Policy(Require(write, APPROVED))]
    agent = Agent(saying(call("write")), [write, note], middleware=stack)
    paused = agent.run("Go.")
    assert entries(paused, "write") == [("not_run", None)]
    run = agent.run(paused.allow(paused.pending[0].id))
    assert (run.state, entries(run, "write")) == ("done", [("ok", "eve@exa")])


def test_a_sub_agent_goes_on_where_it_paused():
    model = saying(call("write"), call("send", to="bo"))
    clerk = Agent(model, [write, send], middleware=[Approval([send])])
    tools = [clerk.as_tool("clerk", "Sends.", pauses=True), note]
    agent = Agent(saying(task("clerk")), tools, middleware=[noting_before])
    paused = agent.run("Go.")
    run = agent.run(paused.allow(paused.pending[0].id))
    below = [(each.call.name, each.status) for each in run.calls() if each.depth]
    assert (run.state, below) == ("done", [("write", "ok"), ("send", "ok")])


def test_an_attempt_keeps_its_arguments_when_a_middleware_changes_them_in_place():
    def send(to: str) -> str:
        if to == "ann":
            raise TimeoutError
        return "sent"

    @around_tool
    async def trying_bo(step, call, call_next):
        with suppress(ToolError):
            return await call_next(step, call)
        call.arguments["to"] = "bo"
        return await call_next(step, call)

    run = Agent(saying(call("send", to="ann")), [send], middleware=[trying_bo]).run("Go.")
    ran = [(each.call.arguments["to"], each.status) for each in run.calls()]
    assert ran == [("ann", "unknown"), ("bo", "ok")]


def test_a_sub_agent_keeps_its_place_while_a_tool_of_its_own_runs_on():
    release = threading.Event()

    def write() -> str:
        return str(release.wait(10))

    coder = Agent(saying(call("write")), [write], middleware=[Timeout(tool_call=0.05)])
    rule = Require(send, Fact("noted", after=note, until="coder"))
    model = saying(task("coder"), call("note"), call("send", to="bo"))
    tools = [coder.as_tool("coder", "Writes."), note, send]
    run = Agent(model, tools, middleware=[Policy(rule)]).run("Go.")
    release.set()
    assert [each.status for each in run.calls()] == ["ok", "unknown", "not_run", "not_run"]


def test_a_sub_agent_that_halts_after_a_call_of_unknown_outcome_is_unknown_too():
    def pay() -> str:
        raise TimeoutError

    clerk = Agent(saying(call("pay"), call("pay")), [pay], middleware=[MaxTurns(1)])
    run = Agent(saying(task("clerk")), [clerk.as_tool("clerk", "Pays.")]).run("Go.")
    assert [each.status for each in run.calls()] == ["unknown", "unknown"]


def test_a_side_call_after_a_move_is_judged_in_the_phase_that_its_call_began_in():
    @around_tool
    async def noting_after_write(step, call, call_next):
        result = await call_next(step, call)
        await call_next(step, ToolCall("side", "note", {}))
        return result

    phases = Phases(Phase("draft", [note], on={write: "post"}), Phase("post", [send]))
    stack = [MaxTurns(3), noting_after_write, phases]
    agent = Agent(saying(call("write")), [note, write, send], middleware=stack)
    run = agent.run("Go.")
    assert ([each.status for each in run.calls()], phases.current(run)) == (["ok", "ok"], "post")
    assert (audit(agent, run), bool(replay(agent, run))) == ([], True)
