"""The larger examples, each as a program of its own, in a folder outside this one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from .loopback import message, message_events, use_block
from .pages import ROOT

EXAMPLES = ROOT / "examples"


@pytest.fixture(autouse=True)
def _against_the_server(elsewhere, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)


def python(*arguments, typed=""):
    command = [sys.executable, *arguments]
    ended = subprocess.run(command, input=typed, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def test_repair_takes_25_lines_or_fewer():
    assert len((EXAMPLES / "repair.py").read_text().splitlines()) <= 25


@pytest.mark.needs("bwrap")
def test_repair_mends_a_test_and_runs_only_the_commands_that_are_allowed(server):
    Path("area.py").write_text("def area(a, b):\n    return a + b\n")
    Path("test_area.py").write_text("from area import area\ndef test(): assert area(2, 3) == 6\n")
    tests = use_block("run_command", {"command": "python -B -m pytest -q"})
    for block in (
        tests,
        use_block("run_command", {"command": "rm test_area.py"}),
        use_block("read_file", {"path": "area.py"}),
        use_block("edit_file", {"path": "area.py", "old": "a + b", "new": "a * b"}),
        tests,
        use_block("done", {"answer": {"cause": "It added.", "files_changed": ["area.py"]}}),
    ):
        server.stream(*message_events(message(block)))
    out = python(EXAMPLES / "repair.py", typed="y\nn\ny\n")
    assert out.endswith("] Fix(cause='It added.', files_changed=['area.py'])\n")
    first, denied, *_, last = [str(each) for each in server.bodies[-1]["messages"][2::2]]
    assert ("1 failed" in first, "denied" in denied, "1 passed" in last) == (True, True, True)


def test_the_redaction_example_shows_what_the_model_saw_and_draws_itself():
    assert "placed by [e-mail]." in python(EXAMPLES / "redact.py")
    assert "RedactEmails" in Path("redact.svg").read_text()


def test_the_notebook_runs_draws_steps_and_runs_again(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    Path("tour.ipynb").write_bytes((EXAMPLES / "tour.ipynb").read_bytes())
    python("-m", "jupyter", "execute", "--inplace", "tour.ipynb")
    cells = json.loads(Path("tour.ipynb").read_text())["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    machine, path = ["".join(each["data"]["image/svg+xml"]) for each in outputs if "data" in each]
    assert ("max_turns: 5" in machine, "done after 2 turns" in path) == (True, True)
    first, stepped, again = "".join(t for o in outputs for t in o.get("text", ())).splitlines()
    assert (first, again) == ("It is 42.", "It is 1024. It is 256.")
    assert stepped.startswith("call_model dispatch [ToolCall(")
