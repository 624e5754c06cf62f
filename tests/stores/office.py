"""A worker that advances whatever is unfinished in a store, while a test does it harm.

A boss has two clerks that pause for approvals. They share a rule and a quota. Each real refund and
each model call leaves a line in a file, which is what the test believes.
"""

import asyncio
import os
import time
from contextlib import nullcontext
from random import Random

from statemachine_agent import Agent
from statemachine_agent.middleware import Approval, MaxTurns
from statemachine_agent.policy import Fact, Policy, Require
from statemachine_agent.stores import PostgresStore, Quota, Save, StoreError
from statemachine_agent.stores.claims import Claim
from statemachine_agent.testing import call, reply

CALL_TOKENS, CAP = 110, 1500
"""A run makes 12 model calls, so one that loses two of them reaches its cap."""
ORDERS = {"ann": "ABAC", "bob": "DAEB"}


def log(file, *words):
    with open(file, "a") as lines:
        print(os.getpid(), *words, file=lines)


class Model:
    """Gives the next line of `script(goal)`. It keeps no state, so any process can go on."""

    def __init__(self, folder, script):
        self.folder, self.script = folder, script

    def count_tokens(self, request):
        return CALL_TOKENS - 10

    async def complete(self, request):
        goal = request.messages[0].content
        log(self.folder / "asked", goal)
        await asyncio.sleep(0.005)
        lines = [*self.script(goal), ["Finished."]]
        turn = sum(message.role == "assistant" for message in request.messages)
        return reply(*lines[turn], tokens=(CALL_TOKENS - 10, 10))


def office(store, folder):
    async def refund(goal: str, order: str, number: str) -> str:
        log(folder / "refunded", goal, order, number)
        await asyncio.sleep(0.005)
        return "Refunded."

    def clerk(name):
        def script(goal):
            numbered = enumerate(ORDERS[name])
            return [[call("refund", goal=goal, order=o, number=f"{name}{n}")] for n, o in numbered]

        agent = Agent(Model(folder, script), [refund], middleware=[MaxTurns(9)], max_tokens=10)
        return agent.as_tool(name, "Refunds.", pauses=True)

    stack = [
        MaxTurns(3),
        Policy(Require(refund, ~Fact("refunded", after=refund, per="order"))),
        Approval([refund], when=lambda call: call.arguments["order"] in "BE"),
        Quota(store, tokens=CAP, key=lambda step: step.run.messages[0].content),
        Save(store),
    ]
    model = Model(folder, lambda goal: [[call(name, task=goal) for name in ORDERS]])
    return Agent(model, list(map(clerk, ORDERS)), middleware=stack, max_tokens=10)


def work(url, folder, checks_claims):
    if not checks_claims:
        Claim.guarding = lambda claim: nullcontext()
    dice, agent = Random(), None
    while True:
        try:
            if agent is None:
                agent = office(store := PostgresStore(url), folder)
            unfinished = [each for each in store.runs() if each["state"] not in ("done", "halted")]
            for summary in dice.sample(unfinished, len(unfinished)):
                run = store.load(summary["id"])
                for pending in run.pending:
                    run = run.allow(pending.id)
                if not run.finished:
                    agent.run(run)
        except Exception as error:
            kind = "StoreError" if isinstance(error, StoreError) else "bug"
            log(folder / "errors", kind, repr(error))
        time.sleep(0.02)
