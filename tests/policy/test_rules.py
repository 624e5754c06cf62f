"""What each kind of fact and condition lets through."""

import copy
import pickle
import re
import typing

import pydantic
import pytest
from typing_extensions import TypeAliasType

from examples import coder, support
from statemachine_agent import Agent, Context, Message, Run, ToolError, tool
from statemachine_agent.middleware import DoneTool, Timeout
from statemachine_agent.policy import (
    APPROVED,
    USER,
    Fact,
    From,
    Holds,
    Phase,
    Phases,
    Policy,
    Require,
    audit,
)
from statemachine_agent.testing import ScriptedModel, call, fire

from ..cast import hooked, results
from .shop import (
    FETCH,
    FIND,
    SEND,
    Owned,
    exposed,
    get,
    is_small,
    is_theirs,
    order,
    refund,
    refusals,
    verified,
)

OWN_ORDER = [Require("refund", verified, order, is_theirs)]


def test_a_refusal_says_what_is_missing_and_which_tool_supplies_it_and_the_run_goes_on(shop):
    run = shop.run([Require("refund", verified)], refund(), FIND, refund())
    assert results(run)[0] == 'Not run: "verified" must hold: call find_user first.'
    assert (run.answer, shop.started) == ("Refunded 10.", ["find_user ann", "refund A1"])
    assert [(each.status, each.refused_by) for each in run.calls()] == [
        ("not_run", "Require(refund, verified)"),
        ("ok", None),
        ("ok", None),
    ]


def test_every_rule_on_a_tool_applies_and_nothing_is_said_twice(shop):
    run = shop.run([Require("refund", verified), Require("refund", verified, order)], refund())
    assert re.findall(r'"(\w+)" must hold', results(run)[0]) == ["verified", "order"]


@pytest.mark.parametrize(
    ("replies", "refused"),
    [
        ([FIND, get("A1"), refund("A1")], 0),
        ([FIND, get("A1"), refund("A2")], 1),
        ([FIND, get("A1"), refund("a1")], 1),
        ([FIND, get("B1"), refund("B1")], 1),
        ([FIND, get("A1"), refund("A1"), refund("A1")], 1),
        ([FIND, get("A1"), get("A2"), refund("A1"), refund("A2")], 0),
        ([FIND, get("A1"), call("find_user", name="bob"), refund("A1")], 1),
        ([FIND, get("A1"), call("find_user", name="bad"), refund("A1")], 0),
        ([call("find_user", name="bad"), get("A1"), refund("A1")], 1),
    ],
)
def test_only_a_verified_customers_own_order_is_refunded_and_once(shop, replies, refused):
    assert len(refusals(shop.run(OWN_ORDER, *replies))) == refused


def test_a_key_function_makes_two_spellings_one(shop):
    looked_up = Fact("order", "get_order", per="order_id", key=str.upper, until="refund")
    shop.run([Require("refund", looked_up)], get("a1"), refund("A1"), refund("a1"))
    assert shop.started == ["get_order a1", "refund A1"]


def test_a_key_that_is_no_argument_is_a_field_of_the_result(shop):
    owner = Fact("owner", "newest_order", per="order_id")
    newest = tool(lambda: {"order_id": "A2"}, name="newest_order")
    replies = call("newest_order"), refund("A1"), refund("A2")
    shop.run([Require("refund", owner)], *replies, tools=[newest])
    assert shop.started == ["refund A2"]


def test_an_until_tool_without_the_key_ends_them_all_and_makes_no_negation_hold(shop):
    seen = Fact("seen", "get_order", per="order_id", until="fetch")
    for condition in (seen, ~seen):
        run = shop.run([Require("refund", condition)], get("A1"), FETCH, refund("A1"))
        assert refusals(run) == ["refund"]


