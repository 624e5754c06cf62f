"""A conversation in which the user confirms, changes their mind, and races with staff."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from statemachine_agent import Agent, Image, Message, Run, ToolCall
from statemachine_agent.middleware import MaxTurns, Timeout
from statemachine_agent.policy import Approved, Confirmed, Policy, Require
from statemachine_agent.stores import Conversation, RunBusy, Save
from statemachine_agent.stores.journal import save_once
from statemachine_agent.testing import FunctionModel, replay, reply

FINANCE = Approved("finance")


def describe(order: str) -> str:
    return f"Shall I cancel {order}?"


class Desk:
    """Its model cancels the orders after "Cancel", in one reply, or one a turn after "Cancel:"."""

    def __init__(self, store, *conditions, by_a_helper=False):
        self.cancelled, self.requests, self.chat = [], [], Conversation(store, "ann")
        tools, model = [self.cancel], FunctionModel(self._respond)
        if by_a_helper:
            helper = Agent(model, tools, middleware=[MaxTurns(5)])
            tools = [helper.as_tool("helper", "Helps.", pauses=True)]
        policy = Policy(Require("cancel", *conditions))
        self.agent = Agent(
            model, tools, middleware=[MaxTurns(5), Timeout(600), policy, Save(store)]
        )

    def cancel(self, order: str) -> str:
        self.cancelled.append(order)
        return f"{order} is cancelled."

    def _respond(self, request):
        self.requests.append(request)
        place = max(n for n, each in enumerate(request.messages) if each.role == "user")
        goal, turns = request.messages[place].content, len(request.messages[place:]) // 2
        verb, *orders = goal.split()
        orders = orders[turns : turns + 1] if verb == "Cancel:" else [] if turns else orders
        if not (verb.startswith("Cancel") and orders):
            return request.messages[-1].content if turns else "Very well."
        if request.tools[0].name == "helper":
            return reply(ToolCall("call_0", "helper", {"task": goal}))
        return reply(*(ToolCall(f"call_{n}", "cancel", {"order": o}) for n, o in enumerate(orders)))

    def say(self, message, **options):
        return self.chat.run(self.agent, message, **options)


def said(run):
    return [f"{each.role[0]}: {each.content}" for each in run.dialogue()]


def ids(run):
    return [each.id for each in run.questions]


@pytest.fixture(params=[False, True], ids=["itself", "by a helper"])
def desk(request, store):
    return lambda *conditions: Desk(store, *conditions, by_a_helper=request.param)


def test_a_yes_lets_the_same_run_go_on(desk):
    desk = desk(Confirmed(describe))
    asking = desk.say("Cancel A1")
    assert said(asking) == ["u: Cancel A1", "a: Shall I cancel A1?"]
    run = desk.say("Yes please!")
    assert (run.id, run.state, run.conversation, desk.cancelled) == (
        asking.id,
        "done",
        "ann",
        ["A1"],
    )
    assert (run.elapsed >= asking.elapsed, bool(replay(desk.agent, run))) == (True, True)
    desk.say("Thanks.")
    assert said(desk.chat.last_run())[1:] == [
        "a: Shall I cancel A1?",
        "u: Yes please!",
        "a: A1 is cancelled.",
        "u: Thanks.",
        "a: Very well.",
    ]


@pytest.mark.parametrize(
    "message",
    ["Yes, but wait", "yes?", Message("user", "yes", images=[Image(b"\x89PNG\r\n\x1a\n")])],
)
def test_any_other_message_withdraws_the_call_and_the_model_is_told_what_was_asked(desk, message):
    desk = desk(Confirmed(describe))
    asking, run = desk.say("Cancel A1"), desk.say(message)
    old = desk.chat.store.load(asking.id)
    assert (old.reason, old.questions, run.state, desk.cancelled) == ("interrupted", [], "done", [])
    assert 'was asked "Shall I cancel A1?"' in desk.requests[-1].messages[-2].content
    assert said(run)[1:3] == ["a: Shall I cancel A1?", f"u: {run.goal}"]
    assert replay(desk.agent, old)
    with pytest.raises(ValueError, match=r"no call .* is pending; none is"):
        old.allow(ids(asking)[0], role="user")


def test_stop_while_staff_decide(desk):
    desk = desk(Confirmed(describe), FINANCE)
    desk.say("Cancel A1")
    waiting = desk.say("yes")
    with pytest.raises(RunBusy, match='if_paused="withdraw"'):
        desk.say("Stop!")
    assert desk.say("Stop!", if_paused="withdraw").answer == "Very well."
    with pytest.raises(RunBusy, match="has moved on"):
        desk.agent.run(waiting.allow(ids(waiting)[0], role="finance"))
    assert (desk.cancelled, said(desk.chat.last_run())[2:4]) == ([], ["u: yes", "u: Stop!"])


@pytest.mark.parametrize("method", ["claim", "fields", "write"])
def test_a_slow_store_does_not_keep_the_user_from_withdrawing(store, monkeypatch, method):
    desk, quick = Desk(store, FINANCE), getattr(store, method)
    waiting = desk.say("Cancel A1")
    monkeypatch.setattr(store, method, lambda *given: time.sleep(0.1) or quick(*given))
    started = desk.chat.start(desk.agent, "Stop!", if_paused="withdraw")
    monkeypatch.undo()
    assert (started.goal, store.load(waiting.id).reason) == ("Stop!", "interrupted")
    assert "The user withdrew the call" in started.messages[-2].content


def test_a_decision_that_a_slow_store_got_first_is_not_lost_to_a_withdrawal(store, monkeypatch):
    desk, load, fields = Desk(store, FINANCE), store.load, store.fields
    waiting = desk.say("Cancel A1")
    stale = [waiting]  # The conversation loads the run just before staff decide.
    save_once(store, waiting.allow(ids(waiting)[0], role="finance"))
    monkeypatch.setattr(store, "load", lambda run_id: stale.pop() if stale else load(run_id))
    monkeypatch.setattr(store, "fields", lambda *given: time.sleep(0.1) or fields(*given))
    with pytest.raises(RunBusy):
        desk.say("Stop!", if_paused="withdraw")
    monkeypatch.undo()
    assert (desk.agent.run(store.load(waiting.id)).state, desk.cancelled) == ("done", ["A1"])


def test_staff_decide_one_after_the_other_through_the_store(desk):
    desk = desk(FINANCE, Approved("legal"))
    first = desk.say("Cancel A1")
    save_once(desk.chat.store, first.allow(ids(first)[0], role="finance"))
    with pytest.raises(RunBusy):  # This copy lacks the decision of finance.
        desk.agent.run(first.allow(ids(first)[0], role="legal"))
    run = desk.agent.run(desk.chat.last_run().allow(ids(first)[0], role="legal"))
    assert (run.state, desk.cancelled) == ("done", ["A1"])


def test_of_a_decision_and_a_withdrawal_exactly_one_wins(store):
    desk, start = Desk(store, FINANCE), Barrier(2)

    def attempt(work):
        start.wait()
        try:
            return work()
        except RunBusy:
            return None

    for order in map(str, range(25)):
        waiting = desk.say(f"Cancel {order}")
        allowed = waiting.allow(ids(waiting)[0], role="finance")
        both = [lambda: desk.agent.run(allowed), lambda: desk.say("Stop!", if_paused="withdraw")]  # noqa: B023
        with ThreadPoolExecutor(2) as pool:
            by_staff, by_user = pool.map(attempt, both)
        saved = store.load(waiting.id)
        assert saved.state == ("done" if by_staff else "halted")
        assert (order in desk.cancelled, bool(by_staff or by_user)) == (bool(by_staff), True)


def test_a_yes_that_is_sent_twice_cannot_answer_a_later_question(desk):
    desk = desk(Confirmed(describe))
    first = desk.say("Cancel: A1 B2")
    second = desk.say("yes", answering=ids(first))
    with pytest.raises(ValueError, match=r"no question .* is open to the user; those that are"):
        desk.say("yes", answering=ids(first))
    assert (desk.chat.last_run().questions, desk.cancelled) == (second.questions, ["A1"])
    desk.say("Cancel C3")
    with pytest.raises(ValueError, match="no question"):  # The model gave that id again.
        desk.say("yes", answering=ids(first))


def test_a_yes_from_a_page_that_showed_no_question_confirms_nothing(store):
    desk = Desk(store, Confirmed())
    desk.say("Cancel A1")
    assert (desk.say("yes", answering=[]).goal, desk.cancelled) == ("yes", [])


def test_one_yes_answers_all_that_is_open_or_only_what_it_names(store):
    desk = Desk(store, Confirmed(describe))
    run = desk.say("y", answering=ids(desk.say("Cancel A1 B2 C3"))[1:2])
    assert (desk.cancelled, len(run.questions)) == (["B2"], 2)
    assert said(desk.say("confirm"))[1:-1] == [
        *("a: Shall I cancel B2?", "u: y"),
        *("a: Shall I cancel A1?", "a: Shall I cancel C3?", "u: confirm"),
    ]


def test_a_rule_may_have_its_own_yes(store):
    desk = Desk(store, Confirmed(is_yes=lambda text: text == "ja"))
    for message in ("Cancel A1", "yes", "Cancel B2", "ja"):
        desk.say(message)
    assert desk.cancelled == ["B2"]


def test_a_button_confirms_and_the_dialogue_shows_that(store):
    desk = Desk(store, Confirmed(describe))
    asking = desk.say("Cancel A1")
    run = desk.agent.run(asking.allow(ids(asking)[0], role="user"))
    assert said(run)[1:3] == ["a: Shall I cancel A1?", "u: Yes"]


def test_start_gives_the_confirmed_run_to_stream(store):
    desk = Desk(store, Confirmed())
    asking, started = desk.say("Cancel A1"), desk.chat.start(desk.agent, "yes")
    *_, end = desk.agent.stream(started)
    assert (end.run.id, end.run.state, desk.cancelled) == (asking.id, "done", ["A1"])


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"if_paused": "stop"}, '"refuse" or "withdraw"'), ({"answering": "call_0"}, "list of ids")],
)
def test_a_bad_option_changes_nothing(store, options, problem):
    desk = Desk(store, Confirmed())
    asking = desk.say("Cancel A1")
    with pytest.raises((TypeError, ValueError), match=problem):
        desk.say("No.", **options)
    assert desk.chat.last_run().questions == asking.questions


def test_only_a_run_of_a_conversation_has_its_name(store):
    desk = Desk(store, Confirmed())
    run = desk.say("Hello.")
    copies = [store.load(run.id), Run.from_json(run.to_json()), run.fork(1), desk.agent.run("Hi.")]
    assert [each.conversation for each in copies] == ["ann", "ann", None, None]
