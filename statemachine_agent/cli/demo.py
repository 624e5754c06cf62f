"""The `demo` command."""

from __future__ import annotations

from functools import partial

from statemachine_agent import Agent, Reply, ToolCall, Usage
from statemachine_agent.diagrams import NoRenderer, export
from statemachine_agent.middleware import DoneTool, MaxTurns, Timeout, TokenBudget
from statemachine_agent.policy import Fact, Policy, Require, prove
from statemachine_agent.testing import ScriptedModel, call
from statemachine_agent.tools import calculator, word_count

from .exits import Exit, failing_with
from .terminal import say
from .trace import Trace


def demo() -> None:
    """Try it, with no key. A run finishes, a limit halts one, and a rule stops a call."""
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

    _show_a_policy()

    with failing_with(Exit.FAILED):
        try:
            show(f"\nWrote {export(agent, 'loop.svg')}, the machine of the first two.")
        except NoRenderer as missing:
            show(f"\nWrote {export(agent, 'loop.dot')}, not loop.svg: {missing}")


def _show_a_policy() -> None:
    def find_user(email: str) -> str:
        return f"{email} is customer 7."

    def refund(euros: int) -> str:
        return f"Refunded {euros} euros."

    show, verified = partial(say, stderr=False), Fact("verified", after=find_user)
    paying, finding = call("refund", euros=40), call("find_user", email="ann@example.com")
    model = ScriptedModel([paying, finding, paying, "You have your 40 euros back."])
    stack = [MaxTurns(5), Policy(Require(refund, verified))]
    agent = Agent(model, [find_user, refund], middleware=stack)

    show("\n3. A rule that stops a call", "bold underline")
    agent.run("I am ann@example.com. Refund my 40 euros.", on_event=Trace(stderr=False))

    show("\n4. What no model can make that agent do, and what one can", "bold underline")
    show(repr(prove(agent, Require(refund, verified))))
    show(repr(prove(agent, Require(refund, ~Fact("refunded", after=refund)))))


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
