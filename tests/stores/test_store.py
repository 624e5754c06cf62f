"""What holds for any store."""

import asyncio
import threading

import pytest
from hypothesis import given, settings

from statemachine_agent import Agent, Image, Message, ToolCallEnded, Transitioned, last_run, tool
from statemachine_agent.middleware import Approval, DoneTool, HistoryWindow, MaxTurns, Timeout
from statemachine_agent.stores import Conversation, RunBusy, Save, StoreError
from statemachine_agent.stores.reading import load_since
from statemachine_agent.testing import FunctionModel, call, reply

from ..cast import ADD, add, agent, endless, errors, eventually, overrunning, results
from ..stacks import SEEDS, STACKS, hostile_agent


def replace_write(monkeypatch, store, write):
    monkeypatch.setattr(store, "write", write)
    monkeypatch.setattr(store, "try_write", lambda *_: False)


@settings(max_examples=40)
@given(picks=STACKS, seed=SEEDS)
def test_a_hostile_run_loads_as_it_stood_after_each_transition(store, picks, seed):
    hostile, _ = hostile_agent(picks, seed)
    saving = hostile.replace(middleware=[*hostile.middleware, Save(store)])
    run, known = saving.start("Reach the goal."), None
    while not run.finished and len(run.path) < 40:
        run = saving.step(run)
        # After a timeout the run does not wait for its last save.
        eventually(lambda run=run: store.load(run.id) == run)
        assert (known := load_since(store, run.id, known)) == run


def test_any_text_and_images_are_kept_whole(store):
    text = "\x00 \ud800 \U0001f680 ' \" \\ \n"
    run = agent(text, middleware=[Save(store)]).run(Message("user", text, images=[Image(b"GIF8")]))
    assert store.load(run.id) == run
    assert [(each["id"], each["state"], each["goal"]) for each in store.runs()] == [
        (run.id, "done", text)
    ]


def test_an_unknown_run_is_named(store):
    for run_id in ("nope", "\x00\ud800"):
        with pytest.raises(StoreError, match="has no run"):
            store.load(run_id)


@pytest.mark.parametrize("window", [[], [HistoryWindow(4)]])
def test_a_late_turn_writes_no_more_than_an_early_one(store, monkeypatch, window):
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
    endless(MaxTurns(100), *window, Save(store), system="Long. " * 9999).run(
        "Go.", on_event=at_each_turn
    )
    assert sizes[98] < 1.05 * sizes[9] < 10_000


def crashed_in(store, *calls, repeatable=False, middleware=()):
    """The agent, and its run as the store held it while `slow` was under way."""
    seen, ran = [], []

    @tool(alone=True, repeatable=repeatable)
    def slow() -> str:
        ran.append("slow")
        seen.extend(store.load(each["id"]) for each in store.runs())
        return "slow result"

    def quick() -> str:
        ran.append("quick")
        return "quick result"

    model = FunctionModel(
        lambda r: reply(*calls) if len(r.messages) == 1 else call("done", answer="x")
    )
    bare = Agent(model, [quick, slow], middleware=[DoneTool(), *middleware])
    bare.replace(middleware=[*bare.middleware, Save(store)]).run("Go.")
    ran.clear()
    return bare, seen[0], ran


def test_after_a_crash_a_finished_call_is_kept_a_started_one_unknown_and_the_rest_run(store):
    calls = call("quick"), call("slow"), call("quick"), call("done", answer="early")
    bare, crashed, ran = crashed_in(store, *calls)
    run = bare.run(crashed)
    assert (ran, errors(run)[:4]) == (["quick"], [False, True, False, True])
    assert (results(run)[1][:15], run.answer) == ("Outcome unknown", "x")


def test_a_started_call_that_is_safe_to_repeat_runs_again(store):
    bare, crashed, ran = crashed_in(store, call("slow"), repeatable=True)
    assert (results(bare.run(crashed))[0], ran) == ("slow result", ["slow"])


def test_a_model_call_that_is_lost_in_flight_costs_its_input(store):
    seen = []
    model = FunctionModel(lambda _: seen.append(store.runs()[0]) or reply("Hi.", tokens=(7, 1)))
    run = Agent(model, middleware=[Save(store)]).run("Go.")
    assert (seen[0]["tokens"] > 8, store.load(run.id).usage.total_tokens) == (True, 8)


def test_time_is_saved_while_the_run_waits(store, clock, monkeypatch):
    monkeypatch.setattr("statemachine_agent.stores.save._PULSE", 0.01)

    def wait() -> bool:
        clock.advance(30)
        return eventually(lambda: store.runs()[0]["elapsed"] == 30)

    run = agent(call("wait"), "Ok.", tools=[wait], middleware=[Save(store)], clock=clock).run("Go.")
    assert errors(run) == [False]


