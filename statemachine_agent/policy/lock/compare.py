"""Records what an agent may do, and finds out later whether it may do more."""

from __future__ import annotations

import math
from collections.abc import Iterator

from statemachine_agent import Agent
from statemachine_agent.core.machine.program import Program

from ..language.conditions import APPROVED, DONE, Condition, Not, Phase, Require, leaves
from ..language.holder import phases_of
from ..language.phase_machine import move_tool
from ..prover.proof import prove_bound
from .powers import ANY_PARAMETER, Powers, identity, powers_of, tree_of
from .text import fact_lines, parsed, rule_line, written

_REACHING_DOWN = ("tokens", "dollars", "seconds")
"""The limits of an agent that hold for its sub-agents too."""


def lock_of(agent: Agent) -> str:
    """The text of the agent's lock file. Raises `ValueError` for a function with no source."""
    return written({path: powers_of(each) for path, each in tree_of(agent.program).items()})


def widenings(agent: Agent, lock: str) -> list[str]:
    """A sentence for each way in which the agent may do more than the lock file says."""
    recorded, programs, found = parsed(lock), tree_of(agent.program), []
    for path, program in programs.items():
        where = f"sub-agent {' / '.join(path)}: " if path else ""
        if (then := recorded.get(path)) is None:
            found.append(f"{where}it is new")
            continue
        now, above = powers_of(program), [programs[path[:depth]] for depth in range(len(path))]
        for quantity in _REACHING_DOWN:
            if limits := [
                p.bounds[quantity].limit for p in (*above, program) if quantity in p.bounds
            ]:
                now.limits[quantity] = min(limits)
        changes = [*_wider_limits(then, now), *_wider_tools(then, now), *_wider_phases(then, now)]
        changes += [*_lost_rules(then, now, program, above), *_lost_gates(then, now, program)]
        found += [where + each for each in changes]
    return found


def _wider_limits(then: Powers, now: Powers) -> Iterator[str]:
    gone = {f"calls to {tool}" for tool in then.tools.keys() - now.tools.keys()}
    gone |= {f"entries to {name}" for name in then.offers.keys() - now.offers.keys() if now.offers}
    for what, was in then.limits.items():
        most = now.limits.get(what, math.inf)
        if what.startswith("calls to "):
            most = min(most, now.limits.get("calls", math.inf))
        if most > was and what not in gone:
            now_is = f"has risen to {most:,.12g}" if most < math.inf else "is gone"
            yield f"the limit on {what} was {was:,.12g}, and {now_is}"


def _wider_tools(then: Powers, now: Powers) -> Iterator[str]:
    for name, parameters in now.tools.items():
        if (known := then.tools.get(name)) is None:
            yield f"the tool {name} is new"
            continue
        for each in (p for p in parameters if p not in known):
            new = "takes any argument" if each == ANY_PARAMETER else f"has the new parameter {each}"
            yield f"the tool {name} {new}"


def _wider_phases(then: Powers, now: Powers) -> Iterator[str]:
    if then.first_phase is None:
        return
    if now.first_phase is None:
        yield "the phases are gone"
    elif now.first_phase != then.first_phase:
        yield f"a run started in the phase {then.first_phase}, and starts in {now.first_phase}"
    for name, tools in now.offers.items():
        if name not in then.offers:
            yield f"the phase {name} is new"
        for tool in (each for each in tools if each not in then.offers.get(name, tools)):
            yield f"the phase {name} now offers {tool}"
    for (name, tool), dest in now.moves.items():
        was = then.moves.get((name, tool))
        # A new move allows nothing new if the model could already go there with `go_to_`.
        if was != dest and (name, move_tool(dest)) not in then.moves:
            yield f"{tool} now leads from the phase {name} to {dest}"
    for (name, tool), dest in then.moves.items():
        if tool in now.offers.get(name, ()) and now.moves.get((name, tool)) != dest:
            yield f"{tool} no longer leads from the phase {name} to {dest}"


def _lost_rules(then: Powers, now: Powers, program: Program, above: list[Program]) -> Iterator[str]:
    tools = {DONE, *(tool.name for _, each in program.tree() for tool in each.tools)}
    has_same_facts = set(fact_lines(then)) <= set(fact_lines(now))
    kept = {rule_line(tool, each, now) for tool, each in now.rules if has_same_facts}
    for tool, condition in then.rules:
        line, rule = rule_line(tool, condition, then), Require(tool, condition)
        if line in kept or tool not in tools:
            continue
        if lacking := _phases_lacking(condition, program):
            yield f"`{line}` names the phase {lacking}, which is gone"
        elif not (proof := prove_bound(program, rule, identity)):
            # A sub-agent's rule may have moved up to an agent that covers it.
            covering = (p for p in above if tool != DONE and not _phases_lacking(condition, p))
            if not any(prove_bound(each, rule, identity) for each in covering):
                why = proof.story.replace(f"A run may break {rule!r}:", "A run may break it:")
                yield f"`{line}` can no longer be proved. {why}"


def _phases_lacking(condition: Condition, program: Program) -> str | None:
    known = phases.phases if (phases := phases_of(program)) else {}
    plain = (each.of if isinstance(each, Not) else each for each in leaves(condition))
    return next((p.name for p in plain if isinstance(p, Phase) and p.name not in known), None)


def _lost_gates(then: Powers, now: Powers, program: Program) -> Iterator[str]:
    """A check such as a `Guard` may be removed only if a person now approves every call."""
    for tool, said in then.gates:
        is_kept = tool not in now.tools or (tool, said) in now.gates
        if not is_kept and not prove_bound(program, Require(tool, APPROVED), identity):
            yield f"the tool {tool} has lost its gate: {said}"
