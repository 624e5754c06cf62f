"""Sub-agents, decisions and forks at the command line."""

import json
from pathlib import Path

from statemachine_agent.stores import SQLiteStore

APP = """
from statemachine_agent.middleware import Approval
from tests.trees import boss, clerk

limit = 10
gate = Approval(["refund"], when=lambda call, step: call.arguments["amount"] > (step.deps or 0))
agent = boss(gate, clerk=clerk([], 50, 5))
"""


def paused(cli):
    Path("app.py").write_text(APP)
    code, out, _ = cli("run", "Go.", "--agent", "app:agent", "--store", "s.db", "--json")
    assert (code, json.loads(out)["pending"][0]["name"]) == (4, "refund")
    return json.loads(out)["id"], "--store", "s.db"


def test_a_sub_agent_s_call_is_decided_by_name_and_goes_on_with_deps(cli):
    run = paused(cli)
    code, out, err = cli("resume", *run, "--allow", "call_0", "--by", "ann", "--deps", "app:limit")
    assert (code, out, "refund allowed by ann" in err) == (0, "Refunded 5.\n", True)
    assert "| result of refund (allowed by ann):\n|     Refunded 50." in cli("show", *run)[1]


def test_the_same_command_twice_does_not_allow_the_next_call(cli):
    run = paused(cli)
    assert cli("resume", *run, "--allow", "call_0")[0] == 4
    code, _, err = cli("resume", *run, "--allow", "call_0")
    assert (code, "those that are: call_0@2" in err) == (2, True)
    assert "app has nothing named 'no'" in cli("resume", *run, "--deps", "app:no")[2]


def test_a_fork_is_saved_and_resumed_with_another_result(cli):
    run = paused(cli)
    cli("resume", *run, "--yes")
    before = SQLiteStore("s.db").load(run[0])
    fork = cli("fork", *run, "--turn", "1", "--result", "to_clerk=No funds.")[1].strip()
    assert cli("resume", fork, *run[1:])[:2] == (0, "No funds.\n")
    assert f"forked from run {run[0]} after turn 1" in cli("show", fork, *run[1:])[1]
    assert SQLiteStore("s.db").load(run[0]) == before
    code, _, err = cli("fork", *run, "--turn", "7")
    assert (code, "has no turn 7" in err) == (2, True)