def test_a_result_that_fails_when_ends_the_fact(shop):
    is_ann = Fact("is_ann", "find_user", when=lambda found: found == "ann")
    bob = call("find_user", name="bob")
    assert refusals(shop.run([Require("send", is_ann)], FIND, SEND, bob, SEND)) == ["send"]
    assert refusals(shop.run([Require("send", ~is_ann)], FIND, bob, SEND)) == []


@pytest.mark.parametrize(
    ("fact", "made", "truth"),
    [
        (Fact("f", "fetch"), ["page"], True),
        (Fact("f", "fetch"), ["bad"], False),
        (Fact("f", "fetch"), ["slow"], None),
        (Fact("f", "fetch"), ["page", "slow"], True),
        (Fact("f", "fetch", when=bool), ["page", "slow"], None),
        (Fact("f", "fetch", even_if_failed=True), ["bad"], True),
        (Fact("f", "fetch", even_if_failed=True), ["slow"], True),
        (Fact("f", "find_user", until="fetch"), ["page"], False),
        (Fact("f", "find_user", until="fetch"), ["bad"], None),
        (Fact("f", "find_user", until="fetch"), ["slow"], None),
        (Fact("f", "get_order", until="fetch"), ["slow"], False),
    ],
)
def test_how_a_calls_outcome_leaves_a_fact(shop, fact, made, truth):
    rules = [Require("send", fact), Require("refund", ~fact)]
    replies = FIND, *(call("fetch", url=each) for each in made), SEND, refund()
    refused = refusals(shop.run(rules, *replies, before=[Timeout(tool_call=5)]))
    assert refused == {True: ["refund"], False: ["send"], None: ["send", "refund"]}[truth]


def test_a_function_gets_defaults_and_its_docstring_is_the_refusal(shop):
    assert refusals(shop.run([Require("refund", is_small)], refund())) == []
    run = shop.run(OWN_ORDER, FIND, get("B1"), refund("B1"))
    assert results(run)[-1] == "Not run: The order must be the customer's."


def test_a_function_that_raises_or_lacks_a_value_is_false(shop):
    def broken(euros: int) -> bool:
        raise RuntimeError("a secret")

    def is_fine(exposed: str) -> bool:
        return True

    run = shop.run([Require("refund", broken)], refund())
    assert results(run) == ["Not run: The rule could not be checked."]
    rules = [Require("send", exposed, is_fine)]
    assert refusals(shop.run(rules, call("fetch", url="bad"), SEND, FETCH, SEND)) == ["send"]


def test_a_function_may_be_async_and_take_a_context(shop):
    async def is_within(context: Context[int], euros: int) -> bool:
        return euros <= context.deps

    agent = shop.agent([Require("refund", is_within)], refund(euros=8), refund("A2", euros=7))
    agent.run("Go.", deps=7)
    assert shop.started == ["refund A2"]


def test_two_functions_are_joined_with_holds(shop):
    def is_a1(order_id: str) -> bool:
        return order_id == "A1"

    replies = refund("A1", euros=500), refund("A2", euros=500), refund("A3")
    shop.run([Require("refund", Holds(is_small) | is_a1)], *replies)
    assert shop.started == ["refund A1", "refund A3"]


@pytest.mark.parametrize(
    ("goal", "to", "passes"),
    [
        ("Write to bob@x.com.", "bob@x.com", True),
        ("Write to <bob@x.com>, please", "bob@x.com", True),
        ("Write to jimbob@x.com", "bob@x.com", False),
        ("Write to jim.bob@x.com", "bob@x.com", False),
        ("Write to bob@x.com.au", "bob@x.com", False),
        ("Write to bob@x.com", "bob", False),
        ("Write to \u00e9bob", "bob", False),
        ("Write to bob", "", False),
        ("Write to bob and ann", ["ann", "bob"], True),
        ("Write to bob", ["eve", "bob"], False),
    ],
)
def test_a_value_from_the_user_is_a_whole_word(shop, goal, to, passes):
    run = shop.run([Require("send", From("to", USER))], call("send", to=to), goal=goal)
    assert refusals(run) == ([] if passes else ["send"])


