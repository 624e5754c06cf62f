"""Says whether an agent must end, from its table and its declarations alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import attrs

from ..agent import Agent
from ..limits.step_limit import STEP_LIMIT, unlimited_cycles, what_limits
from .table import Table

_NAMES = {"turns": "turns", "tokens": "tokens", "dollars": "", "seconds": "time"}


@attrs.frozen
class CheckResult:
    """It is true if there are no findings, so `assert check(agent)` works as a test."""

    findings: tuple[str, ...]
    limits: dict[str, float]
    """The most that a run can use of "turns", "tokens", "dollars" and "seconds", where bounded."""
    worst_case: str
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return not self.findings

    def __repr__(self) -> str:
        lines = [*self.findings, f"worst case: {self.worst_case}"]
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes)])


def check(agent: Agent) -> CheckResult:
    """Find unreachable states, dead ends and cycles that nothing limits. No model is called."""
    bounds = [agent.bounds[name] for name in _NAMES if name in agent.bounds]
    limits: dict[str, float] = {bound.quantity: bound.limit for bound in bounds}
    unbounded = [word for name, word in _NAMES.items() if word and name not in limits]
    parts = [f"at most {', '.join(map(str, bounds))}"] if bounds else []
    parts += [f"unbounded: {', '.join(unbounded)}"] if unbounded else []
    notes = []
    models = agent.models()
    if limits.keys() & {"tokens", "dollars"} and not all(
        hasattr(m, "count_tokens") for m in models
    ):
        notes.append("a model has no count_tokens, so the budget rests on an estimate of its input")
    findings = (*_stranded(agent._table), *_unlimited(agent))
    return CheckResult(findings, limits, "; ".join(parts), tuple(notes))


def _reach(start: str, pairs: Iterable[tuple[str, str]]) -> set[str]:
    pairs, reached = list(pairs), {start}
    while new := {dest for source, dest in pairs if source in reached} - reached:
        reached |= new
    return reached


def _stranded(table: Table) -> Iterator[str]:
    first = table.states[0].name
    reached = _reach(first, ((edge.source, edge.dest) for edge in table.edges))
    finishing = _reach("done", ((edge.dest, edge.source) for edge in table.edges))
    for name in (state.name for state in table.states):
        exits = [edge for edge in table.edges if edge.source == name]
        if name not in reached:
            yield f"unreachable state: no way leads from {first} to {name}"
        elif not exits:
            yield f"dead end: no edge leaves {name}"
        elif not any(edge.is_open for edge in exits):
            yield f"dead end: every edge out of {name} has a condition; add one without when="
        elif name not in finishing:
            yield f"dead end: no way leads from {name} to done"


def _unlimited(agent: Agent) -> Iterator[str]:
    for cycle in unlimited_cycles(agent._table, agent.bounds):
        yield (
            f"unlimited cycle: {' -> '.join([*cycle, cycle[0]])}; add a limit on "
            f"{what_limits(cycle)} (until then, it is halted after {STEP_LIMIT} transitions)"
        )
