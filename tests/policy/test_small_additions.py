"""`Some`, `EVERY_TOOL`, `From(key=)`, named rules and rules that only watch; and their proofs."""

from pathlib import Path

import pytest

from statemachine_agent import Agent, Context, Refused, Run, WouldRefuse, check
from statemachine_agent.diagrams import draw
from statemachine_agent.middleware import MaxTurns
from statemachine_agent.policy import (
    APPROVED,
    EVERY_TOOL,
    USER,
    Arg,
    Fact,
    Field,
    From,
    Phase,
    Phases,
    Policy,
    Require,
    Some,
    Total,
    audit,
    prove,
)
from statemachine_agent.policy.lock import changes_since, lock_of
from statemachine_agent.testing import call, raise_rule_errors, replay

from ..trees import boss, clerk, saying
from .shop import FETCH, FIND, SEND, Owned, exposed, get, order, refund, refusals, verified

euros, paid = Arg("euros"), Total("paid", "refund", of="euros")
seen = Fact("seen", "get_order", per="order_id")


def test_some_holds_while_the_fact_is_true_for_any_key(shop):
    script = SEND, get("A1"), get("A2"), refund("A1"), SEND, refund("A2"), SEND
    run = shop.run([Require("send", Some(order))], *script)
    assert [bool(e.refused_by) for e in run.calls() if e.call.name == "send"] == [True, False, True]


@pytest.mark.parametrize(("last", "is_done"), [(refund("A2"), True), (refund("A9"), False)])
def test_not_some_holds_only_once_it_is_false_for_every_key(shop, last, is_done):
    script = get("A1"), get("A2"), refund("A1"), last
    assert (shop.run([Require("done", ~Some(order))], *script).state == "done") is is_done


def test_an_unknown_key_meets_neither(shop):
    unkeyed = Fact("unkeyed", "fetch", per="order_id")
    run = shop.run([Require("send", Some(unkeyed) | ~Some(unkeyed))], SEND, FETCH, SEND)
    assert [each.status for each in run.calls()] == ["ok", "ok", "not_run"]


def test_a_function_gets_the_keys_and_values_in_its_own_types(shop):
    given = []

    def sees(order: dict[str, Owned], verified: dict[int, str]) -> bool:
        given.append((order, verified))
        return True

    by_name = Fact("verified", "find_user", per="name")
    script = call("find_user", name="7"), get("A1"), get("9"), get("B2"), refund("B2"), SEND
    shop.run([Require("send", Some(order), Some(by_name), sees)], *script)
    assert given == [({"A1": Owned("ann"), "9": Owned("bob")}, {7: "7"})]


def test_from_normalises_both_sides_with_its_key(shop):
    script = call("send", to="ANN@x.com"), call("send", to="jo.ann@x.com")
    for key, refused in [(None, 2), (str.casefold, 1)]:
        run = shop.run([Require("send", From("to", USER, key=key))], *script, goal="Ann@X.com.")
        assert len(refusals(run)) == refused


def test_a_key_that_raises_is_reported_as_a_bug(shop):
    agent = shop.agent([Require("send", From("to", USER, key=lambda text: 1 / 0))], SEND)
    with pytest.raises(ZeroDivisionError):
        agent.run("Go.", on_event=raise_rule_errors)


def test_every_tool_covers_sub_agents_and_helpers_and_no_answer(shop):
    sums = []

    async def helper(context: Context) -> str:
        await shop.agent([], FETCH).arun("Go.", parent=context)
        await clerk(sums, 5).replace(clock=shop.clock).arun("Go.", parent=context)
        return "Helped."

    rule = Require(EVERY_TOOL, ~exposed)
    agent = Agent(
        saying(call("helper"), call("clerk", task="Go."), "Done."),
        [shop.fetch, helper, Agent(saying(), [shop.send]).as_tool("clerk", "Works.")],
        middleware=[MaxTurns(5), Policy(rule, free=[])],
        clock=shop.clock,
    )
    run = agent.run("Go.")
    assert (refusals(run), sums, run.state) == (["refund", "clerk"], [], "done")
    assert check(agent).tools["clerk / send"] == ("not exposed",)
    unruled = shop.run([], FETCH, SEND)
    assert [each.call.name for each in audit(Policy(rule), unruled)] == ["send"]


def test_a_rule_is_known_by_its_name(shop):
    rule, events = Require("refund", verified, name="login first", why="No strangers."), []
    run = shop.agent([rule], refund()).run("Go.", on_event=events.append)
    assert [each.rule for each in events if isinstance(each, Refused)] == ["login first"]
    assert run.calls()[0].refused_by == "login first"
    assert (
        "refused by login first"
        in replay(shop.agent([rule], refund()), shop.run([], refund())).difference
    )
    with pytest.raises(ValueError, match="two rules are named 'login first'"):
        shop.agent([rule, Require("send", verified, name="login first")])


def test_a_rule_that_only_watches_lets_calls_and_answers_through_and_says_so(shop):
    watching = [
        Require("refund", APPROVED | euros.at_most(5), name="small", enforce=False),
        Require("done", exposed, name="fetched", enforce=False),
    ]
    agent, events = (
        shop.agent([*watching, Require("refund", verified)], refund(), FIND, refund()),
        [],
    )
    run = Run.from_json(agent.run("Go.", on_event=events.append).to_json())
    said = [(each.call.name, each.rule) for each in events if isinstance(each, WouldRefuse)]
    assert (run.state, said) == ("done", [("refund", "small"), ("done", "fetched")])
    assert (run.calls()[2].status, run.calls()[2].refused_by) == ("ok", None)
    assert ([each.rule for each in audit(agent, run)], bool(replay(agent, run))) == (watching, True)
    assert not prove(agent, Require("done", exposed))
    assert "(only watched)" in draw(agent).source
    with pytest.raises(ValueError, match="no rule governs refund"):
        shop.agent([], before=[Policy(*watching, free=["find_user", "get_order", "fetch", "send"])])


