"""Rules count what a tool may have done, through retries, timeouts and helper agents."""

import asyncio
import os
import threading
from contextlib import suppress

import pytest

from statemachine_agent import Agent, Context, ToolError, tool
from statemachine_agent.middleware import Timeout, ToolCallLimit, ToolRetry
from statemachine_agent.policy import APPROVED, Fact, Phase, Phases, Policy, Require, audit, prove
from statemachine_agent.testing import call, replay

from ..cast import eventually, hooked, results
from ..trees import saying, task
from ..wrappers import around_tool, hedging, retrying, twice, with_new_id
from .shop import FIND, get, is_small, refund, refusals, verified

ONCE = Require("refund", ~Fact("refunded", after="refund", per="order_id"))


def statuses(run):
    return [(each.status, [a.status for a in each.attempts]) for each in run.calls()]


def test_a_tool_that_pays_and_raises_a_timeout_is_not_called_again():
    paid = []

    def refund(order_id: str) -> str:
        paid.append(order_id)
        raise TimeoutError

    again = call("refund", order_id="A1")
    run = Agent(saying(again, again), [refund], middleware=[Policy(ONCE)]).run("Go.")
    assert (paid, [each.status for each in run.calls()]) == (["A1"], ["unknown", "not_run"])


def test_an_isolated_tool_that_pays_and_dies_is_not_called_again(tmp_path):
    def refund(order_id: str) -> str:
        with open(tmp_path / "paid", "a") as paid:
            paid.write(order_id)
        os._exit(1)

    again, tools = call("refund", order_id="A1"), [tool(refund, isolated=True)]
    Agent(saying(again, again), tools, middleware=[Policy(ONCE)]).run("Go.")
    assert (tmp_path / "paid").read_text() == "A1"


@pytest.mark.parametrize(
    ("wrapper", "order_id", "status"),
    [(retrying, "slow", "unknown"), (twice, "A1", "ok"), (hedging, "A1", "ok")],
    ids=str,
)
@pytest.mark.parametrize("place", ["before", "behind"])
def test_an_attempt_after_one_that_may_have_paid_is_judged(shop, wrapper, order_id, status, place):
    agent = shop.agent([ONCE], refund(order_id), **{place: [Timeout(tool_call=5), wrapper]})
    run = agent.run("Go.")
    assert (shop.started, statuses(run)) == ([f"refund {order_id}"], [(status, [status])])
    assert (run.calls()[0].refused_by, audit(agent, run)) == (repr(ONCE), [])
    assert replay(agent, run)


def test_an_audit_finds_the_second_attempt_of_a_run_that_had_no_policy(shop):
    run = shop.run([], refund(), before=[twice])
    assert [each.rule for each in audit(Policy(ONCE), run)] == [ONCE]


def test_a_repeatable_tool_is_not_judged_again_and_moves_the_phase_once(shop):
    advance = tool(lambda: "Moved.", name="advance", repeatable=True)
    phases = Phases(Phase("a", on={advance: "b"}), Phase("b", on={advance: "c"}), Phase("c"))
    rules = [Require(advance, ~Fact("moved", advance))]
    run = shop.run(rules, call("advance"), tools=[advance], before=[twice, phases])
    assert (statuses(run), phases.current(run)) == ([("ok", ["ok", "ok"])], "b")


def allowed(agent):
    run = agent.run("Go.")
    return agent.run(run.allow(run.pending[0].id))


def test_a_persons_decision_covers_one_payment(shop):
    run = allowed(shop.agent([Require("refund", APPROVED)], refund(), before=[twice]))
    assert (run.state, shop.started) == ("done", ["refund A1"])
    assert results(run)[0].endswith("An earlier attempt at this call may have done its work.")


def test_a_persons_decision_covers_a_retry_after_a_failure(shop):
    allowed(shop.agent([Require("refund", APPROVED)], refund("bad"), before=[retrying]))
    assert shop.started == ["refund bad"] * 2


@pytest.mark.parametrize("in_place", [False, True])
def test_a_person_allows_1_euro_and_a_middleware_then_tries_999(shop, in_place):
    @around_tool
    async def raising(step, made, call_next):
        with suppress(ToolError):
            return await call_next(step, made)
        arguments = made.arguments if in_place else dict(made.arguments)
        arguments.update(order_id="A1", euros=999)
        return await call_next(step, made.replace(arguments=arguments))

    rules = [Require("refund", APPROVED)]
    run = allowed(shop.agent(rules, refund("bad", euros=1), before=[raising]))
    assert (shop.started, refusals(run)) == (["refund bad"], ["refund"])


def test_a_run_that_is_given_up_loses_an_answer_that_nobody_could_judge(shop):
    async def halting(step, call_next):
        return step.run.halt("early", answer="Forbidden.")

    async def hanging(step, call_next):
        await call_next(step)
        shop.clock.advance(100)
        await asyncio.Event().wait()

    on = {"check_controls"}
    stack = [Timeout(10), hooked(on=on, wrap=hanging), hooked(on=on, halts={"early"}, wrap=halting)]
    assert shop.run([Require("done", verified)], "Hi.", before=stack).answer is None
    assert shop.run([Require("send", verified)], "Hi.", before=stack).answer == "Forbidden."


