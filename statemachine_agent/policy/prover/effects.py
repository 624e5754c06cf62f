"""What each call can change, as actions for the search.

A call to a sub-agent is two actions, its start and its end, and the sub-agent acts in between.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

from statemachine_agent.core.machine.program import Branch
from statemachine_agent.core.values.call import OUTCOMES

from ..language.conditions import Fact
from ..language.phase_machine import PhaseMachine
from ..language.truth import Truth, after_ending, after_setting, either
from .abstraction import OTHER, UNKNOWN, WATCHED, Abstraction, Choice, Path, Place
from .admission import Admission
from .search import MOST_STATES, Action, TooLarge, Variable

_TRUTHS: list[Truth] = [False, True, None]
_Effect = tuple[Variable, tuple[int, ...]]
STILL_RUNS = "still runs"
"""The status of a call that has not ended by the time that a rule is broken."""


class Event(NamedTuple):
    """What an action is about, for the story of a counterexample."""

    place: Place
    status: str
    """"started", `STILL_RUNS`, or how it ends."""
    choice: Choice
    is_a_call: bool = True
    """False for the end of a sub-agent's call, and for what a history or a crash has lost."""
    failed_checks: tuple[str, ...] = ()


def actions_of(model: Abstraction) -> list[Action]:
    effects = _Effects(model)
    return [action for place in model.places for action in effects.actions(place)]


class _Effects:
    def __init__(self, model: Abstraction) -> None:
        self._model, self._admission = model, Admission(model)

    def actions(self, place: Place) -> Iterator[Action]:
        branch = next(
            (b for b in place.program.branches if b.is_tool and b.name == place.name), None
        )
        found: dict[Hashable, Action] = {}
        for choice in self._model.choices(place):
            guards = [each.state for each in self._admission.guards(place, choice)]
            actions = (
                self._of_sub_agent(place, branch, choice, guards)
                if branch
                else self._of_call(place, choice, guards, 1)
            )
            if not branch and place in self._model.seen_midway:
                running = self._model.running(place), (1, 1)
                effects = [*self._as_it_starts(place, choice), running]
                actions.append(Action(guards, effects, 1, Event(place, STILL_RUNS, choice)))
            if not all(each.is_tool for each in place.path):
                actions = [*actions, self._lost(place, choice)]
            for each in actions:
                if each.effects and each.guards:
                    found.setdefault((tuple(each.guards), tuple(each.effects), each.cost), each)
        yield from found.values()

    def _of_call(self, place: Place, choice: Choice, guards: list[int], cost: int) -> list[Action]:
        changed = self._model.facts_changed_by(place)
        checked = [fact for _, fact in changed if fact.when and place.name in fact.after]
        checks = list(dict.fromkeys(self._model.identify(each.when) for each in checked))
        if 3 ** len(checks) > MOST_STATES:
            raise TooLarge
        verdicts = [
            dict(zip(checks, each, strict=True))
            for each in product([True, False, None], repeat=len(checks))
        ]
        # Only a call that succeeds has a result for `when=` to read.
        endings = [(s, each) for s in OUTCOMES for each in (verdicts if s == "ok" else [{}])]
        actions = []
        for status, passes in endings:
            effects = [
                e
                for each in changed
                for e in self._effects(*each, place.name, choice, status, passes)
            ]
            effects += self._move(place, choice) if status == "ok" else []
            failed = tuple(
                f.name
                for f in checked
                if status == "ok" and not passes[self._model.identify(f.when)]
            )
            actions.append(
                Action(guards, effects, cost, Event(place, status, choice, bool(cost), failed))
            )
        return actions

    def _of_sub_agent(
        self, place: Place, branch: Branch, choice: Choice, guards: list[int]
    ) -> list[Action]:
        at_work = self._model.at_work((*place.path, branch))
        effects = [*self._as_it_starts(place, choice), (at_work, (1, 1))]
        start = Action(guards, effects, 1, Event(place, "started", choice))
        ends = self._of_call(place, choice, [at_work.among(1)], 0)
        last = [each._replace(effects=[*each.effects, (at_work, (0, 0))]) for each in ends]
        is_alone = not place.path and self._model.clash(place.name, place.name)
        return [start, *last, *([] if is_alone else ends)]

    def _as_it_starts(self, place: Place, choice: Choice) -> list[_Effect]:
        changed = self._model.facts_changed_by(place)
        return [
            e for each in changed for e in self._effects(*each, place.name, choice, "started", {})
        ]

    def _lost(self, place: Place, choice: Choice) -> Action:
        """What a state's agent did is in no history, so its facts may fall into doubt."""
        effects = []
        for holder, fact in self._model.facts_changed_by(place):
            change = partial(_truth_after, fact, place.name, "unknown", None, UNKNOWN, UNKNOWN)
            effects += _table(self._model.truth(holder, fact), change)
        return Action([0], effects, 0, Event(place, "lost", {}, is_a_call=False))

    def _effects(
        self,
        holder: Path,
        fact: Fact,
        tool: str,
        choice: Choice,
        status: str,
        passes: dict[Hashable, Truth],
    ) -> list[_Effect]:
        verdict = passes.get(self._model.identify(fact.when))
        ended = self._model.which(holder, fact, choice)
        was_set = self._model.which(
            holder, fact, choice, from_result=status == "ok" and tool in fact.after
        )
        effects = _table(
            self._model.truth(holder, fact),
            partial(_truth_after, fact, tool, status, verdict, ended, was_set),
        )
        if was_set == OTHER and _truth_after(fact, tool, status, verdict, OTHER, WATCHED, False):
            effects.append((self._model.ever(holder, fact), (1, 1)))
        return effects

    def _move(self, place: Place, choice: Choice) -> list[_Effect]:
        machine: PhaseMachine | None = self._model.machines.get(place.path)
        if not (
            machine
            and place.name in machine.movers
            and self._model.is_watched_own(place, place.path, choice)
        ):
            return []
        names = list(machine.phases)
        moved = tuple(names.index(machine.after(each, place.name) or each) for each in names)
        return [(self._model.space.variable(("phase", place.path), len(names)), moved)]


def _truth_after(
    fact: Fact, tool: str, status: str, passes: Truth, ended: str, was_set: str, truth: Truth
) -> Truth:
    """The watched fact after a call. `ended` and `was_set` say which key the call has for each."""
    if tool in fact.until and ended != OTHER:
        truth = after_ending(truth, status if ended == WATCHED else "unknown")
    if tool in fact.after and was_set != OTHER and status != "started":
        new = after_setting(fact, truth, status, passes)
        truth = new if was_set == WATCHED else either(truth, new)
    return truth


def _table(variable: Variable, change: Callable[[Truth], Truth]) -> list[_Effect]:
    new_values = tuple(_TRUTHS.index(change(each)) for each in _TRUTHS)
    return [] if new_values == (0, 1, 2) else [(variable, new_values)]
