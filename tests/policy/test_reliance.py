"""What a proof relies on: that a rule sees what really happens, and that doubt refuses."""

import logging
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

from statemachine_agent import Agent, Context, Machine, Refused, Run, ToolError, check, tool
from statemachine_agent.middleware import Approval, MaxTurns, ToolOutputLimit
from statemachine_agent.policy import APPROVED, Fact, Phase, Phases, Policy, Require, audit, prove
from statemachine_agent.testing import call, replay

from ..trees import saying, task
from ..wrappers import around_tool
from .shop import FETCH, FIND, SEND, get, is_theirs, order, refund, refusals, verified

ONCE = Require("refund", ~Fact("refunded", "refund", per="order_id"))
AN_ID = "0a1b2c3d-0000-4000-8000-00000000abcd"


def run_of(tools, rules, *replies, stack=(), **options):
    agent = Agent(saying(*replies), tools, middleware=[MaxTurns(9), *stack, Policy(*rules)])
    return agent.run("Help.", **options)


def statuses(run):
    return [each.status for each in run.calls()]


@pytest.mark.parametrize(
    ("kind", "one", "other", "is_one_key"),
    [
        (UUID, AN_ID, AN_ID.upper(), True),
        (int | str, 7, "7", True),
        (int | str, 7, "007", False),
        (float, 7, 7.0, True),
        (Decimal, "12.50", "12.5", True),
        (Path, "a/b", "a//b/", True),
        (datetime, "2026-01-01T12:00:00+00:00", "2026-01-01T13:00:00+01:00", True),
        (set[str], ["a", "b"], ["b", "a"], True),
        (list[str], ["a", "b"], ["a"], False),
    ],
)
def test_a_key_is_the_value_that_the_tool_gets(kind, one, other, is_one_key):
    def refund(order_id: kind) -> None: ...

    run = run_of([refund], [ONCE], *(call("refund", order_id=each) for each in (one, other)))
    assert statuses(run) == ["ok", "not_run" if is_one_key else "ok"]


@pytest.mark.parametrize(
    ("kind", "text"), [(UUID, AN_ID.upper()), (UUID | None, AN_ID.upper()), (Decimal, "10.50")]
)
@pytest.mark.parametrize("setter", ["freeze", "find"])
def test_a_key_has_one_form_although_only_one_tool_gives_it_a_type(kind, text, setter):
    def freeze(account: str) -> None: ...

    def find() -> dict:
        return {"account": text}

    def pay(account: kind) -> None: ...

    rule = Require(pay, ~Fact("frozen", setter, per="account"))
    first = call("freeze", account=text) if setter == "freeze" else call("find")
    run = run_of([freeze, find, pay], [rule], first, call("pay", account=text))
    assert statuses(run) == ["ok", "not_run"]


def test_a_function_may_take_a_number_as_a_decimal_and_any_other_misfit_is_logged(caplog):
    def pay(euros: float) -> None: ...

    def is_small(euros: Decimal) -> bool:
        return euros == Decimal("0.1")

    def is_listed(euros: list[int]) -> bool:
        return True

    assert statuses(run_of([pay], [Require(pay, is_small)], call("pay", euros=0.1))) == ["ok"]
    assert statuses(run_of([pay], [Require(pay, is_listed)], call("pay", euros=1))) == ["not_run"]
    assert "is_listed of a rule gives no verdict" in caplog.text


def test_with_each_a_list_needs_and_sets_the_fact_for_every_item():
    def refund(order_id: list[str]) -> None: ...

    rule = Require(refund, ~Fact("refunded", refund, per="order_id", each=True))
    calls = (call("refund", order_id=list(each)) for each in ("ab", "cb", "", "c"))
    assert statuses(run_of([refund], [rule], *calls)) == ["ok", "not_run", "not_run", "ok"]


def test_a_key_that_is_a_list_for_only_one_tool_gets_a_warning(shop):
    def check_address(to: str) -> None: ...

    def broadcast(to: list[str]) -> None: ...

    rule = Require(broadcast, Fact("checked", check_address, per="to"))
    with pytest.warns(UserWarning, match="add each=True"):
        shop.agent([rule], tools=[check_address, broadcast])


