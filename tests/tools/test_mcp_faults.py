"""Servers with odd tools, servers that forget or die, and npm's reference filesystem server."""

import json
import os
import sys
from pathlib import Path

import httpx2
import pytest

from statemachine_agent import OutcomeUnknown, ToolError, ToolRegistry, tool
from statemachine_agent.policy import Fact, Policy, Require
from statemachine_agent.testing import call, reply
from statemachine_agent.tools import MCPServer

from ..cast import agent, errors, eventually, results
from ..loopback import Server, sse
from . import mcp_by_hand

BY_HAND = [sys.executable, mcp_by_hand.__file__]
FILESYSTEM = Path(__file__).parents[2] / ".e2e/mcp/node_modules/.bin/mcp-server-filesystem"


def test_one_odd_tool_costs_no_other_and_results_are_shown_whole(caplog):
    with MCPServer(BY_HAND) as server:
        tools = ToolRegistry(server)
        said = [tools.invoke("named", {"a": "x-y"}), tools.invoke("data"), tools.invoke("blob")]
    assert [each.name for each in tools] == ["data", "named", "blob", "large", "pid", "die"]
    assert said == ["same", 'One row.\n{"rows": [7]}', "a,b"]
    assert list(server.left_out) == ["broken", "task", "shapeless"]
    assert "'task' is left out" in caplog.text
    with pytest.raises(ValueError, match="'task' cannot be used"):
        MCPServer(BY_HAND, only="task").__enter__()


def test_a_server_may_have_no_tools():
    with MCPServer([*BY_HAND, "none"]) as server:
        assert list(server) == []


@pytest.mark.parametrize("trust", [True, False])
def test_hints_can_be_distrusted_and_a_tool_can_be_changed(trust):
    with MCPServer(BY_HAND, only=["data"], trust_hints=trust) as server:
        [data] = server
        changed = tool(data, alone=True, name="other")
        assert (data.alone, data.repeatable, bool(server.read_only)) == (not trust, trust, trust)
        assert (changed.alone, changed.repeatable) == (True, trust)
        assert ToolRegistry([changed]).invoke("other").startswith("One row.")


@pytest.mark.parametrize("restart", [False, True])
def test_after_a_server_has_died_a_call_is_not_run_or_starts_it_again(restart):
    with MCPServer(BY_HAND, restart=restart) as server:
        first, died, last = results(
            agent(*map(call, ["pid", "die", "pid"]), "Ok.", tools=server).run("Go.")
        )
    assert "may have run" in died
    assert (last.isdigit() and last != first) if restart else last.startswith("Not run")


def test_a_server_that_was_killed_between_calls_is_known_to_be_gone():
    def is_known():
        with pytest.raises(ToolError) as caught:
            tools.invoke("pid")
        return str(caught.value).startswith("Not run")

    with MCPServer(BY_HAND) as server:
        os.kill(int((tools := ToolRegistry(server)).invoke("pid")), 9)
        assert eventually(is_known)


class Forgetful(Server):
    session = 0

    def respond(self, path, body):
        given = self.headers[-1].get("mcp-session-id")
        if given and given != str(self.session):
            return 404, {}, b""
        if "id" not in body:
            return 202, {}, b""
        self.session += body["method"] == "initialize"
        headers = {"content-type": "text/event-stream"}
        headers |= {"mcp-session-id": str(self.session)} if body["method"] == "initialize" else {}
        return 200, headers, sse([json.dumps(mcp_by_hand.answer(body))])


def test_a_forgotten_session_is_replaced_and_a_large_result_arrives_over_http():
    with Forgetful() as http, MCPServer(http.url) as server:
        tools = ToolRegistry(server)
        assert len(tools.invoke("large")) == 800_000
        http.session += 1
        assert [tools.invoke("blob") for _ in range(2)] == ["a,b"] * 2
        assert sum(each["method"] == "initialize" for each in http.bodies) == 2


@pytest.mark.servers
def test_edits_in_one_reply_are_all_kept(tmp_path):
    file = tmp_path / "notes.txt"
    edits = [[{"oldText": word, "newText": word.upper()}] for word in ("one", "two", "three")]
    calls = [call("edit_file", path=str(file), edits=each) for each in edits]
    with MCPServer([FILESYSTEM, tmp_path]) as server:
        for _ in range(20):
            file.write_text("one\ntwo\nthree\n")
            reading = call("read_text_file", path=str(file))
            run = agent(reply(*calls, reading), "Ok.", tools=server).run("Go.")
            assert (results(run)[-1], any(errors(run))) == ("ONE\nTWO\nTHREE\n", False)


@pytest.mark.parametrize(
    ("name", "statuses"),
    [
        ("die", ["unknown", "not_run"]),
        ("hang", ["unknown", "not_run"]),
        ("decline", ["failed"] * 2),
    ],
)
def test_a_call_that_got_no_answer_may_have_run_so_a_rule_counts_it(name, statuses):
    once = Policy(Require(name, ~Fact("ran", after=name)))
    with MCPServer([*BY_HAND, "unreliable"], restart=True) as server:
        server.timeout = 0.5 if name == "hang" else 60
        run = agent(call(name), call(name), "Ok.", tools=server, middleware=[once]).run("Go.")
    assert [each.status for each in run.calls()] == statuses


class Guarded(Forgetful):
    status = None

    def respond(self, path, body):
        if self.status or self.headers[-1].get("authorization") != "Basic YTpi":
            return self.status or 401, {}, b""
        return super().respond(path, body)


@pytest.mark.parametrize(
    ("status", "words", "is_unknown"),
    [
        (401, r"^Not run: .* HTTP 401 \(Unauthorized\)\.$", False),
        (502, "HTTP 502.*may have run", True),
    ],
)
def test_auth_logs_in_and_a_later_http_error_is_named(status, words, is_unknown):
    with Guarded() as http, MCPServer(http.url, auth=httpx2.BasicAuth("a", "b")) as server:
        tools = ToolRegistry(server)
        assert tools.invoke("blob") == "a,b"
        http.status = status
        with pytest.raises(ToolError, match=words) as caught:
            tools.invoke("blob")
    assert isinstance(caught.value, OutcomeUnknown) == is_unknown


def test_a_login_that_raises_once_fails_one_call_and_keeps_its_text_from_the_model(caplog):
    errors = []

    class Login(httpx2.BasicAuth):
        def auth_flow(self, request):
            if errors:
                raise errors.pop()
            yield from super().auth_flow(request)

    with Guarded() as http, MCPServer(http.url, auth=Login("a", "b")) as server:
        tools = ToolRegistry(server)
        errors.append(RuntimeError("the token is 7391"))
        with pytest.raises(ToolError, match="The MCP server failed") as caught:
            tools.invoke("blob")
        assert tools.invoke("blob") == "a,b"
        errors += [RuntimeError("no token")] * 9
        with (
            pytest.raises(ConnectionError, match="no token"),
            MCPServer(http.url, auth=Login("", "")),
        ):
            pass
    assert ("7391" in str(caught.value), "7391" in caplog.text) == (False, True)