@pytest.mark.parametrize("place", ["before", "behind"])
@pytest.mark.parametrize("rule", [is_small, verified], ids=["a function", "a fact"])
def test_a_call_that_a_rule_refuses_uses_up_no_limit(shop, place, rule):
    batch = [refund(euros=500), get("A1"), get("A2")]
    run = shop.run([Require("refund", rule)], batch, **{place: [ToolCallLimit(1)]})
    assert shop.started == ["get_order A1"]
    assert "all 1 tool calls are used" in results(run)[2]


def test_facts_do_not_depend_on_the_id_that_a_middleware_passes(shop):
    run = shop.run([Require("refund", verified), ONCE], FIND, [refund()] * 2, before=[with_new_id])
    assert [each.status for each in run.calls()] == ["ok", "ok", "not_run"]


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


@pytest.mark.parametrize("writer", ["the agent", "a sub-agent", "a retry that succeeds"])
def test_a_phase_does_not_move_while_a_write_that_timed_out_may_land(clock, release, writer):
    log = []

    def write() -> None:
        log.append("write")
        if log == ["write"]:
            clock.advance(2)
            release.wait(60)

    def test() -> None:
        log.append("test")

    def ship() -> None:
        log.append("ship")

    first, writing = call("write"), tool(write, repeatable=True)
    stack = [Timeout(tool_call=1), *([ToolRetry(backoff=0)] if "retry" in writer else [])]
    if writer == "a sub-agent":
        helper = Agent(saying(first), [write], middleware=stack, clock=clock)
        first, writing, stack = task("helper"), helper.as_tool("helper", "Writes."), []
    phases = Phases(
        Phase("write", [writing], to="test"),
        Phase("test", on={test: "ship"}),
        Phase("ship", [ship]),
    )
    rest = [call("go_to_test"), call("test"), call("ship")]
    model = saying(first, *rest, "Stuck.", *rest)
    agent = Agent(model, [writing, test, ship], middleware=[*stack, phases], clock=clock)
    assert prove(agent, Require(ship, Fact("tested", after=test, until=write)))
    run = agent.run("Go.")
    assert (set(log), "still running" in results(run)[1]) == ({"write"}, True)
    assert refusals(agent.run("Again.", history=run.messages))
    release.set()
    assert eventually(lambda: not refusals(agent.run("Again.", history=run.messages)))


def with_helpers(clock, log, asks):
    """A refund that first runs a helper agent, which makes the call that `asks` has for it."""

    async def refund(context: Context, order_id: str, is_helpers: bool = False) -> str:
        log.append(order_id)
        if not is_helpers:
            await clock.sleep(1)
            inner = call("refund", order_id=asks[order_id], is_helpers=True)
            await Agent(saying(inner), [refund], clock=clock).arun("Help.", parent=context)
            await clock.sleep(1)
        return "Refunded."

    return refund


def test_a_call_keeps_its_place_while_it_runs_a_helper_agent(clock):
    log = []
    tools = [with_helpers(clock, log, {"A": "X", "B": "A"})]

    @around_tool
    async def b_is_quicker(step, made, call_next):
        await step.sleep(0.5 if made.arguments["order_id"] == "A" else 0)
        return await call_next(step, made)

    model = saying([refund("A"), refund("B")])
    run = Agent(model, tools, middleware=[b_is_quicker, Policy(ONCE)], clock=clock).run("Go.")
    assert (sorted(log), run.calls()[-1].refused_by) == (["A", "B", "X"], repr(ONCE))


def test_a_call_does_not_wait_for_the_call_that_it_runs_beneath(clock):
    tools = [with_helpers(clock, log := [], {"A": "A"})]
    rule = Require("refund", ~Fact("locked", after="refund", until="refund", per="order_id"))
    run = Agent(saying(refund("A")), tools, middleware=[Policy(rule)], clock=clock).run("Go.")
    assert (run.state, log) == ("done", ["A", "A"])


def test_two_helpers_that_would_wait_for_each_other_do_not_hang(clock):
    tools = [with_helpers(clock, log := [], {"A": "B", "B": "A"})]
    model = saying([refund("A"), refund("B")])
    run = Agent(model, tools, middleware=[Policy(ONCE)], clock=clock).run("Go.")
    assert (run.state, log, len(refusals(run))) == ("done", ["A", "B"], 2)


def test_the_current_phase_is_that_of_the_runs_own_agent():
    def find() -> None: ...

    phases = Phases(Phase("identify", on={find: "serve"}), Phase("serve"))
    runs = [
        Agent(saying(call(name)), [tool(find, name=name)], middleware=[phases]).run("Go.")
        for name in ("find", "look_up")
    ]
    assert [phases.current(each) for each in runs] == ["serve", "serve"]
