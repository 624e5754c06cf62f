"""What each call can change, as actions for the search.

A call to a sub-agent is two actions, its start and its end, and the sub-agent acts in between.
"""

from __future__ import annotations

from collections import Counter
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
_OFF, _ON = 1, 2
"""The two values of a variable that is a flag, as an effect gives them."""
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
    checks: tuple[tuple[str, int], ...] = ()
    """Each fact that has a check on the result, with the states in which it is not true."""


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
                running = self._model.running(site), (_ON, _ON)
                effects = [*self._as_it_starts(site, choice), running]
                actions.append(Action(guards, effects, 1, Happening(site, STILL_RUNS, choice)))
            if not all(each.is_tool for each in site.path):
                actions = [*actions, self._lost(site, choice)]
            for each in actions:
                if each.effects and each.guards:
                    found.setdefault((tuple(each.guards), tuple(each.effects), each.cost), each)
        yield from found.values()

    def _of_call(self, site: Site, choice: Choice, guards: list[int], cost: int) -> list[Action]:
        model, actions = self._model, []
        changed = model.facts_changed_by(site)
        checked = [(holder, f) for holder, f in changed if f.when and site.name in f.after]
        failed = tuple((f.name, model.truth(holder, f).among(0, 2)) for holder, f in checked)
        for status, verdicts in product(OUTCOMES, self._shared_verdicts(site)):
            effects = [
                e
                for each in changed
                for e in self._effects(*each, site.name, choice, status, verdicts)
            ]
            about = Happening(site, status, choice, bool(cost), failed if status == "ok" else ())
            for within, moving in self._moves(site, choice) if status == "ok" else [(0, [])]:
                actions.append(Action([g | within for g in guards], effects + moving, cost, about))
        return actions

    def _shared_verdicts(self, site: Site) -> list[dict[Hashable, Truth]]:
        """Each way in which the functions that several facts share may judge a call to this tool.

        Those facts change together. Any other function is left open, within its fact's effect.
        """
        facts = [f for _, f in self._model.facts_changed_by(site) if site.name in f.after]
        uses = Counter(check for fact in facts for check in self._checks(fact) if check)
        shared = [check for check, count in uses.items() if count > 1]
        if 3 ** len(shared) > MOST_STATES:
            raise TooLarge
        every = product([True, False, None], repeat=len(shared))
        return [dict(zip(shared, verdicts, strict=True)) for verdicts in every]

    def _checks(self, fact: Fact) -> tuple[Hashable, Hashable]:
        """Names for the fact's `when` and its `where`; or None for one that it lacks."""
        when, where = map(self._model.identify, (fact.when, fact.where))
        return when and ("when", when), where and ("where", where)

    def _of_sub_agent(
        self, site: Site, branch: Branch, choice: Choice, guards: list[int]
    ) -> list[Action]:
        at_work = self._model.at_work((*site.path, branch))
        effects = [*self._as_it_starts(site, choice), (at_work, (_ON, _ON))]
        start = Action(guards, effects, 1, Happening(site, "started", choice))
        ends = self._of_call(site, choice, [at_work.among(1)], 0)
        last = [each._replace(effects=[*each.effects, (at_work, (_OFF, _OFF))]) for each in ends]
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
            change = partial(_truth_after, fact, site.name, "unknown", UNKNOWN, UNKNOWN, None, True)
            effects += _effect_on(self._model.truth(holder, fact), [change])
            effects += (
                _effect_on(some, [change]) if (some := self._model.some(holder, fact)) else []
            )
        return Action([0], effects, 0, Happening(site, "lost", {}, is_a_call=False))

    def _effects(
        self,
        holder: AgentPath,
        fact: Fact,
        tool: str,
        choice: Choice,
        status: str,
        shared: dict[Hashable, Truth],
    ) -> list[_Effect]:
        passes, applies = (
            [shared[check]] if check in shared else _TRUTHS if check else [True]
            for check in self._checks(fact)
        )
        verdicts = list(product(passes, applies))
        ended = self._model.which(holder, fact, choice)
        was_set = self._model.which(
            holder, fact, choice, from_result=status == "ok" and tool in fact.after
        )
        change = partial(_truth_after, fact, tool, status)
        effects = _effect_on(
            self._model.truth(holder, fact), [partial(change, ended, was_set, *v) for v in verdicts]
        )
        if some := self._model.some(holder, fact):
            # A list may be empty, and so set the fact for no key.
            has_key = was_set != UNKNOWN and not fact.each
            changes = [
                partial(_some_after, partial(change, UNKNOWN), has_key, *v) for v in verdicts
            ]
            effects += _effect_on(some, list(changes))
        # A list may have the watched key and others too.
        sets_another = was_set == OTHER or (was_set == WATCHED and fact.each)
        if sets_another and any(change(OTHER, WATCHED, *each, False) for each in verdicts):
            effects.append((self._model.ever(holder, fact), (_ON, _ON)))
        return effects

    def _moves(self, site: Site, choice: Choice) -> list[tuple[int, list[_Effect]]]:
        """The ways in which a successful call changes the phase, each with when it does so."""
        model = self._model
        machine: PhaseMachine | None = model.machines.get(site.path)
        if not (
            machine
            and site.name in machine.movers
            and model.is_watched_own(site, site.path, choice)
        ):
            return [(0, [])]
        names = list(machine.phases)
        moved = tuple(1 << names.index(machine.after(each, site.name) or each) for each in names)
        move = model.space.variable(("phase", site.path), len(names)), moved
        ways, uncounted = [], []
        for name in names:
            if entries := model.entries(site.path, machine.moves[name].get(site.name)):
                last = entries.size - 1
                counted = entries, tuple(1 << min(n + 1, last) for n in range(entries.size))
                within = model.in_phase(site.path, name) | entries.among(*range(last))
                ways.append((within, [move, counted]))
            else:
                uncounted.append(name)
        return [*ways, (model.in_phase(site.path, *uncounted), [move])]


def _truth_after(
    fact: Fact,
    tool: str,
    status: str,
    ended: str,
    was_set: str,
    passes: Truth,
    applies: Truth,
    truth: Truth,
) -> Truth:
    """The watched fact after a call. `ended` and `was_set` say which key it ends, and sets.

    `passes` and `applies` are the verdicts of its `when` and its `where`.
    """
    if tool in fact.until and ended != OTHER:
        truth = after_ending(truth, status if ended == WATCHED else "unknown")
    if tool in fact.after and was_set != OTHER and status != "started" and applies is not False:
        is_certain = applies or (status == "failed" and not fact.even_if_failed)
        new = after_setting(fact, truth, status if is_certain else "unknown", passes)
        truth = new if was_set == WATCHED else either(truth, new)
    return truth


def _some_after(
    change: Callable[..., Truth], has_key: bool, passes: Truth, applies: Truth, was: Truth
) -> Truth:
    """Whether a fact holds for some key after a call, which may or may not be about that key."""
    if has_key and all(change(WATCHED, passes, applies, each) for each in _TRUTHS):
        return True
    return change(UNKNOWN, passes, applies, was)


def _effect_on(variable: Variable, changes: list[Callable[[Truth], Truth]]) -> list[_Effect]:
    """The effect of any one of these changes; or no effect, if none of them changes anything."""
    new_values = tuple(sum({1 << _TRUTHS.index(each(old)) for each in changes}) for old in _TRUTHS)
    return [] if new_values == (1, 2, 4) else [(variable, new_values)]
