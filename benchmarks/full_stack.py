"""The CPU of a turn, early and late in a long run, under each built-in middleware and under all.

python benchmarks/full_stack.py [each]
"""

import asyncio
import os
import sys
import tempfile
import time
from itertools import pairwise
from statistics import median

from statemachine_agent import Agent, Middleware, Reply, Request, ToolCall, Usage
from statemachine_agent import middleware as m
from statemachine_agent.policy import Fact, Policy, Require
from statemachine_agent.stores import Save

TURNS = 3000


class Endless:
    name, calls = "endless", 0

    async def complete(self, request: Request) -> Reply:
        self.calls += 1
        calls = [ToolCall("", "add", {"a": self.calls, "b": 1})] if request.tools else []
        return Reply("" if calls else "A summary.", calls, Usage(100, 10))


async def passes(subject: object) -> bool:
    return True


async def prompt(step: object) -> str:
    return "Be exact."


async def chosen(step: object) -> list[str]:
    return ["add"]


def built_in(folder: str) -> list[Middleware]:
    return [
        m.Timeout(3600, model_call=60, tool_call=60, wrap_up=True),
        m.TokenBudget(10**9, wrap_up=True),
        m.CostBudget(10**6, prices={"endless": (3, 15)}, wrap_up=True),
        m.Retry(),
        m.Fallback(Endless()),
        m.RateLimit(10**6),
        m.ToolRetry(),
        m.ToolCallLimit(10**6),
        m.ToolOutputLimit(),
        m.StopRepeating(),
        m.HistoryWindow(40),
        m.Summarize(30),
        m.SystemPrompt(prompt),
        m.SelectTools(chosen),
        m.Guard(goal=passes, call=passes, answer=passes),
        m.Approval(["add"], decide=passes),
        m.DoneTool(),
        m.Tracing(),
        m.EventLog(f"{folder}/events.jsonl"),
        m.Diagram(f"{folder}/run.dot"),
        Save(f"{folder}/runs.db"),
    ]


def deployed(folder: str) -> list[Middleware]:
    """What a service would use. No tracer provider is set, so spans are made but not exported."""
    return [
        m.Timeout(3600),
        m.TokenBudget(10**9),
        m.Retry(),
        Policy(Require("done", Fact("added", after="add"))),
        m.Tracing(),
        m.EventLog(f"{folder}/deployed.jsonl"),
        Save(f"{folder}/deployed.db"),
    ]


def measure(title: str, stack: list[Middleware]) -> None:
    marks: list[float] = []

    async def add(a: int, b: int) -> int:
        marks.append(time.process_time())
        return a + b

    agent = Agent(Endless(), [add], middleware=[m.MaxTurns(TURNS), *stack])
    assert asyncio.run(agent.arun("Go.")).turns == TURNS
    costs = [(later - earlier) * 1e6 for earlier, later in pairwise(marks)]
    print(f"{title[:40]:<40} {median(costs[50:150]):>9,.0f} {median(costs[-100:]):>10,.0f}")


def main() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(f"{'microseconds a turn':<40} {'turn 100':>9} {f'turn {TURNS:,}':>10}")
    with tempfile.TemporaryDirectory() as folder:
        for each in built_in(folder) if sys.argv[1:] else ():
            measure(repr(each), [each])
        measure("MaxTurns alone", [])
        measure("the deployed stack", deployed(folder))
        measure("all of them, and the store", built_in(folder))


if __name__ == "__main__":
    main()
