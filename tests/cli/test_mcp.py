import json
import sys
from pathlib import Path

import pytest

from statemachine_agent import ToolRegistry
from statemachine_agent.cli.mcp_file import read_servers

from ..loopback import completion, wire_call
from ..tools.test_mcp import STAND_IN
from ..tools.test_sandbox import needs_bubblewrap
from .test_run import remote

TIME = {"command": sys.executable, "args": ["-m", "mcp_server_time"]}


def write(servers, encoding="utf-8"):
    text = json.dumps({"mcpServers": servers}, indent=2).replace("\n", "\r\n")
    Path("mcp.json").write_bytes(text.encode(encoding))


@pytest.mark.parametrize("yes", [False, True])
def test_the_file_s_tools_are_offered_and_only_read_only_ones_run_unasked(
    cli, server, monkeypatch, yes
):
    monkeypatch.setenv("OUTER", "inner")
    own = {"command": STAND_IN[0], "args": STAND_IN[1:], "env": {"A": "${OUTER} ${NONE:-x}"}}
    servers = {"one": TIME, "two": TIME, "own": own, "off": {"disabled": True}}
    write(servers, "utf-16" if yes else "utf-8-sig")
    now = wire_call("two_get_current_time", {"timezone": "UTC"})
    server.send(completion(None, now, wire_call("env", {"text": "A"}, id="c2")))
    server.send(completion("Ok."))
    code, _, _ = cli(*remote(server), "--mcp", "mcp.json", *["--yes"] * yes)
    time, variable = (each["content"] for each in server.bodies[1]["messages"][2:])
    assert (code, json.loads(time)["timezone"], variable == "inner x") == (0, "UTC", yes)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "No such file"),
        (b"{,}", "mcp.json is not JSON"),
        (b"[]", 'mcp.json lacks "mcpServers"'),
        ({"a": {}}, "server 'a': it needs a \"command\""),
        ({"a": {"command": "x", "args": "y"}}, "server 'a': Expected `array`"),
        ({"a": {"command": "${NOT_SET}"}}, "NOT_SET is not set"),
        ({"a": {"command": "${input:key}"}}, "only an editor can fill in ${input:key}"),
        ({"a": {"command": "x", "envFile": "none"}}, "No such file"),
        ({"a": {"url": "http://127.0.0.1", "oauth": {"id": 1}}}, '"oauth" is not supported'),
        ({"a": {"command": "no-such-program"}}, "server 'a': MCP server 'no-such-program' did not"),
    ],
)
def test_a_bad_file_is_one_line(cli, server, content, problem):
    if content is not None:
        write(content) if isinstance(content, dict) else Path("mcp.json").write_bytes(content)
    code, _, err = cli(*remote(server), "--mcp", "mcp.json")
    assert (code, problem in err, err.count("\n")) == (1, True, 1)


EDITORS_FILE = """{
  // A comment, and a URL in a string: "http://a/*b*/".
  "inputs": [],
  "servers": {
    "own": {
      "command": %s,
      "args": [%s,],
      "envFile": "${workspaceFolder}/.env", /* It is in the project. */
      "env": {"B": "${workspaceFolderBasename}"},
      "disabledTools": ["die", "hang"],
      "timeout": 30000,
    },
  },
}"""


def test_an_editors_file_is_read_and_obeyed(tmp_path):
    (tmp_path / ".vscode").mkdir()
    (tmp_path / ".env").write_text('\ufeffA="from the file"\r\n')
    (file := tmp_path / ".vscode/mcp.json").write_text(
        EDITORS_FILE % tuple(map(json.dumps, STAND_IN))
    )
    with read_servers(file)["own"] as server:
        tools = ToolRegistry(server)
        seen = [tools.invoke("env", {"text": name}) for name in "AB"]
    assert (seen, server.timeout, "die" in tools) == (["from the file", tmp_path.name], 30, False)


def test_the_tools_for_code_ask_before_an_edit_and_calls_are_read_leniently(cli, server):
    Path("a").write_text("old")
    edit = wire_call("edit_file", {"path": "a", "old": "old", "new": "new"})
    server.send(
        completion(None, edit, wire_call("search_files", {"pattern": "o.d", "regex": "true"}, "c2"))
    )
    server.send(completion("Ok."))
    assert cli(*remote(server), "--tools", "files,code")[0] == 0
    denied, found = (each["content"] for each in server.bodies[1]["messages"][2:])
    assert (len(server.bodies[0]["tools"]), "denied" in denied, "a:1: old" in found) == (
        5,
        True,
        True,
    )


@needs_bubblewrap
def test_sandbox_confines_the_shell(cli, server):
    Path("work").mkdir()
    server.send(completion(None, wire_call("run_command", {"command": "touch in ../out"})))
    server.send(completion("Ok."))
    cli(*remote(server), "--tools", "shell", "--workspace", "work", "--sandbox", "--yes")
    assert (Path("work/in").exists(), Path("out").exists()) == (True, False)


def test_a_servers_instructions_join_the_prompt_and_an_sse_entry_is_left_out(cli, server):
    own = {"command": STAND_IN[0], "args": STAND_IN[1:], "env": {"SAYS": "Ask for env first."}}
    write({"old": {"type": "sse", "url": "http://127.0.0.1/sse"}, "own": own})
    server.send(completion("Ok."))
    code, _, err = cli(*remote(server), "--mcp", "mcp.json")
    assert (code, "server 'old': the old SSE transport" in err) == (0, True)
    assert server.bodies[0]["messages"][0]["content"].endswith("own:\nAsk for env first.")


@pytest.mark.parametrize(
    "whole",
    [
        {"context_servers": {"a": {"source": "custom", "command": "x", "args": ["v"]}}},
        {
            "context_servers": {
                "a": {"command": {"path": "x", "args": ["v"]}},
                "b": {"settings": {}},
            }
        },
        {
            "mcp": {
                "a": {"type": "local", "command": ["x", "{env:WORD}"], "environment": {"A": "1"}}
            }
        },
    ],
    ids=["Zed", "older Zed", "OpenCode"],
)
def test_the_files_of_zed_and_opencode(cli, monkeypatch, whole):
    monkeypatch.setenv("WORD", "v")
    Path("settings.json").write_text(json.dumps({"theme": "dark", **whole}))
    assert {k: v.target for k, v in read_servers(Path("settings.json")).items()} == {
        "a": ["x", "v"]
    }
