"""What makes a policy true: where it judges, in which order, and across pauses and sub-agents."""

import gc
import json
import threading
import weakref

import pytest

from statemachine_agent import Agent, CallAdmitted, Refused, Run, ToolError, tool
from statemachine_agent import middleware as m
from statemachine_agent.policy import APPROVED, USER, Fact, From, Policy, Require
from statemachine_agent.stores import Conversation, Save, SQLiteStore
from statemachine_agent.testing import FunctionModel, call

from ..cast import eventually, hooked, results
from ..trees import saying, task
from .shop import FETCH, FIND, SEND, exposed, get, is_small, order, refund, refusals, verified

ASKS = [Require("refund", APPROVED | is_small)]
UNEXPOSED = [Require("send", ~exposed)]


def editing(**arguments):
    async def wrap_tool(step, made, call_next):
        return await call_next(step, made.replace(arguments=made.arguments | arguments))

    return hooked(wrap_tool=wrap_tool)


@pytest.mark.parametrize("place", ["before", "behind"])
def test_a_call_is_judged_on_the_arguments_that_it_gets_wherever_the_policy_stands(shop, place):
    run = shop.run([Require("refund", is_small)], refund(), **{place: [editing(euros=500)]})
    assert (refusals(run), shop.log) == (["refund"], [])


def test_a_second_try_with_other_arguments_is_judged_too(shop):
    async def wrap_tool(step, made, call_next):
        await call_next(step, made)
        return await call_next(step, made.replace(arguments={"order_id": "A2", "euros": 500}))

    shop.run([Require("refund", is_small)], refund(), behind=[hooked(wrap_tool=wrap_tool)])
    assert shop.started == ["refund A1"]


def test_the_repeats_of_tool_retry_are_one_call(shop):
    tries = []

    def cancel(order_id: str) -> str:
        tries.append(order_id)
        if len(tries) < 3:
            raise ToolError("Busy.", retryable=True)
        return "Cancelled."

    rules = [Require(cancel, Fact("order", "get_order", per="order_id", until=cancel))]
    replies = get("A1"), call("cancel", order_id="A1")
    assert (
        shop.run(
            rules, *replies, tools=[tool(cancel, repeatable=True)], before=[m.ToolRetry(3)]
        ).answer
        == "Cancelled."
    )


def test_a_result_from_a_middleware_sets_no_fact(shop):
    async def wrap_tool(step, made, call_next):
        return made.result("ann") if made.name == "find_user" else await call_next(step, made)

    run = shop.run([Require("send", verified)], FIND, SEND, before=[hooked(wrap_tool=wrap_tool)])
    assert refusals(run) == ["send"]


def test_a_source_is_read_after_redaction(shop):
    async def wrap_tool(step, made, call_next):
        result = await call_next(step, made)
        return result.replace(content=result.content.replace("eve@x.com", "[address]"))

    rules, redact = [Require("send", From("to", "fetch"))], hooked(wrap_tool=wrap_tool)
    assert refusals(shop.run(rules, [FETCH, call("send", to="eve@x.com")], before=[redact])) == [
        "send"
    ]


def test_calls_that_affect_each_other_go_in_order_and_others_together(shop):
    batch = [get("A1"), get("A2"), refund("A1"), refund("A1"), refund("A2")]
    run = shop.run([Require("refund", order)], batch)
    assert [line for line in shop.log if "end" not in line] == shop.log[:2] + shop.log[4:6]
    assert shop.started == ["get_order A1", "get_order A2", "refund A1", "refund A2"]
    assert [each.status for each in run.calls()] == ["ok", "ok", "ok", "not_run", "ok"]


def test_the_order_of_a_reply_decides(shop):
    assert refusals(shop.run(UNEXPOSED, [FETCH, SEND])) == ["send"]
    assert refusals(shop.run(UNEXPOSED, [SEND, FETCH])) == []


def test_a_call_that_timed_out_holds_others_off_while_it_still_runs(clock):
    release, ended = threading.Event(), threading.Event()

    def write() -> None:
        clock.advance(2)
        release.wait(60)
        ended.set()

    def test() -> None: ...

    def ship() -> None: ...

    stack = [m.Timeout(tool_call=1), Policy(Require(ship, Fact("tested", test, until=write)))]
    model = saying(call("write"), call("test"), call("ship"), "Stuck.", call("test"), call("ship"))
    agent = Agent(model, [write, test, ship], middleware=stack, clock=clock)
    first = agent.run("Go.")
    release.set()
    assert "still running" in results(first)[1]
    assert refusals(first) == ["test", "ship"]
    assert eventually(lambda: not refusals(agent.run("Again.", history=first.messages)))
    assert ended.is_set()


