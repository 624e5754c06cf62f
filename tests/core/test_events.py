import asyncio
import threading
from contextlib import aclosing

import pytest

from statemachine_agent import (
    Agent,
    ModelCallEnded,
    RunEnded,
    ToolCallEnded,
    ToolCallStarted,
    Transitioned,
    UserMessage,
    last_run,
)
from statemachine_agent.middleware import DoneTool, Timeout
from statemachine_agent.testing import ScriptedModel, call, reply

from ..cast import ADD, agent, hang, hooked, results

TURN = ["Transitioned", "ModelCallStarted", "ModelCallEnded", "Transitioned"]
EXPECTED = [
    "UserMessage",
    *TURN, "ToolCallStarted", "ToolCallEnded", "Transitioned", "Transitioned",
    *TURN[:3], "TextDelta", "Transitioned", "Transitioned", "Transitioned",
    "RunEnded",
]  # fmt: skip


def kinds(events):
    return [type(event).__name__ for event in events]


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


def test_a_callback_an_observer_and_both_iterators_get_the_same_events():
    called, observed = [], []

    async def observe(event):
        await asyncio.sleep(0)
        observed.append(event)

    async def collect():
        return [event async for event in agent(ADD, "42").astream("Add.")]

    run = agent(ADD, "42", middleware=[hooked(observe=observe)]).run("Add.", on_event=called.append)
    assert kinds(called) == kinds(observed) == EXPECTED
    assert kinds(agent(ADD, "42").stream("Add.")) == kinds(asyncio.run(collect())) == EXPECTED
    assert called[-1].run is run


def test_stepping_gives_each_event_once():
    events, stepper = [], agent(ADD, "42")
    run = stepper.start("Add.")
    while not run.finished:
        run = stepper.step(run, on_event=events.append)
    assert kinds(events) == EXPECTED


def test_a_transition_s_event_has_its_duration(clock):
    async def slow() -> None:
        await clock.sleep(7)

    events = agent(call("slow"), "ok", tools=[slow], clock=clock).stream("Go.")
    hops = [(e.source, e.dest, e.seconds) for e in only(Transitioned, events)]
    assert hops[1:3] == [("call_model", "dispatch", 0), ("dispatch", "check_controls", 7)]


def test_feedback_is_a_user_message_and_history_is_not_announced_again():
    history = agent("Hi.").run("Earlier.").messages
    events = agent("Five.", call("done"), middleware=[DoneTool()]).stream("Go.", history)
    said = [event.message.content for event in only(UserMessage, events)]
    assert (said[0], len(said)) == ("Go.", 2)


def test_a_result_s_event_keeps_the_exception():
    [ended] = only(ToolCallEnded, agent(call("fail"), "ok").stream("Go."))
    assert repr(ended.error) == "RuntimeError('it broke')"
    assert ended.error.__traceback__


def test_a_call_that_never_starts_still_ends_once():
    events = list(agent(reply(ADD, stop="length"), "ok").stream("Go."))
    assert (len(only(ToolCallStarted, events)), len(only(ToolCallEnded, events))) == (0, 1)


def test_an_observer_that_raises_stops_the_run_before_any_tool_runs():
    ran = []

    async def effect() -> None:
        ran.append(1)

    def full_disk(event):
        if isinstance(event, ToolCallStarted):
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full") as caught:
        agent(reply(*[call("effect")] * 3), tools=[effect]).run("Go.", on_event=full_disk)
    assert (ran, len(last_run(caught.value).open_calls)) == ([], 3)


def test_leaving_the_iterator_early_halts_the_run_before_its_next_side_effect():
    seen, ran = [], []

    def effect() -> None:
        ran.append(1)

    async def observe(event):
        seen.append(event)

    def make():
        return agent(call("effect"), tools=[effect], middleware=[hooked(observe=observe)])

    async def leave():
        async with aclosing(make().astream("Go.")) as events:
            async for event in events:
                if isinstance(event, ToolCallStarted):
                    break

    asyncio.run(leave())
    for event in make().stream("Go."):
        if isinstance(event, ModelCallEnded):
            break
    ends = [(e.run.reason, results(e.run)) for e in only(RunEnded, seen)]
    assert ends == [("interrupted", ["Not run: the run halted (interrupted)."])] * 2
    assert ran == []


def test_a_bug_comes_out_of_the_iterator():
    with pytest.raises(AssertionError, match="script is exhausted"):
        list(agent(ADD).stream("Go."))


def test_a_reader_that_outsleeps_the_deadline_still_gets_the_end(clock):
    events = agent(ADD, middleware=[Timeout(5)], clock=clock).stream("Go.")
    next(events)
    clock.advance(10)
    threading.Event().wait(0.2)
    assert list(events)[-1].run.reason == "timeout"


def test_a_stuck_observer_does_not_keep_the_iterator_from_ending_at_the_deadline():
    events = agent(ADD, middleware=[Timeout(0.05)]).stream("Go.", on_event=lambda _: hang())
    assert kinds(events) == ["UserMessage", "Transitioned", "RunEnded"]


def test_a_fake_model_can_stream_in_the_order_of_a_real_one():
    events = list(Agent(ScriptedModel(["It is  42."], stream=True)).stream("Go."))
    kinds = [getattr(each, "text", type(each).__name__) for each in events]
    start = kinds.index("ModelCallStarted")
    assert kinds[start + 1 : start + 5] == ["It", " is", "  42.", "ModelCallEnded"]
