"""Sub-agents, decisions and lasting notes in a store."""

from datetime import UTC, datetime

import pytest

from statemachine_agent import Agent, Context, ModelCallStarted, Reply, Run, Transitioned
from statemachine_agent.middleware import Approval, MaxTurns, Summarize
from statemachine_agent.stores import Conversation, RunBusy, Save
from statemachine_agent.testing import FunctionModel, replay

from ..cast import endless
from ..trees import boss, clerk, office, saying, task
from .test_store import replace_write


def test_a_tree_is_saved_whole_at_every_rest(store):
    paid = []
    run = office(paid, Save(store), amounts=(5, 6)).run("Go.")
    while run.pending:
        loaded = store.load(run.id)
        assert loaded == run
        run = office(paid, Save(store), amounts=(5, 6)).run(
            loaded.allow(run.pending[0].id, by="ann")
        )
    assert (store.load(run.id).to_json() == run.to_json(), paid) == (True, [5, 6])
    assert [each["id"] for each in store.runs()] == [run.id]


def test_a_stale_copy_cannot_decide_a_sub_agent_s_call_again(store):
    paid = []
    runner = office(paid, Save(store))
    paused = runner.run("Go.")
    runner.step(paused.deny("call_0"))
    with pytest.raises(RunBusy, match="has moved on"):
        runner.run(paused.allow("call_0"))
    assert (runner.run(store.load(paused.id)).state, paid) == ("done", [])


def test_a_sub_agent_s_turn_writes_only_what_is_new(store, monkeypatch):
    monkeypatch.setattr("statemachine_agent.stores.save._PULSE", 3600)  # No save by the clock.
    write, written, sizes = store.write, [], []

    def measured(record, fields, entries):
        written.append(sum(map(len, fields.values())) + sum(len(each[2]) for each in entries))
        write(record, fields, entries)

    def at_each_turn(event):
        if isinstance(event, Transitioned) and event.source == "check_controls":
            sizes.append(sum(written))
            written.clear()

    replace_write(monkeypatch, store, measured)
    boss(Save(store), team=boss(loop=endless(MaxTurns(60)))).run("Go.", on_event=at_each_turn)
    assert max(sizes[9:]) < 1.1 * sizes[9]


def test_a_fork_keeps_its_sub_agents_when_the_first_run_is_deleted(store):
    runner = boss(Save(store), clerk=clerk([], 5))
    run = runner.run("Go.")
    fork = runner.run(store.load(run.id).fork(1))
    store.delete(run.id)
    assert (store.load(fork.id).calls(), store.find("root")) == (run.calls(), {})


@pytest.mark.parametrize(
    "delete", [Conversation.delete, lambda chat: chat.store.delete_before(datetime.now(UTC))]
)
def test_a_conversation_keeps_earlier_sub_agents_until_it_is_deleted(store, delete):
    chat, runner = Conversation(store, "ann"), boss(clerk=clerk([], 5))
    first = chat.run(runner, "Go.")
    chat.run(runner, "Thanks.")
    assert chat.last_run().calls(history=True) == first.calls()
    delete(chat)
    assert store.find("head") == {}


def test_a_summary_lasts_the_conversation_so_a_message_has_a_steady_cost(store):
    summarized = []

    def summarize(request):
        summarized.append(request.messages[0].content)
        return "A summary."

    runner = Agent(
        FunctionModel(lambda _: "Ok."), middleware=[Summarize(6, model=FunctionModel(summarize))]
    )
    calls = []
    for number in range(30):
        events = []
        run = Conversation(store, "ann").run(runner, f"Message {number}.", on_event=events.append)
        calls.append(sum(isinstance(each, ModelCallStarted) for each in events))
    assert max(calls) == 2
    assert [sum(f"user: Message {n}." in text for text in summarized) for n in range(25)] == [
        1
    ] * 25
    assert replay(runner, run)


def test_a_fork_of_a_waiting_tree_leaves_a_sub_agent_with_its_own_store_untouched(store):
    paid = []
    runner = boss(Approval(["refund"]), clerk=clerk(paid, 5, middleware=[Save(store)]))
    paused = runner.run("Go.")
    runner.run(paused.fork(1).deny("call_0"))
    assert (runner.run(paused.allow("call_0")).state, paid) == ("done", [5])


def test_a_tool_may_go_on_with_one_run_in_several_calls(store):
    worker = clerk([], 5, middleware=[Approval(["refund"])])
    kept = []

    async def work(context: Context[None], task: str) -> str:
        kept.append(await worker.arun(kept[-1].allow("call_0") if kept else task, parent=context))
        return kept[-1].state

    run = Agent(saying(task("work"), task("work")), [work], middleware=[Save(store)]).run("Go.")
    assert [each.run.state for each in store.load(run.id).calls() if each.run] == ["paused", "done"]


def test_what_is_not_json_in_a_sub_agent_does_not_keep_its_parent_from_being_saved(store):
    odd = Agent(FunctionModel(lambda _: Reply("Ok.", vendor={"raw": range(3)})))
    run = boss(Save(store), pauses=False, odd=odd).run("Go.")
    for saved in (store.load(run.id), Run.from_json(run.to_json())):
        assert saved.calls()[0].run.messages[1].vendor == {"raw": "range(0, 3)"}
