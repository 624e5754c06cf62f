import pytest

from statemachine_agent.middleware import Approval, Timeout
from statemachine_agent.testing import call, fire

from ..cast import ADD, agent, errors, hang, results


def gated(ask):
    return agent(middleware=[Approval(["add"], decide=ask)])


@pytest.mark.parametrize(
    ("verdict", "result"),
    [
        (True, "42"),
        (False, "Not run: permission was denied."),
        (None, "Not run: permission was denied."),
        ("Too big.", "Not run: permission was denied. Too big."),
    ],
)
def test_only_true_allows_a_call(verdict, result):
    async def ask(made):
        return verdict

    for callback in (ask, lambda made: verdict):
        assert results(fire(gated(callback), "dispatch", ADD)) == [result]


def test_every_question_comes_before_any_call_runs_and_only_named_tools_are_asked_about():
    log = []

    def note(text: str) -> None:
        log.append(text)

    def free() -> None:
        log.append("free")

    def ask(made):
        log.append(f"ask {made.arguments['text']}")
        return made.arguments["text"] == "b"

    careful = agent(
        tools=[note, free], middleware=[Approval(["note"], decide=ask)], max_concurrent_calls=1
    )
    fire(careful, "dispatch", call("free"), call("note", text="a"), call("note", text="b"))
    assert log == ["ask a", "ask b", "free", "b"]


def test_nobody_is_asked_about_an_invalid_call():
    asked = []
    assert (errors(fire(gated(asked.append), "dispatch", call("add", a="x"))), asked) == (
        [True],
        [],
    )


def test_a_question_that_nobody_answers_ends_at_the_deadline():
    waiting = agent(middleware=[Approval(["add"], decide=lambda made: hang()), Timeout(0.05)])
    run = fire(waiting, "dispatch", ADD)
    assert (run.reason, results(run)) == ("timeout", ["Not run: the run halted (timeout)."])


def test_a_misspelled_tool_is_an_error_since_it_would_guard_nothing():
    with pytest.raises(ValueError, match="Approval: no tool is named 'ad'; did you mean 'add'"):
        agent(middleware=[Approval(["ad"], decide=print)])


@pytest.mark.parametrize("verdict", [{"ok": False}, 1, None, "yes"])
def test_only_true_from_decide_allows_a_call(verdict):
    run = agent(ADD, "Done.", middleware=[Approval(["add"], decide=lambda _: verdict)]).run("Go.")
    assert [(each.status, each.decision.verdict) for each in run.calls()] == [("not_run", "denied")]
