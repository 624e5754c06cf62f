import asyncio
from collections import Counter

import pytest

from statemachine_agent import Agent, check, middleware, tool
from statemachine_agent.core.engine import dispatch, judges
from statemachine_agent.middleware import Approval, Guard, MaxTurns
from statemachine_agent.policy import (
    APPROVED,
    USER,
    Fact,
    From,
    Phase,
    Phases,
    Policy,
    Require,
    prove,
)
from statemachine_agent.policy.enforce import knowledge
from statemachine_agent.policy.prover import admission, effects, search
from statemachine_agent.testing import ScriptedModel

from ..cast import hooked
from .random_stacks import built_in
from .shop import exposed, is_small, is_theirs, order, verified
from .trials import faults

CHAIN = [Require("get_order", verified), Require("refund", order)]


def test_a_rule_may_follow_from_a_chain_of_facts(shop):
    assert prove(shop.agent(CHAIN), Require("refund", verified))


def test_a_counterexample_is_a_shortest_run_and_reads_as_a_story(shop):
    lapses = Fact("verified", "find_user", until="fetch")
    proof = prove(shop.agent([Require("get_order", lapses), CHAIN[1]]), Require("refund", lapses))
    assert (bool(proof), proof.calls) == (False, ["find_user", "get_order", "fetch", "refund"])
    assert repr(proof) == (
        "A run may break Require(refund, verified): (1) find_user succeeds. (2) get_order succeeds."
        " (3) fetch succeeds. (4) refund runs, and this may not hold: verified."
    )


def test_a_fact_for_one_key_proves_nothing_of_another(shop):
    any_order = Fact("any_order", "get_order")
    assert prove(shop.agent([CHAIN[1]]), Require("refund", any_order))
    proof = prove(shop.agent([Require("refund", any_order)]), Require("refund", order))
    assert (proof.calls, "for another order_id" in repr(proof)) == (["get_order", "refund"], True)


def test_a_call_that_is_still_running_counts(shop):
    """Each outcome of `fetch` leaves the fact true, and it is unknown while that runs."""
    lapsing = Fact("fresh", ["fetch", "find_user"], until="fetch", even_if_failed=True)
    proof = prove(shop.agent([Require("send", verified)]), Require("send", lapsing))
    assert "(2) fetch starts, and goes on running." in repr(proof)
    assert prove(
        shop.agent([Require("send", verified, ~exposed | exposed)]), Require("send", lapsing)
    )


def test_a_function_is_never_called_and_is_the_same_wherever_it_is_asked(shop):
    def never(euros: int) -> bool:
        raise SystemExit

    agent = shop.agent([Require("refund", never, verified, order, is_theirs)])
    assert prove(agent, Require("refund", APPROVED | never))
    assert prove(agent, Require("refund", verified, order, is_theirs))
    assert not prove(agent, Require("refund", is_small))


def test_a_value_from_some_sources_is_from_more(shop):
    agent = shop.agent([Require("send", From("to", USER, "fetch"))])
    assert prove(agent, Require("send", From("to", USER, "fetch", "find_user")))
    assert not prove(agent, Require("send", From("to", USER)))


async def passing_on(step, call, call_next):
    return await call_next(step, call)


@pytest.mark.parametrize(
    ("stack", "is_proved"),
    [
        ([Approval(["refund"])], True),
        ([Approval(["send"])], False),
        ([Approval(["refund"], when=bool)], False),
        ([Approval(["refund"], decide=bool)], False),
        ([hooked(wrap_tool=passing_on), Approval(["refund"])], False),
        ([Guard(call=lambda _: False)], False),
    ],
)
def test_what_proves_approval(shop, stack, is_proved):
    assert bool(prove(shop.agent([], before=stack), Require("refund", APPROVED))) is is_proved


def test_a_sub_agent_is_not_held_by_its_callers_phases(shop):
    act = Phase("act", ["send"])
    stack = [Phases(Phase("look", ["find_user"], to="act"), act)]
    assert prove(shop.agent([], before=stack), Require("send", act))
    stack = [Phases(Phase("look", ["helper"], to="act"), act)]
    helper = shop.agent([]).as_tool("helper", "Helps.")
    proof = prove(shop.agent([], before=stack, tools=[helper]), Require("send", act))
    assert proof.calls == ["helper", "send"]


