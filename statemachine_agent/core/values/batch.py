"""A slot for each call: how every tool call comes to have exactly one result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from .arguments import decode_arguments
from .message import Message, ToolCall
from .model import Reply
from .story import Decision, Judged, Status, Story, SubRuns

UNKNOWN = "Outcome unknown: {}. The call may have run; check before you repeat it."
# A replay recognises the next three in saved runs by their wording, so that must not change.
DENIED = "Not run: permission was denied."
NO_TIME = "Not run: no time was left for it."
HALTED = "the run halted"
_UNUSABLE = {
    "length": "Not run: your reply was cut off at the output limit. Send a shorter one.",
    "refusal": "Not run: the reply was a refusal.",
}


class Slot(Struct, frozen=True, repr_omit_defaults=True):
    """One call of the newest reply, and how far it has got. `Run.batch` has one for each call."""

    call: ToolCall
    """The call, with any edit that was made to its arguments."""
    started: bool = False
    """Whether its tool was really entered."""
    result: Message | None = None
    """Its result, once it has one."""
    pending: bool = False
    """Whether it waits for a person's decision."""
    allowed: ToolCall | None = None
    """The call as a person allowed it, if one did, until it has its result."""
    decision: Decision | None = None
    """What was decided about it, if anything."""
    pending_id: str = ""
    """The id that it has, or had, in `Run.pending`."""
    status: Status | None = None
    """How its tool ended, once the machine has given the call its result."""
    runs: SubRuns | None = None
    """The runs of the sub-agents that it has started."""
    is_reported: bool = False
    """Whether observers have been told of `decision`."""
    shown: ToolCall | None = None
    """The call as it was first pending, if `Run.edit_call` has changed it during the pause."""
    judged: Judged | None = None
    """Under a policy: the rule that refused the call or asked about it, and when it ran."""

    @property
    def outcome(self) -> Status:
        """How its tool has ended so far: "ok", "failed", "unknown" or "not_run"."""
        if self.status or not self.started:
            return self.status or "not_run"
        if self.result is None:
            return "unknown"
        return "failed" if self.result.is_error else "ok"

    @property
    def sub_run_under_way(self) -> Any:
        """The `Run` of the call's sub-agent, until the call has its result; or None."""
        return self.runs.last if self.runs and self.result is None else None

    @property
    def is_open(self) -> bool:
        """Whether it has yet to run, and nothing holds it back."""
        return self.result is None and not self.started and not self.pending


def next_pending_id(slot: Slot) -> str:
    """A call that waits for a second time gets a new id, or an old decision could reach it."""
    return slot.pending_id + "+" * bool(slot.pending_id and not slot.pending)


def open_batch(reply: Reply, position: int) -> tuple[Slot, ...]:
    """A slot for each call of the reply that will stand at `position` in the history."""
    refusal = _UNUSABLE.get(reply.stop)
    slots = []
    for call in _with_unique_ids(reply.tool_calls, position):
        if refusal:
            slots.append(Slot(call, result=call.result(refusal, is_error=True)))
        elif isinstance(call.arguments, dict):
            slots.append(Slot(call))
        else:
            arguments = decode_arguments(call.arguments)
            slots.append(Slot(ToolCall(call.id, call.name, arguments, vendor=call.vendor)))
    return tuple(slots)


def close_batch(batch: Iterable[Slot], asked: Iterable[ToolCall], cause: str) -> list[Message]:
    """The results in call order, with their stories. A call that has none gets an error.

    `asked` has the calls as the model wrote them, and `cause` says why one has no result.
    """
    results = []
    for slot, call in zip(batch, asked, strict=False):
        result = slot.result or slot.call.result(
            UNKNOWN.format(cause) if slot.started else f"Not run: {cause}.", is_error=True
        )
        story = _story(slot, call, result)
        results.append(result if story is result.story else result.replace(story=story))
    return results


def _story(slot: Slot, asked: ToolCall, result: Message) -> Story | None:
    """None for the usual call, which ran as it was written and ended as its result reads."""
    status, is_changed = slot.outcome, slot.call is not asked and slot.call != asked
    reads_true = status == ("failed" if result.is_error else "ok")
    is_usual = not (is_changed or slot.decision or slot.pending_id or slot.runs or slot.judged)
    if reads_true and is_usual:
        return None
    return Story(
        status=status,
        name=slot.call.name if is_changed else None,
        arguments=slot.call.arguments if is_changed else None,
        decision=slot.decision,
        pending_id=slot.pending_id,
        runs=slot.runs,
        judged=slot.judged,
    )


Closed = tuple[tuple[str, ...], tuple[str, ...], tuple[ToolCall, ...]]
"""What a `Hop` keeps of a batch that closed: its `unrun`, `edited` and `rewritten`."""
NOTHING_CLOSED: Closed = (), (), ()


def summarize_batch(
    batch: Iterable[Slot], asked: Iterable[ToolCall], outputs: Mapping[str, tuple[str, Status]]
) -> Closed:
    """Compare a batch with the calls as the model `asked` for them, and with the tools' outputs."""
    unrun, edited, rewritten = [], [], []
    for slot, call in zip(batch, asked, strict=False):
        if not slot.started:
            unrun.append(call.id)
        elif not slot.result or (slot.result.content, slot.status) != outputs.get(call.id):
            edited.append(call.id)
        if slot.call is not call and slot.call != call:
            rewritten.append(slot.call)
    return tuple(unrun), tuple(edited), tuple(rewritten)


def close_history(history: Iterable[Message]) -> list[Message]:
    """An earlier transcript in which each call is followed by its result, in call order."""
    entries: list[tuple[Message, list[Slot]]] = []
    for index, message in enumerate(history):
        if not isinstance(message, Message):
            raise TypeError(f"history[{index}] is a {type(message).__name__}, not a Message")
        if message.role != "tool":
            entries.append((message, [Slot(call, started=True) for call in message.tool_calls]))
            continue
        slots = entries[-1][1] if entries else []
        for place, slot in enumerate(slots):
            if slot.result is None and slot.call.id == message.tool_call_id:
                slots[place] = Slot(slot.call, True, message)
                break
        else:
            raise ValueError(
                f"history[{index}] is a result for {message.tool_call_id!r}, but no such call "
                "is waiting before it; keep a call and its result together"
            )
    cause, closed = "an earlier run ended without this call's result", []
    for message, slots in entries:
        closed.append(message)
        closed += [slot.result or close_batch([slot], [slot.call], cause)[0] for slot in slots]
    return closed


def _with_unique_ids(calls: Sequence[ToolCall], position: int) -> Iterable[ToolCall]:
    """The calls, with an id made up wherever a model left one out or used one twice."""
    if len(calls) == 1 and calls[0].id:
        return calls
    taken: set[str] = set()
    renamed = []
    for index, call in enumerate(calls):
        unique = call.id or f"call_{position}_{index}"
        while unique in taken:
            unique += f"_{index}"
        taken.add(unique)
        renamed.append(call if unique == call.id else call.replace(id=unique))
    return renamed
