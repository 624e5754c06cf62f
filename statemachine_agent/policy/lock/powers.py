"""What an agent may do, as plain data that a lock file keeps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import attrs

from statemachine_agent import Agent
from statemachine_agent.core.machine.program import Program
from statemachine_agent.middleware import Approval, ToolCallLimit

from ..language.amounts import Arg, Compare, Field, Total
from ..language.conditions import APPROVED, Condition, Fact, From, Holds, Joined, Not, Some, changed
from ..language.holder import RuleHolder, phases_of
from ..language.phase_machine import move_tool
from ..language.toolbox import parameters, takes_any
from ..prover.approvals import is_always_approved

ANY_PARAMETER = "**"
Identify = Callable[[Any], str]
"""Gives a function's name and digest."""


@attrs.define
class Powers:
    """What one agent of a tree may do. Each function is given by its name and digest."""

    limits: dict[str, float] = attrs.Factory(dict)
    tools: dict[str, list[str]] = attrs.Factory(dict)
    """Each tool's parameters."""
    facts: dict[str, Fact] = attrs.Factory(dict)
    totals: dict[str, Total] = attrs.Factory(dict)
    rules: list[tuple[str, Condition]] = attrs.Factory(list)
    """Each tool with each condition on it."""
    gates: list[tuple[str, str]] = attrs.Factory(list)
    """Each tool with each check on it that proves nothing, such as a `Guard`."""
    first_phase: str | None = None
    offers: dict[str, list[str]] = attrs.Factory(dict)
    """The tools of each phase."""
    moves: dict[tuple[str, str], str] = attrs.Factory(dict)
    """Where each tool leads from each phase."""
    options: dict[tuple[str, str], Any] = attrs.Factory(dict)
    """Each tool's schema and settings, as JSON values by the tool's name and the option's."""
    exact: dict[str, Any] = attrs.Factory(dict)
    """What can be compared only by whether it is the same, such as a custom state."""


def powers_of(program: Program, identify: Identify) -> Powers:
    """All that version 1 of the file records. `settings.py` adds the rest."""
    powers, phases = Powers(limits=_lowest(_limits(program))), phases_of(program)
    moves = {move_tool(name) for name in phases.phases} if phases else set()
    for tool in (each for each in program.tools if each.name not in moves):
        powers.tools[tool.name] = sorted(
            [*parameters(tool), *([ANY_PARAMETER] if takes_any(tool) else [])]
        )
        if is_proved := is_always_approved(program, tool.name):
            powers.rules.append((tool.name, APPROVED))
        checks = (each for each in program.stack if not (is_proved and isinstance(each, Approval)))
        powers.gates += [
            (tool.name, said + _choosers(m, identify))
            for m in checks
            if (said := m.check_on(tool.name))
        ]
    for each in program.judging:
        assert isinstance(each, RuleHolder)
        book = each._rulebook(program)
        for name, total in ((k, _identified(v, identify)) for k, v in book.totals.items()):
            while not is_same_total(powers.totals.setdefault(name, total), total):
                name += "_"
        for name, fact in ((k, _identified(v, identify)) for k, v in book.facts.items()):
            while vars(powers.facts.setdefault(name, fact)) != vars(fact):
                name += "_"  # Two policies have different facts of one name.
        for rule in (each for each in book.rules if each.enforce):
            conditions = [_identified(condition, identify) for condition in rule.conditions]
            powers.rules += [(tool, condition) for tool in rule.tools for condition in conditions]
    if phases:
        powers.first_phase = phases.first
        for name, leading in phases.moves.items():
            powers.offers[name] = sorted({*phases.tools[name], *leading} - moves)
            powers.moves |= {(name, tool): dest for tool, dest in leading.items()}
    return powers


def is_same_total(one: Total, other: Total) -> bool:
    def described(total: Total) -> object:
        fact = vars(total.of.fact) if isinstance(total.of, Field) else None
        return vars(total) | {"of": (repr(total.of), fact)}

    return described(one) == described(other)


def _identified(condition: Condition | Arg | Field | Total | None, identify: Identify) -> Any:
    """The condition as it is read from a file: with a name and a digest for each function."""
    match condition:
        case Joined(parts=parts):
            return type(condition)(*(_identified(each, identify) for each in parts))
        case Not(of=of):
            return Not(_identified(of, identify))
        case Holds(function=function, facts=facts):
            read = tuple(_identified(each, identify) for each in facts)
            return changed(condition, function=identify(function), facts=read)
        case Some(fact=fact) | Field(fact=fact):
            return changed(condition, fact=_identified(fact, identify))
        case Compare(subject=subject):
            return changed(condition, subject=_identified(subject, identify))
        case Total(of=of, key=key, account=account, store=store):
            named = {"key": key and identify(key), "account": account and identify(account)}
            return changed(condition, of=_identified(of, identify), store=bool(store), **named)
        case From(key=key) if key:
            return changed(condition, key=identify(key))
        case Fact():
            functions = {name: getattr(condition, name) for name in ("key", "when", "where")}
            return changed(condition, **{k: identify(v) for k, v in functions.items() if v})
    return condition


def _choosers(gate: object, identify: Identify) -> str:
    """The function by which an `Approval` picks the calls to ask about, if it has one."""
    return f", by {identify(gate.when)}" if isinstance(gate, Approval) and gate.when else ""


def _limits(program: Program) -> Iterator[tuple[str, float]]:
    yield from ((quantity, bound.limit) for quantity, bound in program.bounds.items())
    for quota in program.shared_budgets:
        yield (
            f"{quota.bound.quantity} per {getattr(quota, 'per', None) or 'all time'}",
            quota.bound.limit,
        )
    for each in program.stack:
        if isinstance(each, ToolCallLimit):
            yield from [("calls", each.total)] if each.total is not None else ()
            for tool in program.tools:
                most = each.named.get(tool.name, each.each)
                yield from (
                    [(f"calls to {tool.name}", most)]
                    if most is not None and not tool.control
                    else ()
                )
    for phase in phases.phases.values() if (phases := phases_of(program)) else ():
        yield from [(f"entries to {phase.name}", phase.at_most)] if phase.at_most else ()


def _lowest(limits: Iterator[tuple[str, float]]) -> dict[str, float]:
    return dict(sorted(limits, key=lambda each: -each[1]))


def tree_of(agent: Agent) -> dict[tuple[str, ...], Agent]:
    """Each agent as it runs in the tree, by the names that lead to it."""
    tree: dict[tuple[str, ...], Agent] = {(): agent}
    for branch in agent.program.branches:
        below = tree_of(agent.program.as_sub_agent(branch.agent, branch.pauses))
        tree |= {(branch.name, *path): each for path, each in below.items()}
    return tree
