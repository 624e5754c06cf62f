import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from statemachine_agent.cli.flags import Flags
from statemachine_agent.stores import SQLiteStore

from ..loopback import chunk, completion, free_port, wire_call

TOUCH = wire_call("run_command", {"command": "touch ran"})
WRITE = wire_call("write_file", {"path": "wrote", "content": ""}, id="c2")
APP = """
from statemachine_agent import Agent
from statemachine_agent.middleware import MaxTurns
from statemachine_agent.testing import FunctionModel, call
from statemachine_agent.tools import calculator
free = Agent(FunctionModel(lambda _: call("calculator", expression="1")), [calculator])
limited = free.replace(middleware=[MaxTurns(25)])
"""


def remote(server):
    return "run", "Go.", "--model", "chat:m", "--base-url", server.url


def test_the_answer_goes_to_stdout_and_the_trace_to_stderr(cli, server):
    server.send(completion(None, wire_call("calculator", {"expression": "6*7"})))
    server.send(completion("It is 42."))
    code, out, err = cli(*remote(server))
    assert (code, out, err[:4]) == (0, "It is 42.\n", "run ")
    for line in (
        "turn 2: 10 in + 5 out, 30 tokens so far",
        'calculator(expression="6*7")',
        "-> 42",
    ):
        assert line in err


def test_json_is_one_object(cli, server):
    server.send(completion("Hi."))
    code, out, err = cli(*remote(server), "--json", "--no-stream")
    run = json.loads(out)
    assert (code, err.split()[1], "stream" in server.bodies[0]) == (0, run["id"], False)
    assert (run["state"], run["reason"], run["answer"], run["turns"]) == ("done", None, "Hi.", 1)
    assert (run["usage"]["total_tokens"], len(run["messages"]), run["pending"]) == (15, 2, [])


@pytest.mark.parametrize(("flags", "made"), [([], []), (["--yes"], ["ran", "wrote"])])
def test_with_no_terminal_commands_and_writes_need_yes(cli, server, flags, made):
    server.send(completion(None, TOUCH, WRITE))
    server.send(completion("ok"))
    code, _, err = cli(*remote(server), "--tools", "files,shell", *flags)
    assert (code, sorted(os.listdir()), "--yes" in err) == (0, made, not flags)