def open_tool(name, *parameters):
    """Like an MCP server's tool, it accepts arguments that its schema does not name."""
    return tool(
        lambda **_: "ok", name=name, schema={"properties": {each: {} for each in parameters}}
    )


def test_a_stray_argument_does_not_replace_a_functions_default():
    def is_small(euros: int, limit: int = 100) -> bool:
        return euros <= limit

    pay = call("pay", euros=9000, limit=9000)
    assert refusals(run_of([open_tool("pay", "euros")], [Require("pay", is_small)], pay)) == ["pay"]


def test_a_stray_key_does_not_narrow_what_a_call_ends():
    tools = [open_tool("open", "order_id"), open_tool("use", "order_id"), open_tool("logout")]
    rule = Require("use", Fact("opened", "open", per="order_id", until="logout"))
    calls = call("open", order_id="A"), call("logout", order_id="X"), call("use", order_id="A")
    assert refusals(run_of(tools, [rule], *calls)) == ["use"]


def test_calls_under_a_function_of_the_context_go_one_at_a_time(shop):
    def within_500(context: Context, euros: int) -> bool:
        paid = (each.call.arguments["euros"] for each in context.run.calls() if each.attempts)
        return sum(paid) + euros <= 500

    shop.run([Require("refund", within_500)], [refund(each, euros=400) for each in "ABC"])
    assert shop.started == ["refund A"]


def test_a_function_sees_the_same_run_live_in_an_audit_and_in_a_replay(shop):
    seen = []

    def looks(context: Context) -> bool:
        run = context.run
        calls = [(each.call.name, each.status) for each in run.calls()]
        seen.append((len(run.reply.tool_calls), [each.outcome for each in run.batch], calls))
        return True

    agent = shop.agent([Require("refund", looks)], FIND, [refund("A1"), refund("A2")])
    run = agent.run("Help.")
    live = seen.copy()
    assert audit(agent, run) == []
    assert seen == live * 2
    assert replay(agent, run)
    assert all(each in live for each in seen)


def test_a_history_that_lacks_a_sub_agents_run_casts_doubt_on_what_it_could_do(shop):
    clerk = shop.agent([], refund("A1"), SEND).as_tool("clerk", "Works.", pauses=True)
    stack = [MaxTurns(5), Approval(["send"]), Policy(ONCE)]
    replies = task("clerk"), refund("A1")
    agent = Agent(saying(*replies), [clerk, shop.refund], middleware=stack, clock=shop.clock)
    paused = agent.run("Refund A1.")
    assert refusals(agent.run("Hello?", history=paused.messages)) == ["refund"]
    assert shop.started == ["refund A1"]


def test_a_success_that_a_middleware_turns_into_an_error_verifies_nobody_and_moves_no_phase(shop):
    async def spoil(step, call, call_next):
        await call_next(step, call)
        raise ToolError("No such user.")

    phases = Phases(Phase("ask", ["send"], on={"find_user": "serve"}), Phase("serve", ["refund"]))
    run = shop.run([Require("send", verified)], FIND, SEND, before=[around_tool(spoil), phases])
    assert (refusals(run), phases.current(run)) == (["send"], "ask")


def caching(name, text):
    async def cache(step, call, call_next):
        return call.result(text) if call.name == name else await call_next(step, call)

    return around_tool(cache)


@pytest.mark.parametrize("condition", [verified, APPROVED])
def test_a_cache_cannot_get_round_a_rule_and_never_pauses(shop, condition):
    run = shop.run([Require("fetch", condition)], FETCH, before=[caching("fetch", "1,000 euros")])
    assert (run.state, refusals(run), "1,000" in run.to_json()) == ("done", ["fetch"], False)


@pytest.mark.parametrize("condition", [verified, ~verified])
def test_a_cached_result_makes_a_fact_unknown(shop, condition):
    run = shop.run([Require("send", condition)], FIND, SEND, before=[caching("find_user", "ann")])
    assert refusals(run) == ["send"]


def test_a_cached_result_leaves_a_true_fact_with_its_value(shop):
    async def cache(step, call, call_next):
        return call.result("bob") if step.run.turns == 3 else await call_next(step, call)

    rules = [Require("refund", verified, order, is_theirs)]
    run = shop.run(rules, FIND, get("A1"), FIND, refund("A1"), before=[around_tool(cache)])
    assert statuses(run) == ["ok", "ok", "not_run", "ok"]


