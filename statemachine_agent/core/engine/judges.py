"""The owner of a run's judges, and of the calls that are on their way past them."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from typing import Any

from msgspec import structs

from ..concurrency.forks import PerProcess
from ..judging import Judge, Straggler, Touch
from ..ordering import clashes
from ..values.batch import Slot
from ..values.message import Message, ToolCall
from ..values.progress import Progress, open_batch
from ..values.run import Run
from ..values.story import EarlierEntry, Judged, Status
from .tool_calls import ToolCalls


class Passage:
    """One call, from when it goes into `wrap_tool` until it comes out with its result."""

    def __init__(self, slot: Slot, judges: Judges) -> None:
        self.slot, self.judges, self.judged = slot, judges, slot.judged or Judged()
        self.first_given: ToolCall | None = None
        """The call as `wrap_tool` first handed it to the judges."""
        self.entered: ToolCall | None = None
        """The call that has been admitted, until it has ended."""
        self.in_doubt = slot.started and not slot.runs
        """Whether an attempt at it was cut short."""
        self.runs_agent = False
        self.turn = asyncio.Lock()
        """Held during an attempt, since a middleware may make several at once."""
        self.work: set[Any] = set()
        """The tasks and the jobs on threads that its tool has under way."""
        self.holds: ToolCall | None = None
        """The call that others who clash with it wait for."""
        self.released: asyncio.Event | None = None

    @property
    def is_at_work(self) -> bool:
        return bool(self.work) or self.turn.locked()


_stragglers = PerProcess[dict[Passage, Straggler]](dict)


def stragglers() -> list[Straggler]:
    """The calls of this process that were given up, and are still running."""
    known = _stragglers.get()
    for passage in [each for each in list(known) if not each.is_at_work]:
        known.pop(passage, None)
    return list(known.values())


class Judges:
    """The judges of one run: those of its own middleware, and those of the runs above it."""

    def __init__(
        self, own: list[Judge], above: Judges | None, run: Run, calls: ToolCalls, can_pause: bool
    ) -> None:
        self.own, self.can_pause, self._calls = own, can_pause, calls
        self.all: list[tuple[Judge, bool]] = [(judge, True) for judge in own]
        """Each judge, and whether it is this run's own."""
        self.all += [(judge, False) for judge, _ in above.all] if above else []
        self.refused_answer = ""
        """The rule that has refused the answer in this transition, if one has."""
        self._top: Judges = above._top if above else self
        self._run_ids: tuple[str, ...] = (run.id, *(above._run_ids if above else ()))
        self._passages: set[Passage] = set()
        self._holding: dict[Passage, None] = {}
        self.begin(run)

    def begin(self, run: Run) -> None:
        """Get ready for the transition that starts from `run`."""
        self.refused_answer = ""
        self._ticks = 0
        if self._top is self and any(slot.judged for slot in run.batch):
            self._ticks = max((each.tick for each in open_batch(run)), default=0)
        for judge in self.own:
            judge.begin(run)

    def changes(self) -> dict[str, str] | None:
        return {k: v for judge in self.own for k, v in judge.changes().items()} or None

    def touches(self, call: ToolCall) -> list[Touch]:
        return [
            Touch((id(judge), thing), key, way)
            for judge, is_own in self.all
            for thing, key, way in judge.touches(call, is_own)
        ]

    def open(self, slot: Slot) -> Passage:
        self._passages.add(passage := Passage(slot, self))
        return passage

    def clashing(self, call: ToolCall) -> Iterator[Passage]:
        """The calls under way, anywhere in the tree, that this one must wait for."""
        touches = self.touches(call) if self._top._holding else []
        for other in self._top._holding if touches else ():
            if other.holds and clashes(touches, other.judges.touches(other.holds)):
                yield other

    def hold(self, passage: Passage, call: ToolCall) -> None:
        passage.holds, self._top._holding[passage] = call, None

    def release(self, passage: Passage) -> None:
        """Let the calls that wait for this one go on."""
        self._top._holding.pop(passage, None)
        if passage.released:
            passage.released.set()
        passage.holds = passage.released = None

    def start(self, passage: Passage, call: ToolCall) -> None:
        """Record that the call is admitted, and that its tool is about to be entered."""
        passage.entered = call
        self._calls.enter(call)
        if not passage.slot.sub_run_under_way:
            self.record(passage, began=self.tick(), ended=0)
            self.tell(call, "started")

    def end(self, passage: Passage, result: Message | None, status: Status) -> None:
        """Record how the call that was admitted has ended, if one was."""
        if call := passage.entered:
            passage.entered = None
            self.record(passage, ended=self.tick())
            self.tell(call, status, result)
            if (
                passage.is_at_work
                and not passage.runs_agent
                and (passage.in_doubt or status == "unknown")
            ):
                _stragglers.get()[passage] = Straggler(call, self._run_ids)
        self.release(passage)

    def put_aside(self, passage: Passage, call: ToolCall, status: Status) -> None:
        """Keep an entry on record that the same call's next entry would replace."""
        judged = passage.judged
        entry = EarlierEntry(call.name, call.arguments, status, judged.began, judged.ended)
        self.record(passage, earlier=(*judged.earlier, entry))
        passage.in_doubt = False

    def leave(self, passage: Passage, result: Message | None) -> None:
        """The call has come out of `wrap_tool`. Without a result, its outcome is unknown."""
        if passage in self._passages:
            self._passages.discard(passage)
            status = self._calls.status_of(passage.slot.call.id) if result else "unknown"
            self.end(passage, result, status)

    def record(self, passage: Passage, **changes: Any) -> None:
        passage.judged = structs.replace(passage.judged, **changes)
        self._calls.amend(passage.slot.call.id, judged=passage.judged)

    def tell(self, call: ToolCall, status: Any, result: Message | None = None) -> None:
        for judge, is_own in self.all:
            judge.follow(Progress(call, status, result, is_own))

    def tick(self) -> int:
        self._top._ticks += 1
        return self._top._ticks

    def close(self) -> None:
        """The run has come back to its caller, maybe without calls that would not stop."""
        for passage in list(self._passages):
            self.leave(passage, None)
        for judge in self.own:
            judge.close()
