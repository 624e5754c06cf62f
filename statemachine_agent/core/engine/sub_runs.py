"""The owner of the sub-agents' runs that the transition under way has started or resumed."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import structs

from ..values.batch import Slot
from ..values.run import Run
from ..values.story import SubRuns


class SubRunsUnderWay:
    """Each run is kept as a function that gives it as it stands now."""

    def __init__(self) -> None:
        self.by_call: dict[str | None, dict[str, Callable[[], Run]]] = {}
        """By the id of the call that started them, or under None if a state did; then by run id."""

    def add(self, call_id: str | None, run_id: str, snapshot: Callable[[], Run]) -> None:
        self.by_call.setdefault(call_id, {})[run_id] = snapshot

    def in_batch(self, run: Run) -> Run:
        """`run`, with each sub-agent's run in the slot of its call."""
        return run.replace(batch=tuple(map(self._in_slot, run.batch))) if self.by_call else run

    def of_state(self) -> SubRuns | None:
        """Those that belong to no call, and are kept on the hop."""
        started = self.by_call.get(None)
        return SubRuns(snapshot() for snapshot in started.values()) if started else None

    def _in_slot(self, slot: Slot) -> Slot:
        if (started := self.by_call.get(slot.call.id)) is None:
            return slot
        runs = (slot.runs or SubRuns(())).plus(*(snapshot() for snapshot in started.values()))
        return structs.replace(slot, runs=runs)
