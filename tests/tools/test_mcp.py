import asyncio
import json
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from statemachine_agent import ToolError, ToolProgress, ToolRegistry
from statemachine_agent.middleware import Timeout, ToolCallLimit
from statemachine_agent.policy import Fact, Policy, Require
from statemachine_agent.testing import call, reply
from statemachine_agent.tools import MCPServer

from ..cast import agent, errors, eventually, is_alive, overrun_once_there_is, python, results
from ..loopback import free_port

STAND_IN = [sys.executable, str(Path(__file__).with_name("mcp_stand_in.py"))]
TIME = [sys.executable, "-m", "mcp_server_time"]


@pytest.fixture(scope="module")
def stand_in():
    with MCPServer(STAND_IN, env={"GIVEN": "yes"}) as server:
        yield server


def test_the_real_time_server_from_sync_code_within_validation_and_limits():
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    convert = call("convert_time", time="12:00", **zones)
    with MCPServer(TIME) as server:
        script = [reply(call("convert_time"), convert, convert), "Done."]
        run = agent(*script, tools=server, middleware=[ToolCallLimit(1)]).run("Go.")
        assert all(each.repeatable for each in server)
    invalid, converted, refused = results(run)
    assert "T21:00:00+09:00" in json.loads(converted)["target"]["datetime"]
    assert (invalid[:17], refused[:7]) == ("Invalid arguments", "Not run")


@pytest.mark.needs("git")
def test_the_real_git_server_from_async_code(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "new.txt").touch()

    async def main():
        command = [sys.executable, "-m", "mcp_server_git", "--repository", tmp_path]
        async with MCPServer(command, only=["git_status"], prefix="my_") as server:
            script = [call("my_git_status", repo_path=path) for path in (str(tmp_path), "/")]
            return await agent(*script, "Done.", tools=server).arun("Go.")

    run = asyncio.run(main())
    assert ("new.txt" in results(run)[0], errors(run)) == (True, [False, True])


def test_every_page_is_listed_and_odd_names_lead_to_the_right_tool(stand_in):
    tools = ToolRegistry(stand_in)
    assert len(tools) == 9
    assert [tools.invoke(n) for n in ("files_read", "files_read_2")] == ["files.read", "files_read"]


def test_errors_images_and_structured_results(stand_in):
    run = agent(reply(*map(call, ["fail", "picture", "data"])), "Ok.", tools=stand_in).run("Go.")
    shown = "picture\n[image]\n[image, not shown: image/svg+xml]"
    assert (results(run), errors(run)) == (["fail", shown, '{"n": 1}'], [True, False, False])
    assert [image.media_type for image in run.messages[3].images] == ["image/png"]


def test_a_server_gets_only_the_variables_that_it_was_given(stand_in):
    tools = ToolRegistry(stand_in)
    seen = [tools.invoke("env", {"text": name}) for name in ("GIVEN", "PYTEST_VERSION")]
    assert seen == ["yes", "unset"]


def test_a_server_that_dies_gives_error_results_and_takes_its_children_along():
    with MCPServer(STAND_IN) as server:
        run = agent(*map(call, ["pids", "die", "data"]), "Ok.", tools=server).run("Go.")
        assert (run.state, errors(run)) == ("done", [False, True, True])
        eventually(lambda: not any(map(is_alive, results(run)[0].split())))


