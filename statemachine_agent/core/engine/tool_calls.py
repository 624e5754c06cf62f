"""The owner of what is known about the tool calls of the transition that is under way."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec import structs

from ..functions.registry import ToolRegistry, unknown_tool
from ..values.batch import Closed, Slot, next_pending_id, summarize_batch
from ..values.errors import ToolError
from ..values.message import Message, ToolCall
from ..values.model import Request
from ..values.places import Batch, place_of, with_slots
from ..values.run import Run
from ..values.story import Status

_MANY, _BATCHES_KEPT = 8, 16


class ToolCalls:
    """Follows each call, by its id: it is announced, its tool is entered, and it gets a result."""

    def __init__(self) -> None:
        self._announced: dict[str, Slot] = {}
        self._slots: dict[str, Slot] = {}
        self._outputs: dict[str, tuple[str, Status]] = {}
        self._changed: list[str] = []
        """The id of each call whose slot has changed, each time that it did."""
        self._merged: dict[int, tuple[Batch, Batch, int]] = {}
        """Lately seen batches by their ids, each with what so many of those changes made of it."""
        self.any_begun = False
        """Whether any call has been entered or has ended in this transition."""

    def announce(self, slot: Slot) -> None:
        """Note that a call is on its way through `wrap_tool`, and may be entered at any moment."""
        self._announced[slot.call.id] = slot

    def withdraw(self, call: ToolCall) -> Slot:
        """Note that a call has come back out of `wrap_tool`, with or without a result."""
        return self._announced.pop(call.id)

    def enter(self, call: ToolCall) -> None:
        """Note that the tool is being entered. `call` has the arguments that it really gets."""
        before = self._announced.get(call.id) or Slot(call)
        self._set(call.id, _started(before, before.call if before.runs else call))
        self._outputs.pop(call.id, None)

    def amend(self, call_id: str, **changes: Any) -> None:
        """Change the slot of a call that is on its way through `wrap_tool`."""
        if call_id in self._announced:
            self._announced[call_id] = structs.replace(self._announced[call_id], **changes)
        if call_id in self._slots:
            self._set(call_id, structs.replace(self._slots[call_id], **changes))

    def hold(self, call: ToolCall) -> None:
        """Make an announced call wait for a decision, with the arguments that it now has."""
        before = self._announced[call.id]
        pending_id = next_pending_id(before)
        self._set(call.id, Slot(call, pending=True, pending_id=pending_id, judged=before.judged))

    def status_of(self, call_id: str) -> Status:
        """How the tool of a call that was entered has ended."""
        return self._outputs[call_id][1] if call_id in self._outputs else "unknown"

    def note_output(self, call: ToolCall, text: str, status: Status) -> None:
        """Keep what the tool itself said, to tell later whether a middleware has edited it."""
        self._outputs[call.id] = text, status

    def end(self, before: Slot, result: Message) -> None:
        slot = self._slots.get(call_id := before.call.id, before)
        _, status = self._outputs.get(call_id) or ("", "unknown" if slot.started else "not_run")
        self._set(call_id, structs.replace(slot, result=result, allowed=None, status=status))

    def seconds_before_pause(self, call: ToolCall) -> float:
        """How long the call's sub-agent has worked already, if it is one that goes on."""
        slot = self._announced.get(call.id)
        return float(slot.runs.last.elapsed) if slot and slot.runs else 0

    def was_entered(self, call: ToolCall) -> bool:
        return call.id in self._slots

    def has_ended(self, slot: Slot) -> bool:
        """Whether the machine has given the call its result, now or before a pause."""
        return self._slots.get(slot.call.id, slot).status is not None

    def with_results(self, run: Run) -> Run:
        """`run` with the calls that have started or ended. A result that it has already stays."""
        if len(run.batch) > _MANY:
            batch = self._caught_up(run.batch)
            return run if batch is run.batch else run.replace(batch=batch)
        slots = self._slots
        for slot in run.batch:
            if slot.result is None and slots.get(slot.call.id, slot) is not slot:
                merged = [e if e.result else slots.get(e.call.id, e) for e in run.batch]
                return run.replace(batch=tuple(merged))
        return run

    def _caught_up(self, given: Batch) -> Batch:
        """`with_results` for a large batch, which looks only at what has changed since."""
        _, batch, seen = self._merged.pop(id(given), (given, given, 0))
        places = {place_of(batch, call_id): call_id for call_id in self._changed[seen:]}
        news = {
            place: self._slots[call_id]
            for place, call_id in places.items()
            if place is not None and given[place].result is None
            if batch[place] is not self._slots[call_id]
        }
        batch = with_slots(batch, news) if news else batch
        for each in (batch, given):
            self._merged[id(each)] = each, batch, len(self._changed)
        while len(self._merged) > _BATCHES_KEPT:
            del self._merged[next(iter(self._merged))]
        return batch

    def with_announced_as_started(self, run: Run) -> Run:
        """`run` as a store should keep it: after a crash, an announced call may have run."""
        started = {
            place: _started(slot, slot.call)
            for call_id, slot in self._announced.items()
            if (place := place_of(run.batch, call_id)) is not None and run.batch[place].is_open
        }
        return run.replace(batch=with_slots(run.batch, started)) if started else run

    def _set(self, call_id: str, slot: Slot) -> None:
        self._slots[call_id], self.any_begun = slot, True
        self._changed.append(call_id)

    def summarize(self, batch: Iterable[Slot], asked: Iterable[ToolCall]) -> Closed:
        return summarize_batch(batch, asked, self._outputs)

    def end_transition(self) -> None:
        if self.any_begun:
            self._slots, self._outputs, self.any_begun = {}, {}, False
            self._changed, self._merged = [], {}


def _started(slot: Slot, call: ToolCall) -> Slot:
    return structs.replace(slot, call=call, started=True)


def valid_arguments(call: ToolCall, tools: ToolRegistry, request: Request | None) -> dict[str, Any]:
    """The arguments as the tool takes them, or a `ToolError` that says why the call cannot run.

    `request` is the one that the call answers. Only a tool that it offered may run.
    """
    if request is not None and request.tools is not tools.schemas:
        offered = [schema.name for schema in request.tools]
        if call.name not in offered:
            raise unknown_tool(call.name, offered)
    arguments = tools.validate(call.name, call.arguments)
    if request is not None and request.tool_choice == "none" and not tools[call.name].control:
        raise ToolError("Not run: no tools may be called in this turn.")
    return arguments
