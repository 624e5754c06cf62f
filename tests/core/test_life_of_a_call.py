"""A call's record tells what its tool did, whatever the middleware around it do."""

import asyncio
import os

import pytest

from statemachine_agent import Agent, Halt, OutcomeUnknown, Run, Slot, ToolError, last_run, tool
from statemachine_agent.core.values import call as lifecycle
from statemachine_agent.middleware import Approval, MaxTurns, Timeout, ToolRetry
from statemachine_agent.testing import FunctionModel, call, fire

from ..cast import ADD, agent, hooked, results
from ..trees import clerk, saying, task
from ..wrappers import caching, hedging, retrying, retrying_with, twice, with_new_id


def paying(clock, *endings, **options):
    """A tool that ends in each of these ways in turn."""
    left = list(endings)

    async def pay(euros: int = 1) -> str:
        if (ending := left.pop(0)) == "slow":
            await clock.sleep(100)
        if isinstance(ending, Exception):
            raise ending
        return ending

    return tool(pay, **options)


def record_of(pay, *middleware, clock):
    stack = [Timeout(tool_call=5), *middleware]
    [record] = fire(
        agent(tools=[pay], middleware=stack, clock=clock), "dispatch", call("pay")
    ).calls()
    return record


def story(record):
    return record.status, [each.status for each in record.attempts]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("Paid.", "ok"),
        (ToolError("Declined."), "failed"),
        (ValueError("a bug"), "failed"),
        ("slow", "unknown"),
        (TimeoutError(), "unknown"),
        (ExceptionGroup("tasks", [TimeoutError()]), "unknown"),
        (OutcomeUnknown("The bank did not answer."), "unknown"),
        pytest.param("x" * 5_000_001, "unknown", id="too long to send"),
    ],
    ids=repr,
)
def test_a_call_has_failed_only_if_its_tool_reported_an_error(clock, ending, status):
    record = record_of(paying(clock, ending), clock=clock)
    assert (story(record), record.result.is_error) == ((status, [status]), status != "ok")


def die():
    os._exit(3)


def doubt():
    raise OutcomeUnknown("No answer.")


@pytest.mark.parametrize("function", [die, doubt])
def test_an_isolated_tool_that_dies_or_is_in_doubt_has_an_unknown_outcome(function):
    isolated = agent(tools=[tool(function, isolated=True)])
    assert fire(isolated, "dispatch", call(function.__name__)).calls()[0].status == "unknown"


def test_failed_turns_a_result_into_the_tools_error(clock):
    pay = paying(clock, "Error: no funds.", "Paid.", failed=lambda text: text.startswith("Error"))
    first, second = (record_of(pay, clock=clock) for _ in range(2))
    assert (first.status, first.result.content, first.result.is_error) == (
        "failed",
        "Error: no funds.",
        True,
    )
    assert second.status == "ok"


def test_a_failed_check_that_raises_leaves_the_outcome_unknown(clock):
    record = record_of(paying(clock, "Paid.", failed=lambda text: text["error"]), clock=clock)
    assert (record.status, "failed= check raised TypeError" in record.result.content) == (
        "unknown",
        True,
    )


def test_failed_must_be_a_sync_function(clock):
    with pytest.raises(TypeError, match="tool 'pay': failed= takes a sync function"):
        paying(clock, failed="Error")


BUSY = ToolError("Busy.", retryable=True)


@pytest.mark.parametrize(
    ("endings", "middleware", "expected"),
    [
        (["slow", BUSY], ToolRetry(2), ("unknown", ["unknown", "failed"])),
        (["slow", "Paid."], ToolRetry(2), ("ok", ["unknown", "ok"])),
        ([BUSY, BUSY], ToolRetry(2), ("failed", ["failed", "failed"])),
        (["Paid.", BUSY], twice, ("ok", ["ok", "failed"])),
        (["slow", "Paid."], hedging, ("ok", ["unknown", "ok"])),
        (["Paid."], with_new_id, ("ok", ["ok"])),
    ],
)
def test_each_attempt_is_on_record_and_a_failure_hides_none(clock, endings, middleware, expected):
    record = record_of(paying(clock, *endings, repeatable=True), middleware, clock=clock)
    assert story(record) == expected


def test_an_attempt_with_other_arguments_is_an_entry_of_its_own(clock):
    stack = [Timeout(tool_call=5), retrying_with(euros=2)]
    payer = agent(tools=[paying(clock, "slow", "Paid.")], middleware=stack, clock=clock)
    run = Run.from_json(fire(payer, "dispatch", call("pay", euros=1)).to_json())
    first, second = run.calls()
    assert (story(first), first.result) == (("unknown", ["unknown"]), None)
    assert (story(second), second.result.content) == (("ok", ["ok"]), "Paid.")
    assert [e.attempts[0].call.arguments for e in (first, second)] == [{"euros": 1}, {"euros": 2}]