def test_in_a_terminal_it_asks_about_each_call(server, tmp_path):
    server.send(completion(None, TOUCH, WRITE))
    server.send(completion("ok"))
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n\n")
    command = [sys.executable, "-m", "statemachine_agent", *remote(server), "--tools=files,shell"]
    ended = subprocess.run(command, stdin=terminal, capture_output=True, cwd=tmp_path, timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert (ended.stderr.count(b"Allow?"), os.listdir(tmp_path)) == (2, ["ran"])
    assert b'"command": "touch ran"' in ended.stderr


@pytest.mark.parametrize("name", ["INT", "TERM"])
def test_a_signal_halts_the_run_and_exits_130(server, tmp_path, name):
    server.send(
        completion(None, wire_call("run_command", {"command": f"kill -{name} $PPID; sleep 99"}))
    )
    command = [
        sys.executable,
        "-m",
        "statemachine_agent",
        *remote(server),
        "--tools=shell",
        "--yes",
        "--json",
    ]
    ended = subprocess.run(
        command,
        capture_output=True,
        cwd=tmp_path,
        timeout=60,
    )
    assert (ended.returncode, json.loads(ended.stdout)["reason"]) == (130, "interrupted")
    assert b"Traceback" not in ended.stderr


def test_control_characters_and_markup_stay_text(cli, server):
    nasty = "\x1b[2J[red]\x07\u202e:smile:"
    server.send(completion(nasty, wire_call(nasty, {nasty: nasty})))
    server.send(completion(nasty))
    _, out, err = cli(*remote(server))
    assert out == "\\x1b[2J[red]\\x07\\u202e:smile:\n"
    assert (err.count(out.strip()) >= 3, set("\x1b\x07\u202e") & set(err)) == (True, set())


@pytest.mark.parametrize(
    ("flags", "reason", "turns"),
    [
        (["--agent=app:free"], "max_turns", 20),
        (["--agent=app:limited"], "max_turns", 25),
        (["--agent=app:limited", "--max-turns=2"], "max_turns", 2),
        (["--agent=app:free", "--token-budget=10"], "token_budget", 0),
        (["--agent=app:free", "--timeout=0"], "timeout", 0),
    ],
)
def test_limits_are_on_by_default_and_flags_set_them(cli, flags, reason, turns):
    Path("app.py").write_text(APP)
    code, out, _ = cli("run", "Go.", "--json", *flags)
    assert (code, json.loads(out)["reason"], json.loads(out)["turns"]) == (3, reason, turns)


def test_a_server_that_is_down_halts_the_run(cli):
    code, out, err = cli(
        "run", "Go.", "--model=chat:m", f"--base-url=http://127.0.0.1:{free_port()}"
    )
    assert (code, out) == (3, "")
    assert "halted (model_error)" in err.splitlines()[-1]
    assert "connection to 127.0.0.1" in err.splitlines()[-1]


LOCAL = ["--model=chat:m", "--base-url=http://127.0.0.1:1"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["Go.", "--model=openai:m"], 1, "set OPENAI_API_KEY"),
        (["Go.", *LOCAL, "--tools=files", "--workspace=missing"], 1, "is not a folder"),
        (["Go.", "--model=chat:m", "--base-url=http://127.0.0.1:abc"], 1, "no valid port"),
        (["Go.", "--agent=missing:agent"], 1, "No module named 'missing'"),
        (["Go.", "--agent=app:limted"], 1, "did you mean 'limited'"),
        (["Go.", "--agent=app"], 2, "MODULE:NAME"),
        (["Go.", "--agent=app:free", "--tools=shell"], 2, "go with --model"),
        (["Go."], 2, "either --model"),
        (["Go.", "--model=gpt"], 2, "not a model spec"),
        (["Go.", *LOCAL, "--tools=shel"], 2, "did you mean 'shell'"),
        (["Go.", *LOCAL, "--max-turns=-1"], 2, "--max-turns"),
        (["Go.", *LOCAL, "--timeout=inf"], 2, "must be a number"),
        (["Go.", "--modle=x"], 2, "--modle"),
        (["", *LOCAL], 2, "the goal is empty"),
        ([], 2, "GOAL"),
    ],
)
def test_a_mistake_gives_one_line_and_its_exit_code(cli, arguments, code, message):
    Path("app.py").write_text(APP)
    ended, out, err = cli("run", *arguments)
    assert (ended, out, err.count("\n")) == (code, "", 1)
    assert message in err


def test_text_is_shown_as_it_comes_and_cannot_pose_as_the_trace(cli, server):
    server.stream(chunk(content="Bro"))
    server.stream(chunk(content="One\x1b[2J\nturn"), chunk("stop", content=" 9"), "[DONE]")
    _, _, err = cli(*remote(server))
    shown = "  says: Bro\n  (that text is discarded)\n  says: One\\x1b[2J\n        turn 9\nturn 1:"
    assert shown in err


def test_the_cap_suits_a_thinking_model_and_a_cut_reply_names_the_flag(cli, server):
    server.send(completion("Hi."))
    server.send(completion("Hm", finish="length"))
    cli(*remote(server))
    code, _, err = cli(*remote(server), "--max-tokens", 500)
    assert [each["max_tokens"] for each in server.bodies] == [16_000, 500]
    assert (code, "add --max-tokens 1000" in err) == (3, True)


def test_a_fork_for_another_provider_says_where_its_key_goes_unless_it_is_given_a_server(
    cli, server
):
    server.send(completion("Done."))
    run_id = json.loads(cli(*remote(server), "--store=s.db", "--json")[1])["id"]
    fork = "fork", run_id, "--store=s.db", "--turn=0", "--model=anthropic:m"
    assert f"the key for anthropic, to {server.url}" in " ".join(cli(*fork)[2].split())
    _, out, err = cli(*fork, "--base-url=")
    flags = Flags.of(SQLiteStore("s.db"), out.strip())
    assert (flags.model, flags.base_url, "key" in err) == ("anthropic:m", None, False)
    assert cli(*fork, "--base-url=http://ann:secret@127.0.0.1/")[0] == 2
