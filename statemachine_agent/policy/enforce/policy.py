"""The middleware that enforces rules."""

from __future__ import annotations

from collections.abc import Callable

from statemachine_agent.core.machine.program import Program
from statemachine_agent.core.values.outline import FactOutline, RuleOutline, RulesOutline

from ..language.amounts import Compare
from ..language.conditions import (
    DONE,
    Fact,
    Not,
    Person,
    Require,
    Some,
    ToolRefs,
    as_refs,
    facts_in,
    is_plain_yes,
    leaves,
)
from ..language.holder import rulebook_for
from ..language.phase_machine import move_tool
from ..language.rulebook import Rulebook
from ..language.toolbox import Toolbox
from ..language.wording import how_it_is_set, label
from .judge import Enforcing


class Policy(Enforcing):
    """Lets a call run, and an answer stand, only if every rule on it holds.

    A call is judged just before its tool is entered, wherever the policy stands in the stack. That
    goes for the calls of sub-agents too. A refused call gets an error result that says what is
    missing, and the run goes on.

    Args:
        *rules: Each is a `Require`.
        free: The tools that need no rule. If it is given, any other tool without an enforced rule
            is an error, so a new tool cannot slip in.

    Raises:
        TypeError, ValueError: As the agent is built, a rule names an unknown tool, key or
            parameter. The message names the rule.
    """

    def __init__(self, *rules: Require, free: ToolRefs | None = None) -> None:
        super().__init__()
        for each in rules:
            if not isinstance(each, Require):
                raise TypeError(
                    f"Policy takes rules such as Require(refund, verified), not {each!r}"
                )
        self.rules = rules
        """The rules as they were given."""
        self._free = None if free is None else as_refs(free, "Policy: free")
        self.label = f"Policy {len(rules)} rule{'s' * (len(rules) != 1)}"

    def _compile(self, program: Program | None) -> Rulebook:
        if program is None:
            return Rulebook(self.rules, Toolbox(None), None)
        book = rulebook_for(self.rules, program)
        book.warn_of_likely_mistakes()
        if self._free is not None:
            try:
                free = book.toolbox.names(each for each in self._free if each != DONE)
            except ValueError as error:
                raise ValueError(f"Policy: free: {error}") from None
            if loose := [name for name in _ungoverned(book, program) if name not in free]:
                raise ValueError(
                    f"Policy: no rule governs {', '.join(loose)}; add a rule, or list it in free="
                )
        return book

    def _yes_checks(self, program: Program, tool_name: str) -> list[Callable[[str], object]]:
        every = self._rulebook(program).confirmations_of(tool_name)
        return [each.is_yes or is_plain_yes for each in every]

    def _outline(self, program: Program) -> RulesOutline:
        book = self._rulebook(program)
        facts = [
            FactOutline(each.name, each.per, each.after, each.until, how_it_is_set(each))
            for each in book.facts.values()
        ]
        rules = tuple(map(_rule_outline, book.rules))
        return RulesOutline(rules, tuple(facts), ungoverned=_ungoverned(book, program))


def _rule_outline(rule: Require) -> RuleOutline:
    every = list(leaves(*rule.conditions))
    negated = [each.of for each in every if isinstance(each, Not)]
    needed = [each for each in every if isinstance(each, Fact | Some | Compare)]
    return RuleOutline(
        str(rule),
        rule.tools,
        tuple(
            label(each) + ("" if rule.enforce else " (only watched)") for each in rule.conditions
        ),
        facts=tuple(each.name for each in facts_in(*needed)),
        not_facts=tuple(each.name for each in facts_in(*negated)),
        asks=rule.enforce and any(isinstance(each, Person) for each in every),
    )


def _ungoverned(book: Rulebook, program: Program) -> tuple[str, ...]:
    """The tools with no rule, apart from the done tool and the moves that phases bring."""
    phases = (
        p for _, below in program.tree() for m in below.judging for p in getattr(m, "_phases", ())
    )
    brought = {DONE, *(move_tool(each.name) for each in phases)}
    return tuple(n for n in book.toolbox.by_name if n not in book.rules_on and n not in brought)
