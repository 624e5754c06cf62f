"""Checks the prover against the engine. `python -m tests.policy.trials 100000` is the long run."""

import asyncio
import sys
from collections import Counter

from statemachine_agent.policy import audit, prove

from .random_agents import World

RUNS_OF_EACH = 20
TRIES, AGENTS_TO_REPRODUCE = 300, 200
"""Each counterexample of the first so many agents gets so many runs that follow its calls."""


async def faults(seed, tally, reproduce=False):
    """What is wrong with the runs of one random agent, in words."""
    world, found, broken = World(seed), [], set()
    proofs = {rule: prove(world.agent, rule) for rule in world.candidates}
    found += [f"its own {r} is not proved" for r in world.rules if not prove(world.agent, r)]
    until = tally["runs"] + RUNS_OF_EACH
    while tally["runs"] < until:
        runs = await world.play()
        tally.update(runs=len(runs), calls=world.ran, refusals=world.refused)
        broken |= world.broken
        found += [f"an audit finds {each}" for each in audit(world.agent, runs[-1])]
    found += [f"a run broke {each}" for each in broken if each not in proofs]
    found += [f"a run broke {each}, which was proved" for each in broken if proofs.get(each)]
    for rule, proof in proofs.items():
        tally["proofs" if proof else "counterexamples" if proof.calls else "given up"] += 1
        if reproduce and proof.calls:
            is_real = rule in broken or await _follows(world, rule, proof)
            tally["reproduced" if is_real else "not reproduced"] += 1
    return [f"seed {seed}: {each}" for each in found]


async def _follows(world, rule, proof):
    """Whether a run that makes the calls of a counterexample, with random luck, breaks the rule."""
    for _ in range(TRIES):
        await world.play(list(proof.calls))
        if rule in world.broken:
            return True
    return False


async def main(runs, seed=0):
    tally, found = Counter(), []
    while tally["runs"] < runs:
        found += (new := await faults(seed, tally, reproduce=seed < AGENTS_TO_REPRODUCE))
        print(*new, sep="\n", end="\n" * bool(new), flush=True)
        seed, tally["agents"] = seed + 1, tally["agents"] + 1
    print(", ".join(f"{number:,} {what}" for what, number in tally.items()))
    return bool(found)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*map(int, sys.argv[1:]))))
