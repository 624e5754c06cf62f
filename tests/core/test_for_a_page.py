"""What a chat page is given: the dialogue, events as data, progress, and text taken back."""

import json
import threading

import pytest

from statemachine_agent import (
    Context,
    TextDelta,
    TextDiscarded,
    ToolCallEnded,
    ToolProgress,
    tool,
)
from statemachine_agent.middleware import DoneTool, EventLog, Guard, MaxTurns
from statemachine_agent.policy import Policy, Require
from statemachine_agent.testing import call, reply

from ..cast import ADD, agent, hooked


def said(run):
    return [(each.role, each.content) for each in run.dialogue()]


def is_true(answer: str) -> bool:
    return "shipped" not in answer


@pytest.mark.parametrize("gate", [Guard(answer=is_true), Policy(Require("done", is_true))])
def test_a_refused_answer_is_taken_back_and_is_not_in_the_dialogue(gate):
    script, shown = [reply("Let me see.", ADD), "It has shipped.", "I cannot find it."], []
    for event in agent(*script, middleware=[MaxTurns(5), gate]).stream("Where is it?"):
        shown += [event.text] if isinstance(event, TextDelta) else []
        shown += ["<discard>"] if isinstance(event, TextDiscarded) else []
    assert shown == ["Let me see.", "It has shipped.", "<discard>", "I cannot find it."]
    assert said(event.run) == [
        ("user", "Where is it?"),
        ("assistant", "Let me see."),
        ("assistant", "I cannot find it."),
    ]
    assert not any(each.tool_calls for each in event.run.dialogue())


def test_an_answer_that_only_lacks_the_done_tool_is_not_taken_back():
    script = ["It is 42.", call("done", answer="42")]
    events = list(agent(*script, middleware=[MaxTurns(5), DoneTool()]).stream("Go."))
    assert not any(isinstance(each, TextDiscarded) for each in events)
    assert [text for _, text in said(events[-1].run)] == ["Go.", "It is 42.", "42"]


def test_the_answers_of_earlier_runs_are_in_the_dialogue_too():
    script = [call("done", answer="One."), reply("Two.", call("done", answer="Two."))]
    chatting = agent(*script, middleware=[MaxTurns(5), DoneTool()])
    run = chatting.run("And?", chatting.run("Go.").messages)
    assert [text for _, text in said(run)] == ["Go.", "One.", "And?", "Two."]


def test_an_answer_that_a_middleware_has_edited_stands_in_place_of_the_models():
    async def censor(step, call_next):
        return await call_next(step.using(run=step.run.propose("[redacted]")))

    stack = [MaxTurns(5), hooked(wrap=censor, on={"check_controls"})]
    assert said(agent("Secret.", middleware=stack).run("Go."))[1:] == [("assistant", "[redacted]")]


def test_to_dict_is_a_line_of_the_event_log(tmp_path):
    stack = [MaxTurns(5), EventLog(tmp_path / "log")]
    every = [each.to_dict() for each in agent(ADD, "42", middleware=stack).stream("Go.")]
    assert every == json.loads(json.dumps(every))
    logged = [
        json.loads(each) | {"time": 0} for each in (tmp_path / "log").read_text().splitlines()
    ]
    assert logged == [each | {"time": 0} for each in every if each["event"] != "TextDelta"]


@pytest.mark.parametrize("is_async", [False, True])
def test_progress_reaches_observers_while_the_tool_runs_and_not_after(is_async):
    heard, events, contexts = threading.Event(), [], []

    def work(context: Context) -> str:
        contexts.append(context)
        context.progress("1 of 2")
        assert is_async or heard.wait(60)
        context.progress("2 of 2")
        return "Done."

    async def work_async(context: Context) -> str:
        return work(context)

    def observe(event):
        events.append(event)
        if isinstance(event, ToolProgress):
            heard.set()
        if isinstance(event, ToolCallEnded):
            contexts[0].progress("late")

    tools = [tool(work_async if is_async else work, name="work")]
    agent(call("work"), "Ok.", tools=tools, middleware=[MaxTurns(5)]).run("Go.", on_event=observe)
    about = [each for each in events if isinstance(each, ToolProgress | ToolCallEnded)]
    assert [(each.call.name, getattr(each, "text", None)) for each in about] == [
        ("work", "1 of 2"),
        ("work", "2 of 2"),
        ("work", None),
    ]
