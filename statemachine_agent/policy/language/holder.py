"""What `Policy` and `Phases` share: a rulebook for each agent that they are part of."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from statemachine_agent import Agent
from statemachine_agent.core.judging import Judging
from statemachine_agent.core.machine.program import Program

from .conditions import Phase, Require
from .phase_machine import PhaseMachine
from .rulebook import Rulebook
from .toolbox import Toolbox


class RuleHolder(Judging):
    """One instance may serve several agents, in which the same function has different names."""

    _phases: tuple[Phase, ...] = ()

    def __init__(self) -> None:
        self._books: WeakKeyDictionary[Program, Rulebook] = WeakKeyDictionary()
        self._newest: Rulebook | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_books": None, "_newest": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _books=WeakKeyDictionary())

    def _compile(self, program: Program | None) -> Rulebook:
        raise NotImplementedError

    def _rulebook(self, program: Program | None) -> Rulebook:
        """Its rules, checked against an agent's tools.

        Without a program, the agent is the last that was built with this middleware. If there is
        none, each tool is taken to go by its own name.
        """
        if program is None:
            return self._newest or self._compile(None)
        if (book := self._books.get(program)) is None:
            book = self._books[program] = self._newest = self._compile(program)
        return book

    def validate(self, agent: Agent) -> None:
        self._rulebook(agent.program)


def rulebooks_of(program: Program) -> list[Rulebook]:
    return [each._rulebook(program) for each in program.judging if isinstance(each, RuleHolder)]


def phases_of(program: Program) -> PhaseMachine | None:
    holders = (each for each in program.judging if isinstance(each, RuleHolder) and each._phases)
    return next((each._rulebook(program).phases for each in holders), None)


def rulebook_for(rules: Iterable[Require], program: Program) -> Rulebook:
    """Check these rules against the tools of an agent and of its sub-agents."""
    tree = list(program.tree())
    book = Rulebook(rules, Toolbox(t for _, each in tree for t in each.tools), phases_of(program))
    for path, below in tree:
        names = [tool.name for tool in below.tools]
        for branch in path:
            if branch.is_tool:
                book.tools_by_sub_agent.setdefault(branch.name, set()).update(names)
            else:
                book.tools_of_custom_states.update(names)
    # A sub-agent's answer is a source only for what the sub-agent has had from its own tools.
    book.sources |= {t for name in book.sources for t in book.tools_by_sub_agent.get(name, ())}
    return book
