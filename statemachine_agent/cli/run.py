"""The commands that start runs: `run` and `chat`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import attrs
from typer import Argument

from statemachine_agent import Run
from statemachine_agent.stores import Conversation
from statemachine_agent.stores.address import open_store

from . import flags as f
from .agents import opened
from .driving import Driver
from .exits import Exit, Failure, failing_with, stopping_on_signals, told_to_end
from .output import print_result
from .terminal import has_terminal, read_message, say


def run(
    goal: Annotated[str, Argument(metavar="GOAL", help="What to do, in quotes.")],
    model: f.ModelSpec = None,
    agent: f.OwnAgent = None,
    base_url: f.BaseUrl = None,
    no_stream: f.NoStream = False,
    tools: f.Tools = None,
    workspace: f.Workspace = None,
    sandbox: f.Sandbox = False,
    mcp: f.Mcp = None,
    yes: f.Yes = False,
    store: f.NewStore = None,
    conversation: f.ConversationName = None,
    max_turns: f.MaxTurns = None,
    token_budget: f.TokenBudget = None,
    timeout: f.Timeout = None,
    as_json: f.AsJson = False,
    quiet: f.Quiet = False,
) -> int:
    """Run an agent on a goal. The answer goes to stdout, and the trace to stderr.

    Example: statemachine-agent run "What is 6 * 7?" --model ollama:llama3.2
    """
    with _driver(f.Flags.among(locals()), store, conversation, quiet) as driver:
        ended, code = driver.drive(_start(driver, goal, conversation, None))
    print_result(ended, as_json)
    return code


def chat(
    model: f.ModelSpec = None,
    agent: f.OwnAgent = None,
    base_url: f.BaseUrl = None,
    no_stream: f.NoStream = False,
    tools: f.Tools = None,
    workspace: f.Workspace = None,
    sandbox: f.Sandbox = False,
    mcp: f.Mcp = None,
    yes: f.Yes = False,
    store: f.NewStore = None,
    conversation: f.ConversationName = None,
    max_turns: f.MaxTurns = None,
    token_budget: f.TokenBudget = None,
    timeout: f.Timeout = None,
    quiet: f.Quiet = False,
) -> int:
    """Talk with an agent. Each line is a run, with the limits afresh. Ctrl-D ends it."""
    with _driver(f.Flags.among(locals()), store, conversation, quiet) as driver:
        ended: Run | None = None
        code = Exit.DONE
        if has_terminal():
            say("Type a message. Ctrl-C stops a turn, and Ctrl-D ends the chat.", "dim")
        while message := read_message():
            ended, code = driver.drive(_start(driver, message, conversation, ended))
            print_result(ended, as_json=False)
            is_left_open = code == Exit.INTERRUPTED and not ended.finished
            if code == Exit.PAUSED or is_left_open or told_to_end:
                break
    return code


@contextmanager
def _driver(
    flags: f.Flags, path: str | None, conversation: str | None, quiet: bool
) -> Iterator[Driver]:
    """Check the flags, and open the agent and the store at `path` for the length of the command."""
    if conversation is not None and path is None:
        raise Failure("--conversation needs --store FILE, to be kept in", Exit.USAGE)
    if path:
        flags.check_storable()
    with (
        stopping_on_signals(),
        opened(flags, lambda: open_store(path) if path else None) as driver,
    ):
        yield attrs.evolve(driver, is_quiet=quiet)


def _start(driver: Driver, goal: str, name: str | None, last: Run | None) -> Run:
    """Start a run: in the stored conversation `name` if there is one, or else after `last`."""
    with failing_with(Exit.USAGE):
        started = driver.agent.start(goal, last.messages if last else ())
    if driver.store is None or name is None:
        return started.with_notes_of(last) if last else started
    return Conversation(driver.store, name).start(driver.agent, goal)
