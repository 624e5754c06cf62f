"""What holds a thread, a loop, a socket or a child process, across forks, copies and deaths."""

import asyncio
import copy
import os
import pickle
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import cloudpickle
import openai
import pytest

from statemachine_agent import Agent, Machine, ToolRegistry, tool
from statemachine_agent import middleware as m
from statemachine_agent.core.concurrency.threads import in_thread
from statemachine_agent.diagrams import draw
from statemachine_agent.models import (
    AnthropicModel,
    OpenAIChatModel,
    OpenAIResponsesModel,
    TextProtocolModel,
)
from statemachine_agent.stores import Quota, Save
from statemachine_agent.testing import ScriptedModel
from statemachine_agent.tools import Files, MCPServer, Shell, calculator

from .cast import add, agent, eventually, hooked, is_alive, python, results
from .loopback import completion, completion_events, message, message_events, wire_call
from .pages import ROOT

pytestmark = pytest.mark.usefixtures("elsewhere")
TIME_SERVER = [sys.executable, "-m", "mcp_server_time", "--local-timezone", "UTC"]


@tool(repeatable=True)
def double(number: int) -> int:
    return 2 * number


@m.wrap_tool(label="Loud")
async def loud(step, call, call_next):
    result = await call_next(step, call)
    return result.replace(content=f"{result.content}!")


async def idle(step):
    return step.run


def passes(subject):
    return None


def every_tool(step):
    return list(step.agent.tools)


@dataclass
class Verdict:
    total: int


def whole_agent(url):
    others = [AnthropicModel("a", url), TextProtocolModel(OpenAIResponsesModel("r", url))]
    prices = dict.fromkeys(["m", "a", "r", "scripted"], (1, 2))
    stack = [
        m.Stack("limits", [m.MaxTurns(9, wrap_up=True), m.Timeout(60, wrap_up=True)]),
        *(m.TokenBudget(10**6, wrap_up=True), m.CostBudget(9, prices=prices), m.RateLimit(99)),
        *(m.Retry(), m.Fallback(*others), m.ToolRetry(), m.ToolCallLimit(9), m.StopRepeating()),
        *(m.ToolOutputLimit(), m.HistoryWindow(20), m.Summarize(30), m.SelectTools(every_tool)),
        *(m.SystemPrompt(passes), m.Guard(answer=passes), m.Approval(["write_file"]), loud),
        *(m.DoneTool(Verdict), m.Diagram("run.dot"), m.EventLog("run.jsonl"), m.Tracing()),
        *(Save("runs.db"), Quota("runs.db", dollars=9, prices=prices)),
    ]
    files, helper = Files("."), Agent(ScriptedModel([])).as_tool("helper", "Helps.")
    tools = [add, double, calculator, files.read_file, files.write_file]
    machine = Machine().add_state("idle", idle).redirect("check_controls", "done", to="idle")
    return Agent(
        OpenAIChatModel("m", url),
        [*tools, Shell(".").run_command, helper],
        "Be exact.",
        stack,
        machine=machine.add_edge("idle", "done"),
    )


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda it: pickle.loads(pickle.dumps(it)),
        lambda it: pickle.loads(cloudpickle.dumps(it)),
    ],
    ids=["deepcopy", "pickle", "cloudpickle"],
)
def test_an_agent_of_every_built_in_part_is_copied_after_a_run_and_runs_the_same(server, duplicate):
    def run(runner):
        calls = wire_call("double", {"number": 4}), wire_call("read_file", {"path": "a"}, "c2")
        server.send(completion(None, *calls))
        server.send(completion(None, wire_call("done", {"answer": {"total": 8}})))
        ended = runner.run("Go.")
        return ended.answer, results(ended), server.bodies[-1], draw(runner).source

    Path("a").write_text("A")
    first = run(original := whole_agent(server.url))
    assert first[:2] == ('{"total": 8}', ["8!", "A!", "Answer received.!"])
    assert run(duplicate(original)) == first


