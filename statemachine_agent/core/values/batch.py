"""A batch: the slots of one reply's calls. It ends with exactly one result for each call."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from .call import Slot as Slot  # Pickles of earlier releases look for it here.
from .call import abandoned, to_message
from .message import Message


class Batch(tuple[Slot, ...]):
    """A `Run.batch` that finds a call by its id at once, since a reply may have thousands."""

    @staticmethod
    def of(slots: tuple[Slot, ...]) -> Batch:
        return slots if isinstance(slots, Batch) else Batch(slots)

    @cached_property
    def index_by_id(self) -> dict[str, int]:
        """The index of each call, under the model's id and under its pending id."""
        pending = {slot.pending_id: index for index, slot in enumerate(self) if slot.pending_id}
        return pending | {slot.call.id: index for index, slot in enumerate(self)}

    def with_slot(self, index: int, slot: Slot) -> Batch:
        slots = list(self)
        slots[index] = slot
        changed = Batch(slots)
        if slot.pending_id == self[index].pending_id:
            changed.index_by_id = self.index_by_id
        return changed


def close_history(history: Iterable[Message]) -> list[Message]:
    """An earlier transcript in which each call is followed by its result, in call order."""
    entries: list[tuple[Message, list[Message | None]]] = []
    for index, message in enumerate(history):
        if not isinstance(message, Message):
            raise TypeError(f"history[{index}] is a {type(message).__name__}, not a Message")
        if message.role != "tool":
            entries.append((message, [None] * len(message.tool_calls)))
            continue
        reply, results = entries[-1] if entries else (message, [])
        for number, result in enumerate(results):
            if result is None and reply.tool_calls[number].id == message.tool_call_id:
                results[number] = message
                break
        else:
            raise ValueError(
                f"history[{index}] is a result for {message.tool_call_id!r}, but no such call "
                "is waiting before it; keep a call and its result together"
            )
    cause, closed = "an earlier run ended without this call's result", []
    for message, results in entries:
        closed.append(message)
        for call, result in zip(message.tool_calls, results, strict=True):
            closed.append(result or to_message(abandoned(Slot(call, started=True), cause), call))
    return closed
