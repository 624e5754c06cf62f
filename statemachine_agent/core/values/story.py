"""What a message keeps beside its text: how it came about. No model is sent any of this."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import attrs
from msgspec import Struct

from ..pickling import unpickle

Status = Literal["ok", "failed", "unknown", "not_run"]
"""How a call's tool ended.

"failed" means that the tool reported an error. "unknown" means that it was entered, and may or may
not have done its work, as after a timeout.
"""
WhyNotRun = Literal["answered", "refused", "denied", "too_late", "skipped"]
"""Why a call has a result although its tool was never entered.

A person or a middleware "answered" it. It was invalid, or a rule or a limit "refused" it. A
decision "denied" it. It came "too_late", after a deadline or a halt. Or the machine "skipped" it,
by taking an edge that leads past `dispatch`.
"""


Mark = Literal["", "refused", "blocked"]
"""A rule or a `Guard` "refused" a message's answer, or a `Guard` halted on its "blocked" text."""


@attrs.frozen(slots=False)
class Decision:
    """What was decided about a call that waited."""

    verdict: Literal["allowed", "edited", "denied", "answered"]
    """Whether it may run as it stood or with other arguments, or gets a refusal or a result."""
    by: str = attrs.field(default="", validator=attrs.validators.instance_of(str))
    """Who decided, as the caller named them."""
    at: float = attrs.Factory(time.time)
    """When, as a Unix time."""
    is_automatic: bool = False
    """Whether a function decided, such as an `Approval`'s `decide=`."""
    reason: str = attrs.field(default="", kw_only=True, repr=False)
    """The reason that was given for a denial."""
    role: str = attrs.field(default="", kw_only=True, repr=False)
    """The role in which it was given, such as "finance". The role "user" confirms."""
    question: str = attrs.field(default="", kw_only=True, repr=False)
    """What the user was being asked about the call at that moment, if anything."""
    reply: str = attrs.field(default="", kw_only=True, repr=False)
    """The message with which the user said yes, in a `Conversation`."""
    earlier: tuple[Decision, ...] = attrs.field(default=(), kw_only=True, repr=False)
    """The decisions on the same call that came before this one, oldest first."""
    is_cancelled: bool = attrs.field(default=False, kw_only=True, repr=False)
    """Whether the call was edited afterwards, so that this decision no longer counts."""
    edit: tuple[Any, Any] | None = attrs.field(default=None, kw_only=True, repr=False, eq=False)
    """If the verdict is "edited": the arguments that were shown, and those that were given."""

    __setstate__ = unpickle


# An attrs `__init__` has its own globals, in which `typing.get_type_hints` looks this name up.
Decision.__init__.__globals__["Decision"] = Decision


def decisions_up_to(newest: Decision | None) -> tuple[Decision, ...]:
    """All the decisions on a call, oldest first."""
    return (*newest.earlier, newest) if newest else ()


def roles_in_force(newest: Decision | None) -> frozenset[str]:
    """The roles in which people have allowed a call. The empty text is a person with no role."""
    return frozenset(
        each.role
        for each in decisions_up_to(newest)
        if each.verdict in ("allowed", "edited") and not (each.is_automatic or each.is_cancelled)
    )


def lines_confirmed(newest: Decision | None) -> frozenset[str] | None:
    """The lines of the questions that the user said yes to; or None, if they wrote the call."""
    own = [e for e in decisions_up_to(newest) if e.role == USER_ROLE and not e.is_cancelled]
    if any(each.verdict == "edited" for each in own):
        return None
    return frozenset(line for each in own for line in each.question.splitlines())


def was_edited(newest: Decision | None) -> bool:
    return any(each.verdict == "edited" for each in decisions_up_to(newest))


USER_ROLE = "user"