@pytest.mark.parametrize(
    ("has", "claim", "is_proved"),
    [
        (euros.at_most(100), euros.at_most(500), True),
        (euros.at_most(500), euros.at_most(100), False),
        (euros.at_least(5), euros.at_least(1), True),
        (euros.at_least(5), euros.at_most(9), False),
        (euros.is_in(1, 2), euros.at_most(2) & euros.is_in(1, 2, 3), True),
        (euros.is_in(1, 2), euros.is_in(1), False),
        (APPROVED | euros.at_most(100), APPROVED | euros.at_most(500), True),
        (APPROVED | euros.at_most(100), euros.at_most(500), False),
        (Field(order, "n").at_most(1), order & Field(seen, "n").at_most(2), True),
        (Field(seen, "n").at_most(1), Field(order, "n").at_most(2), False),
        (Field(order, "euros").at_most(1), euros.at_most(2), False),
        (paid.at_most(500), Total("other", "refund", of="euros").at_most(600), True),
        (paid.at_most(500), paid.at_most(499), False),
        (Total("each", "refund", of="euros", per="order_id").at_most(5), paid.at_most(5), False),
        (order, Some(order), True),
        (Some(order), Some(seen), True),
        (Some(seen), Some(order), False),
        (Some(order), order, False),
        (~Some(order), ~order, True),
        (~order, ~Some(order), False),
        (~Some(order), ~Some(order) | APPROVED, True),
        (From("order_id", USER, key=str.lower), From("order_id", USER), False),
    ],
    ids=repr,
)
def test_what_follows_from_what(shop, has, claim, is_proved):
    assert bool(prove(shop.agent([Require("refund", has)]), Require("refund", claim))) is is_proved


def test_some_may_follow_from_phases(shop):
    phases = Phases(Phase("look", on={"get_order": "act"}), Phase("act", ["send", "refund"]))
    agent = shop.agent([], before=[phases])
    assert prove(agent, Require("send", Some(seen)))
    assert prove(agent, Require("send", Some(order))).calls == ["get_order", "refund", "send"]


def reads_all(order: dict) -> bool:
    return True


def rule(*conditions, **options):
    return Require("refund", *conditions, **options)


@pytest.mark.parametrize(
    ("then", "now", "passes"),
    [
        (rule(euros.at_most(100.5)), rule(euros.at_most(-3)), True),
        (rule(euros.at_most(100)), rule(euros.at_most(100.01)), False),
        (rule(Arg("order_id").is_in('a", "b', "c")), rule(Arg("order_id").is_in("c")), True),
        (rule(Arg("order_id").is_in("c")), rule(Arg("order_id").is_in("c", "d")), False),
        (rule(Field(order, "a b").at_least(1)), rule(Field(order, "a b").is_in(2)), True),
        (rule(Field(order, "n").is_in(True)), rule(Field(order, "n").is_in(1)), False),
        (rule(paid.at_most(500)), rule(paid.at_most(400), name="lower"), True),
        (rule(paid.at_most(500)), rule(Total("paid", "refund").at_most(500)), False),
        (rule(paid.at_most(500)), rule(paid.at_most(500), enforce=False), False),
        (rule(paid.at_most(500), enforce=False), rule(verified), True),
        (rule(Some(order), reads_all), rule(Some(order), reads_all, verified), True),
        (rule(~Some(order)), rule(~order), False),
        (rule(~order), rule(~Some(order)), True),
        (rule(From("order_id", USER)), rule(From("order_id", USER, key=str.lower)), False),
        (rule(From("order_id", USER, key=str.lower)),) * 2 + (True,),
    ],
    ids=repr,
)
def test_the_lock_file_lets_a_number_go_down_and_not_up(shop, then, now, passes):
    here = Path(__file__).parent
    wider, unclear, _ = changes_since(
        shop.agent([now]), lock_of(shop.agent([then]), here).text, here
    )
    assert (not wider + unclear) is passes


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: rule(Some(verified)), "Some takes a fact that has per="),
        (lambda: rule(order, Some(order)), r"Require\(refund.* both order and Some\(order\)"),
        (lambda: Require(EVERY_TOOL, order), "find_user has no argument 'order_id'"),
        (lambda: rule(From("order_id", USER, key="lower")), "key= is a sync function"),
        (lambda: rule(order, enforce="no"), "enforce= takes True or False"),
    ],
)
def test_a_mistake_is_an_error_as_the_agent_is_built(shop, make, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        shop.agent([make()])


@pytest.mark.parametrize("tools", ["report", ["a", "b"]])
def test_sub_agents_side_by_side_do_not_block_each_other_over_a_fact_that_some_reads(tools):
    def report() -> str: ...

    paid_back, sums = Fact("paid back", "refund", per="amount"), []
    clerks = {name: clerk(sums, n) for n, name in enumerate("ab")}
    clerks = {name: each.replace(tools=[*each.tools, report]) for name, each in clerks.items()}
    run = boss(Policy(Require(tools, Some(paid_back) | ~Some(paid_back))), **clerks).run("Go.")
    assert (sorted(sums), refusals(run)) == ([0, 1], [])
