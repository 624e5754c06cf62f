"""An agent's tree as variables for the search. `admission` and `effects` say how calls use them.

Together they allow more than a real run can do and never less, so what they rule out cannot happen.

A fact with a key is watched for one value of that key: the one in the call that would break the
rule. For all other values there is one more variable, which says whether the fact may ever have
held. The facts and phases of a sub-agent's own middleware are likewise watched in one of its runs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, NamedTuple

from statemachine_agent import Tool, ToolCall
from statemachine_agent.core.machine.program import Branch, Program
from statemachine_agent.core.ordering import clashes

from ..language.conditions import DONE, Fact, facts_in
from ..language.rulebook import Rulebook
from ..language.toolbox import parameters
from .search import MOST_STATES, Space, TooLarge, Variable

Path = tuple[Branch, ...]
"""The way from the top agent down to a sub-agent."""
Choice = dict[Hashable, str]
"""For each key that a call has, and each sub-agent's run that it is in: which one it is."""
WATCHED, OTHER, UNKNOWN = "watched", "other", "unknown"


class Place(NamedTuple):
    """A tool of one agent of the tree. The top agent's answer has the name "done", and no tool."""

    path: Path
    program: Program
    name: str
    tool: Tool[..., Any] | None


class Abstraction:
    """`extra` are facts that no policy need have. `identify` tells which functions are the same."""

    def __init__(
        self,
        program: Program,
        extra: Iterable[Fact] = (),
        identify: Callable[[Any], Hashable] = lambda f: f,
    ) -> None:
        self.space, self._identify = Space(), identify
        tree = list(program.tree())
        self.books: list[tuple[Path, Rulebook]] = [
            (path, each._rulebook(below))  # type: ignore[attr-defined]
            for path, below in tree
            for each in below.judging
            # A state may hand its agent any history, so that agent's own rules prove nothing.
            if not path or path[-1].is_tool
        ]
        self.machines = {p: b.phases for p, b in self.books if b.phases and b.enforces_phases}
        held = [(path, fact) for path, book in self.books for fact in book.facts.values()]
        self._facts = {self.name_of(*each): each for each in [*held, *(((), f) for f in extra)]}
        self.places = [
            Place(p, below, t.name, t) for p, below in tree for t in below.tools if t.name != DONE
        ]
        self.answer = Place((), program, DONE, None)

    def identify(self, function: Any) -> Hashable:
        identity = None if function is None else self._identify(function)
        return identity if isinstance(identity, Hashable) else id(identity)

    def name_of(self, holder: Path, fact: Fact) -> Hashable:
        """Two facts that are set and ended alike are one, whatever they are called."""
        tools, functions = (frozenset(fact.after), frozenset(fact.until)), (fact.key, fact.when)
        return holder, *tools, fact.per, *map(self.identify, functions), fact.even_if_failed

    def truth(self, holder: Path, fact: Fact) -> Variable:
        return self.space.variable(self.name_of(holder, fact), 3)

    def ever(self, holder: Path, fact: Fact) -> Variable:
        return self.space.variable(("ever", self.name_of(holder, fact)), 2)

    def at_work(self, path: Path) -> Variable:
        return self.space.variable(("at work", path), 2)

    def running(self, place: Place) -> Variable:
        return self.space.variable(("running", place.path, place.name), 2)

    @cached_property
    def seen_midway(self) -> list[Place]:
        """The tools that, while they run, leave the facts as none of their outcomes does.

        While any other tool runs, the facts are as if it had failed.
        """
        changing = ((each, [f for _, f in self.facts_changed_by(each)]) for each in self.places)
        return [
            place
            for place, facts in changing
            if any(place.name in each.until for each in facts)
            and any(place.name in each.after and each.even_if_failed for each in facts)
        ]

    def in_phase(self, holder: Path, *names: str) -> int:
        every = list(self.machines[holder].phases)
        phase = self.space.variable(("phase", holder), len(every))
        return phase.among(*(place for place, name in enumerate(every) if name in names))

    def choices(self, place: Place, extra: Iterable[Fact] = ()) -> Iterator[Choice]:
        options: dict[Hashable, Sequence[str]] = {}
        read = [*extra]
        for holder, book in self.books_over(place):
            read += facts_in(*(c for r in book.rules_on.get(place.name, ()) for c in r.conditions))
            options |= {("run", holder): (WATCHED, OTHER)} if holder else {}
        changed = [fact for _, fact in self.facts_changed_by(place)]
        for fact in (each for each in (*read, *changed) if each.per):
            key = fact.per, self.identify(fact.key)
            options["argument", *key] = _keys_of_argument(place.tool, fact)
            if place.name in fact.after and UNKNOWN in options["argument", *key]:
                options["result", *key] = WATCHED, OTHER, UNKNOWN
        if prod(map(len, options.values())) > MOST_STATES:
            raise TooLarge
        return (dict(zip(options, each, strict=True)) for each in product(*options.values()))

    def which(self, holder: Path, fact: Fact, choice: Choice, from_result: bool = False) -> str:
        key = fact.per, self.identify(fact.key)
        which = choice["argument", *key] if fact.per else WATCHED
        which = choice["result", *key] if which == UNKNOWN and from_result else which
        return OTHER if holder and choice["run", holder] == OTHER else which

    def books_over(self, place: Place) -> list[tuple[Path, Rulebook]]:
        return [(path, book) for path, book in self.books if place.path[: len(path)] == path]

    def facts_changed_by(self, place: Place) -> list[tuple[Path, Fact]]:
        return [
            (holder, fact)
            for holder, fact in self._facts.values()
            if place.path[: len(holder)] == holder and place.name in (*fact.after, *fact.until)
        ]

    def is_watched_own(self, place: Place, holder: Path, choice: Choice) -> bool:
        return place.path == holder and choice.get(("run", holder), WATCHED) == WATCHED

    def clash(self, one: str, other: str) -> bool:
        def touches(book: Rulebook, name: str) -> list[Any]:
            keyed = {fact.name for fact in book.facts.values() if fact.per}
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