class Need(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """A decision that a call waits for. One from any of `roles` will do."""

    roles: tuple[str, ...]
    """The empty text stands for anybody but the user."""
    text: str = ""
    """What to ask the user, if a rule has its own words for that."""
    rule: str = ""
    """The name of the rule that needs it."""
    defaults: tuple[tuple[str, str], ...] = ()
    """The arguments that the call leaves to their defaults: each one's name, and its JSON."""

    def is_met_by(self, roles: Iterable[str]) -> bool:
        return any(role in self.roles or ("" in self.roles and role != USER_ROLE) for role in roles)


ANY_APPROVAL = Need(("",))


class AttemptRecord(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """One time that a call's tool was entered. `Run.calls` shows it as a `CallAttempt`."""

    state: Literal["running", "suspended", "ok", "failed", "unknown"]
    name: str | None = None
    """The tool that it went to. It is None if the attempt made the call that the result answers."""
    arguments: Any = None
    """The arguments that it had, if `name` is set."""
    is_repeat: bool = False
    """Whether rules count it and the attempt before it as one call, as they do a safe retry."""
    began: int = 0
    """The tick at which it began; or 0, if no rule or phase concerns the call.

    Ticks number the starts and ends of all the calls under one reply of the top run, so that the
    order of sub-agents' calls that ran side by side is known.
    """
    ended: int = 0
    """The tick at which it ended; or 0, if that was not seen."""


class EarlierEntry(Struct, frozen=True, gc=False):
    """How format 2 kept an attempt whose arguments a later attempt changed."""

    name: str
    arguments: Any
    status: Literal["ok", "failed", "unknown"]
    began: int
    ended: int


class Judged(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """Which rule refused a call, or asked for a person's approval."""

    refused_by: str = ""
    """The rule that refused it, if one did."""
    asked_by: str = ""
    """The rule that made it wait for a person, if one did."""
    began: int = 0
    """Only in format 2: the tick at which its tool was entered."""
    ended: int = 0
    """The tick at which it was refused or given a result; or, in format 2, its tool ended."""
    earlier: tuple[EarlierEntry, ...] = ()
    """Only in format 2: its earlier attempts."""
    errors: tuple[str, ...] = ()
    """Each exception that a function of a rule raised about it, with the rule's name."""
    asked_at: int = 0
    """The tick at which `asked_by` made it wait. Other calls may change facts during the wait."""
    would_refuse: tuple[str, ...] = ()
    """The rules that only watch, and that it broke."""
    totals: tuple[tuple[int, str, str], ...] = ()
    """Each time that a total was read from a store: the tick, its name, and the exact amount."""
    also_asked_by: tuple[str, ...] = ()
    """Any other rules that made it wait, with `asked_by` or before it."""
    facts: tuple[tuple[str, str], ...] = ()
    """The facts and the phase as they were when it was refused, the refusing rule's first."""

    @property
    def askers(self) -> tuple[str, ...]:
        """Every rule that made it wait."""
        return (self.asked_by, *self.also_asked_by) if self.asked_by else ()


class SubRuns:
    """The runs of sub-agents, in the order in which they began.

    It is a class of its own so that each format can choose how to write them: JSON nests each
    run, and a store gives each a record. The items are `Run`s, which this module cannot import.
    """

    __slots__ = ("_runs",)

    def __init__(self, runs: Iterable[Any]) -> None:
        self._runs = tuple(runs)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._runs)

    @property
    def last(self) -> Any:
        return self._runs[-1]

    def plus(self, *runs: Any) -> SubRuns:
        """A copy with these runs added. Each replaces any earlier copy of the same run."""
        return SubRuns({run.id: run for run in (*self._runs, *runs)}.values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SubRuns) and self._runs == other._runs

    def __repr__(self) -> str:
        return repr(list(self._runs))


@attrs.frozen(kw_only=True, slots=False)
class Story:
    """How a message came about, where it is not as the message reads. `Run.calls` reads it for you.

    A user's message without one is the caller's. A result without one is of a call that ran as the
    model wrote it, and that failed if the result is an error.
    """

    author: Literal["caller", "middleware", "model"] = "caller"
    """Who wrote a message whose role is "user". A model writes the task of a sub-agent."""
    status: Status | None = None
    """How the tool of a result ended, whatever a middleware then made of the result."""
    name: str | None = None
    """The tool that the call went to, if the call was changed after the model wrote it."""
    arguments: Any = None
    """The arguments that it then had."""
    decision: Decision | None = None
    """What was decided about the call, if anything."""
    pending_id: str = ""
    """The id that the call had in `Run.pending`, if it was ever there."""
    runs: SubRuns | None = None
    """The runs of the sub-agents that the call started."""
    judged: Judged | None = None
    """Under a policy: the rule that refused the call or asked about it."""
    attempts: tuple[AttemptRecord, ...] = ()
    """Each time that its tool was entered. It is empty if `status` tells all there is to tell."""
    why_not_run: WhyNotRun | None = None
    """Why its tool was never entered. Formats 1 and 2 did not keep this."""
    cut_by: str = ""
    """The middleware that cut a part out of the result. No rule reads such a result."""
    mark: Mark = ""
    """Whether its text was refused or blocked. No later run sends blocked text to a model."""
    is_mid_run: bool = False
    """Whether the caller wrote it while a run was under way, so that it is no run's goal."""

    __setstate__ = unpickle

    @property
    def notice(self) -> str:
        """What the model is told ahead of the result, if a person edited its call."""
        if self.name is None or not was_edited(self.decision):
            return ""
        arguments = json.dumps(self.arguments, ensure_ascii=False, default=str)
        return f"[A person changed the arguments of this call to: {arguments}]\n"


FROM_MIDDLEWARE, FROM_MODEL = Story(author="middleware"), Story(author="model")
MID_RUN = Story(is_mid_run=True)