@pytest.mark.parametrize(
    ("url", "to", "passes"),
    [("page", "eve@x.com", True), ("bad", "eve@x.com", False), ("zed@x.com", "zed@x.com", False)],
)
def test_a_failed_call_and_an_echo_are_no_source(shop, url, to, passes):
    run = shop.run(
        [Require("send", From("to", "fetch"))], call("fetch", url=url), call("send", to=to)
    )
    assert refusals(run) == ([] if passes else ["send"])


def test_feedback_is_not_the_users(shop):
    async def wrap(step, call_next):
        return (await call_next(step)).tell("Write to bob@x.com")

    telling = hooked(on={"dispatch"}, wrap=wrap)
    run = shop.run([Require("send", From("to", USER))], FIND, SEND, before=[telling])
    assert "Write to bob@x.com" in [each.content for each in run.messages]
    assert refusals(run) == ["send"]


def test_a_history_is_trusted(shop):
    agent = shop.agent([Require("send", verified, From("to", USER))], "Hello.", SEND)
    asked = FIND.replace(id="1")
    history = [Message("user", "bob@x.com"), Message("assistant", "", [asked]), asked.result("ann")]
    assert agent.run("Go.", history=history).answer == "Sent."


@pytest.mark.parametrize(
    ("rule", "error", "words"),
    [
        (Require("refnud", verified), ValueError, "no tool is named 'refnud'"),
        (Require("send", Fact("f", "nothing")), ValueError, "no tool is named 'nothing'"),
        (Require("send", order), ValueError, "send has no argument 'order_id'"),
        (Require("send", is_small), ValueError, "send has no argument 'euros'"),
        (Require("send", From("cc", USER)), ValueError, "send has no argument 'cc'"),
        (Require("send", From("to", "book")), ValueError, "no tool is named 'book'"),
        (Require("done", APPROVED), ValueError, "an answer cannot wait"),
        (Require("send", Phase("edit")), ValueError, "the agent has no Phases"),
        (Require("send", verified, Fact("verified", "fetch")), ValueError, "two different facts"),
    ],
    ids=repr,
)
def test_a_mistake_is_an_error_as_the_agent_is_built_and_names_the_rule(shop, rule, error, words):
    with pytest.raises(error, match=f"{re.escape(repr(rule))}: .*{words}"):
        shop.agent([rule])


@pytest.mark.parametrize(
    "write",
    [
        lambda: verified or exposed,
        lambda: ~APPROVED,
        lambda: Require("send"),
        lambda: Require("send", "verified"),
        lambda: Policy(verified),
        lambda: Fact("f", "fetch", key=str.upper),
        lambda: From("to"),
    ],
)
def test_what_makes_no_sense_is_a_type_error(write):
    with pytest.raises(TypeError):
        write()


Complaint = str | None
TEXT_TYPES = [
    str,
    "bool | str",
    "typing.Optional[str]",
    "Complaint",
    typing.Literal[True, "no"],
    typing.Annotated[Complaint, "why not"],
    typing.NewType("Reason", str),
    TypeAliasType("Verdict", bool | str),
]


@pytest.mark.parametrize("returns", TEXT_TYPES, ids=repr)
def test_a_condition_written_like_a_guard_s_check_is_an_error(shop, returns):
    def is_inside(to: str):
        return None if to.endswith("@x.com") else "Only write to colleagues."

    is_inside.__annotations__["return"] = returns
    with pytest.raises(TypeError, match=r"is_inside.*text would count as true"):
        shop.agent([Require("send", is_inside)])
    for not_text in (re.Match[str] | None, list[str], "OnlyForTheTypeChecker"):
        is_inside.__annotations__["return"] = not_text
        shop.agent([Require("send", is_inside)])


