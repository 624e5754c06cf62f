"""The states in which the policies, the phases and any `Approval` let a call run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from fractions import Fraction
from itertools import product
from typing import Any, NamedTuple

from statemachine_agent.core.values.story import USER_ROLE

from ..language.amounts import Arg, Compare, Field, Total
from ..language.conditions import (
    Both,
    Condition,
    Either,
    Fact,
    From,
    Holds,
    Joined,
    Not,
    Person,
    Phase,
    Some,
    changed,
    facts_in,
)
from .abstraction import OTHER, UNKNOWN, Abstraction, AgentPath, Choice, Site
from .approvals import is_always_approved
from .search import MOST_STATES, TooLarge

_A_PERSON_APPROVES = ("person", "")
_A_PERSON_IS_ASKED = ("asked",)


class Option(NamedTuple):
    """One way for conditions to hold: a partial state, and what must be true of the call itself."""

    state: int
    answered_yes: frozenset[Any] = frozenset()
    """The `question`s about the call that must have the answer yes, such as "is it small?"."""


class Admission:
    def __init__(self, model: Abstraction) -> None:
        self._model = model

    def guards(
        self, site: Site, choice: Choice, kept: Callable[[Any], bool] = lambda _: False
    ) -> list[Option]:
        """The ways in which the call can be admitted. `kept` picks the questions to remember."""
        can_ask = all(branch.pauses or not branch.is_tool for branch in site.path)
        needs = [[Option(self._inside_its_sub_agents(site) | self._not_held_up(site))]]
        if site.tool and is_always_approved(site.program, site.name):
            needs.append([Option(0, _given_by(""))])
        for holder, book in self._model.books_over(site):
            for rule in book.rules_on.get(site.name, ()):
                needs += [self._options(each, holder, choice) for each in rule.conditions]
            if (
                book.enforces_phases
                and book.phases
                and self._model.is_watched_own(site, holder, choice)
            ):
                offering = (p for p in book.phases.phases if book.phases.offers(p, site.name))
                needs.append([Option(self._model.in_phase(holder, *offering))])
        possible = (
            [o for o in each if can_ask or _A_PERSON_IS_ASKED not in o.answered_yes]
            for each in needs
        )
        return self._all(
            [Option(o.state, frozenset(filter(kept, o.answered_yes))) for o in each]
            for each in possible
        )

    def is_required(self, condition: Condition, site: Site) -> bool:
        """Whether a rule of the top agent has this very condition on the tool."""
        books = (book for holder, book in self._model.books_over(site) if not holder)
        rules = (rule for book in books for rule in book.rules_on.get(site.name, ()))
        return self._form(condition) in (self._form(c) for rule in rules for c in rule.conditions)

    def _form(self, condition: Condition) -> Any:
        """What two conditions share if they are written alike, apart from names and order."""
        match condition:
            case Joined(parts=parts):
                return condition.sign, frozenset(map(self._form, parts))
            case Not(of=of):
                return "not", self._form(of)
            case Fact():
                return self._model.variable_name((), condition)
            case Phase(name=name):
                return "phase", name
        return self.question(condition, ()), frozenset(map(self._form, condition.facts))

    def _inside_its_sub_agents(self, site: Site) -> int:
        """The states in which each sub-agent on the way down to this tool is at work."""
        above = (site.path[: depth + 1] for depth, each in enumerate(site.path) if each.is_tool)
        return sum(self._model.at_work(each).among(1) for each in above)

    def _not_held_up(self, site: Site) -> int:
        """The states in which no call is under way that this one would have to wait for."""
        model = self._model
        under_way = [(b.name, model.at_work((b,))) for b in site.program.branches if b.is_tool]
        under_way += [
            (each.name, model.running(each))
            for each in model.visible_while_running
            if not each.path
        ]
        return sum(
            variable.among(0)
            for name, variable in (() if site.path else under_way)
            if site.tool is None or model.clash(name, site.name)
        )

    def _options(self, condition: Condition, holder: AgentPath, choice: Choice) -> list[Option]:
        """The ways in which a condition can hold."""
        match condition:
            case Either(parts=parts):
                return [option for each in parts for option in self._options(each, holder, choice)]
            case Both(parts=parts):
                return self._all(self._options(each, holder, choice) for each in parts)
            case (Fact() as fact) | Not(of=Fact() as fact):
                which, wanted = self._model.which(holder, fact, choice), fact is condition
                if which == OTHER:
                    return [Option(self._model.ever(holder, fact).among(1) if wanted else 0)]
                return (
                    []
                    if which == UNKNOWN
                    else [Option(self._model.truth(holder, fact).among(wanted))]
                )
            case Some(fact=fact) | Not(of=Some(fact=fact)):
                truth, ever = self._model.truth(holder, fact), self._model.ever(holder, fact)
                states = [truth.among(True), ever.among(1)]
                if isinstance(condition, Not):
                    states = [0 if choice.get(("run", holder)) == OTHER else truth.among(False)]
                return [Option(s, frozenset([self.question(condition, holder)])) for s in states]
            case (Phase() as phase) | Not(of=Phase() as phase):
                if choice.get(("run", holder)) == OTHER:
                    return [Option(0)]
                names = (
                    n
                    for n in self._model.machines[holder].phases
                    if (n == phase.name) == (phase is condition)
                )
                return [Option(self._model.in_phase(holder, *names))]
            case Person(role=role):
                return [Option(0, _given_by(role))]
        own = [Option(0, frozenset([self.question(condition, holder)]))]
        return self._all([own, *(self._options(fact, holder, choice) for fact in condition.facts)])

    def question(self, condition: Condition, holder: AgentPath) -> Any:
        """A name for what a condition asks of one call, which is the same wherever it is asked.

        Two questions can bear on each other only if their first two items are equal.
        """
        model = self._model
        match condition:
            case Holds(function=function, facts=facts):
                values = frozenset((each.name, self._value_name(each, holder)) for each in facts)
                return "function", model.identify(function), values
            case From(argument=argument, key=key):
                return "from", (argument, model.identify(key)), frozenset(condition._sources)
            case Compare(subject=subject, how=how, values=values):
                return "compare", self._subject_name(subject, holder), how, frozenset(values)
            case Some(fact=fact) | Not(of=Some(fact=fact)):
                return "some", model.variable_name(holder, fact), isinstance(condition, Some)
            case Person(role=role):
                return "person", role
        return ()

    def _value_name(self, fact: Fact | Some, holder: AgentPath) -> Hashable:
        if isinstance(fact, Some):
            return "some", self._model.variable_name(holder, fact.fact)
        # `until` affects only whether a fact has a value, so it is left out of the comparison.
        return self._model.variable_name(holder, changed(fact, until=()))

    def _subject_name(self, subject: Arg | Field | Total, holder: AgentPath) -> Hashable:
        if isinstance(subject, Arg):
            return subject.name
        if isinstance(subject, Field):
            return self._value_name(subject.fact, holder), subject.name
        of: Hashable = subject.of and subject.of.name
        if isinstance(subject.of, Field):
            of = of, self._model.variable_name(holder, subject.of.fact)
        # A stored total is found by its store and its name. Any other may be called anything.
        where = str(self._model.identify(subject.store))
        stored = where, subject.name, subject.period, self._model.identify(subject.account)
        key = subject.per, self._model.identify(subject.key)
        return holder, frozenset(subject.tools), of, key, stored if subject.store else None

    def _all(self, needs: Iterable[list[Option]]) -> list[Option]:
        """The ways to meet every need, each of which is a list of alternatives."""
        options = [Option(0)]
        for need in needs:
            by_call: dict[frozenset[Any], list[int]] = {}
            for one, other in product(options, need):
                by_call.setdefault(one.answered_yes | other.answered_yes, []).append(
                    one.state | other.state
                )
            options = [
                Option(s, true)
                for true, each in by_call.items()
                for s in self._model.space.simplified(each)
            ]
            if len(options) > MOST_STATES:
                raise TooLarge
        return options

    def failing(self, condition: Condition, choice: Choice, true: frozenset[Any]) -> list[int]:
        """The states in which a condition may fail, for a call of which `true` holds."""
        match condition:
            case Both(parts=parts):
                return [state for each in parts for state in self.failing(each, choice, true)]
            case Either(parts=parts):
                fails = {each: [*map(Option, self.failing(each, choice, true))] for each in parts}
                # Two parts about a list may each fail for another item, and only one is watched.
                of_lists = [p for p in parts if any(fact.each for fact in facts_in(p))]
                needs = [fails[each] for each in parts if each not in of_lists]
                needs += (
                    [[option for each in of_lists for option in fails[each]]] if of_lists else []
                )
                return [option.state for option in self._all(needs)]
            case Some() | Not(of=Some()) if self.question(condition, ()) in true:
                return []
            case Some(fact=fact):
                some = self._model.some((), fact)
                assert some
                return [some.among(0, 2) | self._model.truth((), fact).among(0, 2)]
            case Not(of=Some(fact=fact)):
                some = self._model.some((), fact)
                assert some
                return [some.among(1, 2)]
            case Fact() | Phase() | Not():
                holding = self._options(condition, (), choice)
                return (
                    [self._model.space.opposite(each.state) for each in holding if each.state]
                    if holding
                    else [0]
                )
        asked = self.question(condition, ())
        if not any(_implies(each, asked) for each in true):
            return [0]
        return [state for fact in condition.facts for state in self.failing(fact, choice, true)]


def _given_by(role: str) -> frozenset[Any]:
    """What is true of a call that was allowed in this role. A user's yes is no approval."""
    given = {_A_PERSON_IS_ASKED, ("person", role)}
    return frozenset(given if role == USER_ROLE else given | {_A_PERSON_APPROVES})


def _implies(known: Any, asked: Any) -> bool:
    """Whether a yes to one question is a yes to the other, as for a higher bound."""
    if known[:2] != asked[:2] or known[0] not in ("from", "compare"):
        return bool(known == asked)
    if known[0] == "from":
        return bool(known[2] <= asked[2])
    (how, values), (asked_how, asked_values) = known[2:], asked[2:]
    if asked_how == "is_in":
        return bool(how == "is_in" and values <= asked_values)
    if how not in (asked_how, "is_in") or not all(isinstance(each, Fraction) for each in values):
        return False
    (bound,) = asked_values
    return bool(max(values) <= bound if asked_how == "at_most" else min(values) >= bound)
