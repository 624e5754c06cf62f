"""The `demo` command."""

from __future__ import annotations

from functools import partial

from statemachine_agent import Agent, Reply, ToolCall, Usage
from statemachine_agent.diagrams import NoRenderer, export
from statemachine_agent.middleware import DoneTool, MaxTurns, Timeout, TokenBudget
from statemachine_agent.testing import ScriptedModel
from statemachine_agent.tools import calculator, word_count

from .exits import Exit, failing_with
from .terminal import say
from .trace import Trace


def demo() -> None:
    """Try it, with no key. One run finishes, a limit halts another, and the loop is drawn."""
    show = partial(say, stderr=False)
    show("The model is scripted, token counts included. The tools and the limits are real.")
    agent = Agent(
        _finisher(),
        tools=[calculator, word_count],
        middleware=[Timeout(60), MaxTurns(3), TokenBudget(10_000), DoneTool()],
    )

    show("\n1. A run that finishes", "bold underline")
    goal = "What is 123 * 456, and how many words are in 'limits that hold'?"
    run = agent.run(goal, on_event=Trace(stderr=False))
    show(f"answer: {run.answer}")

    show("\n2. A model that never stops", "bold underline")
    runaway = agent.replace(model=_runaway())
    runaway.run("Find the largest power of two.", on_event=Trace(stderr=False))

    with failing_with(Exit.FAILED):
        try:
            show(f"\nWrote {export(agent, 'loop.svg')}, the machine that ran both.")
        except NoRenderer as missing:
            show(f"\nWrote {export(agent, 'loop.dot')}, not loop.svg: {missing}")


def _finisher() -> ScriptedModel:
    """Script a model that uses two tools and then answers."""
    calls = [
        ToolCall("1", "calculator", {"expression": "123 * 456"}),
        ToolCall("2", "word_count", {"text": "limits that hold"}),
    ]
    done = ToolCall("3", "done", {"answer": "56088, and 3 words."})
    return ScriptedModel([Reply("", calls, Usage(180, 40)), Reply("", [done], Usage(240, 20))])


def _runaway() -> ScriptedModel:
    """Script a model that keeps calling the calculator until a limit halts it."""
    replies = (
        Reply(
            "There may be a larger one.",
            [ToolCall(str(turn), "calculator", {"expression": f"2 ** {10 * turn}"})],
            Usage(120 + 50 * turn, 30),
        )
        for turn in range(1, 100)
    )
    return ScriptedModel(replies)