def test_a_pickled_agent_runs_in_another_process_and_holds_no_key_of_the_environment(
    server, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-from-the-environment")
    Path("job").write_bytes(job := pickle.dumps(whole_agent(server.url)))
    server.send(completion(None, wire_call("done", {"answer": {"total": 8}})))
    code = f"""
        import pickle, sys
        sys.path.append({str(ROOT)!r})
        print(pickle.load(open("job", "rb")).run("Go.").state)
    """
    assert (python(code).stdout, b"sk-from" in job) == ("done\n", False)
    assert server.headers[0]["authorization"] == "Bearer sk-from-the-environment"


def test_a_scripted_model_is_copied_after_a_run_that_was_listened_to():
    listened = agent("One.", "Two.")
    listened.run("Go.", on_event=print)
    assert pickle.loads(pickle.dumps(listened)).run("Go.").answer == "Two."


def test_a_part_that_cannot_be_copied_is_named():
    locking = hooked(label="Locking")
    locking.lock = threading.Lock()
    for duplicate in (copy.deepcopy, pickle.dumps):
        with pytest.raises(TypeError, match=r"because its middleware Locking cannot: .*lock"):
            duplicate(agent(middleware=[locking]))

    client = openai.AsyncOpenAI(base_url="http://127.0.0.1:1", api_key="k")
    with pytest.raises(TypeError, match="its model 'm' cannot: it has a ready client="):
        pickle.dumps(Agent(OpenAIChatModel("m", client=client)))
    with MCPServer(TIME_SERVER, only="get_current_time") as clock:
        with pytest.raises(
            TypeError, match="its tool 'get_current_time' cannot: it is a tool of an"
        ):
            pickle.dumps(agent(tools=[*clock]))
        assert "get_current_time" in copy.deepcopy(agent(tools=[*clock])).tools


def forking(set_up, job):
    """What `job` prints before a fork, in the child, and in the parent again."""
    code = f"""
import os, sys
from statemachine_agent import Agent
from statemachine_agent.middleware import Diagram, RateLimit, Timeout
from statemachine_agent.models import OpenAIChatModel
from statemachine_agent.testing import FunctionModel, call, fire
from statemachine_agent.tools import MCPServer
{set_up}
print({job}, flush=True)
if not (pid := os.fork()):
    print({job}, flush=True)
    sys.exit()
os.waitpid(pid, 0)
print({job})
"""
    return python(code).stdout.splitlines()


def test_a_diagram_is_drawn_after_a_fork():
    stack = "[Timeout(20), Diagram('{id}.dot'), RateLimit(9)]"
    set_up = f"agent = Agent(FunctionModel(lambda _: 'Ok.'), middleware={stack})"
    assert forking(set_up, "agent.run('Go.').answer") == ["Ok."] * 3
    assert len(list(Path().glob("*.dot"))) == 3


def test_an_open_mcp_server_serves_a_forked_child_and_its_parent():
    set_up = f"agent = Agent(FunctionModel(str), [*MCPServer({TIME_SERVER!r}).__enter__()])"
    job = "fire(agent, 'dispatch', call('get_current_time', timezone='UTC')).messages[-1].is_error"
    assert forking(set_up, job) == ["False"] * 3


@pytest.fixture
def keeping_alive(server, monkeypatch):
    monkeypatch.setattr(server.RequestHandlerClass, "protocol_version", "HTTP/1.1")
    server.handle_error = lambda *_: None
    return server


@pytest.mark.parametrize("is_ready", [False, True])
def test_a_forked_child_never_uses_its_parent_s_connections_to_a_model(keeping_alive, is_ready):
    for _ in range(3):
        keeping_alive.send(completion("Hello."))
    client = f"client=__import__('openai').AsyncOpenAI(base_url={keeping_alive.url!r}, api_key='k')"
    set_up = (
        f"agent = Agent(OpenAIChatModel('m', {client if is_ready else repr(keeping_alive.url)}))"
    )
    before, in_child, after = forking(set_up, "(run := agent.run('Go.')).answer or run.detail")
    assert before == after == "Hello."
    assert "was used before the process forked" in in_child if is_ready else in_child == "Hello."


def test_a_new_loop_for_each_job_that_is_closed_by_hand_prints_nothing(keeping_alive):
    for _ in range(5):
        keeping_alive.stream(*completion_events(completion("Hello.")))
        keeping_alive.stream(*message_events(message("Hello.")))
    ended = python(f"""
        import asyncio, gc
        from statemachine_agent import Agent
        from statemachine_agent.middleware import Timeout
        from statemachine_agent.models import AnthropicModel, OpenAIChatModel
        from statemachine_agent.stores import Save
        models = [kind("m", {keeping_alive.url!r}) for kind in (OpenAIChatModel, AnthropicModel)]
        for model in models * 5:
            loop = asyncio.new_event_loop()
            job = Agent(model, middleware=[Timeout(60), Save("runs.db")]).arun("Go.")
            print(loop.run_until_complete(job).answer)
            loop.close()
            gc.collect()
    """)
    assert (ended.stdout, ended.stderr) == ("Hello.\n" * 10, "")


HOST = """
import os, sys, threading, time
from statemachine_agent import ToolRegistry, tool
from statemachine_agent.tools import Shell

@tool(isolated=True)
def run_command(command: str) -> None:
    open("pid", "w").write(str(os.getpid()))
    9 ** 9 ** 9

def fork_a_survivor():
    while not os.path.exists("pid"):
        time.sleep(0.01)
    if not os.fork():
        print("forked", flush=True)
        sys.stdin.read()
        os._exit(0)

threading.Thread(target=fork_a_survivor).start()
tools = ToolRegistry([Shell(".").run_command if sys.argv[1] == "shell" else run_command])
# The output is more than a pipe holds. So `pid` appears only once the host is reading, and by
# then it has told the watcher which process group to kill.
command = "head -c 1000000 /dev/zero; sleep 100 & echo $! > pid; wait"
tools.invoke("run_command", {"command": command})
"""


@pytest.mark.parametrize("kind", ["shell", "isolated"])
def test_a_child_process_dies_with_a_host_that_is_killed(kind):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOST, kind], **pipes) as host:
        assert host.stdout.readline() == b"forked\n"
        pid = int(eventually(Path("pid").read_text))
        assert is_alive(pid)
        host.send_signal(signal.SIGKILL)
        eventually(lambda: not is_alive(pid))


