"""The language of a policy: facts, phases, the other conditions, and rules made of them."""

from __future__ import annotations

import copy
import enum
import re
import unicodedata
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from inspect import iscoroutinefunction
from typing import Any, NoReturn

from statemachine_agent import Model
from statemachine_agent.core.settings import check_amount
from statemachine_agent.core.values.story import USER_ROLE
from statemachine_agent.models.given import as_model


class EveryTool(enum.Enum):
    """The type of `EVERY_TOOL`."""

    EVERY_TOOL = "EVERY_TOOL"


EVERY_TOOL = EveryTool.EVERY_TOOL
"""Stands for all tools, those of sub-agents and later additions too. An answer is no tool."""

ToolRef = str | Callable[..., Any]
"""A tool, as its function or its name."""
ToolRefs = ToolRef | EveryTool | Iterable[ToolRef | Any]

DONE = "done"
"""What a rule calls any answer."""


def given_name(thing: Any) -> str:
    """The name of a tool or a function."""
    while hasattr(thing, "func") and not hasattr(thing, "__name__"):  # A `functools.partial`.
        thing = thing.func
    name = getattr(thing, "__name__", None) or getattr(thing, "name", None)
    return thing if isinstance(thing, str) else str(name or type(thing).__name__)


def as_refs(tools: ToolRefs, who: str) -> tuple[Any, ...]:
    is_many = isinstance(tools, Iterable) and not isinstance(tools, str)
    refs = tuple(tools) if is_many else (tools,)  # type: ignore[arg-type]
    for each in refs:
        if not isinstance(each, str | EveryTool) and not callable(each):
            raise TypeError(f"{who}: a tool is given as its function or its name, not {each!r}")
    return refs


class Condition:
    """Something that a rule can require. Join conditions with `|` and `&`."""

    facts: tuple[Fact | Some, ...] = ()
    """The facts whose values it reads. For a function, they are found as the agent is built."""

    def __or__(self, other: Condition | Callable[..., object]) -> Condition:
        return Either(self, as_condition(other))

    def __ror__(self, other: Callable[..., object]) -> Condition:
        return Either(as_condition(other), self)

    def __and__(self, other: Condition | Callable[..., object]) -> Condition:
        return Both(self, as_condition(other))

    def __rand__(self, other: Callable[..., object]) -> Condition:
        return Both(as_condition(other), self)

    def __invert__(self) -> Condition:
        if not isinstance(self, Fact | Phase | Some):
            raise TypeError(f"~ works on a fact, a phase or Some(fact), and {self!r} is neither")
        return Not(self)

    def __bool__(self) -> NoReturn:
        raise TypeError(f"{self!r} is a condition; write |, & and ~ in place of or, and and not")


