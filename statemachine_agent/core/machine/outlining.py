"""From a program to its `Outline`, which diagrams are drawn from and a run keeps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..middleware import Middleware
from ..values.outline import Outline, StateOutline
from . import graph
from .program import Program
from .router import STEP_LIMIT


def outline_of(program: Program) -> Outline:
    if not program.outlines:
        program.outlines.append(_outline(program))
    return program.outlines[0]


def _outline(program: Program) -> Outline:
    labels = dict(_labels(program.middleware))
    rules = {id(each): each._outline(program) for each in program.judging}
    asking = {
        labels[each]: {tool for rule in outline.rules if rule.asks for tool in rule.tools}
        for each, outline in rules.items()
    }
    return Outline(
        states={name: _state(program, name, labels, asking) for name in program.transitions},
        edges=tuple((edge.source, edge.dest, edge.label) for edge in program.table.edges),
        back_edges=tuple(map(graph.back_edge, graph.cycles(program.table))),
        limits={name: bound.limit for name, bound in program.bounds.items()},
        settings={name: str(bound) for name, bound in program.bounds.items()},
        model=program.model_name,
        rules=tuple(rules.values()),
    )


def _state(
    program: Program, name: str, labels: dict[int, str], asking: dict[str, set[str]]
) -> StateOutline:
    """`asking` maps each policy's label to the tools for which it may ask a person."""
    transition = program.transitions[name]
    pauses = [labels[id(each)] for each in transition.wrapping if _can_pause(each, program)]
    if transition.state.runs_tools:
        pausing = (below for path, below in program.tree() if all(each.pauses for each in path))
        names = {tool.name for below in pausing for tool in below.tools} if asking else set()
        pauses += [label for label, tools in asking.items() if tools & names]
    sub_agents = {}
    for branch in program.branches:
        if branch.state == name:
            below = outline_of(program.as_sub_agent(branch.agent, branch.pauses).program)
            sub_agents[branch.name] = below
            pauses += [f"sub-agent {branch.name}"] if branch.pauses and below.can_pause else []
    acting = tuple(labels[id(each)] for each in transition.acting)
    return StateOutline(acting, _halts(program, name), tuple(pauses), sub_agents)


def _can_pause(middleware: Middleware, program: Program) -> bool:
    tools = middleware.pauses_for
    return middleware.pauses and (tools is None or any(name in program.tools for name in tools))


def _labels(stack: Iterable[Middleware], within: str = "") -> Iterator[tuple[int, str]]:
    """Each middleware's label by its id. One inside a named stack is "that stack / itself"."""
    for each in stack:
        yield id(each), f"{within}{each!r}"
        yield from _labels(each.parts, within if each.bounds else f"{within}{each!r} / ")


def _halts(program: Program, state: str) -> dict[str, str]:
    """Each reason that a run can halt with in this state, and its line of text."""
    bounds = program.bounds
    every = (*bounds.values(), *(each.bound for each in program.shared_budgets))
    settings = {bound.reason: bound.setting for bound in every}
    reasons = list(program.transitions[state].halts)
    # Under a budget of dollars alone, only the step limit would end the loop of a free model.
    only_dollars = not bounds.keys() & {"turns", "tokens", "seconds"}
    exits = [route for (source, _), route in program.router.routes.items() if source == state]
    if any(each.ends_cycle if only_dollars else each.missing_limit for each in exits):
        reasons.append("step_limit")
        settings["step_limit"] = str(STEP_LIMIT)
    return {each: f"{each}: {settings[each]}" if each in settings else each for each in reasons}
