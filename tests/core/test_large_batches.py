"""A reply with many calls takes the same ways as one with few."""

import asyncio

import pytest

from statemachine_agent import Agent, TextDelta, last_run
from statemachine_agent.middleware import Approval
from statemachine_agent.stores import Save, SQLiteStore
from statemachine_agent.testing import call, reply

from ..cast import agent, asynchronous, results

MANY = reply(*(call("add", a=number, b=0) for number in range(60)))


def test_each_decision_and_result_reaches_its_own_call(tmp_path):
    store = SQLiteStore(tmp_path / "runs.db")
    adder = agent(MANY, "Done.", middleware=[Approval(["add"]), Save(store)])
    run = adder.run("Go.")
    for number, each in reversed(list(enumerate(run.pending))):
        run = run.allow(each.id) if number % 3 else run.answer_call(each.id, "by hand")
    with pytest.raises(ValueError, match="is pending"):
        run.allow(each.id)
    expected = [str(number) if number % 3 else "by hand" for number in range(60)]
    assert results(adder.run(run)) == results(store.load(run.id)) == expected


def test_a_crash_keeps_the_results_so_far(tmp_path):
    class Crash(BaseException): ...

    async def add(a: int, b: int) -> int:
        if a == 40:
            raise Crash
        return a

    store = SQLiteStore(tmp_path / "runs.db")
    with pytest.raises(Crash) as caught:
        agent(MANY, tools=[add], middleware=[Save(store)], max_concurrent_calls=1).run("Go.")
    for run in (left := last_run(caught.value), store.load(left.id)):
        assert [each.status for each in run.calls()] == ["ok"] * 40 + ["unknown"] + ["not_run"] * 19


@asynchronous
async def test_a_slow_reader_holds_a_stream_back_within_a_bounded_buffer():
    sent = []

    class Chatty:
        async def complete(self, request):
            for _ in range(500):
                sent.append("a")
                await request.on_text("a")
            return reply("a" * 500)

    leads = []
    async for event in Agent(Chatty()).astream("Go."):
        if isinstance(event, TextDelta):
            await asyncio.sleep(0)
            leads.append(len(sent) - len(leads))
    assert (len(leads), max(leads)) == (500, 33)
