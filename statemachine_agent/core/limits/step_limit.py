"""The last defence against a run that never ends: a look at each edge that closes a cycle."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from ..machine.table import Table
from ..values.errors import LimitReached
from ..values.run import Run
from .bounds import Bound
from .deadline import Watchdog

STEP_LIMIT = 200


def cycles(table: Table, without: Collection[str] = ()) -> Iterator[list[str]]:
    """One cycle for each back edge, as its states in order. Every cycle has such an edge."""
    exits: dict[str, list[str]] = {s.name: [] for s in table.states if s.name not in without}
    for edge in table.edges:
        if edge.source in exits and edge.dest in exits:
            exits[edge.source].append(edge.dest)
    seen: set[str] = set()

    def walk(trail: list[str]) -> Iterator[list[str]]:
        seen.add(trail[-1])
        for dest in dict.fromkeys(exits[trail[-1]]):
            if dest in trail:
                yield trail[trail.index(dest) :]
            elif dest not in seen:
                yield from walk([*trail, dest])

    for state in exits:
        if state not in seen:
            yield from walk([state])


def unlimited_cycles(table: Table, bounds: Mapping[str, Bound]) -> list[list[str]]:
    """Time passes on any cycle; turns, tokens and dollars only on one through `call_model`."""
    if "seconds" in bounds:
        return []
    metered = bounds.keys() & {"turns", "tokens", "dollars"}
    return list(cycles(table, without=["call_model"] if metered else []))


def what_limits(cycle: list[str]) -> str:
    return "turns, tokens or time" if "call_model" in cycle else "time"


class Brake:
    """Halts a run that goes round again after its deadline, or with nothing to stop it."""

    def __init__(self, table: Table, bounds: Mapping[str, Bound]) -> None:
        self._bounds = bounds
        self.unlimited = {(c[-1], c[0]): what_limits(c) for c in unlimited_cycles(table, bounds)}
        self.edges = self.unlimited.keys() | {(cycle[-1], cycle[0]) for cycle in cycles(table)}

    def check(self, run: Run, dest: str, watchdog: Watchdog) -> LimitReached | None:
        if late := watchdog.late():
            return late
        steps = len(run.path) + 1
        if steps >= STEP_LIMIT and (run.state, dest) in self.unlimited:
            fix = self.unlimited[run.state, dest]
            return LimitReached(
                "step_limit",
                f"The run took {steps} transitions, and nothing limits its loop. "
                f"Add a limit on {fix}, such as Timeout(600).",
            )
        if steps > STEP_LIMIT and self._stalled(run):
            fix = "Add a limit on time, such as Timeout(600)."
            if "seconds" in self._bounds:
                fix = "The agent's clock stands still; advance it, or add a limit on turns."
            return LimitReached(
                "step_limit",
                f"The last {STEP_LIMIT} transitions used nothing that is limited. {fix}",
            )
        return None

    def _stalled(self, run: Run) -> bool:
        """A cache that answers for the model, a free model or a fake clock uses nothing up."""
        then, bounds = run.path[-STEP_LIMIT], self._bounds
        return not (
            "paused" in (then.source, then.dest)  # Resuming too early, again and again, is no loop.
            or ("seconds" in bounds and run.elapsed > then.elapsed)
            or ("turns" in bounds and run.turns > then.turns)
            or ("tokens" in bounds and run.usage.total_tokens > then.tokens)
            or ("dollars" in bounds and run.cost > then.cost)
        )
