"""Finds and replaces one slot of a batch, at a cost that hardly grows with the batch.

A reply may have thousands of calls, and each is looked up several times.
"""

from __future__ import annotations

from collections.abc import Mapping
from operator import is_not

from .batch import Slot

Batch = tuple[Slot, ...]

_FEW = 8
_hints: dict[str, int] = {}
"""Where each id stood in the last large batch that was searched. A hint is checked before use."""


def place_of(batch: Batch, call_id: str) -> int | None:
    """The place of the call with this id, which is the model's or its pending one; or None."""
    global _hints
    if len(batch) > _FEW:
        place = _hints.get(call_id, len(batch))
        if place < len(batch) and call_id in (batch[place].call.id, batch[place].pending_id):
            return place
        _hints = {
            i: n for n, slot in enumerate(batch) for i in (slot.call.id, slot.pending_id) if i
        }
    for place, slot in enumerate(batch):
        if call_id in (slot.call.id, slot.pending_id or None):
            return place
    return None


def with_slots(batch: Batch, slots: Mapping[int, Slot]) -> Batch:
    """The batch with these slots in these places."""
    changed = list(batch)
    for place, slot in slots.items():
        changed[place] = slot
    return tuple(changed)


def changed_places(batch: Batch, before: Batch) -> list[int]:
    """The places whose slots are not the very objects that `before` has there."""
    if batch is before:
        return []
    # Each save looks at every slot, and `index` does that twice as fast as a loop that counts.
    is_changed = list(map(is_not, batch, before))
    places, place = [], -1
    try:
        while True:
            places.append(place := is_changed.index(True, place + 1))
    except ValueError:
        return [*places, *range(len(before), len(batch))]