def test_a_run_cannot_be_advanced_twice_at_once_nor_from_a_stale_copy(store):
    entered, leave = threading.Event(), threading.Event()

    def wait() -> bool:
        entered.set()
        return leave.wait(30)

    gated = agent(call("wait"), "Ok.", tools=[wait], middleware=[Approval(["wait"]), Save(store)])
    paused = gated.run("Go.")
    allowed = paused.allow(paused.pending[0].id)
    (first := threading.Thread(target=gated.run, args=[allowed])).start()
    entered.wait(30)
    with pytest.raises(RunBusy, match="is being advanced elsewhere"):
        gated.run(allowed)
    leave.set()
    first.join()
    with pytest.raises(RunBusy, match="has moved on"):
        gated.run(allowed)
    assert store.load(paused.id).state == "done"


def test_a_copy_from_before_a_call_started_is_stale(store):
    def crash(event):
        if isinstance(event, ToolCallEnded):
            raise KeyError

    saving = agent(ADD, "Ok.", middleware=[Save(store)])
    before = saving.step(saving.step(saving.start("Go.")))
    with pytest.raises(KeyError) as caught:
        saving.step(before, on_event=crash)
    with pytest.raises(RunBusy, match="has moved on"):
        saving.step(before)
    assert saving.run(last_run(caught.value)).answer == "Ok."


@pytest.mark.parametrize("failing", range(1, 13))
def test_a_write_that_fails_stops_the_run_before_any_further_side_effect(
    store, monkeypatch, failing
):
    write, effects, writes = store.write, [], []

    def flaky(*arguments):
        writes.append(len(effects))
        if len(writes) >= failing:
            raise StoreError("The disk is full.")
        write(*arguments)

    def act() -> None:
        effects.append("tool")

    replace_write(monkeypatch, store, flaky)
    model = FunctionModel(lambda _: effects.append("model") or reply(call("act")))
    with pytest.raises(StoreError, match="full"):
        Agent(model, [act], middleware=[Save(store)]).run("Go.")
    assert len(effects) == writes[failing - 1]


def test_a_timed_out_run_is_saved_and_goes_on_under_more_time(store, clock):
    tools, stack = [overrunning(clock)], [Timeout(10), Save(store)]
    hurried = agent(call("hang"), "Ok.", tools=tools, middleware=stack, clock=clock)
    halted = hurried.run("Go.")
    eventually(lambda: store.load(halted.id) == halted)
    patient = hurried.replace(middleware=[Timeout(2000), Save(store)])
    assert patient.run(store.load(halted.id).reopen()) == store.load(halted.id)


def test_a_store_that_is_stuck_does_not_hold_up_a_timeout(store, monkeypatch):
    released, write = threading.Event(), store.write
    replace_write(monkeypatch, store, lambda *given: released.wait() and write(*given))
    assert agent("Ok.", middleware=[Timeout(0.05), Save(store)]).run("Go.").reason == "timeout"
    released.set()
    eventually(lambda: [each["reason"] for each in store.runs()] == ["timeout"])


ECHO = FunctionModel(lambda request: f"{len(request.messages)} messages")


@pytest.mark.parametrize(
    "name", ["", "../ann", "a\x00b", "\ud800", "'; DROP", "n" * 100_000], ids=len
)
def test_a_conversation_of_any_name_goes_on_with_fresh_limits(store, name):
    echo = Agent(ECHO, middleware=[MaxTurns(1)])
    Conversation(store, name).run(echo, "One.")
    Conversation(store, name + "x").run(echo, "Elsewhere.")
    asyncio.run(Conversation(store, name).arun(echo, "Two."))
    last = Conversation(store, name).run(echo, "Three.")
    assert (last.answer, Conversation(store, name).last_run()) == ("5 messages", last)
    assert len(store.entries(last.id, "messages", 0)) == 2
    assert store.runs()[0]["conversation"] == name


def test_a_conversation_waits_for_a_paused_run(store):
    gated = agent(ADD, "42", "Yes.", tools=[add], middleware=[Approval(["add"]), Save(store)])
    talk = Conversation(store, "ann")
    paused = talk.run(gated, "Add.")
    with pytest.raises(RunBusy, match=f"{paused.id}, is paused; resume it first"):
        talk.run(gated, "Hello?")
    gated.run(paused.allow(paused.pending[0].id))
    assert len(talk.run(gated, "Sure?").messages) == 6


def test_a_conversation_closes_a_run_that_crashed_and_runs_none_of_its_calls(store):
    saving, talk = agent(ADD, "Hello.", middleware=[Save(store)]), Conversation(store, "ann")
    crashed = saving.step(saving.step(talk.start(saving, "Add.")))
    run = talk.run(saving, "Hello?")
    assert (store.load(crashed.id).reason, results(run)[0][:7]) == ("interrupted", "Not run")
