"""ToolCallLimit, ToolOutputLimit and StopRepeating."""

import itertools

import pytest

from statemachine_agent import Agent, Run, ToolCallEnded
from statemachine_agent.middleware import (
    Approval,
    DoneTool,
    MaxTurns,
    StopRepeating,
    ToolCallLimit,
    ToolOutputLimit,
)
from statemachine_agent.testing import FunctionModel, call, fire, reply, run_in

from ..cast import ADD, add, agent, errors, results, roles
from ..wrappers import hedging, with_new_id, with_one_id


def test_a_cap_of_two_runs_two_of_three_calls_and_answers_all():
    run = fire(agent(middleware=[ToolCallLimit(2)]), "dispatch", ADD, ADD, ADD)
    assert results(run) == ["42", "42", "Not run: all 2 tool calls are used. Finish without more."]


@pytest.mark.parametrize("quota", [1, {"add": 1}])
def test_a_quota_on_one_tool_leaves_the_others_alone(quota):
    run = fire(
        agent(middleware=[ToolCallLimit(2, per_tool=quota)]), "dispatch", ADD, ADD, call("fail")
    )
    assert results(run) == [
        "42",
        "Not run: add has reached its limit of 1 for this task.",
        "RuntimeError: it broke",
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_a_refused_call_uses_no_quota(order):
    stack = [ToolCallLimit(1), Approval(["fail"], decide=lambda _: False)][::order]
    script = [call("fail"), reply(call("nope"), call("add"), ADD), ADD, "ok"]
    assert errors(agent(*script, middleware=stack).run("Go.")) == [True, True, True, False, True]


def test_the_count_survives_a_save_is_not_doubled_by_a_second_limit_and_spares_done():
    limited = agent(
        ADD,
        ADD,
        ADD,
        call("done", answer="ok"),
        middleware=[ToolCallLimit(2), ToolCallLimit(per_tool=9), DoneTool()],
    )
    run = limited.start("Go.")
    while not run.finished:
        run = Run.from_json(limited.step(run).to_json())
    assert (errors(run), run.answer) == ([False, False, True, False], "ok")


def test_a_long_result_or_error_keeps_its_head_and_tail_and_says_what_was_cut():
    def shout(times: int, fail: bool = False) -> str:
        text = "A" * times + "Z" * times
        if fail:
            raise ValueError(text)
        return text

    events, limited = [], agent(tools=[shout], middleware=[ToolOutputLimit(100)])
    calls = [call("shout", times=50), call("shout", times=500), call("shout", times=500, fail=True)]
    short, long, error = results(limited.step(run_in("dispatch", *calls), on_event=events.append))
    assert short == "A" * 50 + "Z" * 50
    assert long == "A" * 31 + "\n[938 of 1,000 characters were cut]\n" + "Z" * 31
    assert (len(error) <= 100, error[:13]) == (True, "ValueError: A")
    assert [type(e.error) for e in events if isinstance(e, ToolCallEnded) and e.error] == [
        ValueError
    ]


def cycling(*replies, tools=(add,)):
    script = itertools.cycle(replies)
    stack = [StopRepeating(), MaxTurns(20)]
    return Agent(FunctionModel(lambda _: next(script)), tools, middleware=stack).run("Go.")


def test_one_call_five_times_is_warned_once_and_then_halted_whatever_the_order_of_its_keys():
    run = cycling(call("add", a=1, b=2), call("add", b=2, a=1))
    assert (run.reason, run.turns, roles(run).count("user")) == ("repeating", 5, 2)
    assert "You are repeating" in run.messages[7].content


@pytest.mark.parametrize(
    ("length", "reason", "turns"),
    [(2, "repeating", 10), (3, "repeating", 15), (4, "max_turns", 20)],
)
def test_a_short_cycle_counts(length, reason, turns):
    run = cycling(*(call("add", a=n, b=0) for n in range(length)))
    assert (run.reason, run.turns) == (reason, turns)


def test_polling_whose_result_changes_is_allowed():
    ticks = itertools.count()

    def poll() -> int:
        return next(ticks)

    run = cycling(call("poll"), tools=[poll])
    assert (run.reason, roles(run).count("user")) == ("max_turns", 1)


def test_equal_calls_in_one_reply_are_allowed():
    run = cycling(reply(*[ADD] * 6), "42")
    assert (run.state, roles(run).count("user")) == ("done", 1)


@pytest.mark.parametrize("order", [1, -1])
def test_a_denied_call_leaves_its_quota_to_the_next_one_in_the_reply(order):
    stack = [ToolCallLimit(1), Approval(["fail"], decide=lambda _: False)][::order]
    run = fire(agent(middleware=stack), "dispatch", call("fail"), ADD, ADD)
    assert errors(run) == [True, False, True]


@pytest.mark.parametrize("wrapper", [with_new_id, with_one_id], ids=str)
@pytest.mark.parametrize("order", [1, -1], ids=["limit outside", "limit inside"])
@pytest.mark.parametrize("script", [[ADD] * 4, [reply(*[ADD] * 4)]], ids=["in turn", "together"])
def test_a_call_is_counted_whatever_id_a_middleware_gives_it(wrapper, order, script):
    run = agent(*script, "Done.", middleware=[ToolCallLimit(1), wrapper][::order]).run("Go.")
    assert [each.status for each in run.calls()] == ["ok", *["not_run"] * 3]


def test_attempts_that_a_middleware_makes_at_once_are_one_call():
    run = agent(reply(ADD, ADD), "Done.", middleware=[hedging, ToolCallLimit(1)]).run("Go.")
    assert [len(each.attempts) for each in run.calls()] == [2, 0]
