from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from statemachine_agent import Agent
from statemachine_agent.cli import main
from statemachine_agent.middleware import Approval
from statemachine_agent.stores import Conversation, Quota, RunBusy, Save, Store, StoreError

from ..cast import ADD, add, agent
from .test_store import ECHO


def say(store, name):
    return Conversation(store, name).run(Agent(ECHO), "A secret.").id


def lone(store):
    return Agent(ECHO, middleware=[Save(store)]).run("Go.").id


def ids(store):
    return {each["id"] for each in store.runs()}


def test_a_conversation_goes_whole_and_starts_afresh(store):
    anns, bobs = [say(store, "ann") for _ in range(3)], say(store, "bob")
    assert sorted(Conversation(store, "ann").delete()) == sorted(anns)
    assert (ids(store), len(store.find("last"))) == ({bobs}, 1)
    assert [store.entries(each, "messages", 0) for each in anns] == [[]] * 3
    assert store.load(say(store, "ann")).answer == "1 messages"
    assert store.load(say(store, "ann")).answer == "3 messages"


def test_one_run_goes_only_if_no_conversation_needs_it(store):
    alone, first = lone(store), say(store, "ann")
    store.delete(alone)
    with pytest.raises(StoreError, match="is part of the conversation 'ann'"):
        store.delete(first)
    with pytest.raises(StoreError, match="has no run"):
        store.delete(alone)
    assert ids(store) == {first}


def test_old_data_goes_by_whole_conversations(store):
    old = {say(store, "old"), say(store, "old"), lone(store)}
    first, claimed = say(store, "lively"), lone(store)
    paused = agent(ADD, tools=[add], middleware=[Approval([add]), Save(store)]).run("Go.").id
    moment = datetime.now(UTC)
    kept = {first, say(store, "lively"), lone(store), paused, claimed}
    with store.claim(claimed):
        assert old <= set(store.delete_before(moment, dry_run=True))
        assert (ids(store), set(store.delete_before(moment))) == (kept | old, old)
    assert (ids(store), len(Conversation(store, "lively").last_run().messages)) == (kept, 4)


def test_a_conversation_that_goes_on_during_the_deletion_stays(store, monkeypatch):
    say(store, "ann")
    runs = store.runs
    monkeypatch.setattr(store, "runs", lambda: (runs(), say(store, "ann"))[0])
    assert store.delete_before(datetime.now(UTC)) == []
    assert len(Conversation(store, "ann").last_run().messages) == 4


def test_a_conversation_that_is_being_advanced_is_not_deleted(store):
    def interfere(event):
        with pytest.raises(RunBusy):
            Conversation(store, "ann").delete()

    run = Conversation(store, "ann").run(Agent(ECHO), "Go.", on_event=interfere)
    assert store.load(run.id) == run


def test_only_the_accounts_of_ended_periods_go(store, monkeypatch):
    daily, lifelong = Quota(store, tokens=999, per="day"), Quota(store, tokens=999)
    capped = Agent(ECHO, middleware=[daily, lifelong])
    with monkeypatch.context() as past:
        past.setattr("statemachine_agent.stores.quota.time", SimpleNamespace(time=lambda: 1e9))
        capped.run("Go.")
    capped.run("Go.")
    left, accounts = (daily.left(), lifelong.left()), len(store.find("quota"))
    store.delete_before(datetime.now(UTC) + timedelta(days=9))
    assert (daily.left(), lifelong.left(), accounts, len(store.find("quota"))) == (*left, 3, 2)


def test_the_command_deletes_and_prints_what_it_did(store, where, capsys):
    def command(*words):
        return main(["delete", "--store", where, *words]), *capsys.readouterr()

    alone, anns, bobs = lone(store), say(store, "ann"), say(store, "bob")
    assert command()[0] == command(alone, "--older-than", "1")[0] == 2
    assert command("--older-than", "1") == (0, "", "deleted 0 runs\n")
    assert command("--conversation", "an")[0] == command(anns)[0] == 1
    assert command("--conversation", "ann") == (0, f"{anns}\n", "deleted 1 run\n")
    assert command(alone) == (0, f"{alone}\n", "deleted 1 run\n")
    assert command("--older-than", "0", "--dry-run") == (0, f"{bobs}\n", "would delete 1 run\n")
    assert (ids(store), command("--older-than", "0")[0], ids(store)) == ({bobs}, 0, set())


def test_a_run_between_two_steps_stays_until_it_has_lain_for_a_day(store, monkeypatch):
    saved = Agent(ECHO, middleware=[Save(store)])
    run = saved.step(Conversation(store, "ann").start(saved, "Hi."))
    moment = datetime.now(UTC)
    assert store.delete_before(moment, dry_run=True) == store.delete_before(moment) == []
    later = SimpleNamespace(time=(moment + timedelta(hours=25)).timestamp)
    monkeypatch.setattr("statemachine_agent.stores.deleting.time", later)
    assert store.delete_before(moment) == [run.id]


def test_a_run_that_is_deleted_during_the_listing_is_left_out(store, monkeypatch):
    gone, kept, find = lone(store), lone(store), store.find
    monkeypatch.setattr(store, "find", lambda name: (find(name), store.delete_records([gone]))[0])
    monkeypatch.setattr(type(store), "_newest", Store._newest)  # noqa: SLF001
    assert ids(store) == {kept}


def test_a_run_that_is_deleted_while_it_is_being_loaded_is_gone_and_not_damaged(store, monkeypatch):
    run_id, entries = lone(store), store.entries

    def after_a_deletion(*arguments):
        monkeypatch.undo()
        store.delete(run_id)
        return entries(*arguments)

    monkeypatch.setattr(store, "entries", after_a_deletion)
    with pytest.raises(StoreError, match="has no run"):
        store.load(run_id)
