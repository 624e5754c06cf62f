"""Checks the prover against the engine. `python -m tests.policy.trials 100000` is the long run."""

import asyncio
import sys
from collections import Counter

from statemachine_agent.policy import audit, prove
from statemachine_agent.policy.auditing.findings import audit_from
from statemachine_agent.testing.replaying.verdicts import first_other_verdict

from .random_agents import World

RUNS_OF_EACH = 20
TRIES, AGENTS_TO_REPRODUCE = 300, 200
"""Each counterexample of the first so many plain agents gets so many runs that follow its calls."""


async def faults(seed, tally, reproduce=False):
    """What is wrong with the runs of one random agent, in words."""
    with World(seed) as world:
        try:
            found = await _faults(world, tally, reproduce and world.is_plain)
        except Exception as error:  # The long run goes on, so that it reports every fault.
            found = [f"a run raised {error!r}"]
    return [f"seed {seed}: {each}" for each in dict.fromkeys(found)]


async def _faults(world, tally, reproduce):
    agent, found, broken = world.agent, [], set()
    proofs = {rule: prove(agent, rule) for rule in world.candidates}
    found += [f"its own {r} is not proved" for r in world.rules if not prove(agent, r)]
    until = tally["runs"] + (RUNS_OF_EACH if world.kind in ("typed", "open") else 4)
    while tally["runs"] < until:
        runs = await world.play()
        tally.update(world.tally, runs=len(runs), **{f"runs with {world.kind} tools": len(runs)})
        broken |= world.broken
        found += [
            f"an audit finds {each}"
            for each in _audit(agent, runs)
            if each.rule not in world.watching
        ]
        differences = (first_other_verdict(agent, run, None) for run in runs)
        found += [f"in a replay, {each.difference}" for each in differences if each]
    found += [f"a run broke {each}" for each in broken if each not in proofs]
    found += [f"a run broke {each}, which was proved" for each in broken if proofs.get(each)]
    for rule, proof in proofs.items():
        tally["proofs" if proof else "counterexamples" if proof.calls else "given up"] += 1
        if reproduce and proof.calls:
            is_real = rule in broken or await _follows(world, rule, proof)
            tally["reproduced" if is_real else "not reproduced"] += 1
    return found


def _audit(agent, runs):
    """A history lacks what the agent of a custom state did, so such runs are audited one by one."""
    if "prepare" not in agent.machine.table.names:
        return audit(agent, runs[-1])
    return [each for run in runs for each in audit_from(run.goal_index, agent, run).findings]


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
