"""`check --write`, `check --against`, `audit`, and runs under a policy."""

import json
from pathlib import Path

import pytest

from statemachine_agent.stores import Conversation

from ..policy.shop import FIND, SEND, Shop
from ..policy.test_audit import chat

APP = """
from statemachine_agent import Agent
from statemachine_agent.middleware import MaxTurns
from statemachine_agent.policy import *
from statemachine_agent.testing import call
from tests.trees import saying

def find_user(name: str) -> str:
    return name

def send(to: str) -> str:
    return "Sent."

policy = Policy(Require(send, Fact("verified", find_user), APPROVED))
model = saying(call("send", to="a"), call("find_user", name="a"), call("send", to="a"))
agent = Agent(model, [find_user, send], middleware=[MaxTurns(5), policy])
looser = agent.replace(middleware=[MaxTurns(5)])
only_facts = Policy(Require(send, Fact("verified", find_user)))
with_a_typo = Policy(*only_facts.rules, Require("refnd", APPROVED))
"""
WITH_A_DATABASE = """
import sqlite3

database = sqlite3.connect(":memory:")
database.close()

def is_known(to: str) -> bool:
    return bool(database.execute("SELECT 1 FROM people WHERE name = ?", [to]).fetchone())

asks_a_database = agent.replace(middleware=[MaxTurns(5), Policy(Require(send, is_known))])
"""
BAD, GOOD = chat((SEND, "Sent.")), chat((FIND, "ann"), (SEND, "Sent."))
AUDIT = "audit", "--agent", "app:only_facts"


@pytest.fixture(autouse=True)
def _app(cli):
    Path("app.py").write_text(APP)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", " \n\n"])
def test_a_lock_file_passes_its_agent_and_fails_a_looser_one(cli, encoding, newline):
    assert cli("check", "--agent", "app:agent", "--write", "a.lock")[0] == 0
    lock = Path("a.lock")
    lock.write_bytes(lock.read_text().replace("\n", newline).encode(encoding))
    assert cli("check", "--agent", "app:agent", "--against", "a.lock")[0] == 0
    code, out, err = cli("check", "--agent", "app:looser", "--against", "a.lock")
    assert (code, "`rule send: verified` can no longer be proved" in out + err) == (1, True)


def test_a_lock_file_of_version_1_passes_with_advice_to_renew_it(cli):
    lines = ["statemachine-agent lock 1", "agent", "limit turns: 5"]
    Path("a.lock").write_text("\n".join([*lines, "tool find_user(name)", "tool send(to)"]))
    code, _, err = cli("check", "--agent", "app:agent", "--against", "a.lock")
    assert (code, "has version 1" in err, "--write" in err) == (0, True, True)


def test_writing_a_lock_file_names_what_its_digest_cannot_see_into(cli):
    Path("app.py").write_text(APP + WITH_A_DATABASE)
    code, _, err = cli("check", "--agent", "app:asks_a_database", "--write", "a.lock")
    assert (code, "database" in err, "cannot see into" in err) == (0, True, True)


@pytest.mark.parametrize("text", [None, "", "import os"])
def test_a_lock_file_that_cannot_be_read_never_passes(cli, text):
    if text is not None:
        Path("a.lock").write_text(text)
    code, _, err = cli("check", "--agent", "app:agent", "--against", "a.lock")
    assert (bool(code), "a.lock" in err) == (True, True)


def test_the_trace_and_show_name_the_rule_and_yes_approves(cli):
    code, out, err = cli(
        "run", "Go.", "--agent", "app:agent", "--yes", "--store", "runs.db", "--json"
    )
    run = json.loads(out)
    assert (code, run["answer"]) == (0, "Sent.")
    assert "send refused by Require(send, verified, APPROVED)" in err
    assert "(refused by Require(send, verified" in cli("show", run["id"], "--store", "runs.db")[1]
    Path("run.json").write_text(cli("show", run["id"], "--store", "runs.db", "--json")[1])
    assert cli("audit", "--agent", "app:agent", "run.json", "runs.db")[0] == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "transcripts"),
    [
        (json.dumps(BAD, indent=2), 1),
        (json.dumps({"messages": BAD}), 1),
        (f"{json.dumps(GOOD)}\r\n\r\n{json.dumps({'messages': BAD})}\r\n", 2),
        (json.dumps([GOOD, {"messages": BAD}, GOOD], indent=2), 3),
        ("\n".join(map(json.dumps, BAD)), 1),
    ],
    ids=["list", "object", "lines", "list of transcripts", "a message in each line"],
)
def test_audit_reads_each_form(cli, text, transcripts, encoding):
    Path("log").write_bytes(text.encode(encoding))
    code, out, _ = cli(*AUDIT, "log", "--json")
    report = json.loads(out)
    assert (code, report["transcripts"], report["unread"]) == (1, transcripts, [])
    assert [each["rule"] for each in report["findings"]] == ["Require(send, verified)"]


def test_audit_counts_what_it_judged_and_warns_if_that_is_nothing(cli):
    Path("calls").write_text(json.dumps(GOOD))
    code, _, err = cli(*AUDIT, "calls")
    assert (code, "2 calls read; 1 judged by a rule" in err, "warning" in err) == (0, True, False)
    in_text = [
        {"role": "user", "content": "Send it."},
        {"role": "assistant", "content": "```bash\nsend --to eve\n```"},
    ]
    Path("text").write_text(json.dumps(in_text))
    _, out, err = cli(*AUDIT, "text", "--json")
    assert (json.loads(out)["judged"], "no rule applied to any call" in err) == (0, True)


def test_audit_warns_of_a_call_without_a_result_and_names_a_rule_that_met_no_call(cli):
    Path("log").write_text(json.dumps([GOOD, [each for each in BAD if each["role"] != "tool"]]))
    code, _, err = cli("audit", "--agent", "app:with_a_typo", "log")
    assert (code, "would have stopped 1 call of unknown outcome" in err) == (0, True)
    assert "no transcript calls them: refnd" in err


def test_audit_groups_by_rule_and_failed_marks_results(cli):
    failing = chat((FIND, "Error: \x1b[2J"), (SEND.replace(arguments={"to": "\x1b[2J"}), "Sent."))
    Path("log").write_text("\n".join(map(json.dumps, [failing, GOOD, failing])))
    assert cli(*AUDIT, "log")[:2] == (0, "0 findings in 0 of 3 transcripts\n")
    code, out, _ = cli(*AUDIT, "log", "--failed", "^Error")
    assert (code, out.splitlines()[0]) == (1, "Require(send, verified): 2 calls in 2 transcripts")
    assert ("log, line 3" in out, "\x1b" in out) == (True, False)


def test_a_line_that_cannot_be_read_is_named_and_is_not_clean(cli):
    Path("log").write_text(f'{json.dumps(GOOD)}\n{{"messages": [\n{{"other": 1}}\n')
    code, out, err = cli(*AUDIT, "log", "missing")
    assert (code, out) == (1, "0 findings in 0 of 1 transcript; 3 more could not be read\n")
    assert [line.partition(":")[0] for line in err.splitlines()] == [
        "log, line 2",
        "log, line 3",
        "missing",
        "2 calls read; 1 judged by a rule",
    ]


def test_a_conversations_call_is_reported_once(cli):
    talk, agent = Conversation("runs.db", "ann"), Shop().agent([], SEND)
    for message in ("One.", "Two."):
        talk.run(agent, message)
    assert cli(*AUDIT, "--store", "runs.db")[1].endswith("1 finding in 1 of 2 transcripts\n")
