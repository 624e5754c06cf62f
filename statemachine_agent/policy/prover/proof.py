"""Proves that no run of an agent can break a rule, or finds a shortest run that may."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import attrs

from statemachine_agent import Agent, Log
from statemachine_agent.core.machine.program import Program

from ..language.conditions import Condition, Require, facts_in, leaves, plain_leaves
from ..language.holder import rulebook_for
from ..language.wording import label
from .abstraction import OTHER, Abstraction, Site
from .admission import Admission
from .counterexample import in_words, tool_in_words
from .effects import actions_of
from .search import MOST_STATES, TooLarge


def _as_log(names: Iterable[str]) -> Log[str]:
    return Log(names)


@attrs.frozen(repr=False)
class Proof:
    """What `prove` found. It is true only if the rule is proved, and its `repr` tells why not."""

    is_proved: bool
    """Whether no run can break the rule."""
    calls: Log[str] = attrs.field(converter=_as_log)
    """The tools of a shortest run that may break it, in order. It equals a list of those names.

    It is empty if the rule is proved, or if the search gave up.
    """
    story: str
    """The outcome in words."""
    _steps: tuple[str, ...] = attrs.field(default=(), kw_only=True, eq=False)

    def __bool__(self) -> bool:
        return self.is_proved

    def __repr__(self) -> str:
        return self.story


def prove(agent: Agent, rule: Require) -> Proof:
    """Find out whether any run of an agent can break a rule, whatever its model and tools do.

    The rule need not be one of the agent's. It may follow from a chain of facts, from phases, or
    from an `Approval`. No model, tool or function of yours is called. So a function or a `From` is
    taken to be true or false at will, and a counterexample may need a verdict that it never gives.

    Args:
        agent: The agent, with its policies, phases and sub-agents.
        rule: What must hold of every call to some tools, or of every answer.

    Returns:
        The proof, or a shortest counterexample. Past 3,000 states it gives up, and is false.

    Raises:
        TypeError, ValueError: The rule has a mistake, such as a tool that the agent lacks.
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"prove takes an Agent and a Require(...), and was given {agent!r} first")
    return prove_bound(agent.program, rulebook_for([rule], agent.program).rules[0])


def prove_bound(
    program: Program, rule: Require, identify: Callable[[Any], Hashable] = lambda f: f
) -> Proof:
    """`prove`, for a rule whose tools have been replaced by their names."""
    try:
        model = Abstraction(program, rule, identify)
        way = model.space.shortest(_breaches(model, rule), actions_of(model))
    except TooLarge:
        return Proof(
            False, [], f"Not proved: {rule!r}. The search gave up after {MOST_STATES:,} states."
        )
    if way is None:
        return Proof(True, [], f"Proved: {rule!r}")
    *events, ((site, condition), _) = way
    last = "the run answers" if site.tool is None else f"{tool_in_words(site)} runs"
    clauses = [*in_words(events), f"{last}, and this may not hold: {label(condition)}"]
    story = " ".join(f"({number}) {each}." for number, each in enumerate(clauses, 1))
    calls = [*(each.site.name for each, _ in events if each.is_a_call), site.name]
    return Proof(False, calls, f"A run may break {rule!r}: {story}", steps=tuple(clauses))


def _breaches(model: Abstraction, rule: Require) -> Iterator[tuple[int, tuple[Site, Condition]]]:
    """Each partial state in which a call is admitted though a condition of the rule fails."""
    admission = Admission(model)
    every = (*leaves(*rule.conditions), *plain_leaves(*rule.conditions))
    asked = {admission.question(each, ())[:2] for each in every}
    for site in (*model.sites, model.answer):
        if site.name not in rule.tools:
            continue
        in_question = [each for each in rule.conditions if not admission.is_required(each, site)]
        for choice in model.choices(site, facts_in(*in_question)) if in_question else ():
            if OTHER in choice.values():
                continue  # The call that breaks the rule is the one whose keys are watched.
            for admitted in admission.guards(site, choice, lambda question: question[:2] in asked):
                for condition in in_question:
                    for state in admission.failing(condition, choice, admitted.answered_yes):
                        yield admitted.state | state, (site, condition)
