"""What a message keeps beside its text: how it came about. No model is sent any of this."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import attrs
from msgspec import Struct

Status = Literal["ok", "failed", "unknown", "not_run"]
"""How a call's tool ended. "unknown": it was entered, and was cut short."""


@attrs.frozen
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


class EarlierEntry(Struct, frozen=True, gc=False):
    """A time that a middleware ran a call with other arguments than those that it ended with."""

    name: str
    arguments: Any
    status: Status
    began: int
    ended: int


class Judged(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """What happened to a call under a judge, such as a policy."""

    refused_by: str = ""
    """The rule that refused it, if one did."""
    asked_by: str = ""
    """The rule that made it wait for a person, if one did."""
    began: int = 0
    """The tick at which its tool was entered, or 0.

    Ticks number the starts and ends of all the calls under one reply of the top run, so that the
    order of sub-agents' calls that ran side by side is known.
    """
    ended: int = 0
    """The tick at which it ended; or 0, if that was never seen."""
    earlier: tuple[EarlierEntry, ...] = ()


class SubRuns:
    """The runs of sub-agents, in the order in which they began.

    It is a class of its own so that each format can choose how to write them: JSON nests each
    run, and a store gives each a record. The items are `Run`s, which are defined above this layer.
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
        """These runs too, each in place of any earlier copy of itself."""
        return SubRuns({run.id: run for run in (*self._runs, *runs)}.values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SubRuns) and self._runs == other._runs

    def __repr__(self) -> str:
        return repr(list(self._runs))


@attrs.frozen(kw_only=True)
class Story:
    """How a message came about, where it is not as the message reads. `Run.calls` reads it for you.

    A user's message without one is the caller's. A result without one is of a call that ran as the
    model wrote it, and that failed if the result is an error.
    """

    author: Literal["caller", "middleware", "model"] = "caller"
    """Who wrote a user's message. A model writes the task of a sub-agent."""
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
    """Under a policy: the rule that refused the call or asked about it, and when it ran."""

    @property
    def notice(self) -> str:
        """What the model is told ahead of the result, if a person edited its call."""
        if self.decision is None or self.decision.verdict != "edited" or self.name is None:
            return ""
        arguments = json.dumps(self.arguments, ensure_ascii=False, default=str)
        return f"[A person changed the arguments of this call to: {arguments}]\n"


FROM_MIDDLEWARE, FROM_MODEL = Story(author="middleware"), Story(author="model")
