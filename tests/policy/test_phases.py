import pytest

from statemachine_agent import Agent
from statemachine_agent.middleware import DoneTool, MaxTurns, SelectTools, TokenBudget
from statemachine_agent.policy import Phase, Phases, Require
from statemachine_agent.testing import ScriptedModel, call, fire, reply

from ..cast import results
from ..trees import task
from .shop import FETCH, FIND, SEND, refund, refusals, verified

GO, BACK = call("go_to_act"), call("go_to_look")
look = Phase("look", ["fetch"], to="act", system="Look first.")
act = Phase("act", ["refund"], to="look", on={"send": "over"}, at_most=2, description="To act.")
over = Phase("over")
phases = Phases(look, act, over)


def offered(agent):
    return [[each.name for each in request.tools] for request in agent.model.requests]


def test_a_phase_offers_its_own_tools_its_moves_and_the_done_tool(shop):
    agent = shop.agent([], GO, SEND, call("done", answer="Bye."), before=[DoneTool(), phases])
    run = agent.replace(system="Be kind.").run("Go.")
    assert [sorted(each) for each in offered(agent)] == [
        ["done", "fetch", "go_to_act"],
        ["done", "go_to_look", "refund", "send"],
        ["done"],
    ]
    first, second, _ = agent.model.requests
    assert (first.system, second.system[:8]) == (f"{second.system}\n\nLook first.", "Be kind.")
    assert [each.description for each in first.tools if each.name == "go_to_act"] == ["To act."]
    assert (phases.current(run), run.answer) == ("over", "Bye.")


def test_a_tool_of_another_phase_is_refused_with_the_way_there(shop):
    run = shop.run([], refund(), before=[phases])
    assert shop.log == []
    assert results(run)[0].endswith("It is one of the phase act. To move on, call go_to_act.")


def test_after_a_move_a_later_call_of_the_reply_must_be_allowed_in_the_new_phase(shop):
    run = shop.run([], [FETCH, GO, FETCH, refund()], before=[phases])
    assert (refusals(run), shop.started) == (["fetch"], ["fetch page", "refund A1"])


def test_a_tool_moves_only_by_succeeding(shop):
    assert phases.current(shop.run([], GO, call("send", to="bad"), before=[phases])) == "act"


def test_at_most_caps_the_entries_of_one_run_and_a_conversation_keeps_its_phase(shop):
    agent = shop.agent([], GO, BACK, GO, BACK, GO, "Stuck.", GO, "In.", refund(), before=[phases])
    first = agent.run("Go.")
    assert [each.refused_by for each in first.calls()] == [None] * 4 + ["phase act, at_most=2"]
    second = agent.run("Again.", history=first.messages)
    assert agent.run("Refund.", history=second.messages).answer == "Refunded 10."


def test_rules_govern_moves_and_may_name_phases(shop):
    rules = [Require("go_to_act", verified), Require("done", ~look)]
    stack = [Phases(Phase("look", ["find_user"], to="act"), Phase("act"))]
    run = shop.run(rules, GO, "Early.", FIND, GO, "Now.", before=stack)
    assert (refusals(run), run.answer) == (["go_to_act"], "Now.")


def test_a_phases_model_takes_its_turns_within_the_budget():
    other = ScriptedModel([reply("From the other.", tokens=(100, 5))])
    stack = [TokenBudget(10_000), Phases(Phase("look", to="act"), Phase("act", model=other))]
    run = Agent(ScriptedModel([reply(GO, tokens=(10, 5))]), middleware=stack).run("Go.")
    assert (run.answer, run.usage.total_tokens) == ("From the other.", 120)


def test_a_sub_agent_uses_all_its_tools_and_makes_no_move(shop):
    helper = shop.agent([], SEND, FETCH).as_tool("helper", "Helps.")
    own = Phases(Phase("act", ["helper"], on={"send": "over"}), over)
    run = shop.run([], task("helper"), tools=[helper], before=[own])
    assert (refusals(run), own.current(run), len(shop.started)) == ([], "act", 2)


@pytest.mark.parametrize("place", ["before", "behind"])
def test_a_tool_that_select_tools_hides_stays_hidden(shop, place):
    stacks = {"before": [], "behind": [phases]}
    stacks[place].append(SelectTools(lambda _: ["go_to_act"]))
    agent = shop.agent([], FETCH, **stacks)
    agent.run("Go.")
    assert (offered(agent)[0], shop.log) == (["go_to_act"], [])


def test_a_test_can_fire_in_a_phase_or_after_calls(shop):
    agent = shop.agent([Require("refund", verified)], before=[phases])
    assert fire(agent, "dispatch", refund()).calls()[-1].refused_by == "phase look"
    assert "verified" in fire(agent, "dispatch", refund(), phase=act).calls()[-1].refused_by
    for where in ({"phase": "act", "after": [FIND]}, {"after": [FIND, GO]}):
        assert results(fire(agent, "dispatch", refund(), **where))[-1] == "Refunded 10."
    fire(agent, "call_model", phase="over")
    assert offered(agent) == [[]]
    with pytest.raises(ValueError, match="no phase is named 'akt'"):
        fire(agent, "dispatch", refund(), phase="akt")
    with pytest.raises(ValueError, match="no tool is named 'find'"):
        fire(agent, "dispatch", refund(), after=[call("find")])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: [Phases(look)], "phase 'look': no phase is named 'act'"),
        (lambda: [Phases(over, over)], "two phases are named 'over'"),
        (lambda: [Phases(Phase("a", ["nothing"]))], "phase 'a': no tool is named 'nothing'"),
        (lambda: [Phases(over), MaxTurns(2), Phases(Phase("a"))], "an agent has one Phases"),
        (lambda: [Phases(Phase("two words"))], "a phase's name"),
    ],
)
def test_a_mistake_in_phases_is_named(shop, make, words):
    with pytest.raises(ValueError, match=words):
        shop.agent([], before=make())
