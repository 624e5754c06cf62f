from datetime import datetime

from statemachine_agent.middleware import MaxTurns
from statemachine_agent.stores import Save, listing

from ..cast import ADD, agent
from ..trees import boss, clerk


def test_pages_and_filters_agree_with_the_whole_list(store, monkeypatch):
    monkeypatch.setattr(listing, "_FIRST_PAGE", 2)
    ids = [
        agent(ADD if n % 2 else "Hi.", middleware=[MaxTurns(1), Save(store)]).run("Go.").id
        for n in range(6)
    ]
    ids.append(boss(Save(store), clerk=clerk([], 1)).run("Go.").id)
    every = store.runs()
    assert [each["id"] for each in every] == ids[::-1]
    assert [store.runs(3), store.runs(3, 3), store.runs(3, 6)] == [every[:3], every[3:6], every[6:]]
    assert store.runs(2, reason="max_turns") == store.runs(2, state="halted") == every[1:4:2]
    moment = datetime.fromtimestamp((every[2]["saved"] + every[3]["saved"]) / 2)
    assert (store.runs(since=moment), store.runs(before=moment)) == (every[:3], every[3:])
