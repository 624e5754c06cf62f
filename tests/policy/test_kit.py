"""Replay and coverage of agents with rules and phases."""

import asyncio

import pytest

from statemachine_agent import Agent, Context, ToolError
from statemachine_agent.middleware import MaxTurns, Timeout
from statemachine_agent.policy import APPROVED, Fact, Phase, Phases, Policy, Require
from statemachine_agent.testing import FakeClock, ScriptedModel, call, replay

from ..cast import hooked
from ..pages import ROOT
from ..trees import boss, clerk, task
from .random_agents import World
from .shop import FETCH, FIND, SEND, Shop, exposed, is_small, refund, verified


@pytest.mark.parametrize("seed", range(0, 60, 3))
def test_a_run_of_a_plain_random_agent_replays(seed):
    """The others have middleware that throw dice. `trials` compares their verdicts alone."""
    with World(seed) as world:
        assert world.is_plain
        for run in asyncio.run(world.play(crashes=False)):
            assert replay(world.agent, run)


@pytest.mark.parametrize(
    ("then", "now", "words"),
    [
        ([], [Require("send", verified)], "send is refused by Require(send, verified)"),
        ([Require("send", verified)], [], "send would run, and in the saved run it was refused"),
        ([], [Require("send", APPROVED)], "send waits for approval"),
        ([Require("send", APPROVED)], [], "send would run unasked"),
        ([Require("send", verified)], [Require("send", APPROVED)], "send would wait for approval"),
    ],
)
@pytest.mark.parametrize("last", [SEND, task("helper")], ids=["own", "in a sub-agent"])
def test_a_replay_finds_the_call_that_a_changed_policy_decides_otherwise(
    shop, then, now, words, last
):
    tools = [shop.agent([], SEND).as_tool("helper", "Helps.", pauses=True)]
    run = (agent := shop.agent(then, FETCH, last, tools=tools)).run("Go.")
    run = agent.run(run.allow(run.pending[0].id)) if run.pending else run
    assert replay(agent, run)
    assert replay(shop.agent(now, tools=tools), run).difference.startswith(
        f"turn 2, dispatch: {words}"
    )


def test_a_replay_judges_the_answer_with_what_sub_agents_did(shop):
    tools = [shop.agent([], FETCH).as_tool("helper", "Helps.")]
    run = shop.run([Require("done", exposed)], "Early.", task("helper"), tools=tools)
    assert replay(shop.agent([Require("done", exposed)], tools=tools), run)
    assert not replay(shop.agent([Require("done", verified)], tools=tools), run)


def covered():
    """It is run by the test below, with coverage on."""
    rules = [
        Require("send", verified),
        Require("refund", APPROVED | is_small),
        Require("done", verified),
    ]
    phases = Phases(Phase("a", ["send", "find_user"], to="b"), Phase("b", ["refund"], to="a"))
    Shop().run(rules, SEND, FIND, call("go_to_b"), refund(), before=[phases])


def test_coverage_lists_rules_that_never_refused_or_allowed_and_moves_never_taken(pytester):
    pytester.makepyfile("from tests.policy.test_kit import covered as test_it")
    said = pytester.runpytest_inprocess("--transition-coverage").stdout.lines
    assert [line.strip() for line in said if line.startswith("  never ")] == [
        "never allowed: Require(send, verified)",
        "never refused: Require(refund, APPROVED | is_small)",
        'never refused: Require("done", verified)',
        "never moved: b to a, by go_to_a",
    ]


@pytest.mark.parametrize("verdict", ["allow", "deny"])
def test_a_replay_judges_a_call_as_things_stood_when_it_began_to_wait(shop, verdict):
    """While `send` waits, the agent that another tool runs verifies the user."""

    async def look(context: Context) -> None:
        await shop.agent([], FIND, "Found.").arun("Look.", parent=context)

    rules = [Require("send", verified | APPROVED)]
    agent = shop.agent(rules, [call("look"), SEND], "Done.", tools=[look])
    paused = agent.run("Go.")
    run = agent.run(getattr(paused, verdict)(paused.pending[0].id))
    assert (run.state, shop.started[0]) == ("done", "find_user ann")
    assert replay(agent, run)


@pytest.mark.parametrize("workers", ["0", "2"])
def test_the_gate_counts_rules_and_adds_up_the_workers(pytester, monkeypatch, workers):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    pytester.makepyfile(
        """
        from tests.policy.test_kit import FIND, SEND, Require, Shop, verified
        def test_refuses(): Shop().run([Require("send", verified)], SEND)
        def test_allows(): Shop().run([Require("send", verified)], FIND, SEND)
        """
    )
    both = pytester.runpytest_subprocess("-n", workers, "--transition-fail-under=50")
    one = pytester.runpytest_subprocess("-n", workers, "--transition-fail-under=50", "-k=allows")
    assert (both.ret, one.ret) == (0, 1), both.stdout.str() + one.stdout.str()
    assert ("never refused" in both.stdout.str(), "FAILED: below" in one.stdout.str()) == (
        False,
        True,
    )


def test_tests_that_raise_after_they_have_passed_no_longer_count():
    outcomes = ["passed", ToolError("1 failed")]

    def run_tests() -> str:
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    tested = Fact("tested", run_tests, until=run_tests)
    script = [call("run_tests"), call("run_tests"), "Fixed."]
    stack = [MaxTurns(3), Policy(Require("done", tested))]
    tools = [run_tests]
    assert Agent(ScriptedModel(script), tools, middleware=stack).run("Go.").answer is None


def test_a_refusal_whose_text_was_lost_to_a_halt_is_no_difference_in_a_replay():
    async def dawdle(step, made, call_next):
        try:
            return await call_next(step, made)
        finally:
            await step.sleep(100)

    stack, clock = [hooked(wrap_tool=dawdle), Timeout(10)], FakeClock()
    slow = clerk([], 5, middleware=stack).replace(clock=clock)
    agent = boss(Policy(Require("refund", APPROVED)), pauses=False, clerk=slow)
    run = agent.replace(clock=clock).run("Go.")
    [refused] = (each for each in run.calls() if each.refused_by)
    assert refused.result.content == "Not run: the run halted (timeout)."
    assert replay(agent, run)
