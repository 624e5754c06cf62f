import asyncio
import json
import subprocess
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from statemachine_agent import Agent, ModelError, Usage, check
from statemachine_agent.diagrams import draw
from statemachine_agent.middleware import Fallback, MaxTurns, Retry, Timeout, wrap_model
from statemachine_agent.stores import Quota, StoreError
from statemachine_agent.testing import FunctionModel, call, replay, reply

from ..cast import Counting, add, agent, eventually, hang
from .own_store import FiveMethods

RACER = Path(__file__).with_name("racer.py")


def answering(*middleware, tokens=(100, 50), **options):
    return Agent(Counting(*tokens, said="Ok."), middleware=middleware, **options)


def test_runs_share_it_and_the_last_call_gets_what_is_left(store):
    quota = Quota(store, tokens=420)
    capped = answering(quota)
    runs = [capped.run("Go.") for _ in range(4)]
    assert [run.reason for run in runs] == [None, None, "quota", "quota"]
    assert (capped.model.caps, quota.left()) == ([320, 170, 20], 0)
    assert runs[-2].detail.endswith("in the middle of a reply. It is never renewed.")
    assert runs[-1].detail.endswith("about 100 tokens. It is never renewed.")


def test_each_key_has_an_account_of_its_own(store):
    quota = Quota(store, tokens=200, per="day", key=lambda step: step.deps.customer)
    capped = answering(quota)
    names = ["ann", "ann", "\ud800'; DROP", 7]
    runs = [capped.run("Go.", deps=SimpleNamespace(customer=name)) for name in names]
    assert [run.reason for run in runs] == [None, "quota", None, None]
    assert [quota.left(name) for name in ("ann", "7", "bob")] == [50, 50, 200]


@pytest.mark.parametrize(
    ("per", "ends"),
    [("hour", "2027-01-31 23:00"), ("day", "2027-02-01 00:00"), ("month", "2027-02-01 00:00")],
)
def test_it_says_when_its_period_ends_and_starts_afresh_then(tmp_path, monkeypatch, per, ends):
    now = datetime(2027, 1, 31, 22, 30, tzinfo=UTC).timestamp()
    monkeypatch.setattr("statemachine_agent.stores.quota.time", SimpleNamespace(time=lambda: now))
    capped = answering(Quota(tmp_path / "runs.db", tokens=200, per=per))
    capped.run("Go.")
    assert (halted := capped.run("Go.")).detail.endswith(f"The period ends at {ends} UTC.")
    now = datetime.fromisoformat(ends).replace(tzinfo=UTC).timestamp() - 1
    assert capped.run(halted.reopen()).reason == "quota"
    now += 1
    assert capped.run(halted.reopen()).answer == "Ok."


def test_twenty_runs_at_once_stay_under_a_daily_cap_in_dollars(store):
    async def respond(request):
        await asyncio.sleep(0.01)
        return reply("Ok.", tokens=(1000, min(250, request.max_tokens)))

    model = FunctionModel(respond)
    model.count_tokens = lambda request: 1000
    quota = Quota(store, dollars=0.05, per="day", prices={"function": (3, 15)})
    capped = Agent(model, middleware=[quota], max_tokens=500)

    async def twenty():
        return await asyncio.gather(*(capped.arun("Go.") for _ in range(20)))

    spent = sum(run.cost for run in asyncio.run(twenty()))
    assert 0.045 < spent <= 0.05
    assert quota.left() == pytest.approx(0.05 - spent)


def test_four_processes_of_ten_runs_never_pass_it_and_use_most_of_it(store, where):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [
        subprocess.Popen([sys.executable, RACER, where, "20000", str(seed)], **pipes)
        for seed in range(4)
    ]
    assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 4
    for racer in racers:
        print(file=racer.stdin, flush=True)
    reports = [json.loads(racer.communicate(timeout=120)[0]) for racer in racers]
    billed = sum(report["billed"] for report in reports)
    assert 15_000 <= billed <= 20_000
    assert Quota(store, tokens=20_000).left() == 20_000 - billed
    assert {reason for report in reports for reason in report["reasons"]} == {"quota"}


def test_a_run_waits_while_only_a_reservation_is_in_the_way(store):
    entered, leave = threading.Event(), threading.Event()

    class Slow(Counting):
        async def complete(self, request):
            entered.set()
            await asyncio.to_thread(leave.wait, 30)
            return await super().complete(request)

    quota = Quota(store, tokens=1000)
    slow = Agent(Slow(100, 50, said="Ok."), middleware=[quota])
    (first := threading.Thread(target=slow.run, args=["Go."])).start()
    entered.wait(30)
    assert (quota.left(), answering(quota, Timeout(0.2)).run("Go.").reason) == (0, "timeout")
    threading.Timer(0.1, leave.set).start()
    assert answering(quota).run("Go.").answer == "Ok."
    first.join()
    assert quota.left() == 700


def test_a_call_whose_process_was_killed_stays_charged_and_blocks_nobody(store, where):
    code = """if True:
        import os, sys
        from statemachine_agent import Agent
        from statemachine_agent.stores import Quota
        class Dying:
            def count_tokens(self, request): return 100
            def complete(self, request): os.kill(os.getpid(), 9)
        Agent(Dying(), middleware=[Quota(sys.argv[1], tokens=1000)], max_tokens=600).run("Go.")
    """
    assert subprocess.run([sys.executable, "-c", code, where]).returncode == -9
    capped = answering(quota := Quota(store, tokens=1000), Timeout(30))
    assert (capped.run("Go.").answer, capped.model.caps, quota.left()) == ("Ok.", [200], 150)


