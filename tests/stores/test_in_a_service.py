"""What a service meets: stale copies, slow stores, crashes, and a store for each request."""

import os
import sqlite3
import threading
from types import SimpleNamespace

import pytest

from statemachine_agent import Agent
from statemachine_agent.middleware import Approval, Timeout, wrap
from statemachine_agent.stores import Conversation, Quota, RunBusy, Save, SQLiteStore, StoreError
from statemachine_agent.testing import FakeClock

from ..cast import agent, eventually, python
from ..trees import clerk
from .test_store import ECHO


def test_a_copy_of_a_paused_run_cannot_go_on_once_its_conversation_is_deleted(store):
    refunding = clerk(paid := [], 5, middleware=[Approval(["refund"]), Save(store)])
    paused = Conversation(store, "ann").run(refunding, "Refund it.")
    first, second = (store.load(paused.id) for _ in "12")
    refunding.run(first.allow(first.pending[0].id))
    Conversation(store, "ann").delete()
    with pytest.raises(RunBusy, match="was deleted"):
        refunding.run(second.allow(second.pending[0].id))
    assert (paid, store.runs()) == ([5], [])


def test_the_name_of_a_deleted_run_serves_a_new_run_but_no_old_copy(store):
    refunding = clerk(paid := [], 5, middleware=[Approval(["refund"]), Save(store)])
    paused = refunding.run(refunding.start("Go.").replace(id="nightly"))
    store.delete("nightly")
    with pytest.raises(RunBusy, match="was deleted"):
        refunding.run(paused.allow(paused.pending[0].id))
    assert (refunding.run(refunding.start("Go.").replace(id="nightly")).state, paid) == (
        "paused",
        [],
    )


@pytest.mark.parametrize("starts_apart", [False, True])
def test_a_conversation_goes_on_after_a_crash_under_middleware_that_needs_deps(store, starts_apart):
    @wrap
    async def logging(step, call_next):
        step.deps.log.append(step.transition)
        return await call_next(step)

    chat, deps = Conversation(store, "ann"), SimpleNamespace(log=[])
    crashing = agent(middleware=[logging, Save(store)])
    crashed = crashing.step(chat.start(crashing, "Hi."), deps=deps)
    healthy = crashing.replace(model=ECHO)
    if starts_apart:
        run = healthy.run(chat.start(healthy, "Again."), deps=deps)
    else:
        run = chat.run(healthy, "Again.", deps=deps)
    assert (run.state, store.load(crashed.id).reason) == ("done", "interrupted")


class Stalling(SQLiteStore):
    """Its nth call uses up the run's time, and then waits for `release`."""

    def stall_at(self, number, clock):
        self.left, self.clock, self.release = number, clock, threading.Event()

    def stall(self):
        if hasattr(self, "left"):
            self.left -= 1
            if self.left == 0:
                self.clock.advance(100)
                assert self.release.wait(60), "the run waited for the store"

    def fields(self, *arguments):
        return self.stall() or super().fields(*arguments)

    def write(self, *arguments):
        return self.stall() or super().write(*arguments)

    def swap_field(self, *arguments):
        return self.stall() or super().swap_field(*arguments)

    def try_write(self, *arguments):
        return False


@pytest.mark.parametrize("number", range(1, 13))
def test_a_conversation_returns_at_its_deadline_wherever_the_store_stalls(tmp_path, number):
    store, clock = Stalling(tmp_path / "runs.db"), FakeClock()
    timed = Agent(ECHO, middleware=[Timeout(1), Quota(store, tokens=10**6)], clock=clock)
    chat = Conversation(store, "ann")
    chat.run(timed, "One.")
    store.stall_at(number, clock)
    run = chat.run(timed, "Two.")
    assert (store.left <= 0, run.reason or run.state) in [(True, "timeout"), (True, "done")]
    store.release.set()

    def is_answered():
        try:
            return chat.run(timed, "Three.").state == "done"
        except RunBusy:
            return False

    eventually(is_answered)


def test_start_raises_if_the_store_stalls_past_the_timeout(tmp_path):
    store, clock = Stalling(tmp_path / "runs.db"), FakeClock()
    store.stall_at(1, clock)
    with pytest.raises(StoreError, match="did not answer within the agent's Timeout"):
        Conversation(store, "ann").start(Agent(ECHO, middleware=[Timeout(1)], clock=clock), "Hi.")
    store.release.set()


def test_a_store_that_is_opened_for_each_request_is_checked_for_damage_once(tmp_path, monkeypatch):
    SQLiteStore(path := tmp_path / "runs.db").close()
    statements, connect = [], sqlite3.connect

    def traced(*arguments, **options):
        (db := connect(*arguments, **options)).set_trace_callback(statements.append)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    for _ in range(3):
        Conversation(path, "ann").last_run()
    assert sum("quick_check" in each for each in statements) == 1


def test_the_lock_files_of_a_process_that_is_killed_in_a_model_call_are_cleared(tmp_path):
    dying = """
        import os, sys
        from statemachine_agent import Agent
        from statemachine_agent.stores import Quota
        from statemachine_agent.testing import FunctionModel
        quota = Quota(sys.argv[1], tokens=10**6)
        Agent(FunctionModel(lambda request: os._exit(1)), middleware=[quota]).run("Go.")
    """
    python(dying, path := tmp_path / "runs.db")
    left = {each for each in os.listdir(tmp_path) if "-lock-" in each}
    Agent(ECHO, middleware=[Quota(path, tokens=10**6)]).run("Go.")
    assert (len(left), left & set(os.listdir(tmp_path))) == (2, set())
