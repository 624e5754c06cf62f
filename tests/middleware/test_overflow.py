"""A window or a summary recovers from a request that is too large."""

from itertools import pairwise

import pytest

from statemachine_agent import Agent, ModelError
from statemachine_agent.middleware import Fallback, HistoryWindow, MaxTurns, Summarize
from statemachine_agent.stores import Conversation
from statemachine_agent.testing import FunctionModel, call, replay, reply

from .test_windows import counting, shown

READ = call("read")


def read() -> str:
    return "word " * 2000


def small_model(*replies, characters=25_000):
    """It refuses a request of more characters, and writes summaries too."""
    script, overflows = list(replies), []

    def respond(request):
        if sum(len(each.content) for each in request.messages) > characters:
            overflows.append(request)
            return ModelError("prompt is too long", overflow=True)
        return (script.pop(0) if script else "Done.") if request.tools else "A summary."

    return FunctionModel(respond), overflows


@pytest.mark.parametrize(
    "window", [Summarize(20), HistoryWindow(20), HistoryWindow(20, down_to=10)], ids=repr
)
@pytest.mark.parametrize("replies", [[READ] * 7, [reply(*[READ] * 7)]], ids=["turns", "one reply"])
def test_a_conversation_recovers_and_remembers_what_fits(tmp_path, window, replies):
    model, overflows = small_model(*replies)
    agent, talk = (
        Agent(model, [read], middleware=[MaxTurns(20), window]),
        Conversation(tmp_path / "db", "a"),
    )
    first = talk.run(agent, "The goal.")
    assert (first.answer, shown(model.requests[-1])[0]) == ("Done.", "The goal.")
    assert all(len(each.result.content) == 10_000 for each in first.calls())
    assert [talk.run(agent, "More.").answer for _ in range(2)] == ["Done."] * 2
    overflows.clear()
    assert (talk.run(agent, "More.").answer, overflows) == ("Done.", [])


def test_a_result_that_was_cut_says_so_and_the_run_replays():
    model, _ = small_model(reply(*[READ] * 7))
    agent = Agent(model, [read], middleware=[HistoryWindow(20), Fallback(model)])
    run = agent.run("The goal.")
    assert "characters were cut" in shown(model.requests[-1])[-1]
    assert replay(agent, run)


def test_a_goal_that_cannot_fit_is_an_error():
    run = Agent(small_model()[0], [read], middleware=[Summarize(20)]).run("word " * 9000)
    assert (run.reason, "too long" in run.detail) == ("model_error", True)


def test_an_empty_summary_is_tried_again_with_more_room():
    writer = FunctionModel(lambda r: "A summary." if r.max_tokens > 4000 else reply(stop="length"))
    _, requests = counting(Summarize(8, model=writer), turns=7)
    assert [each.max_tokens for each in writer.requests] == [500, 2000, 8000]
    assert shown(requests[-1])[1].endswith("A summary.")


def test_until_a_summary_comes_the_messages_stay():
    _, requests = counting(Summarize(4, model=FunctionModel(lambda _: "")))
    assert shown(requests[-1])[2:] == [str(number) for number in range(1, 12)]


def test_with_down_to_most_requests_extend_the_one_before():
    _, requests = counting(HistoryWindow(20, down_to=10), turns=51)
    full = pairwise(requests[10:])
    assert sum(later.messages.starts_with(before.messages) for before, later in full) == 34
    assert {len(each.messages) - 1 for each in requests[10:]} == set(range(10, 21, 2))
    with pytest.raises(ValueError, match="down_to is 30"):
        HistoryWindow(20, down_to=30)


@pytest.mark.parametrize("window", [Summarize(20), HistoryWindow(20)], ids=repr)
def test_a_message_that_was_too_large_does_not_spoil_the_next(tmp_path, window):
    agent, talk = (
        Agent(small_model()[0], [read], middleware=[window]),
        Conversation(tmp_path / "db", "a"),
    )
    states = [talk.run(agent, each).state for each in ("Hi.", "word " * 9000, "One.", "Two.")]
    assert states == ["done", "halted", "done", "done"]
