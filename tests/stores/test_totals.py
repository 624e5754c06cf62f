"""A `Total` that a store keeps, across conversations and processes."""

import os
import random
import signal
import sys
import time
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path

import pytest

from statemachine_agent import Agent, Context, OutcomeUnknown, Run, ToolError, last_run, tool
from statemachine_agent.middleware import MaxTurns, ToolRetry
from statemachine_agent.policy import APPROVED, Arg, Policy, Require, Total, audit, prove
from statemachine_agent.policy.enforce import stored_totals
from statemachine_agent.policy.lock import changes_since, lock_of
from statemachine_agent.stores import Save, StoreError
from statemachine_agent.testing import call, replay

from ..cast import eventually, results
from ..servers import running
from ..trees import saying
from ..wrappers import caching


class Crash(BaseException): ...


async def pay(context: Context, euros: float | None, order_id: str = "A1") -> str:
    errors = {"bad": ToolError("No.", retryable=True), "lost": OutcomeUnknown("?")}
    if order_id == "crash" and context.deps != "again":
        raise Crash
    if order_id in errors:
        raise errors[order_id]
    return "Paid."


def paying(euros, order_id="A1"):
    return call("pay", euros=euros, order_id=order_id)


def build(condition, *calls, stack=(), tools=(pay,)):
    middleware = [MaxTurns(9), Policy(Require("pay", condition)), *stack]
    return Agent(saying(*calls, "Done."), tools, middleware=middleware)


def ran(condition, *calls, deps=None):
    """Each call is made in a conversation of its own."""
    runs = (build(condition, each).run("Go.", deps=deps) for each in calls)
    return [run.calls()[0].status != "not_run" for run in runs]


@pytest.fixture
def paid(store):
    return Total("paid", "pay", of="euros", store=store)


def test_it_holds_across_conversations_and_is_exact(paid):
    amounts = 0.1, 0.1, 0.11, -1, 0.1, 0.01
    assert ran(paid.at_most(0.3), *map(paying, amounts)) == [True, True, False, False, True, False]


def test_each_key_account_and_period_has_its_own(store, monkeypatch):
    async def customer(context):
        return context.deps

    once = Total(
        "once", "pay", per="order_id", store=store, period="day", account=customer
    ).at_most(1)
    assert ran(once, paying(1), paying(1), paying(1, "B2"), deps="ann") == [True, False, True]
    assert ran(once, paying(1), deps="bo") == [True]
    tomorrow = time.time() + 86_400
    monkeypatch.setattr(stored_totals.time, "time", lambda: tomorrow)
    assert ran(once, paying(1), paying(1), deps="ann") == [True, False]


def test_two_spellings_of_a_key_are_one_and_neither_a_proof_nor_a_lock_forgets_that(store):
    def once(**options):
        return Total("payments", "pay", per="order_id", store=store, **options).at_most(1)

    careful, here = once(key=str.upper), Path(__file__).parent
    assert ran(careful, paying(1, "A1"), paying(1, "a1"), paying(1, "B2")) == [True, False, True]
    assert prove(build(careful), Require("pay", once(key=str.upper)))
    assert not prove(build(once()), Require("pay", careful))
    lock = lock_of(build(careful), here).text
    assert changes_since(build(careful), lock, here)[:2] == ([], [])
    assert any(changes_since(build(once()), lock, here)[:2])


def test_a_failure_is_released_and_an_unknown_outcome_is_not(paid):
    build(paid.at_most(100), paying(60, "bad"), stack=[ToolRetry(backoff=0)]).run("Go.")
    assert ran(paid.at_most(100), paying(60, "lost"), paying(60), paying(40)) == [True, False, True]


def test_nothing_is_held_by_a_call_that_is_refused_waits_or_is_cached(paid):
    within = paid.at_most(100)
    build(within, paying(90), stack=[Policy(Require("pay", Arg("euros").at_most(5)))]).run("Go.")
    assert build(within, paying(90), stack=[Policy(Require("pay", APPROVED))]).run("Go.").pending
    build(within, paying(10), paying(10), stack=[caching()]).run("Go.")
    assert ran(within, paying(90), paying(1)) == [True, False]


@pytest.mark.parametrize("approved", [500, None])
def test_what_a_person_approves_past_the_bound_is_counted(paid, approved):
    agent = build(APPROVED | paid.at_most(100), paying(approved))
    run = agent.run("Go.")
    assert agent.run(run.allow(run.pending[0].id)).state == "done"
    assert ran(paid.at_most(100), paying(1)) == [False]


def test_a_crash_leaves_it_counted_and_a_repeat_counts_once(paid):
    agent = build(paid.at_most(100), paying(60, "crash"), tools=[tool(pay, repeatable=True)])
    with pytest.raises(Crash) as crash:
        agent.run("Go.")
    assert ran(paid.at_most(100), paying(41)) == [False]
    run = agent.run(Run.from_json(last_run(crash.value).to_json()), deps="again")
    assert (results(run), ran(paid.at_most(100), paying(41), paying(40))) == (
        ["Paid."],
        [False, True],
    )


