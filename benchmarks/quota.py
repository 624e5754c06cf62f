"""What many runs cost when they wait for a quota: python benchmarks/quota.py"""

import asyncio
import statistics
import tempfile
import time

from statemachine_agent import Agent, Reply, Request, Usage
from statemachine_agent.stores import Quota

RUNS, ROUNDS = 200, 3
FAR, NEAR = 10**9, 26_000
"""Near the cap there is room for all that the runs spend, but for few reservations at once."""


class Slow:
    async def complete(self, request: Request) -> Reply:
        await asyncio.sleep(0.1)
        return Reply("Hello.", usage=Usage(100, 10))


async def cpu_seconds(cap: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        agent = Agent(Slow(), middleware=[Quota(f"{folder}/runs.db", tokens=cap)])
        began = time.process_time()
        runs = await asyncio.gather(*(agent.arun("Go.") for _ in range(RUNS)))
        assert all(run.state == "done" for run in runs)
        return time.process_time() - began


def main() -> None:
    rounds = [[asyncio.run(cpu_seconds(cap)) for cap in (FAR, NEAR)] for _ in range(ROUNDS)]
    far, near = map(statistics.median, zip(*rounds, strict=True))
    print(f"{RUNS} runs at once: {far:.2f} s of CPU far from the cap, and {near:.2f} s near it")


if __name__ == "__main__":
    main()