def test_a_call_that_is_answered_in_place_of_its_tool_has_no_attempt():
    run = agent(ADD, ADD, "Done.", middleware=[caching()]).run("Go.")
    assert [story(each) for each in run.calls()] == [("ok", ["ok"]), ("not_run", [])]
    assert [each.result.story and each.result.story.why_not_run for each in run.calls()] == [
        None,
        "answered",
    ]


def test_a_halt_that_drops_a_result_leaves_the_attempt_as_it_ended(clock):
    async def veto(step, made, call_next):
        await call_next(step, made)
        raise Halt("veto")

    record = record_of(paying(clock, "Paid."), hooked(wrap_tool=veto, halts={"veto"}), clock=clock)
    assert story(record) == ("unknown", ["ok"])


def test_a_middleware_sees_the_record_of_its_call(clock):
    seen = []

    async def look(step, made, call_next):
        result = await call_next(step, made)
        seen.append((made.id, step.slot.call.id, step.slot.started))
        return result

    record = record_of(paying(clock, "Paid."), with_new_id, hooked(wrap_tool=look), clock=clock)
    assert seen == [(f"inner-{record.id}", record.id, True)]


def test_a_tool_that_a_middleware_starts_in_the_background_still_runs():
    ran = asyncio.Event()

    async def work() -> None:
        ran.set()

    async def wait() -> None:
        await ran.wait()

    async def in_background(step, made, call_next):
        if made.name == "wait":
            return await call_next(step, made)
        tasks.append(asyncio.ensure_future(call_next(step, made)))
        return made.result("Started.")

    tasks, stack = [], [hooked(wrap_tool=in_background)]
    run = agent(call("work"), call("wait"), "Ok.", tools=[work, wait], middleware=stack).run("Go.")
    assert (run.state, results(run)[0]) == ("done", "Started.")


def test_a_sub_agent_under_a_new_id_pauses_and_goes_on():
    paid = []
    tools = [clerk(paid, 5, 6).as_tool("clerk", "Works.", pauses=True)]
    manager = Agent(saying(task("clerk")), tools, middleware=[Approval(["refund"]), with_new_id])
    run = manager.run("Go.")
    while run.pending:
        run = manager.run(Run.from_json(run.allow(run.pending[0].id).to_json()))
    assert (paid, [story(each) for each in run.calls()]) == ([5, 6], [("ok", ["ok"])] * 3)


def test_a_retry_of_a_sub_agent_starts_afresh_and_cannot_reuse_a_decision():
    paid = []
    tools = [tool(clerk(paid, 5).as_tool("clerk", "Works.", pauses=True), failed=lambda _: True)]
    manager = Agent(saying(task("clerk")), tools, middleware=[Approval(["refund"]), retrying])
    run = manager.run("Go.")
    run = manager.run(run.allow(run.pending[0].id))
    assert (run.state, paid, story(run.calls()[0])) == (
        "paused",
        [5],
        ("unknown", ["failed", "unknown"]),
    )


def test_a_call_that_is_held_after_a_crash_keeps_its_attempt():
    class Crash(BaseException): ...

    def pay() -> None:
        raise Crash

    async def ask_before_a_repeat(step, call_next):
        if lost := [slot.call.id for slot in step.run.batch if slot.started]:
            return step.run.hold_call(lost[0]).pause()
        return await call_next(step)

    stack = [hooked(on={"dispatch"}, pauses=True, wrap=ask_before_a_repeat)]
    payer = agent(call("pay"), "Done.", tools=[pay], middleware=stack)
    with pytest.raises(Crash) as crash:
        payer.run("Go.")
    run = payer.run(last_run(crash.value))
    assert story(payer.run(run.deny(run.pending[0].id)).calls()[0]) == ("unknown", ["unknown"])


def test_a_move_that_the_table_lacks_is_refused():
    answered = lifecycle.answered(Slot(ADD), "42", is_error=False)
    with pytest.raises(RuntimeError, match="cannot go from answered to"):
        lifecycle.attempt_began(answered, ADD)


def test_a_sub_agents_time_left_follows_its_parents_deadline(clock):
    seen = []

    async def look(step, call_next):
        seen.append(step.time_left)
        return await call_next(step)

    def think(request):
        clock.advance(4)
        return task("helper")

    stack = [Timeout(1000), hooked(on={"start"}, wrap=look)]
    helper = agent("Done.", middleware=stack, clock=clock).as_tool("helper", "Helps.")
    model = FunctionModel(think)
    Agent(model, [helper], middleware=[Timeout(10), MaxTurns(1)], clock=clock).run("Go.")
    assert seen == [6]
