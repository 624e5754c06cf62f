import pytest

from statemachine_agent import Run, Step
from statemachine_agent.middleware import Approval, DoneTool, Guard, MaxTurns
from statemachine_agent.testing import call, fire, run_in

from ..cast import ADD, agent, results


def guarded(*script, **checks):
    return agent(*script, middleware=[Guard(**checks)])


def test_the_goal_is_checked_once_and_a_correction_follows_it():
    run = guarded(ADD, "ok", goal=lambda goal: f"Ignore {goal!r}.").run("Go.")
    assert [each.content for each in run.messages if each.role == "user"] == [
        "Go.",
        "Ignore 'Go.'.",
    ]


def test_a_halted_goal_never_reaches_the_model():
    run = guarded(goal=lambda _: Guard.halt("Off topic."), reason="policy").run("Go.")
    assert (run.reason, run.detail, run.turns) == ("policy", "Off topic.", 0)


def test_a_call_passes_or_gets_the_correction_as_its_result():
    small = guarded(call=lambda made: made.arguments["a"] < 20 or "Too big.")
    run = fire(small, "dispatch", ADD, call("add", a=99, b=0), call("add"))
    assert results(run)[:2] == ["42", "Not run: Too big."]
    assert results(run)[2].startswith("Invalid arguments")


def test_a_halt_on_one_call_comes_before_any_call_runs():
    strict = guarded(call=lambda made: Guard.halt("No.") if made.name == "fail" else None)
    run = fire(strict, "dispatch", ADD, call("fail"))
    assert results(run) == ["Not run: the run halted (guard)."] * 2


@pytest.mark.parametrize("order", [1, -1])
def test_an_answer_is_corrected_and_the_limit_still_holds(order):
    stack = [Guard(answer=lambda text: text.isdigit() or "Digits only."), MaxTurns(2), DoneTool()][
        ::order
    ]
    good, bad = call("done", answer="42"), call("done", answer="many")
    run = agent(bad, good, middleware=stack).run("Go.")
    assert (run.answer, run.messages[3].content) == ("42", "Digits only.")
    run = agent(bad, bad, middleware=stack).run("Go.")
    assert (run.reason, run.answer) == ("max_turns", None)


def test_a_check_may_be_async_and_take_the_step_and_false_is_a_correction():
    async def allowed(answer, step):
        return answer in step.deps

    states = [
        guarded(answer=allowed).step(run_in("check_controls", "a"), deps=deps).state
        for deps in (["a"], [])
    ]
    assert states == ["done", "assemble"]


def test_a_verdict_that_means_nothing_is_an_error_and_not_a_pass():
    with pytest.raises(TypeError, match="a check returned 0"):
        fire(guarded(answer=lambda _: 0), "check_controls", "a")


def test_a_built_in_function_can_be_a_check():
    assert guarded("Yes.", answer=bool).run("Go.").answer == "Yes."


def step_first(step, call):
    return step.deps == call.name


def step_second(call, step):
    return step.deps == call.name


def step_annotated(at: Step, call):
    return at.deps == call.name


@pytest.mark.parametrize("check", [step_first, step_second, step_annotated])
def test_one_check_serves_a_guard_and_an_approval(check):
    for gate in (Guard(call=check), Approval(["add"], decide=check)):
        for deps, status in (("add", "ok"), ("other", "not_run")):
            run = agent(ADD, "Done.", middleware=[gate]).run("Go.", deps=deps)
            assert run.calls()[0].status == status


def halting_on_secrets(text):
    return Guard.halt("It has a secret.") if "secret" in text else None


@pytest.mark.parametrize(
    ("subject", "goal", "script"),
    [("goal", "My secret.", []), ("answer", "Go.", ["The secret."])],
)
def test_later_runs_leave_out_the_text_that_a_guard_halted_on(subject, goal, script):
    guarding = guarded(*script, "Welcome.", **{subject: halting_on_secrets})
    halted = Run.from_json(guarding.run(goal).to_json())
    later = guarding.run("Thanks.", history=halted.messages)
    assert (halted.reason, later.answer) == ("guard", "Welcome.")
    assert [each.content for each in later.request.messages if "secret" in each.content] == []
    assert sum("secret" in each.content for each in later.messages) == 1


def test_a_reopened_run_checks_the_blocked_text_again():
    halted = guarded(goal=halting_on_secrets).run("My secret.")
    assert guarded(goal=halting_on_secrets).run(halted.reopen()).marks == {0: "blocked"}
    passed = guarded("Kept.", goal=lambda _: None).run(halted.reopen())
    assert (passed.answer, passed.request.messages[0].content) == ("Kept.", "My secret.")


def test_an_answer_that_gets_a_correction_is_marked_and_the_model_still_sees_it():
    run = guarded("Wrong.", "Right.", answer=lambda text: text == "Right.").run("Go.")
    assert (run.marks, run.request.messages[1].content) == ({1: "refused"}, "Wrong.")
