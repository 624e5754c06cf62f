"""What the kit arranges, replays and counts is what a real run does."""

import asyncio

import pytest

from statemachine_agent import Agent, Machine, Message, Request, Run
from statemachine_agent.middleware import Approval, SelectTools, Stack, SystemPrompt, Timeout
from statemachine_agent.testing import (
    FunctionModel,
    ScriptedModel,
    call,
    fire,
    fire_alone,
    replay,
    reply,
    run_in,
)

from ..cast import ADD, add, agent, fail, hooked, results


def judge(name, seconds, clock):
    async def respond(request):
        await clock.sleep(seconds)
        return reply(f"{name} has judged.", tokens=(10 * seconds, 5))

    model = FunctionModel(respond)
    model.name = name
    return model


@pytest.mark.parametrize("seconds", [(9, 2), (2, 9)])
def test_model_calls_side_by_side_are_each_recorded_as_their_own_and_replay(seconds, clock):
    judges = [judge(name, time, clock) for name, time in zip("ab", seconds, strict=True)]

    async def panel(step):
        asked = [(each, Request(each.name, [Message("user", "?")])) for each in judges]
        said = await asyncio.gather(*(step.using(model=m).ask(request) for m, request in asked))
        await step.sleep(3)
        return step.run.tell(" ".join(each.text for each in said))

    machine = (
        Machine().add_state("panel", panel, asks=True, start=True).add_edge("panel", "assemble")
    )
    runner = agent("Ok.", machine=machine, middleware=[Timeout(60)], clock=clock)
    run = Run.from_json(runner.run("Go.").to_json())

    recorded = [(each.model, each.reply.text) for each in run.path[0].exchanges]
    assert recorded == [("a", "a has judged."), ("b", "b has judged.")]
    played = replay(runner, run)
    assert (played.difference, played.run.usage, played.run.elapsed) == (None, run.usage, 12)


ONLY_FAIL = SelectTools(lambda step: [fail])
REFUSED = ["There is no tool named 'add'. The tools are: fail."]


@pytest.mark.parametrize("hiding", [ONLY_FAIL, Stack("nested", [ONLY_FAIL])])
def test_fire_refuses_a_hidden_tool_as_a_real_run_does(hiding):
    assert results(agent(ADD, "Ok.", middleware=[hiding]).run("Go.")) == REFUSED
    assert results(fire(agent(middleware=[hiding]), "dispatch", ADD)) == REFUSED
    assert results(fire_alone(hiding, "dispatch", ADD, tools=[add, fail])) == REFUSED


def test_a_run_from_run_in_refuses_a_hidden_tool_too():
    runner = agent(middleware=[ONLY_FAIL, Approval([add])])
    assert results(runner.step(run_in("dispatch", ADD, agent=runner))) == REFUSED


def test_fire_does_not_run_assemble_to_find_the_hidden_tools():
    ran, events = [], []

    async def note(step, call_next):
        ran.append(step.transition)
        return await call_next(step)

    stack = [hooked(wrap=note), SystemPrompt(ran.append), ONLY_FAIL]
    run = fire(agent(middleware=stack), "dispatch", ADD, on_event=events.append)
    assert (ran, [hop.source for hop in run.path]) == (["dispatch"], ["dispatch"])
    assert {event.run.state for event in events} == {"dispatch", "check_controls"}


def test_the_tools_are_chosen_from_the_run_as_it_stood_before_the_reply():
    seen = []

    def choose(step):
        seen.append((step.deps, step.run.turns, step.run.messages[-1].role, step.run.notes))
        return [add]

    runner = agent(middleware=[SelectTools(choose)])
    run = fire(runner, "dispatch", ADD, deps="admin", turns=3, notes={"n": 1})
    assert (results(run), seen) == (["42"], [("admin", 2, "user", {"n": 1})])


def test_fire_offers_the_model_only_the_chosen_tools():
    runner = agent("Ok.", middleware=[ONLY_FAIL])
    fire(runner, "call_model")
    assert [each.name for each in runner.model.requests[0].tools] == ["fail"]


def test_run_in_still_builds_a_run_whose_deps_come_with_the_step():
    runner = agent(middleware=[SelectTools(lambda step: step.deps["tools"])])
    run = runner.step(run_in("dispatch", ADD, agent=runner), deps={"tools": [add]})
    assert results(run) == ["42"]


EARLIER = [Message("user", "Hello."), Message("assistant", "Hi.")]


def test_fire_takes_a_history():
    run = fire(agent(), "dispatch", ADD, history=EARLIER, goal="Add.")
    assert (run.messages[:2], run.goal, results(run)) == (EARLIER, "Add.", ["42"])

    runner = Agent(ScriptedModel(["Ok."]))
    fire(runner, "call_model", history=EARLIER)
    assert runner.model.requests[0].messages[:2] == EARLIER


def test_messages_that_lack_the_open_calls_are_refused_with_the_keyword_to_use():
    with pytest.raises(ValueError, match="pass history="):
        fire(agent(), "dispatch", call("add", a=1, b=2), messages=EARLIER)
    assert fire(agent(), "assemble", messages=EARLIER[:1]).request.messages == EARLIER[:1]


def test_a_replay_counts_towards_the_coverage_of_the_agent_that_it_replays(pytester):
    pytester.makepyfile("""
        from statemachine_agent import Agent
        from statemachine_agent.middleware import MaxTurns, SelectTools
        from statemachine_agent.testing import ScriptedModel, call, fire, replay

        def test_it():
            stack = [MaxTurns(3), SelectTools(lambda step: [])]
            agent = Agent(ScriptedModel(["Ok."]), middleware=stack)
            assert replay(agent, agent.run("Go."))
            fire(agent, "dispatch", call("hidden"))
    """)
    lines = pytester.runpytest_subprocess("--transition-coverage").outlines
    machines = [line.partition(":")[0] for line in lines if line.startswith("machine")]
    assert machines == ["machine 1 (MaxTurns, SelectTools)"]
