"""What `check` says of a policy and of phases: what can never happen, and where a run is stuck."""

from __future__ import annotations

from collections.abc import Iterator

from statemachine_agent.core.machine.program import Program

from ..language.conditions import APPROVED, DONE, Require
from .abstraction import OTHER, Abstraction, Site
from .admission import Admission
from .counterexample import in_words, tool_in_words
from .effects import STILL_RUNS, actions_of
from .search import Action, TooLarge


def review(program: Program) -> tuple[list[str], list[str]]:
    """The findings, and a note for each search that was too large."""
    findings: list[str] = []
    notes: list[str] = []
    try:
        model = Abstraction(program)
        actions = _ending_actions(model)
    except TooLarge:
        return [], ["the rules are too large to search for tools that can never run"]
    goals = [(f"tool {tool_in_words(site)}", list(_admitting(model, site))) for site in model.sites]
    if phases := model.machines.get(()):
        goals += [(f"phase {name}", [model.in_phase((), name)]) for name in phases.phases]
    reached = model.space.some_reachable(actions, steps=30 * len(actions))
    for what, states in goals:
        if any(not state & goal for goal in states for state in reached):
            continue
        try:
            if model.space.shortest(((each, None) for each in states), actions) is None:
                findings.append(f"unreachable {what}: no run can get to it")
        except TooLarge:
            notes.append(f"the search for a run that gets to the {what} is too large")
    try:
        findings += _stuck(Abstraction(program, Require(DONE, APPROVED), is_one_run=True))
    except TooLarge:
        notes.append("the search for a state from which a run cannot finish is too large")
    return findings, notes


def _ending_actions(model: Abstraction) -> list[Action]:
    return [each for each in actions_of(model) if each.about.status != STILL_RUNS]


def _admitting(model: Abstraction, site: Site) -> Iterator[int]:
    for choice in model.choices(site):
        if OTHER not in choice.values():
            yield from (option.state for option in Admission(model).guards(site, choice))


def _stuck(model: Abstraction) -> list[str]:
    """`model` needs only what bears on the answer."""
    actions = _ending_actions(model)
    stuck = model.space.never_reaching(_admitting(model, model.answer), actions)
    if (way := model.space.shortest(((each, None) for each in stuck), actions)) is None:
        return []
    if events := way[:-1]:
        return [f"dead end: a run can no longer finish once {', and then '.join(in_words(events))}"]
    return ["dead end: no run can finish, since no answer can meet its rules"]