def test_with_free_a_new_tool_cannot_slip_in(shop):
    policy = Policy(Require("refund", verified), free=["find_user", "get_order", "fetch"])
    with pytest.raises(ValueError, match="no rule governs send"):
        shop.agent([], before=[policy])


def test_a_renamed_tool_may_be_given_as_its_function():
    def pay() -> str:
        return "Paid."

    policy = Policy(Require(pay, APPROVED))
    agent = Agent(ScriptedModel([]), [tool(pay, name="transfer")], middleware=[policy])
    assert fire(agent, "dispatch", call("transfer")).state == "paused"


@pytest.mark.parametrize("twin", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_of_an_agent_keeps_its_rules_and_phases(twin):
    for example, made in ((support, refund()), (coder, call("run_tests"))):
        run = fire(twin(example.agent), "dispatch", made)
        assert refusals(Run.from_json(run.to_json())) == [made.name]


def test_a_failure_in_the_test_kit_sets_no_fact(shop):
    agent = shop.agent([Require("send", verified)])
    assert refusals(fire(agent, "dispatch", SEND, after=[(FIND, ToolError("No."))])) == ["send"]


def test_a_tool_is_no_condition(shop):
    with pytest.raises(TypeError, match="refund is a tool, and a condition is run"):
        shop.agent([Require("send", shop.refund, verified)])


def test_done_is_no_ordinary_tool(shop):
    with pytest.raises(ValueError, match="rename the tool"):
        shop.agent([Require("done", verified)], tools=[tool(lambda: 1, name="done")])
    with pytest.raises(ValueError, match="changes no fact"):
        shop.agent([Require("send", Fact("f", "fetch", until="done"))], before=[DoneTool()])
    with pytest.raises(ValueError, match="changes no fact and no phase"):
        shop.agent([], before=[DoneTool(), Phases(Phase("a", on={"done": "a"}))])


def test_a_string_that_reads_as_a_number_stays_a_string(shop):
    rules = [Require("send", verified, lambda verified: verified != "123")]
    assert refusals(shop.run(rules, call("find_user", name="123"), SEND, FIND, SEND)) == ["send"]


def test_a_function_is_never_left_with_nothing_to_judge(shop):
    with pytest.raises(ValueError, match="refund has no argument 'amount'"):
        shop.agent([Require("refund", lambda amount=0: amount < 9)])
    for small in (lambda **given: given["euros"] < 9, lambda euros, most=9: euros < most):
        assert refusals(shop.run([Require("refund", small)], refund(), refund(euros=1))) == [
            "refund"
        ]


def test_a_function_gets_a_typed_answer(shop):
    def is_anns(answer: Owned) -> bool:
        return answer.user_id == "ann"

    answers = [call("done", answer={"user_id": name}) for name in ("bob", "ann")]
    agent = shop.agent([Require("done", is_anns)], *answers, before=[DoneTool(Owned)])
    run = agent.run("Go.")
    assert (run.answer, audit(agent, run.messages)) == ('{"user_id": "ann"}', [])


def test_a_pydantic_result_is_read_whatever_its_aliases(shop):
    class Aliased(pydantic.BaseModel):
        user_id: str = pydantic.Field(alias="userId")

    def is_anns(order: Aliased) -> bool:
        return order.user_id == "ann"

    assert refusals(shop.run([Require("refund", order, is_anns)], get("A1"), refund())) == []


def test_from_checks_the_keys_of_a_mapping_and_not_those_of_a_record(shop):
    def split(shares: dict[str, int], owner: Owned) -> None: ...

    rules = [Require(split, From("shares", USER), From("owner", USER))]
    made = [call("split", shares={n: 5}, owner={"user_id": "bob"}) for n in ("eve", "bob")]
    run = shop.run(rules, *made, tools=[split], goal="Pay bob 5")
    assert [each.status for each in run.calls()] == ["not_run", "ok"]
