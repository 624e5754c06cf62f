"""`replay`, `stats`, filters and the starts of ids; and a few small things of the command."""

import io
import json
import os
import sys
from pathlib import Path

import pytest

from statemachine_agent import Agent, Reply, Run, ToolCall
from statemachine_agent.middleware import MaxTurns
from statemachine_agent.models import TextProtocolModel
from statemachine_agent.stores import Save, SQLiteStore
from statemachine_agent.testing import ScriptedModel

from ..cast import add, results

APP = """
import asyncio, os, signal
from statemachine_agent import Agent
from statemachine_agent.middleware import MaxTurns
from statemachine_agent.testing import FunctionModel, call, reply

def read(page: int) -> str:
    if page == 2:
        raise ValueError
    return "word " * 200

def respond(request):
    turn, goal = len(request.messages) // 2, request.messages[0].content
    return reply(call("read", page=turn) if turn < int(goal) else "Done.", tokens=(100, 10))

agent = Agent(FunctionModel(respond), [read], "Be exact.", [MaxTurns(5)])
tight = agent.replace(middleware=[MaxTurns(2)])
reworded = agent.replace(system="Be brief.")

def stops(request):
    if (name := request.messages[-1].content).startswith("SIG"):
        os.kill(os.getpid(), getattr(signal, name))
        return asyncio.sleep(60)
    return "Hi."

stopper = Agent(FunctionModel(stops))
"""
STORE = "--store", "runs.db"


@pytest.fixture
def ids(cli):
    """Runs of 1, 2, 3 and 4 turns, and one that its limit halted."""
    Path("app.py").write_text(APP)
    exec(APP, app := {"__name__": "app"})
    saved = app["agent"].replace(middleware=[MaxTurns(5), Save("runs.db")])
    return [saved.run(saved.start(goal).replace(id=f"run{goal}x")).id for goal in "01239"]


def test_replay_says_how_many_would_differ_and_where(cli, ids):
    assert cli("replay", "--agent", "app:agent", *STORE) == (0, "0 of 5 runs would differ\n", "")
    code, out, _ = cli("replay", "--agent", "app:tight", *STORE)
    assert (code, out.splitlines()[0]) == (1, "3 of 5 would halt at max_turns")
    assert "  run3x  turn 2, check_controls: it is halted" in out
    report = json.loads(
        cli("replay", "--agent", "app:reworded", *STORE, "run1", "run2", "--json")[1]
    )
    assert [(each["cause"], len(each["runs"])) for each in report["causes"]] == [
        ("would differ: the system prompt or the list of tools has changed", 2)
    ]
    assert cli("replay", "--agent", "app:reworded", *STORE, "--any-request")[0] == 0


def test_a_run_that_the_command_made_replays_with_its_flags(cli, ids):
    assert cli("run", "9", "--agent", "app:agent", "--max-turns", "3", "--store", "own.db")[0] == 3
    assert cli("replay", "--agent", "app:agent", "--store", "own.db")[0] == 0


def test_stats_adds_the_runs_up(cli, ids):
    figures = json.loads(cli("stats", *STORE, "--json")[1])
    assert figures["outcomes"] == {"done": 4, "max_turns": 1}
    assert figures["turns"] == {
        "median": 3,
        "p95": 5,
        "most": 5,
        "total": 15,
        "known": 5,
        "limits": [5],
    }
    assert (figures["dollars"]["total"], figures["tokens"]["limits"]) == (None, [None])
    parts, read = figures["input_by_part"], figures["tools"]["read"]
    assert sum(parts.values()) == pytest.approx(figures["input_tokens"], abs=2) == 1500
    assert parts["results"] == read["result_tokens"] > parts["conversation"] > parts["prompt"] > 0
    assert (read["calls"], read["failed"], read["refused"]) == (11, 2, 0)
    code, out, _ = cli("stats", *STORE, "-o", "all.dot")
    assert (code, "cost     unknown" in out) == (0, True)
    assert "15\u00d7, 1,650 tokens" in Path("all.dot").read_text()


