"""Repairs the failing test of the repository in the current folder. It needs ANTHROPIC_API_KEY."""

from dataclasses import dataclass

from statemachine_agent import Agent
from statemachine_agent.middleware import Approval, DoneTool, MaxTurns, Timeout, TokenBudget
from statemachine_agent.tools import Files, Shell


@dataclass
class Fix:
    cause: str
    files_changed: list[str]


files, shell, done = Files("."), Shell(".", sandbox=True), DoneTool(output=Fix)
tools = [files.list_files, files.search_files, files.read_file, files.edit_file, files.write_file]
stack = [Timeout(600), MaxTurns(20), TokenBudget(200_000), Approval([shell.run_command]), done]
agent = Agent("anthropic:claude-sonnet-5-6", [*tools, shell.run_command], middleware=stack)

run = agent.run("A test fails. Find the cause, repair the code, and run the tests again.")
while call := next(iter(run.pending), None):  # The run is paused, so this time is free.
    is_allowed = input(f"Run {call.arguments}? [y/N] ") == "y"
    run = agent.run(run.allow(call.id) if is_allowed else run.deny(call.id))
print(done.result(run) if run.state == "done" else run.detail)
