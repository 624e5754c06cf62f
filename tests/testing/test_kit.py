import pytest

from statemachine_agent import Message, Middleware, ModelError, Run
from statemachine_agent import middleware as m
from statemachine_agent.testing import (
    ScriptedModel,
    assert_path,
    call,
    check_contract,
    fire,
    fire_alone,
    raise_tool_errors,
    run_in,
)
from statemachine_agent.testing.rules import _unpaired

from ..cast import ADD, add, agent, errors, hooked, results

STATES = ["assemble", "call_model", "dispatch", "check_controls", "paused", "done", "halted"]


@pytest.mark.parametrize("said", [[], ["Text."], ["Text.", ADD, ADD]])
@pytest.mark.parametrize("state", STATES)
def test_a_run_in_any_state_is_valid_and_can_go_on(state, said):
    finisher = agent("The end.")
    run = run_in(state, *said, agent=finisher, turns=3, tokens=70)
    assert (run.state, run.turns, run.usage.total_tokens, Run.from_json(run.to_json())) == (
        state,
        3,
        70,
        run,
    )
    ended = run if run.finished else finisher.run(run)
    assert (ended.finished, _unpaired(ended.messages)) == (True, None)


def test_a_misspelled_state_or_field_is_named():
    with pytest.raises(ValueError, match="did you mean 'dispatch'"):
        run_in("dispach")
    with pytest.raises(TypeError, match="no field 'turn'"):
        run_in("dispatch", turn=3)


def test_a_middleware_alone_meets_stand_in_tools_and_a_stand_in_model():
    run = fire_alone(
        m.Approval(["pay"], decide=lambda made: made.arguments["cents"] < 5),
        "dispatch",
        call("pay", cents=1),
        call("pay", cents=9),
    )
    assert (results(run)[0], errors(run)) == ("ok", [False, True])
    model = ScriptedModel([ModelError("busy", True), "Hi."])
    assert fire_alone(m.Retry(backoff=0), "call_model", model=model).messages[-1].content == "Hi."


def test_the_inner_work_can_be_replaced_and_may_halt_for_any_reason():
    handed = []

    def inner(step):
        handed.append(step.run.open_calls)
        return step.run.tell("Kept.").halt("anything")

    run = fire_alone(m.Guard(call=lambda _: "No."), "dispatch", ADD, inner=inner)
    assert (handed, run.reason, run.feedback) == ([[]], "anything", ("Kept.",))


def test_a_fake_clock_tests_a_minute_at_once(fake_clock):
    run = fire_alone(
        m.Timeout(60), "assemble", inner=lambda step: step.sleep(3600), clock=fake_clock
    )
    assert (run.reason, run.elapsed) == ("timeout", 60)


def test_a_tool_s_exception_can_fail_the_test_but_a_model_s_mistake_does_not():
    with pytest.raises(RuntimeError, match="it broke") as caught:
        fire(agent(), "dispatch", call("fail"), on_event=raise_tool_errors)
    assert caught.traceback[-1].name == "fail"
    assert errors(
        fire(agent(), "dispatch", call("add"), call("nope"), on_event=raise_tool_errors)
    ) == [True, True]


@pytest.mark.parametrize(
    ("expected", "problem"),
    [
        (
            ["assemble", "dispatch", ...],
            "after 1 states, 'call_model' came where 'dispatch' was expected",
        ),
        ([..., "done"], "'done' never came"),
        (["assemble", "call_model"], "'halted' came where the end was expected"),
    ],
)
def test_a_wrong_path_says_where_and_why(expected, problem):
    run = agent(ModelError("down")).run("Go.")
    assert_path(run, "assemble", ..., "halted")
    with pytest.raises(
        AssertionError, match=f"(?s){problem}.*taken: +assemble -> call_model -> halted.*down"
    ):
        assert_path(run, *expected)


@pytest.mark.parametrize(
    ("sound", "options"),
    [
        (m.StopRepeating(), {}),
        (m.Summarize(4), {}),
        (m.DoneTool(), {}),
        (m.Approval(["add"], decide=bool), {"tools": [add]}),
    ],
    ids=["StopRepeating", "Summarize", "DoneTool", "Approval"],
)
def test_a_sound_middleware_keeps_the_contract(sound, options):
    assert check_contract(sound, runs=30, **options) is None


async def last_two(step, request, call_next):
    return await call_next(step, request.replace(messages=request.messages[-2:]))


async def rebuild(step, request, call_next):
    plain = [Message(x.role, x.content, x.tool_calls, x.tool_call_id) for x in request.messages]
    return await call_next(step, request.replace(messages=plain))