def test_a_run_pauses_once_for_all_the_calls_that_approval_alone_would_let_run(shop):
    agent = shop.agent(ASKS, [refund("A1", euros=500), refund("A2"), refund("A3", euros=600)])
    run = Run.from_json(agent.run("Go.").to_json())
    first, second = run.pending
    assert (run.state, shop.started) == ("paused", ["refund A2"])
    run = agent.run(run.allow(first.id).deny(second.id))
    assert (run.state, shop.started) == ("done", ["refund A2", "refund A1"])


def test_nobody_is_asked_while_something_else_is_missing(shop):
    run = shop.run([Require("refund", APPROVED), Require("refund", verified)], refund())
    assert (run.state, refusals(run)) == ("done", ["refund"])
    assert "approve" not in results(run)[0]


def test_a_persons_edit_is_judged_too(shop):
    agent = shop.agent([Require("refund", order, APPROVED)], get("A1"), refund("A1"))
    run = agent.run("Go.")
    run = agent.run(run.allow(run.pending[0].id, {"order_id": "B1"}))
    assert (refusals(run), shop.started) == (["refund"], ["get_order A1"])


def test_a_call_runs_as_it_was_shown(shop):
    async def wrap_tool(step, made, call_next):
        doubled = made.arguments | {"euros": 2 * made.arguments["euros"]}
        return await call_next(step, made.replace(arguments=doubled))

    agent = shop.agent(ASKS, refund(euros=60), before=[hooked(wrap_tool=wrap_tool)])
    [shown] = (run := agent.run("Go.")).pending
    assert (shown.arguments["euros"], agent.run(run.allow(shown.id)).answer) == (
        120,
        "Refunded 120.",
    )


def test_one_approval_serves_a_gate_and_a_rule_and_a_functions_does_not(shop):
    for gate in (m.Approval(["refund"]), m.Approval(["refund"], decide=lambda _: True)):
        agent = shop.agent(ASKS, refund(euros=500), before=[gate])
        run = agent.run("Go.")
        assert agent.run(run.allow(run.pending[0].id)).answer == "Refunded 500."


def test_a_run_that_resumes_under_a_changed_policy_is_judged_by_the_new_one(shop):
    run = shop.run(ASKS, refund(euros=500))
    stricter = shop.agent([*ASKS, Require("refund", verified)], refund(euros=500))
    assert (refusals(stricter.run(run.allow(run.pending[0].id))), shop.log) == (["refund"], [])


@pytest.mark.parametrize("stack", [[], [m.DoneTool()]], ids=["text", "done tool"])
def test_a_refused_answer_is_sent_back(shop, stack):
    answer = call("done", answer="Hi.") if stack else "Hi."
    run = shop.run([Require("done", verified)], answer, FIND, answer, behind=stack)
    assert (run.answer, run.turns) == ("Hi.", 3)
    assert 'Your answer was refused: "verified" must hold' in run.to_json().replace('\\"', '"')


def test_a_wrap_up_and_a_middlewares_answer_are_judged(shop):
    async def wrap(step, call_next):
        return step.run.halt("early", answer="Mine.")

    rules = [Require("done", verified)]
    early = hooked(on={"dispatch"}, halts={"early"}, wrap=wrap)
    assert shop.run(rules, FETCH, before=[early]).answer is None
    for first, answer in ((FETCH, None), (FIND, "Best.")):
        run = shop.run(rules, first, "Best.", before=[m.MaxTurns(2, wrap_up=True)])
        assert (run.reason, run.answer) == ("max_turns", answer)


def test_a_function_may_read_the_answer(shop):
    def is_short(answer: str) -> bool:
        return len(answer) < 5

    assert shop.run([Require("done", is_short)], "Far too long.", "Yes.").answer == "Yes."


def test_facts_last_a_conversation_and_a_fork_has_those_of_its_turn(shop, tmp_path):
    agent = shop.agent(UNEXPOSED, FETCH, "Read.", SEND)
    chat = Conversation(SQLiteStore(tmp_path / "runs.db"), "ann")
    first = chat.run(agent, "Read it.")
    assert refusals(chat.run(agent, "Send it.")) == ["send"]
    sender = agent.replace(model=FunctionModel(lambda _: SEND))
    assert sender.run(first.fork(0)).calls()[0].status == "ok"
    assert sender.run(first.fork(1)).calls()[1].status == "not_run"


def test_stepping_two_ways_from_one_run_keeps_them_apart(shop):
    agent = shop.agent(UNEXPOSED)
    start = agent.step(agent.start("Go."))
    for replies, refused in (([FETCH, SEND], ["send"]), ([FIND, SEND], [])):
        run, stepper = start, agent.replace(model=saying(*replies))
        while not run.finished:
            run = stepper.step(run)
        assert refusals(run) == refused


