"""Sub-agents are part of the run: they are kept, can pause, and are checked and drawn."""

import asyncio
import threading

import pytest

from statemachine_agent import Agent, Machine, Request, Run, check
from statemachine_agent.diagrams import draw
from statemachine_agent.diagrams.chart import chart_of
from statemachine_agent.middleware import (
    Approval,
    CostBudget,
    MaxTurns,
    Timeout,
    TokenBudget,
    ToolCallLimit,
)
from statemachine_agent.testing import FakeClock, ScriptedModel, fire, replay

from ..cast import Counting, agent, endless, results, ways_taken
from ..trees import boss, clerk, office, saying, task


def reloaded(run):
    assert Run.from_json(run.to_json()) == run
    return Run.from_json(run.to_json())


def test_a_call_two_levels_down_pauses_the_root_and_nothing_is_done_twice():
    paid = []
    run = reloaded(office(paid).run("Go."))
    assert (run.state, [each.name for each in run.pending], paid) == ("paused", ["refund"], [])
    assert office(paid).run(run).pending == run.pending
    run = reloaded(office(paid).run(run.allow(run.pending[0].id, by="ann")))
    assert (run.answer, paid, run.usage.total_tokens) == ("Refunded 5.", [5], 6 * 15)
    assert [(each.call.name, each.depth, each.status) for each in run.calls()] == [
        ("team", 0, "ok"),
        ("clerk", 1, "ok"),
        ("refund", 2, "ok"),
    ]
    assert (run.calls()[1].run.turns, run.calls()[2].decision.by) == (2, "ann")


def test_the_run_rests_once_every_branch_has_finished_or_waits():
    paid = []
    gate = Approval(when=lambda call: call.arguments.get("amount", 0) > 9)
    agents = {"a": clerk(paid, 50), "b": clerk(paid, 1), "c": clerk(paid, 70)}
    runner = boss(gate, ToolCallLimit(3), **agents)
    run = runner.run("Go.")
    assert ([each.id for each in run.pending], paid) == (["call_0@1", "call_0@1.2"], [1])
    run = runner.run(reloaded(run).allow("call_0@1.2"))
    assert ([each.id for each in run.pending], paid) == (["call_0@1"], [1, 70])
    run = runner.run(reloaded(run).deny("call_0@1", "Too much."))
    assert (run.state, paid) == ("done", [1, 70])
    assert results(run) == [
        "Not run: permission was denied. Too much.",
        "Refunded 1.",
        "Refunded 70.",
    ]
    assert replay(runner, run)


def test_the_budget_is_carried_over_a_pause():
    runner = boss(
        Approval(["refund"]), TokenBudget(300), clerk=clerk([], *[1] * 30).replace(middleware=[])
    )
    runner = runner.replace(max_tokens=20)
    run, pauses = runner.run("Go."), 0
    while run.pending:
        run, pauses = runner.run(reloaded(run).allow(run.pending[0].id)), pauses + 1
    below = run.calls()[0].run
    assert (below.reason, 0 < pauses < 30) == ("token_budget", True)
    assert below.usage.total_tokens < run.usage.total_tokens <= 300


def test_without_the_keyword_the_call_is_denied_and_the_denial_names_it():
    paid = []
    run = boss(Approval(["refund"]), pauses=False, clerk=clerk(paid, 5)).run("Go.")
    assert (run.state, paid, "pauses=True" in run.answer) == ("done", [], True)
    assert (run.calls()[1].status, run.calls()[1].decision.verdict) == ("not_run", "denied")


def test_a_sub_agent_that_nothing_bounds_is_a_finding():
    (finding,) = check(boss(team=boss(loop=endless()))).findings
    assert finding.startswith("sub-agent team / loop: ")
    assert check(boss(TokenBudget(1000), team=boss(loop=endless())))


@pytest.mark.parametrize("pauses", [False, True])
def test_the_diagram_has_a_pause_only_if_a_run_can_reach_it(pauses):
    runner = boss(Approval(["refund"]), pauses=pauses, clerk=clerk([], 5))
    ways = set(chart_of(runner).ways())
    assert any(way.dest == "paused" for way in ways) == pauses
    assert ways_taken(runner.run("Go.")) <= ways