def test_a_damaged_run_is_named_and_is_not_passed_over(cli, ids):
    SQLiteStore("runs.db").write(ids[0], {"notes": "{"}, [])
    for command in (["stats"], ["replay", "--agent", "app:agent"]):
        code, out, err = cli(*command, *STORE)
        assert (code, "1 more could not be read" in out, "run0x" in err) == (1, True, True)


@pytest.mark.parametrize(
    ("flags", "number"),
    [
        (["--state", "done"], 4),
        (["--reason", "max_turns"], 1),
        (["--since", "1h"], 5),
        (["--since", "2999-01-01"], 0),
        (["--before", "2020-01-01T09:30"], 0),
    ],
    ids=str,
)
def test_runs_and_stats_filter_alike(cli, ids, flags, number):
    assert len(json.loads(cli("runs", *STORE, *flags, "--json")[1])) == number
    assert cli("stats", *STORE, *flags)[1].startswith(f"{number} run")


def test_the_start_of_an_id_is_enough_if_it_is_of_one_run(cli, ids):
    assert cli("show", "run3", *STORE)[1].startswith("run run3x: done")
    assert cli("resume", "run0", *STORE)[:2] == (0, "Done.\n")
    assert cli("fork", "run2", "--turn", "1", *STORE)[0] == 0
    assert cli("delete", "run1", *STORE)[1] == "run1x\n"
    code, _, err = cli("delete", "run", *STORE)
    assert (code, "4 runs begin with 'run'" in err) == (2, True)
    assert cli("runs", *STORE, "--since", "yesterday")[0] == 2


@pytest.mark.parametrize("more", [[], ["--agent", "app:agent"]])
def test_the_report_of_a_run_that_python_started_has_its_own_limits(cli, ids, more):
    cli("show", ids[0], *STORE, "-o", "run.html", *more)
    page = Path("run.html").read_text()
    assert ("Turns <b></b> of 5" in page, "max_turns: 5" in page, "timeout" in page) == (
        True,
        True,
        False,
    )


def test_quiet_prints_only_the_answer_or_why_there_is_none(cli, ids):
    assert cli("run", "1", "--agent", "app:agent", "--quiet") == (0, "Done.\n", "")
    code, out, err = cli("run", "9", "--agent", "app:agent", "-q")
    assert (code, out, err.startswith("halted (max_turns)"), err.count("\n")) == (3, "", True, 1)


@pytest.mark.skipif(os.name != "posix", reason="it sends signals")
@pytest.mark.parametrize(("name", "expected"), [("SIGINT", (0, "Hi.\n")), ("SIGTERM", (130, ""))])
def test_ctrl_c_ends_a_turn_of_a_chat_and_sigterm_the_chat(cli, ids, monkeypatch, name, expected):
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"{name}\nHello.\n"))
    assert cli("chat", "--agent", "app:stopper")[:2] == expected


@pytest.mark.parametrize("depth", [100, 900, 100_000])
def test_very_deep_json_from_a_model_is_an_error_result(tmp_path, depth):
    deep, text = [], '{"a": ' + "[" * depth + "]" * depth + "}"
    for _ in range(depth):
        deep = [deep]
    calls = [ToolCall("1", "add", {"a": deep}, vendor={"v": deep}), ToolCall("2", "add", text)]
    model = ScriptedModel([Reply("", calls, vendor={"v": deep}), "Sorry."])
    run = Agent(model, [add], middleware=[Save(tmp_path / "db")]).run("Go.")
    assert ["nested deeper" in each for each in results(Run.from_json(run.to_json()))] == [True] * 2
    lines = [f'{{"action": "add", "input": {text}}}', '{"action": "final", "input": "Sorry."}']
    assert Agent(TextProtocolModel(ScriptedModel(lines)), [add]).run("Go.").answer == "Sorry."
