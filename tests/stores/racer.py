"""A process whose ten runs spend one quota until it halts them all: WHERE TOKENS SEED."""

import asyncio
import json
import sys
from random import Random

from statemachine_agent import Agent
from statemachine_agent.middleware import MaxTurns
from statemachine_agent.stores import Quota
from statemachine_agent.testing import reply


class Vendor:
    def __init__(self, seed):
        self.dice, self.billed = Random(seed), 0

    async def count_tokens(self, request):
        return 50 + 10 * len(request.messages)

    async def complete(self, request):
        given = await self.count_tokens(request)
        written = min(self.dice.randint(1, 200), request.max_tokens)
        self.billed += given + written
        await asyncio.sleep(self.dice.uniform(0, 0.02))
        return reply("More.", tokens=(given, written), stop="continue")


async def main(where, tokens, seed):
    print("ready", flush=True)
    sys.stdin.readline()
    vendor, quota = Vendor(int(seed)), Quota(where, tokens=int(tokens))
    agent = Agent(vendor, middleware=[MaxTurns(1000), quota], max_tokens=300)
    runs = await asyncio.gather(*(agent.arun("Go.") for _ in range(10)))
    print(json.dumps({"billed": vendor.billed, "reasons": [run.reason for run in runs]}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
