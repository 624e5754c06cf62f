"""`Arg`, `Field` and `Total`, within one conversation."""

from dataclasses import dataclass
from decimal import Decimal
from enum import Enum

import pytest

from statemachine_agent import Agent, OutcomeUnknown, Run, Tool, ToolError
from statemachine_agent.middleware import MaxTurns, ToolRetry
from statemachine_agent.policy import (
    APPROVED,
    Arg,
    Fact,
    Field,
    Policy,
    Require,
    Total,
    audit,
    prove,
)
from statemachine_agent.testing import call, replay

from ..cast import results
from ..trees import boss, clerk, saying
from ..wrappers import caching, twice


class Reason(Enum):
    MISTAKE = "a mistake"
    OTHER = "other"


@dataclass
class Order:
    euros: Decimal
    status: str


async def get_order(order_id: str) -> Order:
    return Order(Decimal(order_id.strip("AB")), "pending" if "A" in order_id else "sent")


async def pay(euros: float | None = None, order_id: str = "A1") -> str:
    if order_id in ("bad", "lost"):
        raise (ToolError if order_id == "bad" else OutcomeUnknown)("No.", retryable=True)
    return "Paid."


async def wire(euros: Decimal, reason: Reason = Reason.OTHER) -> str:
    return "Wired."


ANYTHING = Tool(lambda **_: "Ok.", name="anything", schema={"type": "object"})
order = Fact("order", get_order, per="order_id", until=pay)
paid = Total("paid", pay, of="euros")


def build(rules, *calls, stack=()):
    middleware = [MaxTurns(20), *stack, Policy(*rules)]
    return Agent(saying(*calls, "Done."), [get_order, pay, wire, ANYTHING], middleware=middleware)


def ran(rules, *calls, stack=()):
    """Whether each call ran. An audit and a replay must agree with the run."""
    agent = build(rules, *calls, stack=stack)
    run = agent.run("Go.")
    while run.pending:
        run = agent.run(Run.from_json(run.allow(run.pending[0].id).to_json()))
    assert (audit(agent, run), replay(agent, run).difference) == ([], None)
    return [each.status != "not_run" for each in run.calls()]


@pytest.mark.parametrize(
    ("condition", "passing", "failing"),
    [
        (Arg("x").at_most(100), [100, 100.0, -5], [100.01, "50", True, None, [5], 10**400]),
        (Arg("x").at_least(0.1), [0.1, 7], [0.09, "7", True]),
        (Arg("x").is_in("a", 7), ["a", 7, 7.0], ["A", "7", ["a"], None, {}]),
        (Arg("x").is_in(True), [True], [1, "true"]),
    ],
)
def test_a_value_that_is_missing_or_of_the_wrong_type_meets_nothing(condition, passing, failing):
    calls = [*(call("anything", x=each) for each in (*passing, *failing)), call("anything")]
    expected = [True] * len(passing) + [False] * (len(failing) + 1)
    assert ran([Require("anything", condition)], *calls) == expected


def test_an_argument_is_compared_as_the_tool_gets_it():
    rule = Require(wire, Arg("euros").at_most(Decimal("12.50")), Arg("reason").is_in(Reason.OTHER))
    amounts = ["12.5", "12.500001", "1e999999999"]
    calls = [*(call("wire", euros=e) for e in amounts), call("wire", euros="1", reason="a mistake")]
    assert ran([rule], *calls) == [True, False, False, False]


def test_a_field_is_that_of_the_newest_result_for_this_key_while_the_fact_holds():
    rule = Require(pay, Field(order, "status").is_in("pending"), Field(order, "euros").at_most(40))
    looks = [call("get_order", order_id=each) for each in ("A40", "A40.01", "B5")]
    pays = [call("pay", order_id=each) for each in ("A40.01", "B5", "A9", "A40", "A40")]
    assert ran([rule], *looks, *pays)[3:] == [False, False, False, True, False]
    assert results(build([rule], *looks, *pays).run("Go."))[3:6] == [
        'Not run: "euros" of order must be at most 40.',
        'Not run: "status" of order must be "pending".',
        'Not run: "order" must hold for order_id "A9": call get_order first. It does not last past '
        "pay.",
    ]


def paying(*amounts, **more):
    return [call("pay", euros=each, **more) for each in amounts]


@pytest.mark.parametrize("in_one_reply", [False, True])
def test_a_total_includes_the_call_and_is_exact(in_one_reply):
    calls = paying(0.1, 0.1, 0.11, 0.1, 0.01, 0)
    outcome = ran([Require(pay, paid.at_most(0.3))], *([calls] if in_one_reply else calls))
    assert outcome == [True, True, False, True, False, True]


def test_a_failure_is_not_counted_and_an_unknown_outcome_is():
    calls = [*paying(60, order_id="bad"), *paying(60, order_id="lost"), *paying(60, 40)]
    assert ran([Require(pay, paid.at_most(100))], *calls) == [True, True, False, True]


def test_a_retry_after_a_failure_is_not_counted_and_a_second_run_of_the_tool_is():
    rules = [Require(pay, paid.at_most(100))]
    calls = [*paying(60, order_id="bad"), *paying(60)]
    assert ran(rules, *calls, stack=[ToolRetry(backoff=0)]) == [True, True]
    assert ran(rules, *paying(30, 41, 40), stack=[twice]) == [True, False, True]