def test_an_audit_and_a_replay_use_the_saved_verdict_and_reach_no_store(paid, store, monkeypatch):
    ran(paid.at_most(100), paying(70))
    calls = paying(40), paying(15), paying(15)
    agent = build(paid.at_most(100), *calls, stack=[caching(), Save(store)])
    run = store.load(agent.run("Go.").id)
    assert [each.status for each in run.calls()] == ["not_run", "ok", "not_run"]
    monkeypatch.setattr(type(store), "fields", lambda *_: pytest.fail("the store was read"))
    assert (audit(agent, run), replay(agent, run).difference) == ([], None)
    lower = build(paid.at_most(84), *calls, stack=[caching()])
    assert (len(audit(lower, run)), "pay is refused" in replay(lower, run).difference) == (2, True)
    assert audit(lower, [each.replace(story=None) for each in run.messages]) == []


@pytest.mark.parametrize("deps", [None, object()])
def test_a_call_that_cannot_be_put_on_an_account_is_refused(store, deps):
    own = Total("own", "pay", store=store, account=lambda context: context.deps)
    run = build(APPROVED | own.at_most(9), paying(1)).run("Go.", deps=deps)
    assert results(run) == ["Not run: The rule could not be checked."]


def test_a_store_that_fails_stops_the_run_before_the_tool(paid, store, monkeypatch):
    def fail(*_):
        raise StoreError("The disk is full.")

    monkeypatch.setattr(type(store), "swap_field", fail)
    with pytest.raises(StoreError, match="disk is full") as raised:
        build(paid.at_most(100), paying(1)).run("Go.")
    assert last_run(raised.value).calls()[0].status == "not_run"


def test_a_proof_and_a_lock_file_tell_stored_totals_apart(store, paid):
    def within(bound, name="paid", **options):
        return Total(name, "pay", of="euros", **{"store": store} | options).at_most(bound)

    agent, here = build(paid.at_most(100)), Path(__file__).parent
    lock = lock_of(agent, here).text
    assert prove(agent, Require("pay", within(101)))
    assert changes_since(build(within(99)), lock, here)[:2] == ([], [])
    for other in (within(9, "new"), within(9, store=None), within(9, period="day")):
        assert not prove(build(other), Require("pay", paid.at_most(100)))
        assert changes_since(build(other), lock, here).wider


def spend(where, folder, cap):
    """One of the racing processes. It writes each payment down before anybody could count it."""

    def pay(euros: Decimal, fails: bool) -> str:
        if fails:
            raise ToolError("The bank said no.")
        with open(Path(folder, "payments"), "a") as payments:
            payments.write(f"{euros} {os.getpid()}\n")
        time.sleep(0.002)
        return "Paid."

    dice, within = (
        random.Random(os.getpid()),
        Total("all", pay, of="euros", store=where).at_most(cap),
    )
    Path(folder, f"ready{os.getpid()}").touch()
    eventually(Path(folder, "go").exists)
    for _ in range(10_000):
        amounts = [f"0.{dice.randint(10, 99)}" for _ in range(3)]
        calls = [call("pay", euros=each, fails=dice.random() < 0.2) for each in amounts]
        run = build(within, calls, call("pay", euros="0.01", fails=False), tools=[pay]).run("Go.")
        if run.calls()[-1].refused_by:
            return


def test_eight_processes_that_race_and_are_killed_never_pass_it(where, tmp_path):
    cap, kills, payments = 200, 4, tmp_path / "payments"
    code = f"from tests.stores.test_totals import spend; spend({where!r}, {str(tmp_path)!r}, {cap})"

    def paid():
        return [line.split() for line in payments.read_text().splitlines()]

    payments.touch()
    with ExitStack() as cleanup:
        command, root = [sys.executable, "-c", code], Path(__file__).parents[2]
        racers = [cleanup.enter_context(running(command, cwd=root)) for _ in range(8)]
        for each in racers:
            eventually((tmp_path / f"ready{each.pid}").exists)
        (tmp_path / "go").touch()
        for number, racer in enumerate(racers[:kills], 1):
            eventually(lambda: len(paid()) > 60 * number)  # noqa: B023
            racer.send_signal(signal.SIGKILL)
        codes = [each.wait(120) for each in racers]
    total = sum(Decimal(euros) for euros, _ in paid())
    print(total, len(paid()), len({pid for _, pid in paid()}), codes)
    assert codes == [-signal.SIGKILL] * kills + [0] * (8 - kills)
    # A killed process leaves one amount counted, and a failing call may hold one at the very end.
    assert cap - 8 <= total <= cap
