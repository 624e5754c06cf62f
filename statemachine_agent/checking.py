"""Says whether an agent must end, from its program alone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import attrs

from .core.agent import Agent
from .core.limits.bounds import Bound
from .core.machine import graph
from .core.machine.outlining import outline_of
from .core.machine.program import Program
from .core.machine.router import STEP_LIMIT
from .core.machine.table import Table
from .core.values.outline import RuleOutline

# What a whole run can be bounded in, with the word for it in the list of what is unbounded.
# Dollars have none, since a limit on tokens bounds them too.
_QUANTITIES = {"turns": "turns", "tokens": "tokens", "dollars": "", "seconds": "time"}


@attrs.frozen
class CheckResult:
    """What `check` found. It is true if there are no findings, so `assert check(agent)` is a test.

    Its `repr` is the whole report.
    """

    findings: tuple[str, ...]
    """A sentence for each unreachable state, dead end, and cycle that nothing limits."""
    limits: dict[str, float]
    """The most that a run can use of "turns", "tokens", "dollars" and "seconds", where bounded."""
    worst_case: str
    """The limits in words, followed by what is unbounded."""
    notes: tuple[str, ...]
    """What is worth knowing but is no fault, such as a budget that rests on an estimate."""
    tools: dict[str, tuple[str, ...]] = attrs.Factory(dict)
    """What governs each tool, in words. A sub-agent's tool is named as "helper / search"."""

    def __bool__(self) -> bool:
        return not self.findings

    def __repr__(self) -> str:
        lines = [*self.findings, f"worst case: {self.worst_case}"]
        lines += [f"note: {note}" for note in self.notes]
        lines += [f"tool {name}: {'; '.join(by) or 'no rule'}" for name, by in self.tools.items()]
        return "\n".join(lines)


def check(agent: Agent) -> CheckResult:
    """Find unreachable states, dead ends, and cycles that nothing limits, in sub-agents too.

    Under a policy or phases, it also finds each tool and phase that no run can reach, and any state
    from which a run can no longer finish.

    No model, tool or condition is called, so every edge is taken as possible.

    Args:
        agent: The agent to check.

    Returns:
        The findings, the most that one run can use, and what governs each tool.
    """
    program = agent.program
    bounds = [program.bounds[name] for name in _QUANTITIES if name in program.bounds]
    limits: dict[str, float] = {bound.quantity: bound.limit for bound in bounds}
    unbounded = [word for name, word in _QUANTITIES.items() if word and name not in limits]
    parts = [f"at most {', '.join(map(str, bounds))}"] if bounds else []
    parts += [f"unbounded: {', '.join(unbounded)}"] if unbounded else []
    notes = [
        f"{each!r} is shared with other runs; once it is spent, a run halts as {each.bound.reason}"
        for each in program.shared_budgets
    ]
    has_budget = limits.keys() & {"tokens", "dollars"} or program.shared_budgets
    all_count = all(hasattr(model, "count_tokens") for model in agent.models())
    if has_budget and not all_count:
        notes.append("a model has no count_tokens, so the budget rests on an estimate of its input")
    findings = [*_stranded_states(program.table), *_endless_cycles(program, program.bounds)]
    for name, below, in_force in _sub_agents(program, program.bounds):
        notes.append(f"sub-agent {name}: {outline_of(below).run_limits}, each time that it is run")
        found = (*_stranded_states(below.table), *_endless_cycles(below, in_force))
        findings += [f"sub-agent {name}: {finding}" for finding in found]
    for path, below in program.tree():
        where = f"sub-agent {' / '.join(each.name for each in path)}: " if path else ""
        for found_here, noted in (each._review(below) for each in below.judging):
            findings += [where + each for each in found_here]
            notes += [where + each for each in noted]
    findings, notes = list(dict.fromkeys(findings)), list(dict.fromkeys(notes))
    tools = dict(_governed(program))
    return CheckResult(tuple(findings), limits, "; ".join(parts), tuple(notes), tools)


def _governed(
    program: Program, above: tuple[RuleOutline, ...] = (), within: str = ""
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each tool of the tree with what governs it. `above` has the rules of the calling agents."""
    outlines = outline_of(program).rules
    rules = (*above, *(rule for outline in outlines for rule in outline.rules))
    phases = [phase for outline in outlines for phase in outline.phases]
    names = [tool.name for tool in program.tools]
    for name in dict.fromkeys([*names, *("done" for r in rules if "done" in r.tools)]):
        by = [each for rule in rules if name in rule.tools for each in rule.conditions]
        if phases and name != "done":
            offering = [each.name for each in phases if name in (*each.tools, *each.moves)]
            by.append(f"in {' or '.join(offering) or 'no phase'}")
        by += filter(None, (each.check_on(name) for each in program.stack))
        yield within + name, tuple(dict.fromkeys(by))
    # A rule on "done" does not apply to the answer of a sub-agent.
    rules = tuple(attrs.evolve(r, tools=tuple(t for t in r.tools if t != "done")) for r in rules)
    for branch in program.branches:
        below = program.as_sub_agent(branch.agent, branch.pauses).program
        yield from _governed(below, rules, f"{within}{branch.name} / ")


def _stranded_states(table: Table) -> Iterator[str]:
    first, pairs = table.states[0].name, graph.pairs(table)
    reached = graph.reachable(first, pairs)
    finishing = graph.reachable("done", ((dest, source) for source, dest in pairs))
    for name in (state.name for state in table.states):
        exits = [edge for edge in table.edges if edge.source == name]
        if name not in reached:
            yield f"unreachable state: no way leads from {first} to {name}"
        elif not exits:
            yield f"dead end: no edge leaves {name}"
        elif not any(edge.is_always_open for edge in exits):
            yield f"dead end: every edge out of {name} has a condition; add one without when="
        elif name not in finishing:
            yield f"dead end: no way leads from {name} to done"


def _sub_agents(
    program: Program, in_force: Mapping[str, Bound], within: str = ""
) -> Iterator[tuple[str, Program, Mapping[str, Bound]]]:
    """Each sub-agent at any depth, with the bounds that hold for it: its own and those above.

    A run's turns are its own, so a limit on turns does not reach down.
    """
    for branch in program.branches:
        above = {q: bound for q, bound in in_force.items() if q in ("tokens", "dollars", "seconds")}
        if program.transitions[branch.state].state.runs_tools and "tool_seconds" in program.bounds:
            above["seconds"] = program.bounds["tool_seconds"]
        below = program.as_sub_agent(branch.agent, branch.pauses).program
        name, bounds = f"{within}{branch.name}", {**above, **below.bounds}
        yield name, below, bounds
        yield from _sub_agents(below, bounds, f"{name} / ")


def _endless_cycles(program: Program, bounds: Mapping[str, Bound]) -> Iterator[str]:
    for cycle, missing in graph.unlimited_cycles(program.table, bounds):
        yield (
            f"unlimited cycle: {' -> '.join([*cycle, cycle[0]])}; add a limit on "
            f"{missing} (until then, it is halted after {STEP_LIMIT} transitions)"
        )
