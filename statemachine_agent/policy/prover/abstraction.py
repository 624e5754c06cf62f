"""Describes an agent and its sub-agents by a few variables, which a search can go through.

`admission.py` says when a call may run, and `effects.py` says how it changes the variables.
Together they allow more than a real run can do and never less, so what they rule out cannot happen.

A fact such as "refunded" has a value for each order, which is too many. So the search watches one
order: that of the call which would break the rule. One more variable says whether the fact may ever
have held for any other. Likewise it watches one run of a sub-agent that has rules of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, NamedTuple

from statemachine_agent import Tool, ToolCall
from statemachine_agent.core.judging import clashes
from statemachine_agent.core.machine.program import Branch, Program

from ..language.conditions import DONE, Fact, Require, Some, facts_in, plain_leaves
from ..language.rulebook import Rulebook
from ..language.toolbox import parameters
from .search import MOST_STATES, Space, TooLarge, Variable

AgentPath = tuple[Branch, ...]
"""The way from the top agent down to a sub-agent."""
Choice = dict[Hashable, str]
"""For each of a call's keys, and each sub-agent's run that it is in: is that the watched one?"""
WATCHED, OTHER, UNKNOWN = "watched", "other", "unknown"
_MOST_ENTRIES = 20
"""A higher `at_most` is taken to be no limit."""


class Site(NamedTuple):
    """A tool of one agent of the tree. The top agent's answer has the name "done", and no tool."""

    path: AgentPath
    program: Program
    name: str
    tool: Tool[..., Any] | None