def test_a_round_of_the_loop_takes_few_results_from_threads_and_blocks_for_one():
    """So a timeout, which needs several rounds, is on time however many sync tools there are."""

    async def results_in_each_round():
        gate, ended = threading.Event(), threading.Semaphore(0)
        quick = [in_thread(int, linger=30) for _ in range(50)]
        blocked_for = sum(future.done() for future in quick)
        await asyncio.wait(quick)
        futures = [in_thread(lambda: (gate.wait(), ended.release())) for _ in range(100)]
        gate.set()
        assert all(ended.acquire(timeout=30) for _ in futures)
        done = [0]
        while done[-1] < 100:
            await asyncio.sleep(0)
            done.append(sum(future.done() for future in futures))
        return blocked_for, max(later - earlier for earlier, later in pairwise(done))

    blocked_for, most = asyncio.run(results_in_each_round())
    assert (blocked_for, most <= 32) == (1, True)


@pytest.fixture
def on_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.delattr(os, "killpg")


def test_on_windows_a_shell_is_refused_as_it_is_built(on_windows):
    with pytest.raises(OSError, match="Shell does not work on Windows"):
        Shell(".")


def test_without_process_groups_an_isolated_tool_still_runs(monkeypatch):
    monkeypatch.delattr(os, "killpg")
    assert ToolRegistry([tool(add, isolated=True)]).invoke("add", {"a": 1, "b": 2}) == "3"


def test_on_windows_the_backslashes_of_an_mcp_command_stay(monkeypatch):
    MCPServer("loads the SDK first")
    monkeypatch.setattr(sys, "platform", "win32")
    server = MCPServer(r'"C:\Program Files\node.exe" C:\new\server.js')
    assert repr(server) == repr(MCPServer([r"C:\Program Files\node.exe"]))
    assert repr(MCPServer(r"C:\new\a.exe --x")) == repr(MCPServer([r"C:\new\a.exe"]))