async def mend_stop(step, request, call_next):
    return (await call_next(step, request)).replace(stop="end")


async def twice(step, made, call_next):
    await call_next(step, made)
    return await call_next(step, made)


async def assume_a_reply(step, call_next):
    run = await call_next(step)
    return run.with_note("length", len(run.reply.text))


async def undeclared(step, call_next):
    return step.run.halt("surprise")


class Counting(Middleware):
    seen = 0

    async def observe(self, event):
        self.seen += 1


@pytest.mark.parametrize(
    ("faulty", "rule"),
    [
        (hooked(wrap_model=last_two), "rule 2.*in a request"),
        (hooked(wrap_tool=twice), "rule 2.*ran 2 times"),
        (hooked(wrap_model=mend_stop), "rule 3"),
        (hooked(wrap_model=rebuild), "rule 7"),
        (hooked(wrap=assume_a_reply, on={"call_model"}), "rule 1.*AttributeError"),
        (hooked(wrap=undeclared), "contract of hooks.*does not declare"),
        (Counting(), r"run\.notes: self\.seen changed"),
    ],
    ids=range(7),
)
def test_the_contract_check_names_the_rule_that_is_broken(faulty, rule):
    with pytest.raises(AssertionError, match=f"(?s){rule}.*to repeat this run: seed="):
        check_contract(faulty)


SUITE = """
from statemachine_agent import Agent
from statemachine_agent.middleware import MaxTurns
from statemachine_agent.testing import ScriptedModel, call

def test_an_answer():
    assert Agent(ScriptedModel(["Hi."]), middleware=[MaxTurns(9)]).run("Go.").state == "done"

def test_the_limit(fake_clock):
    assert Agent(ScriptedModel([call("x")]), middleware=[MaxTurns(1)]).run("Go.").reason
"""


def test_transition_coverage_lists_and_draws_what_a_suite_never_took(pytester):
    pytester.makepyfile(SUITE)
    assert "transition coverage" not in pytester.runpytest_inprocess().stdout.str()
    ran = pytester.runpytest_subprocess("--transition-diagrams=drawn")
    ran.assert_outcomes(passed=2)
    ran.stdout.fnmatch_lines(
        ["machine 1 (MaxTurns): 5 of 11 taken", "  never: check_controls -> assemble"]
    )
    assert "never: dispatch -> halted (refusal)" in ran.stdout.str()
    assert "never: check_controls -> halted" not in ran.stdout.str()
    assert "\u25ba refusal" in (pytester.path / "drawn/machine-1.svg").read_text()


def test_the_contract_decides_pending_calls_and_reports_a_run_that_never_ends():
    async def always_pause(step, call_next):
        return step.run.pause()

    check_contract(m.Approval(["work"]), runs=30)
    with pytest.raises(AssertionError, match="a run can end"):
        check_contract(m.wrap(always_pause, pauses=True), runs=5)


def test_the_contract_s_random_stacks_are_left_out_of_transition_coverage(pytester):
    pytester.makepyfile(
        """
        from statemachine_agent.middleware import Retry
        from statemachine_agent.testing import check_contract
        def test(): check_contract(Retry(), runs=3)
        """
    )
    ended = pytester.runpytest_subprocess("--transition-coverage")
    ended.stdout.fnmatch_lines(["no agent took a step*", "*1 passed*"])


def test_the_contract_reaches_code_for_one_tool_if_it_is_given_a_call_to_it():
    class CountsMails(Middleware):
        sent = 0

        async def wrap_tool(self, step, made, call_next):
            if made.name == "send_mail":
                self.sent += 1
            return await call_next(step, made)

    mail = call("send_mail", to="ann")
    check_contract(CountsMails(), runs=10)
    check_contract(m.ToolCallLimit(per_tool={"send_mail": 1}), runs=30, calls=[mail])
    with pytest.raises(AssertionError, match=r"self\.sent changed"):
        check_contract(CountsMails(), runs=10, calls=[mail])


def test_a_test_of_one_middleware_alone_does_not_lower_the_total(pytester):
    alone = """
from statemachine_agent.testing import fire_alone
def test_alone(): fire_alone(MaxTurns(1), "assemble"), fire_alone(Retry(), "assemble")
"""
    pytester.makepyfile(f"from statemachine_agent.middleware import Retry{SUITE}{alone}")
    said = pytester.runpytest_inprocess("--transition-coverage").stdout
    said.fnmatch_lines(["machine 3 (Retry alone): 1 of *, not in the total", "total 45.4%"])
