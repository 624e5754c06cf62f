"""The record of a run's transitions.

These records are made several times a turn, so they are msgspec structs, which are ten times
quicker to build than frozen attrs classes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from .message import ToolCall
from .model import Reply, Stop, Usage
from .story import SubRuns


class Attempt(Struct, frozen=True, omit_defaults=True, gc=False):
    """One request to one model. Each retry and each fallback is another."""

    model: str
    """The model's name."""
    usage: Usage
    """What the run was charged for it, with the service tier if one was reported."""
    seconds: float
    """How long it took."""
    error: str | None = None
    """Why it gave no reply, if it gave none."""


class Gauge(Struct, frozen=True):
    """The size of the last call to one model, from which the next call's size is forecast."""

    messages: int = 0
    """How many messages the request held; or 0, if they were not the start of the history."""
    preamble: int = 0
    """The estimated tokens of its system prompt and tools."""
    estimate: int = 0
    """The estimated tokens of the whole request."""
    input_tokens: int = 0
    """Its real size."""
    output_tokens: int = 0
    """The real size of its reply."""


class Checkpoint(Struct, frozen=True, omit_defaults=True, gc=False):
    """The rest of a run's state between two turns, which `Run.fork` needs to go back there."""

    usage: Usage
    gauges: Mapping[str, Gauge]
    notes: Mapping[str, Any]
    feedback: tuple[str, ...] = ()
    empty_replies: int = 0
    kept: tuple[str, ...] = ()
    """Only in a saved run: the names of the notes that are the same as at the last checkpoint."""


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
    attempts: tuple[Attempt, ...] = ()
    """Each request that was sent for it, in the order in which they ended."""
    asked: int = 0
    """For `step.ask`, a checksum of the request's text, by which a replay tells calls apart."""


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
    reason: str | None = None
    """Why the run halted, if `dest` is "halted". It is None in a run that was saved in format 1."""
    detail: str | None = None
    """The same as a sentence."""
    waits: bool = False
    """Whether it paused because a call waits, for a sub-agent or for a policy's question."""
    runs: SubRuns | None = None
    """The runs of the sub-agents that a custom state or a middleware ran in it."""
    checkpoint: Checkpoint | None = None
    """If it leads into the next turn, what `Run.fork` needs to go on from here.

    On a hop to "done", it has the state before the hop, and is None if the hop changed nothing.
    """
    first_notes: Mapping[str, Any] | None = None
    """On a run's first hop, any notes that the run began with."""
    changes: Mapping[str, str] | None = None
    """The facts and the phase that changed in it, such as {"verified": "true", "phase": "edit"}."""
    refused_by: str | None = None
    """The rule of a policy that refused the run's answer in it, if one did."""
    rule_errors: tuple[str, ...] = ()
    """Each exception that a function of a rule raised about the answer, with the rule's name."""
    would_refuse: tuple[str, ...] = ()
    """The rules that only watch, and that the run's answer broke."""
    time: float | None = None
    """The Unix time at which it began. It is None in a run that was saved before format 3."""
    facts: tuple[tuple[str, str], ...] = ()
    """The facts and the phase as they were when `refused_by` refused the answer."""
    agent_names: tuple[str, ...] = ()
    """For each of `runs`, the name that its state declares the agent under; or the empty text."""
