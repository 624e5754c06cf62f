"""Confirmations and roles in `chat`, `run` and `resume`."""

import io
import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from ..loopback import completion, wire_call

APP = """
from pathlib import Path
from statemachine_agent import Agent
from statemachine_agent.policy import Approved, Confirmed, Policy, Require
from statemachine_agent.testing import FunctionModel, call, reply

def cancel(order: str) -> str:
    Path(order).touch()
    return "Cancelled."

def describe(order: str) -> str:
    return f"Shall I cancel {order}?"

def respond(request):
    verb, _, order = request.messages[-1].content.partition(" ")
    return reply(call("cancel", order=order)) if verb == "Cancel" else f"Re: {verb}"

def with_rule(*conditions):
    policy = Policy(Require(cancel, Confirmed(describe), *conditions))
    return Agent(FunctionModel(respond), [cancel], middleware=[policy])

asking, staffed = with_rule(), with_rule(Approved("finance"))
"""
STORED = ["--store=runs.db", "--conversation=ann"]


@pytest.fixture(autouse=True)
def _app(cli):
    Path("app.py").write_text(APP)


@contextmanager
def at_a_terminal(*arguments):
    """Gives the process, and a function that waits for some output and then types."""
    keyboard, terminal = pty.openpty()
    pipes = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}

    def once_shown(text, typed):
        seen = b""
        while text.encode() not in seen:
            seen += os.read(process.stdout.fileno(), 9999) or pytest.fail(seen.decode())
        process.send_signal(signal.SIGINT) if typed == "^C" else os.write(keyboard, typed.encode())
        return seen.decode()

    command = [sys.executable, "-m", "statemachine_agent", *arguments]
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield process, once_shown
            process.communicate(timeout=60)
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)


@pytest.mark.parametrize("flags", [[], STORED, ["--yes"]])
def test_in_a_chat_the_next_line_answers_the_question(cli, monkeypatch, flags):
    monkeypatch.setattr(sys, "stdin", io.StringIO("Cancel A1\nWait!\nCancel B2\nyes\n"))
    code, out, _ = cli("chat", "--agent=app:asking", *flags)
    assert out == "Shall I cancel A1?\nRe: Wait!\nShall I cancel B2?\nRe: Cancelled.\n"
    assert (code, Path("A1").exists(), Path("B2").exists()) == (0, False, True)


def test_a_chat_that_starts_again_shows_the_open_question(cli, monkeypatch):
    for typed in ("Cancel A1\n", "yes\n"):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        code, out, _ = cli("chat", "--agent=app:asking", *STORED)
    assert (code, out) == (0, "Shall I cancel A1?\nRe: Cancelled.\n")


def test_resume_decides_in_a_role_and_yes_stands_in_for_none(cli):
    code, out, err = cli("run", "Cancel A1", "--agent=app:staffed", "--yes", "--json", *STORED)
    run = json.loads(out)
    (question,) = run["questions"]
    assert (code, question["role"]) == (4, "user")
    assert ("for user: Shall I cancel A1?" in err, err.endswith("--role ROLE\n")) == (True, True)
    resume = ["resume", run["id"], STORED[0], "--allow", question["id"]]
    code, _, err = cli(*resume)
    assert (code, "waits for the role 'user', and no role was given" in err) == (2, True)
    assert (cli(*resume, "--role=user", "--yes")[0], Path("A1").exists()) == (4, False)
    assert (cli(*resume, "--role=finance", "--by=bo")[0], Path("A1").exists()) == (0, True)
    assert "as user) (allowed by bo as finance)" in cli("show", run["id"], STORED[0])[1]


def test_run_asks_the_user_at_the_terminal():
    with at_a_terminal("run", "Cancel A1", "--agent=app:asking") as (process, once_shown):
        once_shown("Shall I cancel A1? ", "Yes.\n")
    assert (process.returncode, Path("A1").exists()) == (0, True)


@pytest.mark.parametrize("flags", [[], STORED])
def test_an_edit_is_shown_as_a_diff_and_ctrl_c_withdraws_it(server, flags):
    Path("a.py").write_text(old := "def f():\n    return 1\n")
    edit = {"path": "a.py", "old": old, "new": "def f():\n    return '\x1b[2J'\n"}
    server.send(completion(None, wire_call("edit_file", edit)))
    server.send(completion("Very well."))
    model = ["--model=chat:m", f"--base-url={server.url}", "--no-stream", "--tools=code"]
    with at_a_terminal("chat", *model, *flags) as (process, once_shown):
        once_shown("> ", "Change it.\n")
        shown = once_shown("Allow?", "^C")
        once_shown("is withdrawn", "Never mind.\n\x04")
    assert "     def f():\n    -    return 1\n    +    return '\\x1b[2J'\n" in shown
    assert (process.returncode, Path("a.py").read_text()) == (0, old)
    assert "withdrew the call to edit_file" in server.bodies[1]["messages"][-2]["content"]