class Abstraction:
    """The variables of one agent.

    With a `rule` to prove, it has only the facts and the tools that bear on that rule. `identify`
    says which functions count as the same: a lock file has only their digests. With `is_one_run`,
    a phase's `at_most` holds. Otherwise it does not, since each run of a conversation counts anew.
    """

    def __init__(
        self,
        program: Program,
        rule: Require | None = None,
        identify: Callable[[Any], Hashable] = lambda f: f,
        is_one_run: bool = False,
    ) -> None:
        self.space, self._identify, self._is_one_run = Space(), identify, is_one_run
        tree = list(program.tree())
        self.books: list[tuple[AgentPath, Rulebook]] = [
            (path, each._rulebook(below))  # type: ignore[attr-defined]
            for path, below in tree
            for each in below.judging
            # A custom state can make up its agent's history, so that agent's rules prove nothing.
            if not path or path[-1].is_tool
        ]
        self.machines = {p: b.phases for p, b in self.books if b.phases and b.enforces_phases}
        self.sites = [
            Site(p, below, t.name, t) for p, below in tree for t in below.tools if t.name != DONE
        ]
        self.answer = Site((), program, DONE, None)
        held = [(path, fact) for path, book in self.books for fact in book.facts.values()]
        self._with_some: set[Hashable] = set()
        if rule:
            asked = (each for each in plain_leaves(*rule.conditions) if isinstance(each, Some))
            self._with_some = {self.variable_name((), each.fact) for each in asked}
            held, tools = self._bearing_on(rule)
            self.sites = [each for each in self.sites if each.name in tools]
        self._facts = {self.variable_name(*each): each for each in held}

    def _bearing_on(self, rule: Require) -> tuple[list[tuple[AgentPath, Fact]], set[str]]:
        """The facts that decide whether the rule's tools can run, and what changes those facts."""
        top: AgentPath = ()
        held = dict.fromkeys((top, fact) for fact in facts_in(*rule.conditions))
        waiting = {*rule.tools, *(branch.name for site in self.sites for branch in site.path)}
        waiting |= {tool for machine in self.machines.values() for tool in machine.movers}
        tools: set[str] = set()
        while waiting := (waiting | {t for _, f in held for t in (*f.after, *f.until)}) - tools:
            tools |= waiting
            for path, book in self.books:
                rules = (each for name in waiting for each in book.rules_on.get(name, ()))
                facts = facts_in(*(c for each in rules for c in each.conditions))
                held |= dict.fromkeys((path, fact) for fact in facts)
        return sorted(held, key=lambda each: (len(each[0]), each[1].name)), tools

    def identify(self, function: Any) -> Hashable:
        identity = None if function is None else self._identify(function)
        return identity if isinstance(identity, Hashable) else id(identity)

    def variable_name(self, holder: AgentPath, fact: Fact) -> Hashable:
        """Two facts that are set and ended alike are one, whatever they are called."""
        tools = frozenset(fact.after), frozenset(fact.until)
        functions = map(self.identify, (fact.key, fact.when, fact.where))
        return holder, *tools, fact.per, fact.each, *functions, fact.even_if_failed

    def truth(self, holder: AgentPath, fact: Fact) -> Variable:
        """Whether the fact is false, true or unknown. `holder` is the agent with the policy."""
        return self.space.variable(self.variable_name(holder, fact), 3)

    def ever(self, holder: AgentPath, fact: Fact) -> Variable:
        """Whether the fact may have held for any key but the watched one."""
        return self.space.variable(("ever", self.variable_name(holder, fact)), 2)

    def some(self, holder: AgentPath, fact: Fact) -> Variable | None:
        """Whether the fact is false for all keys, is true for one, or may be either.

        There is such a variable only if the rule to prove asks that.
        """
        name = self.variable_name(holder, fact)
        return self.space.variable(("some", name), 3) if name in self._with_some else None

    def at_work(self, path: AgentPath) -> Variable:
        """Whether this sub-agent has been called, and has not yet returned."""
        return self.space.variable(("at work", path), 2)

    def running(self, site: Site) -> Variable:
        return self.space.variable(("running", site.path, site.name), 2)

    @cached_property
    def visible_while_running(self) -> list[Site]:
        """The tools for which "it is still running" is a state of its own in the search.

        While most tools run, the facts are as if the tool had failed, which the search tries
        anyway. That is not so if a tool ends one fact and also sets one `even_if_failed`.
        """
        changing = ((each, [f for _, f in self.facts_changed_by(each)]) for each in self.sites)
        return [
            site
            for site, facts in changing
            if any(site.name in each.until for each in facts)
            and any(site.name in each.after and each.even_if_failed for each in facts)
        ]

    def in_phase(self, holder: AgentPath, *names: str) -> int:
        every = list(self.machines[holder].phases)
        phase = self.space.variable(("phase", holder), len(every))
        return phase.among(*(index for index, name in enumerate(every) if name in names))

    def entries(self, holder: AgentPath, name: str | None) -> Variable | None:
        """How often a run has moved into a phase, if that is limited and is being counted."""
        machine = self.machines[holder]
        most = machine.phases[name].at_most if name and self._is_one_run and not holder else None
        if most is None or most > _MOST_ENTRIES:
            return None
        return self.space.variable(("entries", name), most + 1 - (name == machine.first))

    def choices(self, site: Site, extra: Iterable[Fact] = ()) -> Iterator[Choice]:
        """Every way in which a call to this tool can be about the watched keys, or about others."""
        options: dict[Hashable, Sequence[str]] = {}
        read = [*extra]
        for holder, book in self.books_over(site):
            read += facts_in(*(c for r in book.rules_on.get(site.name, ()) for c in r.conditions))
            options |= {("run", holder): (WATCHED, OTHER)} if holder else {}
        changed = [fact for _, fact in self.facts_changed_by(site)]
        for fact in (each for each in (*read, *changed) if each.per):
            key = fact.per, self.identify(fact.key), fact.each
            options["argument", *key] = _keys_of_argument(site.tool, fact)
            if site.name in fact.after and UNKNOWN in options["argument", *key]:
                options["result", *key] = WATCHED, OTHER, UNKNOWN
        if prod(map(len, options.values())) > MOST_STATES:
            raise TooLarge
        return (dict(zip(options, each, strict=True)) for each in product(*options.values()))

    def which(
        self, holder: AgentPath, fact: Fact, choice: Choice, from_result: bool = False
    ) -> str:
        """Whether the call is about this fact's watched key, another one, or an unknown one."""
        key = fact.per, self.identify(fact.key), fact.each
        which = choice["argument", *key] if fact.per else WATCHED
        which = choice["result", *key] if which == UNKNOWN and from_result else which
        return OTHER if holder and choice["run", holder] == OTHER else which

    def books_over(self, site: Site) -> list[tuple[AgentPath, Rulebook]]:
        """The rulebooks of the tool's own agent, and of the agents above that."""
        return [(path, book) for path, book in self.books if site.path[: len(path)] == path]

    def facts_changed_by(self, site: Site) -> list[tuple[AgentPath, Fact]]:
        return [
            (holder, fact)
            for holder, fact in self._facts.values()
            if site.path[: len(holder)] == holder and site.name in (*fact.after, *fact.until)
        ]

    def is_watched_own(self, site: Site, holder: AgentPath, choice: Choice) -> bool:
        """Whether `holder` makes the call itself, in the run that is watched."""
        return site.path == holder and choice.get(("run", holder), WATCHED) == WATCHED

    def clash(self, one: str, other: str) -> bool:
        """Whether calls to these tools of the top agent never overlap, whatever their keys."""

        def touches(book: Rulebook, name: str) -> list[Any]:
            keyed: set[object] = {fact.name for fact in book.facts.values() if fact.per}
            keyed |= {total for total in book.totals.values() if total.per}
            return [t for t in book.touches(ToolCall("", name), True) if t.thing not in keyed]

        return any(clashes(touches(b, one), touches(b, other)) for p, b in self.books if not p)


def _keys_of_argument(tool: Tool[..., Any] | None, fact: Fact) -> Sequence[str]:
    """A key is unknown if the argument can be missing or null, or if `key=` might raise."""
    if tool is None:
        return (WATCHED, OTHER, UNKNOWN) if fact.per == "answer" else (UNKNOWN,)
    schema = parameters(tool).get(fact.per or "")
    if schema is None and tool.schema.parameters.get("additionalProperties") is False:
        return (UNKNOWN,)
    is_plain = schema and schema.get("type") in ("string", "integer", "number", "boolean")
    is_given = fact.per in tool.schema.parameters.get("required", ())
    return (WATCHED, OTHER) if is_plain and is_given and not fact.key else (WATCHED, OTHER, UNKNOWN)