def test_a_server_that_hangs_meets_its_own_timeout_and_the_run_s_and_is_killed(tmp_path, clock):
    server, hung = MCPServer(STAND_IN), tmp_path / "hung"
    with server:
        pids = ToolRegistry(server).invoke("pids").split()
        hanging = call("hang", text=str(hung))
        overrun_once_there_is(hung, clock)
        run = agent(hanging, tools=server, middleware=[Timeout(10)], clock=clock).run("Go.")
        assert (run.reason, results(run)[0][:15]) == ("timeout", "Outcome unknown")
        server.timeout = 0.05
        with pytest.raises(ToolError, match=r"did not answer in 0\.05 s"):
            ToolRegistry(server).invoke("data")
    eventually(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_no_child_outlives_a_process_that_never_closed_its_hung_server(ending):
    code = f"""
    import os
    from statemachine_agent import Agent, ToolRegistry
    from statemachine_agent.middleware import Timeout
    from statemachine_agent.testing import ScriptedModel, call
    from statemachine_agent.tools import MCPServer
    server = MCPServer({STAND_IN!r}).__enter__()
    print(ToolRegistry(server).invoke("pids"), flush=True)
    Agent(ScriptedModel([call("hang")]), server, middleware=[Timeout(0.2)]).run("Go.")
    {ending}
    """
    ended = python(code)
    assert (len(ended.stdout.split()), ended.stderr) == (2, "")
    eventually(lambda: not any(map(is_alive, ended.stdout.split())))


@pytest.mark.parametrize(
    ("command", "timeout", "cause"),
    [
        (["no-such-program"], 60, "No such file or directory: 'no-such-program'"),
        ([sys.executable, "-c", "print('noise'); exit('No token.')"], 60, "No token."),
        (["sleep", "600"], 0.1, "no answer in 0.1 s"),
    ],
)
def test_a_server_that_does_not_start_is_one_line_and_prints_nothing(
    command, timeout, cause, capfd
):
    with pytest.raises(ConnectionError, match="did not start") as caught:
        MCPServer(command, timeout=timeout).__enter__()
    assert (cause in str(caught.value), "\n" in str(caught.value)) == (True, False)
    assert capfd.readouterr() == ("", "")


def test_mistakes_are_named():
    with pytest.raises(RuntimeError, match="is not open; use it in `with`"):
        agent(tools=MCPServer(TIME))
    with pytest.raises(ValueError, match="did you mean 'convert_time'"):
        MCPServer(TIME, only="convert").__enter__()


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


def test_streamable_http_with_headers_and_a_server_that_goes_away():
    port = free_port()
    url = f"http://127.0.0.1:{port}/mcp"
    with subprocess.Popen([*STAND_IN, str(port)]) as process:
        try:
            eventually(lambda: is_listening(port))
            with pytest.raises(ConnectionError, match="HTTP 401"):
                MCPServer(url).__enter__()
            with MCPServer(url, headers={"Authorization": "secret"}) as server:
                run = agent(*map(call, ["data", "die", "data"]), "Ok.", tools=server).run("Go.")
        finally:
            process.kill()
    assert (run.state, errors(run)) == ("done", [False, True, True])


def test_a_key_that_a_server_quotes_as_it_exits_is_hidden():
    with pytest.raises(ConnectionError, match=r"bad \[key\]$"):
        MCPServer(["sh", "-c", "echo bad $T >&2"], env={"T": "a-secret-token"}).__enter__()


def test_a_policy_governs_a_servers_tools_by_their_schemas():
    def is_utc(source_timezone: str) -> bool:
        return source_timezone == "UTC"

    rule = Require("convert_time", Fact("asked", "get_current_time"), is_utc)
    convert = call("convert_time", time="12:00", source_timezone="UTC", target_timezone="UTC")
    with MCPServer(TIME) as server:
        script = convert, call("get_current_time", timezone="UTC"), convert, "Done."
        run = agent(*script, tools=server, middleware=[Policy(rule)]).run("Go.")
        with pytest.raises(ValueError, match="get_current_time has no argument 'source_timezone'"):
            agent(tools=server, middleware=[Policy(Require("get_current_time", is_utc))])
    assert [each.status for each in run.calls()] == ["not_run", "ok", "ok"]


@pytest.mark.parametrize("progress", [True, False])
def test_a_servers_progress_becomes_events_only_if_asked_for(progress):
    with MCPServer(STAND_IN, env={"GIVEN": "yes"}, progress=progress) as server:
        events = list(agent(call("env", text="GIVEN"), "Done.", tools=server).stream("Go."))
    texts = [each.text for each in events if isinstance(each, ToolProgress)]
    assert (texts, results(events[-1].run)) == (["1 of 2", "Nearly there"] * progress, ["yes"])
