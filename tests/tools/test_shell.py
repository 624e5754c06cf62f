import os
import select

import pytest

from statemachine_agent import ToolError, ToolRegistry
from statemachine_agent.middleware import Timeout
from statemachine_agent.testing import call, fire
from statemachine_agent.tools import Shell

from ..cast import agent, overrun_once_there_is


def run(workspace, command, **options):
    tools = ToolRegistry([Shell(workspace, **options).run_command])
    return tools.invoke("run_command", {"command": command})


@pytest.fixture
def all_have_died(tmp_path):
    """Waits until no process holds the pipe `alive` open, and says if one ever did."""
    os.mkfifo(tmp_path / "alive")
    pipe = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
    yield lambda: bool(select.select([pipe], [], [], 20)[0]) and os.read(pipe, 1) == b""
    os.close(pipe)


def test_stdout_and_stderr_come_back_from_the_workspace(tmp_path):
    assert run(tmp_path, "pwd; echo oops >&2") == f"{tmp_path}\noops\n"
    assert run(tmp_path, "cat") == "[no output]"


def test_a_failing_command_is_an_error_with_its_output_and_code(tmp_path):
    with pytest.raises(ToolError, match=r"(?s)why.*\[exit code 3\]"):
        run(tmp_path, "echo why; exit 3")


def test_long_output_keeps_its_head_and_tail(tmp_path):
    assert (
        run(tmp_path, "seq 100000", max_bytes=14)
        == "1\n2\n3\n4\n[588,881 bytes were cut]\n100000\n"
    )


def test_the_time_limit_kills_the_whole_group_and_keeps_the_output(tmp_path, all_have_died):
    with pytest.raises(ToolError, match=r"(?s)started.*\[killed after 2 s\]"):
        run(tmp_path, "exec 3>alive; echo started; sleep 100 & sleep 100", timeout=2)
    assert all_have_died()


def test_the_run_s_deadline_kills_the_whole_group(tmp_path, all_have_died, clock):
    timed = agent(tools=[Shell(tmp_path).run_command], middleware=[Timeout(10)], clock=clock)
    overrun_once_there_is(tmp_path / "began", clock)
    command = "exec 3>alive; (touch began; sleep 100) & wait"
    ended = fire(timed, "dispatch", call("run_command", command=command))
    assert (ended.reason, all_have_died()) == ("timeout", True)


def test_a_background_process_neither_holds_the_call_nor_outlives_it(tmp_path, all_have_died):
    assert run(tmp_path, "exec 3>alive; sleep 100 & echo left") == "left\n"
    assert all_have_died()


def test_api_keys_are_kept_from_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("VENDOR_API_KEY", "secret")
    monkeypatch.setenv("OTHER", "plain")
    assert run(tmp_path, "echo $VENDOR_API_KEY $OTHER") == "plain\n"