def test_a_search_that_is_too_large_gives_up_and_is_no_finding(shop, monkeypatch):
    monkeypatch.setattr(search, "MOST_STATES", 1)
    lapses = Fact("verified", "find_user", until="fetch")
    agent = shop.agent([Require("get_order", lapses), CHAIN[1], Require("done", lapses)])
    proof = prove(agent, Require("refund", lapses))
    assert (bool(proof), proof.calls, "gave up" in repr(proof)) == (False, [], True)
    assert (check(agent).findings, "too large" in check(agent).notes[-1]) == ((), True)


def test_check_lists_each_tool_with_what_governs_it(shop):
    said = repr(check(shop.agent(CHAIN, before=[Approval(["send"])])))
    assert "tool refund: order (this order_id)" in said
    assert "tool send: a person approves" in said
    assert said != repr(check(shop.agent([])))


def test_check_finds_what_can_never_be_reached(shop):
    stack = [
        Phases(Phase("a", ["find_user", "get_order", "refund", "fetch"]), Phase("b", ["send"]))
    ]
    findings = check(shop.agent([Require("find_user", verified)], before=stack)).findings
    assert [each.partition(":")[0] for each in findings] == [
        "unreachable tool find_user",
        "unreachable tool send",
        "unreachable phase b",
    ]


def test_check_finds_a_state_from_which_a_run_cannot_finish(shop):
    assert check(shop.agent([Require("done", verified)]))
    [finding] = check(shop.agent([Require("done", ~exposed)])).findings
    assert finding == "dead end: a run can no longer finish once fetch succeeds"


def test_a_long_chain_is_searched_without_trying_every_order():
    tools = [tool(lambda: None, name=f"t{number}") for number in range(21)]
    facts = [Fact(f"f{number}", f"t{number}") for number in range(20)]
    agent = Agent(
        ScriptedModel([]), tools, middleware=[MaxTurns(9), Policy(Require("t20", *facts))]
    )
    assert len(prove(agent, Require("t20", APPROVED)).calls) == 21


def test_pytest_shows_the_whole_story(pytester):
    pytester.makepyfile(
        """
        from statemachine_agent import Agent, tool
        from statemachine_agent.policy import *
        from statemachine_agent.testing import ScriptedModel

        def test_it():
            tools = [tool(lambda: None, name=f"step_number_{n}") for n in range(12)]
            rules = [Require(b, Fact(a.name, a)) for a, b in zip(tools, tools[1:])]
            agent = Agent(ScriptedModel([]), tools, middleware=[Policy(*rules)])
            assert prove(agent, Require(tools[-1], APPROVED))
        """
    )
    lines = [f"E*({n + 1}) step_number_{n} succeeds." for n in range(11)]
    pytester.runpytest_inprocess().stdout.fnmatch_lines(lines)


def faults_of(seeds):
    """A seed fixes the agent. Its runs can vary, since a rule's functions run on real threads."""
    return (fault for seed in seeds for fault in asyncio.run(faults(seed, Counter())))


def test_no_run_of_a_random_agent_breaks_a_rule_that_it_has_or_that_was_proved():
    assert list(faults_of([*range(15), 86, 125, 181, 391, 542, 636, 717, 928, 2441])) == []


BREAKS = {
    "the engine runs clashing calls together": [
        (dispatch, "waves", lambda touches: [list(range(len(touches)))]),
        (judges.Ticket, "_clashing", lambda ticket: iter(())),
    ],
    "the engine forgets a call that was cut short": [
        (knowledge, "after_ending", lambda was, status: False if status == "ok" else was)
    ],
    "the prover forgets that a fact can end": [(effects, "after_ending", lambda was, status: was)],
    "the prover takes every function to be one": [(admission, "_implies", lambda *_: True)],
}


@pytest.mark.parametrize("name", BREAKS)
def test_the_property_fails_when(name, monkeypatch):
    for each in BREAKS[name]:
        monkeypatch.setattr(*each)
    wanted = "a run broke" if name.startswith("the engine") else "which was proved"
    likely = [169, 185, 196] if "a fact can end" in name else [74, 76]  # These only save time.
    assert any(wanted in fault for fault in faults_of([*likely, *range(57, 400)]))


def test_the_random_agents_draw_on_every_built_in_middleware():
    classes = {name for name in middleware.__all__ if isinstance(getattr(middleware, name), type)}
    assert set(built_in(None, None)) == classes
