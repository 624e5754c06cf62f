"""Which rules a test suite has seen refuse and allow, and which moves between phases it took."""

from __future__ import annotations

from collections.abc import Iterator

from statemachine_agent import Run
from statemachine_agent.core.machine.program import Program
from statemachine_agent.core.values.history import CallEvent, timeline
from statemachine_agent.core.values.outline import RulesOutline
from statemachine_agent.policy.enforce.knowledge import Knowledge
from statemachine_agent.policy.language.conditions import DONE
from statemachine_agent.policy.language.holder import rulebooks_of


class RuleCoverage:
    def __init__(self, outlines: tuple[RulesOutline, ...]) -> None:
        self._rules = [rule for each in outlines for rule in each.rules]
        phases = [phase for each in outlines for phase in each.phases]
        self._moves = {(p.name, tool): dest for p in phases for tool, dest in p.moves.items()}
        self._refusing: set[str | None] = set()
        self._tools_allowed: set[str] = set()
        self._moves_taken: set[tuple[str, str]] = set()

    def record(self, program: Program, before: Run, run: Run) -> None:
        """Note what the transition from `before` to `run` has shown."""
        start = len(before.messages)
        new = [e for _, e in timeline(run, start, len(before.path)) if isinstance(e, CallEvent)]
        self._refusing |= {run.path[-1].refused_by, *(each.judged.refused_by for each in new)}
        self._refusing |= {rule for each in new for rule in each.judged.askers}
        self._refusing |= {rule for each in new for rule in each.judged.would_refuse}
        self._refusing |= set(run.path[-1].would_refuse)
        self._refusing |= {rule for e in run.batch if e.judged for rule in e.judged.askers}
        self._tools_allowed |= {each.call.name for each in new if each.status == "started"} - {DONE}
        if run.answer is not None:
            self._tools_allowed.add(DONE)
        if {each.call.name for each in new} & {tool for _, tool in self._moves}:
            known = Knowledge(next(b for b in rulebooks_of(program) if b.enforces_phases))
            calls = (e for p, e in known.learning(run) if p >= start and isinstance(e, CallEvent))
            succeeded = (each for each in calls if each.is_own and each.counts_as == "ok")
            self._moves_taken |= {(known.phase, each.call.name) for each in succeeded}

    def merge(self, other: RuleCoverage) -> None:
        self._refusing |= other._refusing
        self._tools_allowed |= other._tools_allowed
        self._moves_taken |= other._moves_taken

    @property
    def size(self) -> int:
        """How many things there are to cover. Each rule should both refuse and allow."""
        return 2 * len(self._rules) + len(self._moves)

    def gaps(self) -> Iterator[str]:
        for rule in self._rules:
            if rule.name not in self._refusing:
                yield f"never refused: {rule.name}"
            if self._tools_allowed.isdisjoint(rule.tools):
                yield f"never allowed: {rule.name}"
        for (phase, tool), dest in self._moves.items():
            if (phase, tool) not in self._moves_taken:
                yield f"never moved: {phase} to {dest}, by {tool}"
