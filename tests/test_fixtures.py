"""What a release wrote must open, whole, for ever. Never change or regenerate these files."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

from statemachine_agent import Agent, Run
from statemachine_agent.middleware import Approval, HistoryWindow, MaxTurns, ToolCallLimit
from statemachine_agent.policy import audit
from statemachine_agent.policy.lock import changes_since
from statemachine_agent.stores import Conversation, Save, SQLiteStore
from statemachine_agent.testing import ScriptedModel, replay

from .cast import add, results
from .old_samples import bank, late, shop
from .trees import office

FIXTURES = Path(__file__).with_name("fixtures")
SAVED = (FIXTURES / "run-v1.json").read_text()
STACK = [
    MaxTurns(9),
    ToolCallLimit(9),
    HistoryWindow(2),
    Approval(when=lambda call: call.arguments["a"] > 9),
]


@pytest.fixture
def store(tmp_path):
    return SQLiteStore(shutil.copy(FIXTURES / "store-v1.db", tmp_path))


def holds(new, old):
    """A later version may write more, but must have kept everything."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_the_json_run_opens_whole_and_replays():
    run, old = Run.from_json(SAVED), json.loads(SAVED)
    del old["version"]
    assert holds(json.loads(run.to_json()), old)
    assert replay(Agent(ScriptedModel([]), [add], "Be exact.", STACK), run)


def test_the_store_has_the_same_run_and_it_goes_on(store):
    run = Conversation(store, "ann").last_run()
    assert (run, len(store.runs())) == (Run.from_json(SAVED), 2)
    agent = Agent(ScriptedModel(["Done."]), [add], "Be exact.", [*STACK, Save(store)])
    ended = agent.run(run.allow("second"))
    assert (ended.answer, results(ended)) == ("Done.", ["3", "42", "70"])
    assert store.load(run.id) == ended


def test_the_pickled_run_goes_on():
    run = pickle.loads((FIXTURES / "run-v1.pickle").read_bytes())
    assert Run.from_json(run.to_json()) == Run.from_json(SAVED)
    ended = Agent(ScriptedModel(["Done."]), [add], "Be exact.", STACK).run(run.allow("second"))
    assert (ended.answer, results(ended)) == ("Done.", ["3", "42", "70"])


def test_the_tree_of_version_2_opens_whole_and_replays():
    text = (FIXTURES / "run-v2.json").read_text()
    run = Run.from_json(text)
    assert holds(json.loads(run.to_json()), json.loads(text) | {"version": 3})
    decisions = [(each.decision.verdict, each.decision.by) for each in run.calls() if each.decision]
    assert (decisions, run.pending[0].id) == ([("edited", "ann")], "call_0@2")
    assert replay(office([], amounts=(500, 6)), run)


def test_the_store_of_version_2_has_the_same_tree_and_it_goes_on(tmp_path):
    store, paid = SQLiteStore(shutil.copy(FIXTURES / "store-v2.db", tmp_path)), []
    run = Conversation(store, "ann").last_run()
    assert run == Run.from_json((FIXTURES / "run-v2.json").read_text())
    ended = office(paid, Save(store), amounts=(500, 6)).run(run.allow("call_0@2"))
    assert (ended.state, paid, store.load(run.id)) == ("done", [6], ended)


def loaded(name):
    data = (FIXTURES / name).read_bytes()
    return pickle.loads(data) if name.endswith(".pickle") else Run.from_json(data)


@pytest.mark.parametrize("name", ["policy-v2.json", "policy-v2.pickle"])
def test_a_run_of_version_2_under_a_policy_keeps_its_calls_and_its_facts(name):
    run, paid = loaded(name), []
    old = json.loads((FIXTURES / "policy-v2.json").read_text())
    assert holds(json.loads(run.to_json()), old | {"version": 3})
    assert replay(bank([]), run)
    ended = bank(paid).run(run.allow(run.pending[0].id))
    assert (ended.state, paid, audit(bank([]), ended)) == ("done", ["D4"], [])
    statuses = [
        "failed",
        "ok",
        "unknown",
        "not_run",
        "not_run",
        "ok",
        "ok",
        "ok",
        "not_run",
        "not_run",
        "ok",
    ]
    assert [each.status for each in ended.calls()] == statuses
    attempts = [each.status for record in ended.calls() for each in record.attempts]
    assert attempts == [each for each in statuses if each != "not_run"]
    assert replay(bank([]), ended)


def test_a_run_of_version_2_whose_call_came_too_late_replays():
    assert replay(late(), loaded("late-v2.json"))


@pytest.fixture
def third_store(tmp_path):
    return SQLiteStore(shutil.copy(FIXTURES / "store-v3.db", tmp_path))


def test_the_chat_of_version_3_opens_whole_and_replays(third_store):
    text = (FIXTURES / "run-v3.json").read_text()
    run, old = Run.from_json(text), json.loads(text)
    del old["version"]
    assert holds(json.loads(run.to_json()), old)
    assert (run.conversation, [each.role for each in run.questions]) == ("ann", ["user"])
    assert [each.content for each in run.dialogue()].count("yes") == 2
    assert Conversation(third_store, "ann").last_run() == run
    assert replay(shop([], third_store), run)


def test_the_store_of_version_3_goes_on_with_its_decisions_and_its_total(third_store):
    agent = shop(paid := [], third_store)
    ended = Conversation(third_store, "ann").run(agent, "yes")
    assert (ended.state, paid, third_store.load(ended.id)) == ("done", [("B2", 420)], ended)
    # The sample had paid 40.10, so another 40.10 would now pass the cap of 500.
    assert Conversation(third_store, "bo").run(agent, "Refund A1.").calls()[0].refused_by == "cap"


def test_the_lock_file_of_version_2_is_read(third_store):
    text = (FIXTURES / "shop-v2.lock").read_text()
    agent = shop([], third_store)
    assert changes_since(agent, text, FIXTURES)[:2] == ([], [])
    assert changes_since(agent.replace(middleware=[MaxTurns(9)]), text, FIXTURES).wider
