"""What `check` does for a reviewer: it proves a list of rules, and writes the page of controls."""

from __future__ import annotations

from pathlib import Path

from statemachine_agent import Agent
from statemachine_agent.policy import Policy, Proof, Require, prove
from statemachine_agent.policy.controls import RuleCounts, controls_page, functions_under
from statemachine_agent.policy.language.holder import rulebook_for
from statemachine_agent.stores.address import open_store

from .exits import Exit, Failure, failing_with
from .loading import load_object
from .picking import loaded
from .tally import Tally
from .terminal import say


def prove_each(agent: Agent, target: str) -> list[tuple[Require, Proof]]:
    """Prove the rules that MODULE:NAME names, and print each outcome."""
    named = load_object(target, "--prove")
    rules = named.rules if isinstance(named, Policy) else named
    rules = [rules] if isinstance(rules, Require) else rules
    if not (
        isinstance(rules, list | tuple) and rules and all(isinstance(e, Require) for e in rules)
    ):
        raise Failure(f"--prove names a list of Require(...), and {target} is none")
    with failing_with(Exit.FAILED):
        proofs = [(rule, prove(agent, rule)) for rule in rules]
    say("", stderr=False)
    for rule, proof in proofs:
        claim = rulebook_for([rule], agent.program).rules[0]
        functions = ", ".join(functions_under(agent.program, claim)) if proof else ""
        say(
            proof.story + (f" (rests on your code: {functions})" if functions else ""), stderr=False
        )
    return proofs


def write_page(
    agent: Agent, title: str, proofs: list[tuple[Require, Proof]], file: Path, store: str | None
) -> bool:
    """Write the HTML page for a reviewer. Return whether every run of the store could be read."""
    counts, unread = None, list[str]()
    if store:
        kept, tally = open_store(store, create=False), Tally()
        for run in loaded(kept, [each["id"] for each in kept.runs()], unread):
            tally.add(run)
        counts = RuleCounts(tally.runs, tally.rules)
    with failing_with(Exit.FAILED):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(controls_page(agent, title, proofs, counts), "utf-8")
    say(f"wrote {file}")
    return not unread
