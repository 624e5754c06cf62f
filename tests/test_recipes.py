import ast
import asyncio
from pathlib import Path

import pytest

from examples.recipes.budget_notice import budget_notice
from examples.recipes.circuit_breaker import CircuitBreaker
from examples.recipes.model_router import Escalate
from examples.recipes.response_cache import ResponseCache
from examples.recipes.tool_search import ToolSearch
from statemachine_agent import Image, Message, Reply, Request, ToolCall, Usage, tool
from statemachine_agent.middleware import MaxTurns, TokenBudget
from statemachine_agent.policy import APPROVED, Policy, Require
from statemachine_agent.testing import (
    FakeClock,
    FunctionModel,
    ScriptedModel,
    call,
    check_contract,
    replay,
    reply,
)

from .cast import ADD, add, agent, python, results

CATALOGUE = [tool(add, name=f"add_{n}", description=f"Adds in base b{n}.") for n in range(200)]


@pytest.mark.parametrize(
    "make",
    [
        ResponseCache,
        lambda _: CircuitBreaker(),
        lambda _: Escalate(FunctionModel(lambda _: reply("Done.", tokens=(1, 1)))),
        lambda _: budget_notice,
        lambda _: ToolSearch(CATALOGUE[:5]),
    ],
    ids=["cache", "breaker", "router", "notice", "search"],
)
def test_each_recipe_keeps_the_contract(make, tmp_path):
    for _ in range(2):  # The second time, the cache has the replies.
        check_contract(make(tmp_path), runs=40)


def test_the_recipes_use_only_public_names():
    trees = [ast.parse(each.read_text()) for each in Path("examples/recipes").glob("*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    modules = {n.module for n in nodes if isinstance(n, ast.ImportFrom) and "agent" in n.module}
    assert modules == {"statemachine_agent", "statemachine_agent.middleware"}
    assert [n.attr for n in nodes if isinstance(n, ast.Attribute) and n.attr[0] == "_"] == []


def test_a_cached_run_asks_no_model_and_costs_nothing(tmp_path):
    stack = [MaxTurns(3), ResponseCache(tmp_path)]
    first, second = (agent(*script, middleware=stack) for script in ([ADD, "42"], []))
    paid, free = first.run("Add."), second.run("Add.")
    assert (free.messages, free.usage.total_tokens) == (paid.messages, 0)
    assert (bool(replay(first, paid)), bool(replay(second, free))) == (True, True)


def test_a_requests_key_is_the_same_in_another_process_and_differs_with_each_part():
    made = 'Request("S", [Message("user", "Hi \\ud800", images=[Image(b"GIF89a")])])'
    there = python(f"from statemachine_agent import *; print({made}.key())")
    request = Request("S", [Message("user", "Hi \ud800", images=[Image(b"GIF89a")])])
    assert there.stdout.strip() == request.replace(on_text=print).key()
    changes = [{"system": ""}, {"messages": []}, {"max_tokens": 9}, {"tool_choice": "none"}]
    changes += [{"tools": [CATALOGUE[0].schema]}, {}]
    assert len({request.replace(**each).key() for each in changes}) == len(changes)


def test_a_reply_comes_back_whole_from_json():
    made = Reply("Hi \ud800", [ToolCall("1", "f", "{"), ADD], Usage(1, 2), vendor={"v": [1]})
    assert Reply.from_json(made.to_json().encode()) == made
    with pytest.raises(ValueError, match="not a saved reply"):
        Reply.from_json("[]")


def test_the_breaker_counts_parallel_failures_and_closes_again_in_time():
    clock, entered = FakeClock(), []

    async def down() -> None:
        entered.append(clock.now())
        await asyncio.sleep(0)
        raise ConnectionError

    async def wait() -> None:
        await clock.sleep(61)

    script = [
        reply(*[call("down")] * 3),
        reply(call("down"), ADD),
        call("wait"),
        call("down"),
        "No.",
    ]
    built = agent(
        *script, tools=[down, wait, add], middleware=[MaxTurns(9), CircuitBreaker()], clock=clock
    )
    run = built.run("Go.")
    assert (entered, results(run)[3][:13], results(run)[4]) == (
        [0, 0, 0, 61],
        "Not run: down",
        "42",
    )
    assert replay(built, run)


def test_the_router_turns_to_the_strong_model_after_an_error():
    stack = [MaxTurns(5), Escalate(ScriptedModel(["The strong one answers."]))]
    assert agent(ADD, call("fail"), middleware=stack).run("Go.").answer == "The strong one answers."


def test_the_notice_comes_once_and_in_the_turn_that_is_being_assembled():
    script = [reply(ADD, tokens=(n, 0)) for n in (7000, 1000, 100)] + ["Done."]
    built = agent(*script, middleware=[TokenBudget(10_000), budget_notice])
    built.model.count_tokens = lambda _: 10
    run = built.run("Go.")
    told = [(n, m.content) for n, m in enumerate(run.messages) if m.role == "user"][1:]
    assert told == [(5, "You have used 8,000 of 10,000 tokens. Finish soon.")]


def test_of_200_tools_only_those_that_were_found_are_offered_and_can_run():
    use = call("add_77", a=1, b=2)
    built = agent(
        use,
        call("search_tools", query="b77"),
        use,
        "3",
        tools=[],
        middleware=[MaxTurns(9), ToolSearch(CATALOGUE)],
    )
    run = built.run("Go.")
    assert [len(each.tools) for each in built.model.requests] == [1, 1, 2, 2]
    assert [each.status for each in run.calls()] == ["not_run", "ok", "ok"]
    assert replay(built, run)


def test_the_guide_s_cap_counts_a_mail_once_although_it_waits_for_approval():
    names = {}
    exec(Path("docs/guides/write-a-middleware.md").read_text().split("```")[1][6:], names)
    stack = [names["MailCap"](1), Policy(Require("send_mail", APPROVED))]
    mails = [call("send_mail"), call("send_mail", to="ann"), call("send_mail", to="bo")]
    mailer = agent(*mails, "Done.", middleware=stack, tools=[names["send_mail"]])
    paused = mailer.run("Write.")
    run = mailer.run(paused.allow(paused.pending[0].id))
    assert [each.status for each in run.calls()] == ["not_run", "ok", "not_run"]
    assert (paused.notes["mails"], run.notes["mails"], run.state) == (0, 1, "done")
