"""The commands that start runs: `run` and `chat`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import attrs
from click import argument

from statemachine_agent import Run
from statemachine_agent.stores import Conversation
from statemachine_agent.stores.address import open_store
from statemachine_agent.stores.confirming import confirmed, questions_to_user, says_yes

from . import flags as f
from .agents import opened
from .driving import Driver
from .exits import Exit, Failure, failing_with, stopping_on_signals, told_to_end
from .output import print_result
from .terminal import has_terminal, read_message, say


@argument("goal")
@f.model_spec
@f.own_agent
@f.base_url
@f.no_stream
@f.tools
@f.workspace
@f.sandbox
@f.mcp
@f.yes
@f.new_store
@f.conversation_name
@f.max_turns
@f.token_budget
@f.timeout
@f.as_json
@f.quiet
@f.max_tokens
def run(
    goal: str, store: str | None, conversation: str | None, as_json: bool, quiet: bool, **flags: Any
) -> int:
    """Run an agent on a goal, in quotes. The answer goes to stdout, and the trace to stderr.

    Example: statemachine-agent run "What is 6 * 7?" --model ollama:llama3.2
    """
    with _driver(f.Flags(**flags), store, conversation, quiet) as driver:
        ended, code = driver.drive(_start(driver, goal, conversation, None))
    print_result(ended, as_json)
    return code


@f.model_spec
@f.own_agent
@f.base_url
@f.no_stream
@f.tools
@f.workspace
@f.sandbox
@f.mcp
@f.yes
@f.new_store
@f.conversation_name
@f.max_turns
@f.token_budget
@f.timeout
@f.quiet
@f.max_tokens
def chat(store: str | None, conversation: str | None, quiet: bool, **flags: Any) -> int:
    """Talk with an agent. Each line is a run, with the limits afresh. Ctrl-D ends it."""
    with _driver(f.Flags(**flags), store, conversation, quiet) as driver:
        return _chat(attrs.evolve(driver, is_chat=True), conversation)


def _chat(driver: Driver, name: str | None) -> Exit:
    code, last = Exit.DONE, None
    if driver.store is not None and name is not None:
        last = Conversation(driver.store, name).last_run()
    if has_terminal():
        say("Type a message. Ctrl-C stops a turn, and Ctrl-D ends the chat.", "dim")
    while True:
        for each in questions_to_user(last):
            say(each.text, stderr=False)
        try:
            if not (message := read_message()):
                return code
        except KeyboardInterrupt:
            if told_to_end or not (last and questions_to_user(last)):
                raise
            code = Exit.INTERRUPTED
        else:
            last, code = driver.drive(_start(driver, message, name, last))
            print_result(last, as_json=False)
        if told_to_end:
            return code
        if code == Exit.INTERRUPTED and last.pending:
            say("\nThe waiting call is withdrawn.", "yellow")
            last = driver.withdraw(last)
        if not (last.finished or questions_to_user(last)):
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
    """The run that a message leads to: in the stored conversation `name`, or else after `last`."""
    with failing_with(Exit.USAGE):
        message = driver.agent.start(goal).messages[0]
    if driver.store is not None and name is not None:
        return Conversation(driver.store, name).start(driver.agent, goal)
    if last and (questions := questions_to_user(last)):
        if all(says_yes(driver.agent, message, each) for each in questions):
            return confirmed(last, questions, message.content)
        last = driver.withdraw(last)
    started = driver.agent.start(goal, last.messages if last else ())
    return started.with_notes_of(last) if last else started
