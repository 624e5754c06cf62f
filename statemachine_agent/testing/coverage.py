"""Which of the drawn edges and halts a test suite has taken."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from pathlib import Path
from weakref import WeakKeyDictionary

import attrs

from statemachine_agent import Agent, Run
from statemachine_agent.core.machine.outlining import outline_of
from statemachine_agent.core.printable import one_line
from statemachine_agent.diagrams.chart import Chart, Way, chart_of
from statemachine_agent.diagrams.dot import to_graph
from statemachine_agent.diagrams.render import NoRenderer, render

from .copies import of_one_middleware, original_of
from .hostile import HostileModel
from .rule_coverage import RuleCoverage


@attrs.define
class _Covered:
    name: str
    chart: Chart
    rules: RuleCoverage
    is_in_total: bool
    taken: set[Way] = attrs.Factory(set)

    @property
    def missed(self) -> list[Way]:
        return [way for way in self.chart.ways() if way not in self.taken]

    @property
    def size(self) -> int:
        return len(self.chart.ways()) + self.rules.size

    @property
    def covered(self) -> int:
        return self.size - len(self.missed) - len(list(self.rules.gaps()))


class Coverage:
    """Collects the transitions of a test suite, by machine.

    Agents with the same states, edges, halts, rules and kinds of middleware count as one machine,
    since tests build theirs afresh, with other scripts and lower limits.
    """

    def __init__(self) -> None:
        self._machines: dict[object, _Covered] = {}
        self._of_agent: WeakKeyDictionary[Agent, _Covered] = WeakKeyDictionary()

    def record(self, runner: Agent, before: Run, run: Run) -> None:
        """Note the transition that `run` has just committed."""
        agent = original_of(runner)
        if agent is None or isinstance(agent.model, HostileModel):
            return  # The kit built this agent for itself, as `check_contract` builds its stacks.
        if agent not in self._of_agent:
            chart = chart_of(agent)
            kinds = [repr(each).partition(" ")[0] for each in agent.middleware]
            is_alone = agent in of_one_middleware
            name = f"{kinds[0]} alone" if is_alone else ", ".join(kinds) or "no middleware"
            rules = outline_of(agent.program).rules
            key = name, frozenset(chart.ways()), repr(rules)
            covered = _Covered(name, chart, RuleCoverage(rules), is_in_total=not is_alone)
            self._of_agent[agent] = self._machines.setdefault(key, covered)
        if agent.program.judging:
            self._of_agent[agent].rules.record(agent.program, before, run)
        hop = run.path[-1]
        reason = run.reason if hop.dest == "halted" else None
        self._of_agent[agent].taken.add(Way(hop.source, hop.dest, reason))

    def dumped(self) -> bytes:
        """What a worker of pytest-xdist sends to the process that reports."""
        return pickle.dumps(self._machines)

    def merge(self, dumped: bytes) -> None:
        for key, theirs in pickle.loads(dumped).items():
            ours = self._machines.setdefault(key, theirs)
            ours.taken |= theirs.taken
            ours.rules.merge(theirs.rules)

    @property
    def percent(self) -> float:
        """The percentage covered, or 0 if no agent took a step, so an empty suite cannot pass."""
        machines = [each for each in self._machines.values() if each.is_in_total]
        return 100 * sum(e.covered for e in machines) / (sum(e.size for e in machines) or 1)

    def lines(self, folder: Path | None) -> Iterator[str]:
        if not self._machines:
            yield "no agent took a step in this process"
        for number, machine in enumerate(self._machines.values(), 1):
            taken = f"{machine.covered} of {machine.size} taken"
            aside = "" if machine.is_in_total else ", not in the total"
            yield f"machine {number} ({machine.name}): {taken}{aside}"
            yield from (f"  never: {way}" for way in machine.missed)
            yield from (f"  {one_line(gap, 400)}" for gap in machine.rules.gaps())
            if folder:
                yield f"  drawn: {_draw(machine, folder / f'machine-{number}')}"


def _draw(machine: _Covered, stem: Path) -> Path:
    missed, arrows = machine.missed, []
    for arrow in machine.chart.arrows:
        own = [way for way in arrow.ways() if way in missed]
        marked = frozenset(way.reason for way in own if way.reason)
        traffic = "\u25ba never taken" if own and not marked else ""
        arrows.append(attrs.evolve(arrow, faint=not own, marked=marked, traffic=traffic))
    caption = ("\u25ba marks what no test took. What is faint is covered.",)
    source = to_graph(attrs.evolve(machine.chart, arrows=arrows, caption=caption)).source
    try:
        file, content = stem.with_suffix(".svg"), render(source, "svg")
    except NoRenderer:
        file, content = stem.with_suffix(".dot"), source.encode()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    return file