def test_a_call_that_a_timeout_abandons_is_settled_at_its_input(store, clock):
    class Deaf(Counting):
        async def complete(self, request):
            clock.advance(2)
            for _ in range(3):
                with pytest.raises(asyncio.CancelledError):
                    await hang()

    quota = Quota(store, tokens=1000)
    deaf = Agent(Deaf(100, 5), middleware=[quota, Timeout(1)], clock=clock)
    assert deaf.run("Go.").reason == "timeout"
    eventually(lambda: quota.left() == 900)


@pytest.mark.parametrize("order", [1, -1])
def test_it_covers_retries_fallbacks_and_a_request_that_grows_inside_it(store, order):
    @wrap_model
    async def greedy(step, request, call_next):
        return await call_next(step, request.replace(max_tokens=9999))

    down = FunctionModel(lambda _: ModelError("down", True, usage=Usage(30, 0)))
    spare, quota = Counting(100, 5000, said="Ok."), Quota(store, tokens=1000)
    stack = [quota, Fallback(spare), Retry(2, backoff=0), greedy][::order]
    run = Agent(down, middleware=stack).run("Go.")
    assert (run.reason, run.usage.total_tokens, quota.left()) == ("quota", 1000, 0)


@pytest.mark.parametrize("has_it_too", [False, True])
def test_a_sub_agent_is_charged_once_under_the_key_of_the_run_above(store, has_it_too):
    quota = Quota(store, tokens=5000, key=lambda step: step.deps)
    helper = answering(*[quota] * has_it_too).as_tool("helper", "Helps.")
    script = reply(call("helper", task="Do."), tokens=(10, 5)), reply("Ok.", tokens=(20, 5))
    run = agent(*script, tools=[helper], middleware=[quota]).run("Go.", deps="ann")
    assert (run.usage.total_tokens, quota.left("ann")) == (190, 4810)


def test_quotas_share_an_account_unless_their_names_differ(store):
    wide, narrow = Quota(store, tokens=900), Quota(store, tokens=500)
    named = Quota(store, tokens=700, name="trial")
    capped = answering(wide, narrow)
    capped.run("Go.")
    answering(wide, named).run("Go.")
    assert (capped.model.caps, wide.left(), narrow.left(), named.left()) == ([400], 600, 200, 550)


def test_it_is_drawn_checked_and_left_out_of_a_replay(tmp_path):
    quota = Quota(tmp_path / "runs.db", tokens=400, per="day", key=lambda step: "ann")
    capped = Agent(Counting(100, 50), [add], middleware=[MaxTurns(9), quota])
    assert "Quota 400 tokens a day, for each key" in draw(capped).source
    assert "quota: 400" in draw(capped).source
    assert check(capped).notes[0].startswith("Quota 400 tokens a day, for each key is shared")
    run = capped.run("Go.")
    left = quota.left("ann")
    assert (run.reason, replay(capped, run).difference, quota.left("ann")) == ("quota", None, left)


def test_a_store_that_fails_stops_the_run_before_its_model_call(store, monkeypatch):
    def full(*_):
        raise StoreError("The disk is full.")

    capped = answering(Quota(store, tokens=1000))
    monkeypatch.setattr(store, "swap_field", full)
    with pytest.raises(StoreError, match="full"):
        capped.run("Go.")
    assert capped.model.caps == []


def test_a_timeout_during_a_slow_reservation_leaves_nothing_reserved(store, monkeypatch, clock):
    swap, swaps, timed_out = store.swap_field, [], threading.Event()

    def slow(*arguments):
        clock.advance(2)
        timed_out.wait(30)
        swaps.append(swap(*arguments))
        return swaps[-1]

    monkeypatch.setattr(store, "swap_field", slow)
    quota = Quota(store, tokens=100_000)
    assert answering(quota, Timeout(1), clock=clock).run("Go.").reason == "timeout"
    timed_out.set()
    eventually(lambda: len(swaps) == 2)
    assert quota.left() == 100_000


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "either dollars= or tokens="),
        ({"tokens": 1, "dollars": 1}, "either dollars= or tokens="),
        ({"tokens": -1}, "0 or more"),
        ({"dollars": float("nan")}, "0 or more"),
        ({"tokens": 1, "per": "week"}, "'hour', 'day', 'month' or None"),
        ({"tokens": 1, "key": "customer"}, "key is a function"),
        ({"tokens": 1, "prices": {}}, "goes with dollars="),
        ({"dollars": 1}, "Quota: no price is known for the model 'Counting'"),
    ],
)
def test_a_bad_setting_is_refused_before_any_run(tmp_path, arguments, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        answering(Quota(tmp_path / "runs.db", **arguments))


def test_it_says_what_a_store_with_five_methods_lacks():
    with pytest.raises(StoreError, match="FiveMethods lacks the method swap_field, which Quota"):
        Quota(FiveMethods(), tokens=10)


def test_a_key_that_would_be_named_after_its_address_is_refused(tmp_path):
    quota = Quota(tmp_path / "runs.db", tokens=200, key=lambda step: step.deps)
    with pytest.raises(TypeError, match="has no text of its own to be a key"):
        answering(quota).run("Go.", deps=object())
