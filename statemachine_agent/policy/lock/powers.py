"""What an agent may do, as plain data that a lock file keeps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs

from statemachine_agent.core.machine.program import Program
from statemachine_agent.middleware import Approval, ToolCallLimit

from ..language.conditions import APPROVED, Condition, Fact, given_name
from ..language.holder import RuleHolder, phases_of
from ..language.phase_machine import move_tool
from ..language.toolbox import parameters, takes_any
from ..prover.approvals import is_always_approved
from .digest import digest

ANY_PARAMETER = "**"


@attrs.define
class Powers:
    """What one agent of a tree may do. When read from a file, each function is its `identity`."""

    limits: dict[str, float] = attrs.Factory(dict)
    tools: dict[str, list[str]] = attrs.Factory(dict)
    """Each tool's parameters."""
    facts: dict[str, Fact] = attrs.Factory(dict)
    rules: list[tuple[str, Condition]] = attrs.Factory(list)
    """Each tool with each condition on it."""
    gates: list[tuple[str, str]] = attrs.Factory(list)
    """Each tool with each check on it that proves nothing, such as a `Guard`."""
    first_phase: str | None = None
    offers: dict[str, list[str]] = attrs.Factory(dict)
    """The tools of each phase."""
    moves: dict[tuple[str, str], str] = attrs.Factory(dict)
    """Where each tool leads from each phase."""


def identity(function: Any) -> str:
    """A function's name and digest, such as "is_small@3f2a9c0d1e4b"."""
    return function if isinstance(function, str) else f"{given_name(function)}@{digest(function)}"


def powers_of(program: Program) -> Powers:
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
            (tool.name, said + _choosers(m)) for m in checks if (said := m.check_on(tool.name))
        ]
    for each in program.judging:
        assert isinstance(each, RuleHolder)
        book = each._rulebook(program)
        for name, fact in book.facts.items():
            while vars(powers.facts.setdefault(name, fact)) != vars(fact):
                name += "_"  # Two policies have different facts of one name.
        powers.rules += [(t, c) for rule in book.rules for t in rule.tools for c in rule.conditions]
    if phases:
        powers.first_phase = phases.first
        for name, leading in phases.moves.items():
            powers.offers[name] = sorted({*phases.tools[name], *leading} - moves)
            powers.moves |= {(name, tool): dest for tool, dest in leading.items()}
    return powers


def _choosers(gate: object) -> str:
    """The function by which an `Approval` picks the calls to ask about, if it has one."""
    return f", by {identity(gate.when)}" if isinstance(gate, Approval) and gate.when else ""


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


def tree_of(program: Program) -> dict[tuple[str, ...], Program]:
    """Each agent's program, by the names that lead to it."""
    return {tuple(each.name for each in path): below for path, below in program.tree()}
