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
from .abstraction import OTHER, UNKNOWN, WATCHED, Abstraction, AgentPath, Choice, Site
from .admission import Admission
from .search import MOST_STATES, Action, TooLarge, Variable

_TRUTHS: list[Truth] = [False, True, None]
_Effect = tuple[Variable, tuple[int, ...]]
STILL_RUNS = "still runs"
"""The status of a call that has not ended by the time that a rule is broken."""


class Happening(NamedTuple):
    """What happens in an action of the search, for the story of a counterexample."""

    site: Site
    status: str
    """"started", `STILL_RUNS`, or how it ends."""
    choice: Choice
    is_a_call: bool = True
    """Whether `Proof.calls` lists it. A sub-agent's call is listed at its start only."""
    failed_checks: tuple[str, ...] = ()


def actions_of(model: Abstraction) -> list[Action]:
    effects = _Effects(model)
    return [action for site in model.sites for action in effects.actions(site)]


class _Effects:
    def __init__(self, model: Abstraction) -> None:
        self._model, self._admission = model, Admission(model)

    def actions(self, site: Site) -> Iterator[Action]:
        branch = next((b for b in site.program.branches if b.is_tool and b.name == site.name), None)
        found: dict[Hashable, Action] = {}
        for choice in self._model.choices(site):
            guards = [each.state for each in self._admission.guards(site, choice)]
            actions = (
                self._of_sub_agent(site, branch, choice, guards)
                if branch
                else self._of_call(site, choice, guards, 1)
            )
            if not branch and site in self._model.visible_while_running:
                running = self._model.running(site), (1, 1)
                effects = [*self._as_it_starts(site, choice), running]
                actions.append(Action(guards, effects, 1, Happening(site, STILL_RUNS, choice)))
            if not all(each.is_tool for each in site.path):
                actions = [*actions, self._lost(site, choice)]
            for each in actions:
                if each.effects and each.guards:
                    found.setdefault((tuple(each.guards), tuple(each.effects), each.cost), each)
        yield from found.values()

    def _of_call(self, site: Site, choice: Choice, guards: list[int], cost: int) -> list[Action]:
        changed = self._model.facts_changed_by(site)
        checked = [fact for _, fact in changed if fact.when and site.name in fact.after]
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
                for e in self._effects(*each, site.name, choice, status, passes)
            ]
            effects += self._move(site, choice) if status == "ok" else []
            failed = tuple(
                f.name
                for f in checked
                if status == "ok" and not passes[self._model.identify(f.when)]
            )
            actions.append(
                Action(guards, effects, cost, Happening(site, status, choice, bool(cost), failed))
            )
        return actions

    def _of_sub_agent(
        self, site: Site, branch: Branch, choice: Choice, guards: list[int]
    ) -> list[Action]:
        at_work = self._model.at_work((*site.path, branch))
        effects = [*self._as_it_starts(site, choice), (at_work, (1, 1))]
        start = Action(guards, effects, 1, Happening(site, "started", choice))
        ends = self._of_call(site, choice, [at_work.among(1)], 0)
        last = [each._replace(effects=[*each.effects, (at_work, (0, 0))]) for each in ends]
        is_alone = not site.path and self._model.clash(site.name, site.name)
        # If several calls to it can overlap, one may end while the sub-agent is still at work.
        return [start, *last, *([] if is_alone else ends)]

    def _as_it_starts(self, site: Site, choice: Choice) -> list[_Effect]:
        changed = self._model.facts_changed_by(site)
        return [
            e for each in changed for e in self._effects(*each, site.name, choice, "started", {})
        ]

    def _lost(self, site: Site, choice: Choice) -> Action:
        """An agent that a custom state runs leaves no transcript, so facts may become unknown."""
        effects = []
        for holder, fact in self._model.facts_changed_by(site):
            change = partial(_truth_after, fact, site.name, "unknown", None, UNKNOWN, UNKNOWN)
            effects += _effect_on(self._model.truth(holder, fact), change)
        return Action([0], effects, 0, Happening(site, "lost", {}, is_a_call=False))

    def _effects(
        self,
        holder: AgentPath,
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
        effects = _effect_on(
            self._model.truth(holder, fact),
            partial(_truth_after, fact, tool, status, verdict, ended, was_set),
        )
        if was_set == OTHER and _truth_after(fact, tool, status, verdict, OTHER, WATCHED, False):
            effects.append((self._model.ever(holder, fact), (1, 1)))
        return effects

    def _move(self, site: Site, choice: Choice) -> list[_Effect]:
        machine: PhaseMachine | None = self._model.machines.get(site.path)
        if not (
            machine
            and site.name in machine.movers
            and self._model.is_watched_own(site, site.path, choice)
        ):
            return []
        names = list(machine.phases)
        moved = tuple(names.index(machine.after(each, site.name) or each) for each in names)
        return [(self._model.space.variable(("phase", site.path), len(names)), moved)]


def _truth_after(
    fact: Fact, tool: str, status: str, passes: Truth, ended: str, was_set: str, truth: Truth
) -> Truth:
    """The watched fact after a call. `ended` and `was_set` say which key it ends, and sets."""
    if tool in fact.until and ended != OTHER:
        truth = after_ending(truth, status if ended == WATCHED else "unknown")
    if tool in fact.after and was_set != OTHER and status != "started":
        new = after_setting(fact, truth, status, passes)
        truth = new if was_set == WATCHED else either(truth, new)
    return truth


def _effect_on(variable: Variable, change: Callable[[Truth], Truth]) -> list[_Effect]:
    """The new value for each old one, as an effect; or no effect, if nothing changes."""
    new_values = tuple(_TRUTHS.index(change(each)) for each in _TRUTHS)
    return [] if new_values == (0, 1, 2) else [(variable, new_values)]