def test_the_diagram_shows_each_sub_agent_with_its_limits():
    source = draw(office([])).source
    assert "sub-agent team: at most 3 turns" in source
    assert "sub-agent team / clerk: at most 9 turns" in source


def with_state(work, **options):
    machine = Machine().add_state("more", work, **options)
    return machine.redirect("dispatch", "check_controls", to="more").add_edge(
        "more", "check_controls"
    )


def test_a_state_runs_agents_side_by_side_under_the_budget():
    worker = endless().replace(model=Counting(100, 10))

    async def fan_out(step):
        await asyncio.gather(*(worker.arun(text, parent=step) for text in "ab"))
        return step.run

    machine = with_state(fan_out, agents={"worker": worker})
    runner = agent("Ok.", machine=machine, middleware=[TokenBudget(2000)])
    run = reloaded(runner.run("Go."))
    runs = list(run.path[3].runs)
    assert [each.reason for each in runs] == ["token_budget"] * 2
    assert 1500 < sum(each.usage.total_tokens for each in runs) < run.usage.total_tokens <= 2000
    assert {each.depth for each in run.calls()} == {1}
    assert not check(agent(machine=machine, middleware=[MaxTurns(3)]))


def test_a_state_s_model_with_no_price_is_refused_as_the_agent_is_built():
    other = Counting(1, 1)

    async def ask(step):
        await step.using(model=other).ask(Request())
        return step.run

    budget = CostBudget(1, prices={"scripted": (1, 1)})
    with pytest.raises(ValueError, match="no price is known for the model 'Counting'"):
        Agent(
            ScriptedModel([]),
            machine=with_state(ask, asks=True, models=[other]),
            middleware=[budget],
        )


def test_fire_shows_a_sub_agent_s_pause():
    fired = fire(office([]), "dispatch", task("team"))
    assert [each.name for each in fired.pending] == ["refund"]


def test_replay_finds_a_difference_inside_a_sub_agent():
    run = boss(clerk=clerk([], 1, 2)).run("Go.")
    paid = []
    assert replay(boss(clerk=clerk(paid, 1, 2)), run)
    changed = replay(boss(clerk=clerk(paid, middleware=[MaxTurns(1)])), run)
    assert (changed.difference.startswith("in the sub-agent clerk, turn "), paid) == (True, [])


def test_a_run_that_still_waits_for_a_sub_agent_replays():
    assert replay(office([]), office([]).run("Go."))


def stopped():
    (stop := threading.Event()).set()
    return stop


def test_a_stop_ends_a_waiting_sub_agent_and_its_id_is_never_used_again():
    paid = []
    delegate = clerk(paid, 5).as_tool("clerk", "Works.", pauses=True)
    stack = [MaxTurns(5), Approval(["refund"])]
    runner = Agent(saying(task("clerk"), task("clerk")), [delegate], middleware=stack)
    halted = runner.run(runner.run("Go."), stop=stopped())
    outer, inner = halted.calls()
    assert (outer.run.state, inner.status, inner.result.is_error) == ("halted", "not_run", True)
    assert replay(runner, halted)
    paused = runner.run(halted.reopen())
    assert [each.id for each in paused.pending] == ["call_0@1"]
    halted = runner.run(paused, stop=stopped())
    assert [each.id for each in halted.calls() if each.depth] == ["call_0", "call_0@1"]


def test_a_call_s_time_limit_is_carried_over_its_sub_agent_s_pauses():
    clock = FakeClock()

    async def refund(amount: int) -> None:
        await clock.sleep(4)

    worker = clerk([], *[1] * 8).replace(tools=[refund], clock=clock)
    runner = boss(Approval(["refund"]), Timeout(tool_call=10), clerk=worker).replace(clock=clock)
    run = runner.run("Go.")
    while run.pending:
        run = runner.run(run.allow(run.pending[0].id))
    assert (run.state, run.elapsed) == ("done", 10)
