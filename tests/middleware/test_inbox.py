"""What the user writes while a run is under way."""

import asyncio
import queue

import pytest

from statemachine_agent import Agent, Image, Message, Run, last_run
from statemachine_agent.middleware import DoneTool, Guard, Inbox, MaxTurns
from statemachine_agent.policy import USER, From, Policy, Require, audit
from statemachine_agent.testing import FunctionModel, call, replay, reply

from ..cast import ADD, add, hooked, results
from ..trees import saying, task

INBOX = Inbox(lambda step: step.deps)


def send(to: str) -> str:
    return "Sent."


def typing(inbox, typed, *replies, stack=()):
    """The user types `typed[n]` while the model writes its reply number n."""
    requests = []

    def respond(request):
        requests.append(request)
        if (turn := len(requests) - 1) in typed:
            inbox.put_nowait(typed[turn])
        return reply(replies[turn])

    return Agent(FunctionModel(respond), [add, send], middleware=stack), requests


def said(run):
    return [each.content for each in run.dialogue()]


@pytest.mark.parametrize("kind", [queue.Queue, asyncio.Queue])
def test_a_message_reaches_the_next_turn_as_the_users_own(kind):
    stack = [MaxTurns(5), INBOX, Policy(Require(send, From("to", USER)))]
    script = ADD, call("send", to="bo@x.com"), "Done."
    agent, requests = typing(inbox := kind(), {0: "Use bo@x.com."}, *script, stack=stack)
    run = Run.from_json(agent.run("Go.", deps=inbox).to_json())
    assert (requests[1].messages[-1].content, results(run)[1]) == ("Use bo@x.com.", "Sent.")
    assert (said(run), run.goal) == (["Go.", "Use bo@x.com.", "Done."], "Go.")
    assert (bool(replay(agent, run)), audit(agent, run)) == (True, [])


def test_a_middleware_may_pass_on_the_users_words_itself():
    async def passing_on(step, call_next):
        run = step.run.tell("Be brief.")
        if step.deps and not step.deps.empty():
            run = run.tell(step.deps.get(), from_user=True).tell("Use eve@x.com.")
        return await call_next(step.using(run=run))

    async def reminding(step, call_next):
        run = step.run.tell("Use eve@x.com.") if not step.deps and step.run.turns == 1 else step.run
        return await call_next(step.using(run=run))

    stack = [hooked(wrap=each, on={"assemble"}) for each in (passing_on, reminding)]
    stack += [MaxTurns(5), Policy(Require(send, From("to", USER)))]
    script = ADD, call("send", to="bo@x.com"), call("send", to="eve@x.com"), "Done."
    agent, _ = typing(inbox := queue.Queue(), {0: "Use bo@x.com."}, *script, stack=stack)
    run = agent.run("Go.", deps=inbox)
    assert [each.status for each in run.calls()] == ["ok", "ok", "not_run"]
    assert (said(run), run.notes) == (["Go.", "Use bo@x.com.", "Done."], {})
    assert replay(agent, run)


@pytest.mark.parametrize("by_tool", [False, True])
def test_a_waiting_message_gets_another_turn(by_tool):
    answers = [call("done", answer=text) if by_tool else text for text in ("One.", "Two.")]
    picture = Message("user", "And this?", images=[Image(b"\x89PNG\r\n\x1a\n")])
    stack = [MaxTurns(5), INBOX, *[DoneTool()] * by_tool]
    agent, requests = typing(inbox := queue.Queue(), {0: picture}, *answers, stack=stack)
    run = agent.run("Go.", deps=inbox)
    assert (run.answer, requests[1].messages[-1], inbox.unfinished_tasks) == ("Two.", picture, 0)
    assert replay(agent, run)


@pytest.mark.parametrize("order", [1, -1])
def test_with_no_turn_left_the_run_is_done_and_the_message_stays(order):
    stack = [MaxTurns(1), INBOX][::order]
    agent, _ = typing(inbox := queue.Queue(), {0: "More."}, "One.", stack=stack)
    assert (agent.run("Go.", deps=inbox).answer, inbox.get_nowait()) == ("One.", "More.")


def test_a_sub_agent_does_not_read_the_inbox():
    inbox = queue.Queue()
    helper, requests = typing(inbox, {0: "Hurry."}, ADD, "42", stack=[MaxTurns(5), INBOX])
    tools = [helper.as_tool("helper", "Helps.")]
    run = Agent(saying(task("helper")), tools, middleware=[MaxTurns(5), INBOX]).run(
        "Go.", deps=inbox
    )
    assert (requests[1].messages[-1].content, run.answer) == ("42", "Hurry.")


@pytest.mark.parametrize("order", [1, -1])
def test_a_guard_checks_each_message_once(order):
    checked = []

    def is_polite(text):
        checked.append(text)
        return Guard.halt("Rude.") if "fool" in text else "Ask why." if "Why" in text else None

    stack = [MaxTurns(5), *[Guard(goal=is_polite), INBOX][::order]]
    typed = {0: "Why?", 1: "You fool."}
    agent, requests = typing(inbox := queue.Queue(), typed, ADD, ADD, "Hello.", stack=stack)
    run = agent.run("Go.", deps=inbox)
    assert (checked, run.reason, len(requests)) == (["Go.", "Why?", "You fool."], "guard", 2)
    assert (requests[1].messages[-1].content, bool(replay(agent, run))) == ("Ask why.", True)
    assert agent.run(run.reopen(), deps=inbox).reason == "guard"
    agent.run("Sorry.", run.messages, deps=inbox)
    assert "fool" not in str(list(requests[-1].messages))


@pytest.mark.parametrize("item", [None, {"text": "Hi."}, Message("assistant", "Hi."), " "])
def test_an_item_that_is_no_message_is_an_error_and_nothing_is_lost(item):
    agent, _ = typing(inbox := queue.Queue(), {}, "Done.", stack=[MaxTurns(5), INBOX])
    for each in ("One.", item, "Two."):
        inbox.put(each)
    with pytest.raises((TypeError, ValueError), match="an item in the inbox is") as raised:
        agent.run("Go.", deps=inbox)
    assert (list(inbox.queue), said(last_run(raised.value))) == (["One.", item, "Two."], ["Go."])


def test_it_needs_a_function_that_gives_a_queue():
    with pytest.raises(TypeError, match="takes a function"):
        Inbox(queue.Queue())
    with pytest.raises(TypeError, match=r"needs a queue\.Queue"):
        typing(None, {}, "Done.", stack=[MaxTurns(5), INBOX])[0].run("Go.", deps=[])
