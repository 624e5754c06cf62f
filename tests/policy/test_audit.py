import json

import pytest

from statemachine_agent import Context
from statemachine_agent.middleware import Approval
from statemachine_agent.policy import (
    APPROVED,
    USER,
    Fact,
    From,
    Phase,
    Phases,
    Policy,
    Require,
    audit,
)
from statemachine_agent.testing import call, replay

from ..trees import task
from .shop import FETCH, FIND, SEND, exposed, get, is_small, order, refund, verified

RULES = [
    Require("get_order", verified),
    Require("refund", order),
    Require("refund", APPROVED | is_small),
]
POLICY = Policy(*RULES)


def chat(*pairs):
    """Chat Completions messages, all with one call id."""
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Hello."}]
    for made, text in pairs:
        function = {"name": made.name, "arguments": json.dumps(made.arguments)}
        calls = [{"id": "1", "type": "function", "function": function}]
        messages.append({"role": "assistant", "content": None, "tool_calls": calls})
        messages.append({"role": "tool", "tool_call_id": "1", "content": text})
    return messages


def anthropic(*pairs):
    messages = [{"role": "user", "content": "Hello."}]
    for made, text in pairs:
        use = {"type": "tool_use", "id": "1", "name": made.name, "input": made.arguments}
        result = {"type": "tool_result", "tool_use_id": "1", "is_error": text.startswith("Error")}
        result["content"] = [{"type": "text", "text": text}]
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    return messages


def has_failed(text):
    return text.startswith("Error")


@pytest.mark.parametrize(("form", "failed"), [(chat, has_failed), (anthropic, None)])
def test_a_reported_call_still_sets_facts_and_a_failed_one_is_not_reported(form, failed):
    pairs = [(FIND, "Error"), (get("A2"), "Error"), (get("A1"), "{}")]
    pairs += [(refund(euros=500), "ok"), (refund(euros=500), "ok")]
    found = audit(POLICY, form(*pairs), failed)
    assert [(each.call.name, each.rule, each.asks) for each in found] == [
        ("get_order", RULES[0], False),
        ("refund", RULES[2], True),
        ("refund", RULES[1], False),
    ]
    assert found[0].reason == '"verified" must hold: call find_user first.'


def test_a_run_is_audited_with_its_decisions_and_its_sub_agents(shop):
    helper = shop.agent([], SEND).as_tool("helper", "Helps.")
    agent = shop.agent(
        [], FETCH, refund(), task("helper"), tools=[helper], before=[Approval(["refund"])]
    )
    run = agent.run("Go.")
    run = agent.run(run.allow(run.pending[0].id))
    policy = Policy(Require("refund", APPROVED), Require("send", ~exposed))
    assert [each.call.name for each in audit(policy, run)] == ["send"]
    assert audit(policy, run.messages) == audit(policy, run)


def test_an_agent_brings_its_phases_and_the_rules_of_its_sub_agents(shop):
    def agent(rules, *stack):
        helper = shop.agent(rules, SEND, call_eve).as_tool("helper", "Helps.")
        return shop.agent([], FETCH, task("helper"), tools=[helper], before=stack)

    call_eve = SEND.replace(arguments={"to": "eve@x.com"})
    run = agent([]).run("Write to bob@x.com")
    strict = agent([Require("send", From("to", USER))], Phases(Phase("only", ["helper"])))
    assert [each.call.arguments for each in audit(strict, run)] == [{}, {"to": "eve@x.com"}]


def test_an_answer_is_audited():
    messages = [*chat(), {"role": "assistant", "content": "Early."}, *chat((FIND, "ann"))[1:]]
    messages.append({"role": "assistant", "content": "Now."})
    [found] = audit(Policy(Require("done", verified)), messages)
    assert (found.call.name, found.call.arguments) == ("done", {"answer": "Early."})


def test_a_context_sees_only_what_came_before():
    seen = []

    def looks(context: Context[str]) -> bool:
        seen.append((len(context.run.messages), context.deps))
        return True

    audit(Policy(Require("send", looks)), chat((SEND, "ok"), (SEND, "ok")), deps="db")
    assert seen == [(2, "db"), (4, "db")]


@pytest.mark.parametrize(
    "odd",
    [
        {"type": "function_call", "name": "refund", "arguments": "{}"},
        {"role": "assistant", "function_call": {"name": "refund"}},
        {"role": "assistant", "content": [{"type": "tool-call", "toolName": "refund"}]},
        {"role": "assistant", "content": "", "toolInvocations": [{"toolName": "refund"}]},
        {"role": "model", "parts": []},
        "text",
    ],
)
def test_a_message_that_cannot_be_read_is_named(odd):
    with pytest.raises(ValueError, match="message 2 cannot be read"):
        audit(POLICY, [*chat(), odd])


@pytest.mark.parametrize(
    ("result", "is_clean"),
    [
        ([{"type": "web_search_result", "url": "x"}], True),
        ({"type": "web_search_tool_result_error"}, False),
    ],
)
def test_the_vendors_own_tools_and_the_answer_after_them_are_read(result, is_clean):
    blocks = [
        {"type": "server_tool_use", "id": "1", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "1", "content": result},
        {"type": "text", "text": "Found."},
    ]
    policy = Policy(Require("done", Fact("searched", "web_search")))
    assert (audit(policy, [*chat(), {"role": "assistant", "content": blocks}]) == []) is is_clean


def test_a_conversation_that_its_agent_enforced_has_no_findings(shop):
    phases = Phases(
        Phase("look", ["fetch"], to="act"), Phase("act", ["send"], to="look", at_most=1)
    )
    lap = [call("go_to_act"), call("go_to_look"), "Done."]
    agent, run = shop.agent([], *lap * 3, before=[phases]), None
    for _ in range(3):
        run = agent.run("Again.", history=run.messages if run else ())
    assert [each.status for each in run.calls(history=True)] == ["ok"] * 6
    assert audit(agent, run) == []


def test_an_answer_that_was_refused_in_an_earlier_run_is_no_finding(shop):
    agent = shop.agent([Require("done", verified)], *["Done."] * 12, FIND, "Done.")
    halted = agent.run("Help.")
    assert (halted.reason, audit(agent, agent.run("Go on.", halted.messages))) == ("max_turns", [])


def test_a_replay_names_the_new_rule_that_refuses_a_call_which_was_approved(shop):
    asks = Require("refund", APPROVED)
    paused = (agent := shop.agent([asks], refund())).run("Help.")
    run = agent.run(paused.allow(paused.pending[0].id))
    said = repr(replay(shop.agent([asks, Require("refund", verified)]), run))
    assert "refused by Require(refund, verified)" in said


def test_the_items_of_the_responses_api_are_read():
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "Hello."}]},
        {"type": "reasoning", "id": "r", "summary": []},
        {"type": "function_call", "call_id": "1", "name": "get_order", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "An order."},
    ]
    assert [each.call.name for each in audit(POLICY, items)] == ["get_order"]