class Fact(Condition):
    """Something that a run has found out or done. It is true, false or unknown, and starts false.

    Args:
        name: Its name. A function of a rule gets its value in the parameter of this name.
        after: The tools that set it, by succeeding. The newest result is its value.
        until: The tools that end it. It stops being true as soon as one of them starts.
        per: The name of an argument. There is then one fact for each of its values. For a tool of
            `after` that has no such argument, the key is that field of the result.
        key: A function that normalises that value, such as `str.upper`.
        when: A function of the result. Where it is false, the call ends the fact instead.
        even_if_failed: Whether a call that fails sets it too.
        each: Whether a list in `per` stands for each of its items. Otherwise it is one key.
        where: A function of a call's arguments and of `result`, which are filled in by name. A call
            to a tool of `after` for which it is false leaves the fact as it was.

    Raises:
        TypeError, ValueError: An argument is not valid.
    """

    # A fact that an earlier release pickled lacks these.
    each: bool = False
    where: Callable[..., object] | None = None

    def __init__(
        self,
        name: str,
        after: ToolRefs,
        *,
        until: ToolRefs = (),
        per: str | None = None,
        key: Callable[[Any], object] | None = None,
        when: Callable[[Any], object] | None = None,
        even_if_failed: bool = False,
        each: bool = False,
        where: Callable[..., object] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise TypeError(f"a fact's first argument is its name, not {name!r}")
        who = f"fact {name!r}"
        self.name, self.per, self.key, self.when = name, per, key, when
        self.after, self.until = as_refs(after, who), as_refs(until, who)
        self.even_if_failed, self.each, self.where = even_if_failed, each, where
        if not self.after:
            raise ValueError(f"{who}: after= names no tool, so nothing could set it")
        if per is not None and not isinstance(per, str):
            raise TypeError(f"{who}: per= is the name of one argument, not {per!r}")
        if key is not None and per is None:
            raise TypeError(f"{who}: key= normalises the value of per=, which is missing")
        if each and per is None:
            raise TypeError(f"{who}: each= is about the value of per=, which is missing")
        for option, function in (("key", key), ("when", when), ("where", where)):
            if function is not None and not callable(function):
                raise TypeError(f"{who}: {option}= is a function, not {function!r}")

    def __repr__(self) -> str:
        return self.name


class Some(Condition):
    """Holds if a fact is true for at least one key. `~Some(fact)` holds if it is false for all.

    A function of the rule that names the fact gets a dict of those keys and their values.

    Args:
        fact: A fact that has `per`.

    Raises:
        TypeError: It is no fact, or has no `per`.
    """

    def __init__(self, fact: Fact) -> None:
        if not isinstance(fact, Fact) or fact.per is None:
            raise TypeError(f"Some takes a fact that has per=, and {fact!r} is none")
        self.fact, self.name = fact, fact.name

    def __repr__(self) -> str:
        return f"Some({self.fact!r})"


class Phase(Condition):
    """A stage of the work, with its own tools, prompt and model.

    As a condition of a rule, it holds while the run is in it.

    Args:
        name: Its name, of letters, digits, "_" and "-".
        tools: The tools that it offers. Those of `on`, and the done tool, are offered too.
        system: Text to add to the system prompt.
        model: The model that takes its turns, in place of the agent's.
        to: The phases that the model may move to. Each gives it a tool `go_to_NAME`.
        on: For each tool, the phase to move to when that tool succeeds.
        at_most: How often one run may enter it. Starting in it counts.
        description: What the model is told about the tool that leads here.

    Raises:
        TypeError, ValueError: An argument is not valid.
    """

    def __init__(
        self,
        name: str,
        tools: ToolRefs = (),
        *,
        system: str = "",
        model: Model | str | None = None,
        to: str | Iterable[str | Phase] = (),
        on: Mapping[Any, str | Phase] | None = None,
        at_most: int | None = None,
        description: str = "",
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,58}", name):
            raise ValueError(f"a phase's name has up to 58 letters, digits, '_' and '-': {name!r}")
        who = f"phase {name!r}"
        if at_most is not None:
            check_amount(f"{who}: at_most", at_most, whole=True, least=1)
        if on is not None and not isinstance(on, Mapping):
            raise TypeError(f"{who}: on= maps tools to phases, as in {{submit: 'review'}}")
        if not isinstance(system, str) or not isinstance(description, str):
            raise TypeError(f"{who}: system= and description= take text")
        self.name, self.system, self.description, self.at_most = name, system, description, at_most
        self.tools = as_refs(tools, who)
        self.model = None if model is None else as_model(model, who)
        self.to = tuple(map(given_name, [to] if isinstance(to, str | Phase) else to))
        self.on = {tool: given_name(dest) for tool, dest in (on or {}).items()}

    def __repr__(self) -> str:
        return self.name


class User(enum.Enum):
    """The type of `USER`."""

    USER = "USER"


USER = User.USER
"""As a source of `From`: what the caller wrote. Feedback and a model's task are not."""


class From(Condition):
    """Holds if an argument was not made up: its value stands as a whole word in one of the sources.

    For a list, each item must. A failed call is no source, and nor is a value that a tool only
    echoed from its arguments. An argument that is null, or is left at its default, passes.

    Args:
        argument: The name of the call's argument.
        *sources: `USER`, and the tools whose results count.
        key: A function of a text, such as `str.casefold`. It normalises both the value and the
            whole text of each source.

    Raises:
        TypeError: No source is given, or one is neither `USER` nor a tool.
    """

    key: Callable[[str], str] | None = None  # One that an earlier release pickled lacks it.

    def __init__(
        self, argument: str, *sources: User | ToolRef, key: Callable[[str], str] | None = None
    ) -> None:
        if key is not None and (not callable(key) or iscoroutinefunction(key)):
            raise TypeError(f"From({argument!r}): key= is a sync function of a text, not {key!r}")
        if not isinstance(argument, str) or not sources:
            raise TypeError('From takes an argument\'s name and its sources: From("to", USER)')
        self.argument, self.from_user, self.key = argument, USER in sources, key
        self.tools = as_refs([each for each in sources if each is not USER], f"From({argument!r})")

    @property
    def _sources(self) -> tuple[Any, ...]:
        return (USER, *self.tools) if self.from_user else self.tools

    def __repr__(self) -> str:
        key = f", key={given_name(self.key)}" if self.key else ""
        return f'From("{self.argument}", {", ".join(map(given_name, self._sources))}{key})'


class Person(Condition):
    """Holds if a person has allowed this very call. By itself, it is the type of `APPROVED`."""

    role = ""

    def __repr__(self) -> str:
        return "APPROVED"


APPROVED: Condition = Person()
"""Holds if a person other than the user has allowed this very call.

If nothing but people's decisions is missing, the run pauses to ask.
"""


class Approved(Person):
    """Holds if `run.allow(id, role=role)` was given for this very call.

    If nothing but people's decisions is missing, the run pauses, and `run.questions` has the role.

    Args:
        role: Who must decide, such as "finance". The caller of `allow` vouches for it.

    Raises:
        TypeError, ValueError: The role is not text, is empty, or is "user".
    """

    def __init__(self, role: str) -> None:
        if not isinstance(role, str):
            raise TypeError(f'Approved takes a role, as in Approved("finance"), not {role!r}')
        if not role.strip():
            raise ValueError("Approved needs a role; for anybody's approval, use APPROVED")
        if role == USER_ROLE:
            raise ValueError("for the user's yes, use Confirmed() in place of Approved('user')")
        self.role = role

    def __repr__(self) -> str:
        # In the pickles of earlier releases, `APPROVED` is of this class and has no role.
        return f'Approved("{self.role}")' if self.role else "APPROVED"


class Confirmed(Person):
    """Holds if the user has said yes to this very call.

    If nothing but people's decisions is missing, the run pauses, and `run.questions` has a question
    with the role "user". In a `Conversation` the user's next message answers it.

    Args:
        ask: A function that writes the question. Its parameters are filled like those of any
            function in a rule. Without it, the question names the tool and every argument.
        is_yes: A sync function that says whether a message's text is a yes. By default, the whole
            message must be "yes", "y", "yes please" or "confirm", in any case and with any
            punctuation but a question mark.

    Raises:
        TypeError: `ask` or `is_yes` is not a function, or `is_yes` is async.
    """

    role = USER_ROLE

    def __init__(
        self,
        ask: Callable[..., str | Awaitable[str]] | None = None,
        is_yes: Callable[[str], object] | None = None,
    ) -> None:
        if ask is not None and not callable(ask):
            raise TypeError(f"Confirmed: ask is a function that writes the question, not {ask!r}")
        if is_yes is not None and (not callable(is_yes) or iscoroutinefunction(is_yes)):
            raise TypeError(f"Confirmed: is_yes is a sync function of a text, not {is_yes!r}")
        self.ask, self.is_yes = None if ask is None else Holds(ask), is_yes

    def __repr__(self) -> str:
        given = [repr(self.ask)] if self.ask is not None else []
        given += [f"is_yes={given_name(self.is_yes)}"] if self.is_yes else []
        return f"Confirmed({', '.join(given)})"


def is_plain_yes(text: str) -> bool:
    """Whether the whole text is a yes. An emoji or another sign beside it might mean anything."""
    if any("QUESTION MARK" in unicodedata.name(each, "") for each in text):
        return False
    words = "".join(" " if unicodedata.category(each)[0] == "P" else each for each in text)
    return " ".join(words.casefold().split()) in ("yes", "y", "yes please", "confirm")


class Holds(Condition):
    """A function as a condition. It is needed only to join two, as in `Holds(is_small) | is_vip`.

    Args:
        function: Its parameters are filled by name, from the rule's facts or the call's arguments,
            and converted to their types. Its docstring is what the model is told if it is false.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function

    def __repr__(self) -> str:
        return given_name(self.function)


class Not(Condition):
    def __init__(self, of: Fact | Phase | Some) -> None:
        self.of = of

    def __repr__(self) -> str:
        return f"~{self.of!r}"


class Joined(Condition):
    sign = ""

    def __init__(self, *parts: Condition) -> None:
        flat = (part.parts if isinstance(part, type(self)) else [part] for part in parts)
        self.parts: tuple[Condition, ...] = tuple(each for some in flat for each in some)

    def __repr__(self) -> str:
        shown = (f"({each!r})" if isinstance(each, Joined) else repr(each) for each in self.parts)
        return f" {self.sign} ".join(shown)


class Either(Joined):
    sign = "|"


class Both(Joined):
    sign = "&"


def as_condition(given: object) -> Condition:
    if isinstance(given, Condition):
        return given
    if isinstance(given, type) and issubclass(given, Condition):
        raise TypeError(f"{given.__name__} is a class; write {given.__name__}(...)")
    if not callable(given):
        if hasattr(given, "at_most"):
            raise TypeError(f"{given!r} needs a comparison, such as {given!r}.at_most(100)")
        kinds = "a fact, a phase, From(...), APPROVED or a function"
        raise TypeError(f"a condition is {kinds}, not {given!r}")
    return Holds(given)


def leaves(*conditions: Condition) -> Iterator[Condition]:
    """The conditions that are not made of others. `~fact` is one of them."""
    for each in conditions:
        yield from leaves(*each.parts) if isinstance(each, Joined) else [each]


def functions_in(*conditions: Condition) -> Iterator[Holds]:
    """The user's functions in these conditions, with those that write a question."""
    for each in leaves(*conditions):
        if isinstance(function := each.ask if isinstance(each, Confirmed) else each, Holds):
            yield function


def plain_leaves(*conditions: Condition) -> Iterator[Condition]:
    """`leaves`, each without any `~`, and followed by the facts whose values it reads."""
    for each in leaves(*conditions):
        yield each.of if isinstance(each, Not) else each
        yield from each.facts


def facts_in(*conditions: Condition) -> list[Fact]:
    """Every fact that these conditions need, forbid or read."""
    every = (each.fact if isinstance(each, Some) else each for each in plain_leaves(*conditions))
    return list(dict.fromkeys(each for each in every if isinstance(each, Fact)))


def changed(thing: Any, **changes: Any) -> Any:
    """A copy of a condition or a rule, with other values for these attributes."""
    twin = copy.copy(thing)
    vars(twin).update(changes)
    return twin


class Require:
    """A rule: a call to one of these tools runs only if all the conditions hold.

    Args:
        tools: A tool or a list of them, as functions or names; or `EVERY_TOOL`. "done" stands for
            any answer.
        *conditions: Facts, phases, comparisons, `From`, people's decisions and functions.
        name: A short name, by which events, coverage, replay and `stats` know the rule. Without
            one, they use the rule as it is written.
        why: A sentence for a reviewer, such as the line of the rule book.
        enforce: With `False` the rule only watches. A call that breaks it runs, and gives a
            `WouldRefuse` event. Such a rule proves nothing.

    Raises:
        TypeError: There is no tool or no condition, or an argument is of the wrong kind.
    """

    # A rule that an earlier release pickled lacks these.
    name, why, enforce = "", "", True

    def __init__(
        self,
        tools: ToolRefs,
        *conditions: Condition | Callable[..., object],
        name: str = "",
        why: str = "",
        enforce: bool = True,
    ) -> None:
        self.tools = as_refs(tools, "Require")
        if not self.tools or not conditions:
            raise TypeError("Require takes tools and conditions, as in Require(refund, verified)")
        if not (isinstance(name, str) and isinstance(why, str) and isinstance(enforce, bool)):
            raise TypeError("Require: name= and why= take text, and enforce= takes True or False")
        self.conditions = Both(*map(as_condition, conditions)).parts
        self.name, self.why, self.enforce = name, why, enforce
        self.written: Require = self
        """The rule as the user wrote it. An agent keeps a copy in which the tools are names."""

    def __str__(self) -> str:
        return self.name or repr(self)

    def __repr__(self) -> str:
        names = [f'"{DONE}"' if each == DONE else given_name(each) for each in self.written.tools]
        parts = [names[0] if len(names) == 1 else f"[{', '.join(names)}]"]
        parts += map(repr, self.written.conditions)
        parts += [f'name="{self.name}"'] if self.name else []
        return f"Require({', '.join(parts)})"
