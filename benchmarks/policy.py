"""What a policy costs: a turn under ten rules, early and late in a long run, and a large proof.

python benchmarks/policy.py
"""

import asyncio
import os
import random
import sys
import time
from itertools import pairwise
from statistics import median

from statemachine_agent import Agent, Middleware, Reply, Request, Tool, ToolCall, Usage, check
from statemachine_agent.middleware import DoneTool, MaxTurns, Timeout, TokenBudget
from statemachine_agent.policy import (
    APPROVED,
    USER,
    Fact,
    From,
    Phase,
    Phases,
    Policy,
    Require,
    Total,
    prove,
)

TURNS, ROUNDS, PROOFS, CHECKS = 5100, 5, 200, 20
LAP = ["find_user", "get_order", "refund", "notify"]


class Clerk:
    """Goes through `LAP` again and again, with a new order each time, and is never refused."""

    async def complete(self, request: Request) -> Reply:
        lap, place = divmod(len(request.messages) // 2, len(LAP))
        return Reply(
            "", [ToolCall("", LAP[place], {"key": f"A{lap}" if place else "ann"})], Usage(10, 5)
        )


def is_theirs(order: dict[str, str], verified: str) -> bool:
    return order["user"] == verified


def ten_rules() -> Policy:
    verified = Fact("verified", "find_user")
    order = Fact("order", "get_order", per="key", until="refund")
    refunded = Fact("refunded", "refund", per="key")
    told = Fact("told", "notify", until="refund")
    return Policy(
        Require("find_user", From("key", USER)),
        Require("get_order", verified),
        Require("get_order", ~refunded),
        Require("refund", verified, order, is_theirs),
        Require("refund", ~refunded),
        Require("refund", order | APPROVED),
        Require("notify", refunded),
        Require("notify", ~told),
        Require("notify", Total("notices", "notify").at_most(TURNS)),
        Require("done", told),
    )


def turns(*more: Middleware) -> tuple[float, float]:
    """The microseconds of CPU of a turn around turn 50, and around turn 5,000."""
    marks: list[float] = []

    def tool(name: str, result: object) -> Tool[..., object]:
        async def work(key: str) -> object:
            marks.append(time.process_time())
            return result

        return Tool(work, name=name)

    tools = map(tool, LAP, ["ann", {"user": "ann"}, "Refunded.", "Sent."])
    stack = [Timeout(3600), MaxTurns(TURNS), TokenBudget(10**9), DoneTool(), *more]
    asyncio.run(Agent(Clerk(), tools, middleware=stack).arun("I am ann."))
    assert len(marks) == TURNS
    laps = [(b - a) / len(LAP) * 1e6 for a, b in pairwise(marks[:: len(LAP)])]
    return median(laps[5:20]), median(laps[1240:1260])


def large_agent(
    dice: random.Random, tool_count: int = 30, fact_count: int = 12, rule_count: int = 20
) -> tuple[Agent, Require]:
    """An agent with 5 phases, in which 3 facts have a key; and a rule to prove."""

    def work(key: str) -> None: ...

    names, stages = [f"t{n}" for n in range(tool_count)], [f"p{n}" for n in range(5)]
    facts = [
        Fact(
            f"f{n}",
            dice.sample(names, 2),
            until=dice.sample(names, dice.randint(0, 2)),
            per="key" if n < 3 else None,
        )
        for n in range(fact_count)
    ]
    phases = [
        Phase(name, {*names[n::5], *dice.sample(names, 6)}, to={stages[n - 1], dice.choice(stages)})
        for n, name in enumerate(stages)
    ]

    def rule(tool: str, fact: Fact) -> Require:
        other = dice.choice(facts)
        return Require(
            tool, dice.choice([fact, fact, ~fact, fact | other, fact & other, fact | APPROVED])
        )

    governed = enumerate(dice.sample(names, rule_count))
    rules = [rule(tool, facts[n % fact_count]) for n, tool in governed]
    tools = [Tool(work, name=name) for name in names]
    agent = Agent(Clerk(), tools, middleware=[Phases(*phases), Policy(*rules)])
    return agent, rule(dice.choice(rules).tools[0], dice.choice(facts))


def main() -> bool:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rounds = [(*turns(), *turns(ten_rules())) for _ in range(ROUNDS)]
    bare_early, bare_late, early, late = map(min, zip(*rounds, strict=True))
    print(f"{'microseconds a turn':<20} {'turn 50':>8} {'turn 5,000':>11}")
    print(f"{'no policy':<20} {bare_early:>8,.0f} {bare_late:>11,.0f}")
    print(f"{'ten rules':<20} {early:>8,.0f} {late:>11,.0f}   {late / bare_late:.2f} times")

    times, proofs = [], []
    for seed in range(PROOFS):
        agent, rule = large_agent(random.Random(seed))
        began = time.process_time()
        proofs.append(prove(agent, rule))
        times.append((time.process_time() - began) * 1000)
    given_up = sum(not each and not each.calls for each in proofs)
    print(
        f"a proof at 30 tools, 12 facts and 5 phases: median {median(times):.0f} ms, slowest "
        f"{max(times):.0f} ms; of {PROOFS}, {sum(map(bool, proofs))} proved and {given_up} given up"
    )
    slowest_check = checks()
    is_flat = late <= 1.15 * early and late <= 2 * bare_late
    return is_flat and median(times) < 100 and slowest_check < 2


def checks() -> float:
    """Time `check` on larger agents, and give the seconds of the slowest."""
    seconds, given_up = [], 0
    for seed in range(CHECKS):
        agent, _ = large_agent(random.Random(seed), 60, 25, 50)
        began = time.process_time()
        given_up += any("too large" in each for each in check(agent).notes)
        seconds.append(time.process_time() - began)
    print(
        f"check at 60 tools, 25 facts and 50 rules: median {median(seconds):.2f} s, slowest "
        f"{max(seconds):.2f} s; of {CHECKS}, {given_up} had a search that gave up"
    )
    return max(seconds)


if __name__ == "__main__":
    sys.exit(None if main() else "A target was missed.")
