"""What observers are told, in the order in which it happens."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs

from .message import Message, ToolCall
from .model import Reply, Request, Usage
from .run import Run
from .story import Decision

if TYPE_CHECKING:
    from ..agent import Agent


@attrs.frozen(slots=False)
class Event:
    """Something that has happened in a run. Each kind of event is a subclass."""

    run: Run
    """The newest run at that moment."""
    agent: Agent = attrs.field(kw_only=True, repr=False, eq=False)
    """The agent whose run it is."""
    depth: int = attrs.field(default=0, kw_only=True)
    """0 in the run that was called, 1 in its sub-agents, and so on."""

    def to_dict(self) -> dict[str, Any]:
        """Turn the event into plain JSON data, as `EventLog` writes it.

        Returns:
            Its own fields, its class's name as "event", its run's id as "run", and the present
            "time". A request is cut down to its size, and a `RunEnded` has the run's outcome.
            Vendor fields and the bytes of images are left out.
        """
        from .event_data import as_data

        return as_data(self)


Observer = Callable[[Event], object]
"""A function of one event. An async one is awaited before the run goes on."""


@attrs.frozen(slots=False)
class UserMessage(Event):
    """A message with the role of the user was added: the goal, a later one, or feedback."""

    message: Message
    """The message, as it stands in the history."""


@attrs.frozen(slots=False)
class ModelCallStarted(Event):
    """One attempt is about to be sent. A retry is another attempt."""

    model: str
    """The model's name."""
    request: Request
    """What is sent, after every middleware and budget has edited it."""


@attrs.frozen(slots=False)
class TextDelta(Event):
    """The next piece of the reply's text. A reply that was not streamed comes as one piece."""

    text: str
    """The new piece."""


@attrs.frozen(slots=False)
class ReasoningDelta(Event):
    """The next piece of the model's reasoning, from an adapter with `show_reasoning=True`."""

    text: str
    """The new piece. No middleware has seen it, and it is no part of the reply's text."""


@attrs.frozen(slots=False)
class TextDiscarded(Event):
    """The pieces of this turn so far are void.

    The attempt failed, its reply was replaced, or a rule or a `Guard` refused it as an answer.
    """


@attrs.frozen(slots=False)
class ModelCallEnded(Event):
    """One attempt at a model call has ended, with a reply or an error."""

    model: str
    """The model's name."""
    reply: Reply | None
    """What the model said, before any middleware has edited it; or None if it failed."""
    error: Exception | None
    """The `ModelError` or `Halt` that ended the attempt, if one did."""
    usage: Usage
    """What the run was charged for the attempt."""
    seconds: float
    """How long the attempt took."""


@attrs.frozen(slots=False)
class CallDecided(Event):
    """A call was allowed, edited, denied or answered. This comes as the run goes on with it."""

    call: ToolCall
    """The call, with any edit."""
    decision: Decision
    """The verdict, who gave it, and when."""


@attrs.frozen(slots=False)
class ToolCallStarted(Event):
    """A call is about to go through `wrap_tool` to its tool."""

    call: ToolCall
    """The call, before any `wrap_tool` has edited it."""


@attrs.frozen(slots=False)
class CallAdmitted(Event):
    """A call has passed the policy and the phases, and its tool is about to be entered.

    A run that has neither sends this event only after a `Step.note`, so that the note is saved.
    """

    call: ToolCall
    """The call, with the arguments that its tool gets."""


@attrs.frozen(slots=False)
class Refused(Event):
    """A policy or the phases have refused a call or an answer. The run goes on."""

    call: ToolCall
    """The call. An answer is given as a call to "done", with the argument `answer`."""
    rule: str
    """The rule that it broke: its name, or else the rule as it is written."""
    reason: str
    """What the model is told."""
    error: Exception | None = None
    """The exception, if a function of the rule raised one. That is a bug in the function."""


@attrs.frozen(slots=False)
class WouldRefuse(Event):
    """A call or an answer breaks a rule that has `enforce=False`, and goes ahead all the same."""

    call: ToolCall
    """The call. An answer is given as a call to "done", with the argument `answer`."""
    rule: str
    """The rule that it broke: its name, or else the rule as it is written."""
    reason: str
    """What the model would have been told."""
    error: Exception | None = None
    """The exception, if a function of the rule raised one. That is a bug in the function."""


@attrs.frozen(slots=False)
class ToolProgress(Event):
    """A tool that is still running has called `context.progress`."""

    call: ToolCall
    """Its call."""
    text: str
    """What it has said. The model is not told."""


@attrs.frozen(slots=False)
class ToolCallEnded(Event):
    """A call has its result. Every call gets this event once, even one that never started."""

    call: ToolCall
    """The call."""
    result: Message
    """What the model is told."""
    error: BaseException | None = None
    """The exception behind an error result, with its traceback."""
    seconds: float = 0.0
    """How long the call took."""


@attrs.frozen(slots=False)
class Transitioned(Event):
    """A transition was committed, and `run` is its result."""

    source: str
    """The state that the run left."""
    dest: str
    """The state that it is in now."""
    seconds: float
    """How long the transition took."""


@attrs.frozen(slots=False)
class RunEnded(Event):
    """The run is done, halted or paused."""
