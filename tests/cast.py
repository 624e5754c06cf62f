"""Tools, models and agents that many tests need."""

import asyncio
import functools
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import suppress
from pathlib import Path

from statemachine_agent import Agent, Middleware, tool
from statemachine_agent.diagrams.chart import Way
from statemachine_agent.testing import FunctionModel, ScriptedModel, call, reply


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def fail() -> str:
    raise RuntimeError("it broke")


async def hang() -> str:
    await asyncio.Event().wait()
    return "unreachable"


def overrunning(clock):
    """A `hang` that uses up the time once it is entered, so a slow machine cannot miss it."""

    async def hang_and_overrun() -> str:
        clock.advance(1000)
        return await hang()

    return tool(hang_and_overrun, name="hang")


ADD = call("add", a=12, b=30)


def agent(*script, tools=(add, fail, hang), middleware=(), **options):
    return Agent(ScriptedModel(script), tools, middleware=middleware, **options)


def endless(*middleware, tokens=(10, 5), **options):
    model = FunctionModel(lambda request: reply(ADD, tokens=tokens))
    return Agent(model, [add], middleware=middleware, **options)


def results(run):
    return [message.content for message in run.messages if message.role == "tool"]


def errors(run):
    return [message.is_error for message in run.messages if message.role == "tool"]


def roles(run):
    return [message.role for message in run.messages]


def never_empty(step):
    """The inbox of a user who does not stop typing."""
    (inbox := asyncio.Queue()).put_nowait("And another thing.")
    return inbox


def hooked(**members):
    """A middleware from its members. Functions are given without `self`."""
    members = {k: staticmethod(v) if callable(v) else v for k, v in members.items()}
    return type("Hooked", (Middleware,), members)()


def python(code, *arguments, cwd=None):
    """Run code in a new interpreter. The time limit only turns a hang into a failure."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=180, cwd=cwd)


class Metered:
    """Its input costs `input_tokens`. It wants to write `wants` tokens, and obeys the cap."""

    def __init__(self, input_tokens, wants, said=ADD):
        self.input_tokens, self.wants, self.said = input_tokens, wants, said
        self.caps, self.counts = [], 0

    async def complete(self, request):
        self.caps.append(request.max_tokens)
        output = min(self.wants, request.max_tokens)
        stop = "end" if output == self.wants else "length"
        return reply(self.said, tokens=(self.input_tokens, output), stop=stop)


class Counting(Metered):
    def count_tokens(self, request):
        self.counts += 1
        return self.input_tokens


def ways_taken(run):
    return {
        Way(hop.source, hop.dest, run.reason if hop.dest == "halted" else None) for hop in run.path
    }


def eventually(condition):
    """Wait for another process. The time limit only turns a hang into a failure."""
    for _ in range(3000):
        if result := condition():
            return result
        time.sleep(0.01)
    raise AssertionError("it never came true")


def overrun_once_there_is(file, clock):
    """Use up the time as soon as another process has made this file."""

    def watch():
        try:
            eventually(file.exists)
        finally:
            clock.advance(1000)

    threading.Thread(target=watch, daemon=True).start()


def asynchronous(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), 120))

    return run


def is_alive(pid):
    """Whether the process exists, and is no zombie. A small Linux system may have no `ps`."""
    if sys.platform == "linux":
        with suppress(OSError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        return False
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return bool(state.strip()) and not state.strip().startswith(b"Z")