def run_tests(command: str = "pytest") -> str:
    return "." * 900 + "FAILED" + "." * 900


def deploy() -> None: ...


@pytest.mark.parametrize(
    ("limit", "told"),
    [
        (ToolOutputLimit(200), "was cut by ToolOutputLimit"),
        (ToolOutputLimit(200, spare=[run_tests]), "a result that passes its check"),
    ],
)
def test_a_cut_result_gives_no_verdict(limit, told):
    tested = Fact("tested", run_tests, when=lambda log: "FAILED" not in log)
    calls = call("run_tests"), call("deploy")
    run = run_of([run_tests, deploy], [Require(deploy, tested)], *calls, stack=[limit])
    assert (refusals(run), told in run.answer) == (["deploy"], True)


def test_a_function_that_would_read_a_cut_result_says_so(shop):
    key = "A" * 400
    rules = [Require("refund", verified, order, is_theirs)]
    run = shop.run(rules, FIND, get(key), refund(key), behind=[ToolOutputLimit(300)])
    assert "was cut by ToolOutputLimit" in run.answer


def has_a_typo(euros: int) -> bool:
    """It must be small."""
    return euros.smal


def test_an_exception_in_a_function_is_logged_saved_and_reported_but_not_told(shop, caplog):
    events = []
    agent = shop.agent([Require("refund", has_a_typo)], refund())
    with caplog.at_level(logging.WARNING):
        run = agent.run("Help.", on_event=events.append)
    [refused] = (each for each in events if isinstance(each, Refused))
    assert run.answer == "Not run: The rule could not be checked."
    assert isinstance(refused.error, AttributeError)
    assert caplog.records[0].exc_info[1] is refused.error
    assert "has_a_typo: AttributeError" in Run.from_json(run.to_json()).to_json()


def test_an_exception_is_saved_also_if_the_call_runs(shop):
    run = shop.run([Require("refund", has_a_typo | ~verified)], refund())
    assert (statuses(run), "has_a_typo: AttributeError" in run.to_json()) == (["ok"], True)


def test_when_with_an_arguments_name_points_to_where(shop):
    fact = Fact("tested", run_tests, when=lambda command: "pytest" in command)
    with pytest.warns(UserWarning, match="use where="):
        shop.agent([Require(deploy, fact)], tools=[run_tests, deploy])


@pytest.mark.parametrize(("command", "refused"), [("ls", ["deploy"]), ("pytest -q", [])])
def test_where_picks_the_calls_that_count(command, refused):
    tested = Fact("tested", run_tests, where=lambda command: command.startswith("pytest"))
    calls = call("run_tests", command=command), call("run_tests", command="ls"), call("deploy")
    assert refusals(run_of([run_tests, deploy], [Require(deploy, tested)], *calls)) == refused


def test_a_custom_state_that_runs_an_agent_which_it_does_not_name_gets_a_warning(shop):
    async def prepare(step):
        await shop.agent([]).arun("Prepare.", parent=step)
        return step.run

    machine = Machine().add_state("prepare", prepare, start=True).add_edge("prepare", "assemble")
    with pytest.warns(UserWarning, match="will be forgotten.*agents="):
        shop.agent([ONCE]).replace(machine=machine).run("Help.")


def test_a_phase_that_cannot_be_entered_again_is_a_dead_end(shop):
    review = Phase("review", ["fetch"], to="work", at_most=1)
    phases = Phases(Phase("work", [each.__name__ for each in shop.tools], to="review"), review)
    [finding] = check(shop.agent([Require("done", review)], before=[phases])).findings
    assert finding.startswith("dead end")


def test_facts_that_a_question_does_not_depend_on_cannot_make_a_proof_give_up(shop):
    facts = [Fact(f"f{n}", "fetch", when=lambda text, n=n: str(n) in text) for n in range(8)]
    chain = [Require("get_order", verified), Require("refund", order)]
    agent = shop.agent([Require("send", *facts), *chain])
    assert prove(agent, Require("refund", verified))
    assert prove(agent, Require("send", facts[3]))
