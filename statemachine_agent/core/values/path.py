"""The record of a run's transitions.

These records are made several times a turn, so they are msgspec structs, which are ten times
quicker to build than frozen attrs classes.
"""

from __future__ import annotations

from msgspec import Struct

from .message import ToolCall
from .model import Reply, Stop, Usage


class Exchange(Struct, frozen=True, omit_defaults=True, gc=False):
    """The record of one model call as it came out of `wrap_model`, which `replay` plays back.

    Retries and fallbacks are part of the one exchange. If `stop` is `None`, the call gave no reply.
    `error` then says why, or is `None` too if the run was halted before any model answered.
    """

    is_turn: bool
    """Whether it was the call of a turn, rather than one made with `step.ask`."""
    seconds: float
    """How long it took, with all retries and waits."""
    model: str
    """The name of the last model that was tried, or `""` if that was the agent's own."""
    input_tokens: int
    """The size of the request as the budgets counted or estimated it, before it was sent."""
    stop: Stop | None = None
    """Why the reply ended, or `None` if there was no reply."""
    usage: Usage | None = None
    """The reply's usage, or `None` if there was no reply."""
    sent: tuple[int, int] | None = None
    """A checksum of the request's system prompt and tool names, and its number of messages.

    It is `None` unless the reply came from a model.
    """
    edited: bool = False
    """Whether a middleware changed the reply's text or calls."""
    reply: Reply | None = None
    """The reply, where the history does not hold it.

    For `step.ask` it is the whole reply. For a turn it is `None`, unless the reply has a `refusal`
    or `feedback`; then it is kept without its text, calls and vendor data.
    """
    error: str | None = None
    """The message of the `ModelError`, or of the halt in `halt`."""
    halt: str = ""
    """The reason, if the run was halted inside `wrap_model` after a model had answered."""


class Hop(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """One entry of `run.path`: a completed transition, with the run's totals just after it."""

    source: str
    """The state that the run left, which is also the name of the transition."""
    dest: str
    """The state that the run entered."""
    elapsed: float
    """The run's time so far, in seconds."""
    turns: int
    """The run's turns so far."""
    tokens: int
    """The run's input and output tokens so far."""
    cost: float
    """The run's cost so far, in dollars. It is counted only under a bound on dollars."""
    messages: int
    """The number of messages in the history."""
    exchanges: tuple[Exchange, ...] = ()
    """The model calls that were made in this transition."""
    unrun: tuple[str, ...] = ()
    """The ids of the tool calls that this transition answered without running their tools."""
    edited: tuple[str, ...] = ()
    """The ids of the tool calls that ran, but whose result is not what their tool returned."""
    rewritten: tuple[ToolCall, ...] = ()
    """The tool calls that were changed after the model wrote them, in their final form."""
