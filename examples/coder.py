"""A coding agent that explores, edits and is reviewed, and cannot answer before the tests pass."""

from statemachine_agent import Agent, Model, Run
from statemachine_agent.middleware import MaxTurns
from statemachine_agent.policy import Fact, Phase, Phases, Policy, Require, prove
from statemachine_agent.testing import ScriptedModel, call

FILES = {"answer.txt": "41"}


def read_file(path: str) -> str:
    """Read a file."""
    return FILES[path]


def write_file(path: str, text: str) -> str:
    """Replace a file's text."""
    FILES[path] = text
    return "Written."


def run_tests() -> str:
    """Run the tests."""
    return "passed" if FILES["answer.txt"] == "42" else "failed: answer.txt is not 42"


def submit() -> str:
    """Hand the change in for review."""
    return "Submitted."


def has_passed(result: str) -> bool:
    return result == "passed"


# `run_tests` is in `until` too, so that a later run of it that raises an error ends the fact.
tested = Fact("tested", after=run_tests, when=has_passed, until=[write_file, run_tests])

explore = Phase("explore", [read_file], to="edit")
edit = Phase(
    "edit",
    [read_file, write_file, run_tests],
    system="Make the least change.",
    on={submit: "review"},
    at_most=3,
)
review = Phase("review", [read_file], system="Check the change, then answer.", to="edit")
phases = Phases(explore, edit, review)
policy = Policy(Require(submit, tested), Require("done", review))


def coder(model: Model) -> Agent:
    tools = [read_file, write_file, run_tests, submit]
    return Agent(model, tools, middleware=[MaxTurns(30), phases, policy])


SCRIPT = [
    call("read_file", path="answer.txt"),
    call("go_to_edit"),
    call("write_file", path="answer.txt", text="42"),
    "It is fixed.",
    call("submit"),
    call("run_tests"),
    call("submit"),
    "It is fixed, and the tests pass.",
]
agent = coder(ScriptedModel(SCRIPT))


def main() -> Run:
    # No rule says this. Only `submit` leads to review, and no tool of review can write.
    print(prove(agent, Require("done", tested)))
    run = agent.run("Make the tests pass.")
    print(f"{phases.current(run)}: {run.answer}")
    return run


if __name__ == "__main__":
    main()
