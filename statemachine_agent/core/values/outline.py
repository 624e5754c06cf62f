"""An agent's shape as plain data, which a run keeps so that it can be drawn without the code."""

from __future__ import annotations

import attrs


@attrs.frozen
class StateOutline:
    """One working state."""

    middleware: tuple[str, ...] = ()
    """The labels of the middleware that act on it, outermost first."""
    halts: dict[str, str] = attrs.Factory(dict)
    """Each reason that a run can halt with there, with its limit in words if it has one."""
    pauses: tuple[str, ...] = ()
    """The middleware and the sub-agents that can pause a run there."""
    sub_agents: dict[str, Outline] = attrs.Factory(dict)
    """The agents that it can run, by name."""


@attrs.frozen
class RuleOutline:
    """One rule of a policy."""

    name: str
    """Its name, or else the rule as it is written. Refusals name it so."""
    tools: tuple[str, ...]
    conditions: tuple[str, ...]
    """Each of them in words."""
    facts: tuple[str, ...] = ()
    """The facts that it needs."""
    not_facts: tuple[str, ...] = ()
    """The facts that it needs to be false."""
    asks: bool = False
    """Whether it can ask a person."""


@attrs.frozen
class FactOutline:
    """One fact of a policy."""

    name: str
    per: str | None
    after: tuple[str, ...]
    until: tuple[str, ...]
    how: str
    """When a call of `after` sets it, in words."""


@attrs.frozen
class PhaseOutline:
    """One phase."""

    name: str
    tools: tuple[str, ...]
    moves: dict[str, str]
    """The phase that each tool leads to."""
    at_most: int | None = None
    model: str = ""


@attrs.frozen
class RulesOutline:
    """What one `Policy` or `Phases` allows."""

    rules: tuple[RuleOutline, ...] = ()
    facts: tuple[FactOutline, ...] = ()
    phases: tuple[PhaseOutline, ...] = ()
    ungoverned: tuple[str, ...] = ()
    """The tools that have no rule."""


@attrs.frozen
class Outline:
    """The states, edges and limits of an agent, and of its sub-agents. It is only for showing."""

    states: dict[str, StateOutline]
    """The working states by name, the first one first."""
    edges: tuple[tuple[str, str, str], ...]
    """Each edge as its source, its destination and its label."""
    back_edges: tuple[tuple[str, str], ...] = ()
    """Those that close a cycle."""
    limits: dict[str, int | float] = attrs.Factory(dict)
    """The tightest bound on each quantity, such as "turns"."""
    settings: dict[str, str] = attrs.Factory(dict)
    """The same in words, such as "10 turns"."""
    model: str = ""
    """The name of the agent's model."""
    rules: tuple[RulesOutline, ...] = ()
    """The rules of each of its policies, and its phases."""

    @property
    def can_pause(self) -> bool:
        """Whether a run can pause in any state."""
        return any(state.pauses for state in self.states.values())

    @property
    def run_limits(self) -> str:
        """The limits on a whole run in words, such as "at most 10 turns, 60 s"."""
        whole = [
            self.settings[q] for q in ("turns", "tokens", "dollars", "seconds") if q in self.limits
        ]
        return f"at most {', '.join(whole)}" if whole else "no limit of its own"