def test_a_result_from_a_cache_adds_nothing():
    rules = [Require(pay, paid.at_most(100))]
    assert ran(rules, *paying(40, 40, 40, 60), stack=[caching()]) == [True, False, False, True]


@pytest.mark.parametrize(
    ("approved", "asks_again"), [(500, True), (-500, False), (None, True)], ids=str
)
def test_what_a_person_approves_counts_and_never_lowers_the_total(approved, asks_again):
    agent = build([Require(pay, APPROVED | paid.at_most(100))], *paying(90, approved, 10, 1))
    run = agent.run("Go.")
    assert run.pending[0].arguments.get("euros") == approved
    run = agent.run(run.allow(run.pending[0].id))
    assert run.pending[0].arguments["euros"] == (10 if asks_again else 1)


def test_a_count_for_each_key_covers_tools_that_have_no_rule():
    once = Total("once", [pay, get_order], per="order_id")
    calls = [call("get_order", order_id="A1"), *(call("pay", order_id=e) for e in ("A1", "7", "7"))]
    assert ran([Require(pay, once.at_most(1))], *calls) == [True, False, True, False]


def test_a_total_of_a_field_reads_it_before_the_call_ends_its_fact():
    rule = Require(pay, Total("back", pay, of=Field(order, "euros")).at_most(100))
    calls = [call(n, order_id=key) for key in ("A60", "A41", "A40") for n in ("get_order", "pay")]
    assert ran([rule], *calls)[1::2] == [True, False, True]


def test_a_total_covers_the_history_and_the_answer():
    agent = build([Require("done", paid.at_most(100))], *paying(60))
    first = agent.run("Go.")
    second = agent.replace(model=saying("", "", *paying(60), "Done.")).run("More.", first.messages)
    assert (first.state, second.reason) == ("done", "max_turns")


def test_sub_agents_that_run_side_by_side_share_a_total():
    sums, policy = [], Policy(Require("refund", Total("all", "refund", of="amount").at_most(100)))
    boss(policy, **{name: clerk(sums, 30, 30) for name in "abc"}).run("Go.")
    assert sums == [30, 30, 30]


def test_a_total_is_unknown_if_a_sub_agents_run_is_missing_from_the_history():
    sums, policy = [], Policy(Require("refund", Total("all", "refund").at_most(9)))
    agent = boss(policy, a=clerk(sums, 1))
    history = [each.replace(story=None) for each in agent.run("Go.").messages]
    agent.replace(model=saying("", "", call("a", task="Again."))).run("More.", history)
    assert sums == [1]


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: Arg("euros"), r'Arg\("euros"\) needs a comparison'),
        (lambda: paid, "paid needs a comparison"),
        (lambda: Arg("euros").at_most("100"), "takes a number, not '100'"),
        (lambda: Arg("euros").at_most(float("nan")), "takes a number"),
        (lambda: Arg("order_id").is_in(["a", "b"]), "each by itself"),
        (lambda: Arg("euro").at_most(1), r"Require\(pay, Arg.*did you mean 'euros'"),
        (lambda: Arg("order_id").at_most(1), "'order_id' of pay is of type string"),
        (lambda: Arg("euros").is_in("5"), 'can never be a value such as "5"'),
        (lambda: Field(order, "state").is_in("a"), "has no field 'state'; did you mean 'status'"),
        (lambda: Total("t", pay, of="order_id").at_most(1), "is of type string"),
        (lambda: Total("t", [pay, wire], per="order_id").at_most(1), "wire has no argument"),
        (lambda: Total("t", pay, period="day").at_most(1), "add store="),
        (lambda: Total("t", pay, period="week").at_most(1), "'hour', 'day', 'month'"),
        (lambda: paid.at_most(1) & Total("paid", pay).at_most(1), "two different totals"),
    ],
)
def test_a_mistake_is_an_error_as_the_agent_is_built(make, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        build([Require(pay, make())])


def test_a_refusal_says_if_the_amount_is_text():
    agent = build([Require("anything", Arg("euros").at_most(9))], call("anything", euros="5"))
    assert results(agent.run("Go."))[0].endswith("It is text, and not a number.")


def test_copies_of_one_paused_run_each_count_against_a_stored_total(tmp_path):
    shared = Total("paid", pay, of="euros", store=tmp_path / "totals.db")
    rules = [Require(pay, shared.at_most(100), APPROVED)]
    run = build(rules, call("pay", euros=90, order_id="lost")).run("Go.")
    allowed = run.allow(run.pending[0].id)
    assert [build(rules).run(allowed).calls()[0].status for _ in "ab"] == ["unknown", "not_run"]


def test_a_stored_total_counts_a_call_without_a_key_for_every_key(tmp_path):
    each = Total("paid", "anything", of="euros", per="to", store=tmp_path / "totals.db")
    rules = [Require("anything", each.at_most(100) | APPROVED)]
    assert ran(rules, call("anything", euros=90)) == [True]
    assert build(rules, call("anything", euros=90, to="A")).run("Go.").pending


def test_a_bound_in_one_store_proves_nothing_about_another(tmp_path):
    def rule(file):
        return Require(pay, Total("paid", pay, store=tmp_path / file).at_most(1))

    agent = build([rule("a.db")])
    assert [bool(prove(agent, rule(file))) for file in ("a.db", "b.db")] == [True, False]