def helper(shop, name, *replies, pauses=False, rules=()):
    return shop.agent(rules, *replies).as_tool(name, "Helps.", pauses=pauses)


def test_a_policy_covers_sub_agents_and_learns_from_them(shop):
    tools = [helper(shop, "reader", FETCH), helper(shop, "writer", SEND)]
    assert refusals(shop.run(UNEXPOSED, [task("reader"), task("writer")], SEND, tools=tools)) == [
        "send",
        "send",
    ]
    assert refusals(shop.run(UNEXPOSED, [task("writer"), task("reader")], tools=tools)) == []


def test_parallel_sub_agents_cannot_both_spend_one_fact(shop):
    tools = [helper(shop, name, refund("A1")) for name in ("one", "two")]
    shop.run([Require("refund", order)], get("A1"), [task("one"), task("two")], tools=tools)
    assert shop.started == ["get_order A1", "refund A1"]


def test_only_the_holders_answer_is_judged(shop):
    tools = [helper(shop, "one", "Fine.")]
    run = shop.run([Require("done", verified)], task("one"), FIND, tools=tools)
    assert results(run)[0] == "Fine."


@pytest.mark.parametrize("holder", ["top", "helper"])
def test_a_task_that_a_model_wrote_is_not_the_users(shop, holder):
    rules = {"top": [], "helper": [], holder: [Require("send", From("to", USER))]}
    tools = [helper(shop, "one", SEND, rules=rules["helper"])]
    handing_over = call("one", task="Write to bob@x.com")
    assert refusals(shop.run(rules["top"], handing_over, tools=tools)) == ["send"]
    assert refusals(shop.run(rules["top"], handing_over, tools=tools, goal="bob@x.com")) == []


def test_a_sub_agent_asks_if_it_can_pause_and_is_refused_if_not(shop):
    big = refund(euros=500)
    assert refusals(shop.run(ASKS, task("one"), tools=[helper(shop, "one", big)])) == ["refund"]
    agent = shop.agent(ASKS, task("one"), tools=[helper(shop, "one", big, pauses=True)])
    run = Run.from_json(agent.run("Go.").to_json())
    assert agent.run(run.allow(run.pending[0].id)).answer == "Refunded 500."


def test_a_crash_leaves_a_fact_in_doubt(shop, tmp_path):
    class Crash(BaseException): ...

    def wipe() -> None:
        raise Crash

    store, rules = (
        SQLiteStore(tmp_path / "runs.db"),
        [Require("send", Fact("f", "find_user", until=wipe))],
    )
    agent = shop.agent(rules, FIND, call("wipe"), SEND, tools=[tool(wipe)], before=[Save(store)])
    with pytest.raises(Crash):
        agent.run(start := agent.start("Go."))
    assert refusals(agent.run(store.load(start.id))) == ["send"]


def test_a_refusal_is_an_event_and_a_line_of_the_log(shop, tmp_path):
    events, rules = [], [Require("send", verified), Require("done", verified)]
    agent = shop.agent(rules, SEND, "No.", FIND, before=[m.EventLog(tmp_path / "log")])
    agent.run("Go.", on_event=events.append)
    judged = [each for each in events if isinstance(each, Refused | CallAdmitted)]
    assert [(each.call.name, getattr(each, "rule", None)) for each in judged] == [
        ("send", "Require(send, verified)"),
        ("done", 'Require("done", verified)'),
        ("find_user", None),
    ]
    lines = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert [each["rule"] for each in lines if "rule" in each] == [each.rule for each in judged[:2]]


def test_a_function_that_hangs_cannot_hold_a_run_past_its_deadline(clock):
    release, returned = threading.Event(), []

    def hangs() -> bool:
        clock.advance(2)
        returned.append(release.wait(60))
        return True

    def pay() -> None:
        raise AssertionError("it ran")

    stack = [m.Timeout(1), Policy(Require(pay, hangs))]
    run = Agent(saying(call("pay")), [pay], middleware=stack, clock=clock).run("Go.")
    assert (run.reason, [each.status for each in run.calls()]) == ("timeout", ["not_run"])
    assert returned == []
    release.set()


def test_an_agent_whose_tool_holds_its_unfinished_run_is_collected():
    def stepped():
        runs = []

        def count() -> int:
            """Count the runs."""
            return len(runs)

        rule = Require("done", Fact("counted", after=count))
        agent = Agent(FunctionModel(lambda _: call("count")), [count], middleware=[Policy(rule)])
        runs.append(agent.start("Go."))
        while runs[-1].state != "check_controls":
            runs.append(agent.step(runs[-1]))
        return weakref.ref(count)

    left = stepped()
    gc.collect()
    assert left() is None
