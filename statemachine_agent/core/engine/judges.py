"""Asks a run's judges whether a call may run, and keeps calls that clash from running together."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from msgspec import structs

from ..concurrency.forks import PerProcess
from ..concurrency.tasks import tracked_work
from ..concurrency.threads import before_exit
from ..judging import STILL_RUNNING, Case, Judge, Refusal, Remarks, Straggler, Touch, Touched
from ..limits.deadline import Watchdog
from ..middleware import Step
from ..values.call import (
    NOT_JUDGED,
    Slot,
    attempts_of,
    is_same_call,
    roles_allowing,
    with_end_tick,
    with_remarks,
)
from ..values.errors import Halt, OutcomeUnknown
from ..values.history import CallEvent, events_of, open_timeline, timeline, walk
from ..values.message import Message, ToolCall
from ..values.run import Run
from ..values.story import Judged, Status, lines_confirmed
from .progress import ActiveCall

_stragglers = PerProcess[dict[Straggler, None]](dict)


def stragglers() -> list[Straggler]:
    """The attempts of this process that were given up, and are still running."""
    known = _stragglers.get()
    for each in [each for each in list(known) if not each.work]:
        known.pop(each, None)
    return list(known)


class Judges:
    """The judges of one run: those of its own middleware, and those of the runs above it."""

    def __init__(
        self,
        own: list[Judge],
        above: Judges | None,
        run: Run,
        calls_above: tuple[ActiveCall, ...],
        is_top_run: bool,
    ) -> None:
        self.own, self.calls_above, self._is_top_run = own, calls_above, is_top_run
        self.all: list[tuple[Judge, bool]] = [(judge, True) for judge in own]
        """Each judge, and whether it is this run's own."""
        self.all += [(judge, False) for judge, _ in above.all] if above else []
        self.run_ids: tuple[str, ...] = (run.id, *(above.run_ids if above else ()))
        self.tickets: dict[ActiveCall, Ticket] = above.tickets if above else {}
        """Those of all the calls that are under way. The whole tree of runs shares them."""
        self.settling: set[asyncio.Future[Any]] = above.settling if above else set()
        """The writes that are telling stores how calls have ended. The whole tree shares these."""
        self._top: Judges = above._top if above else self
        self._ticks: int | None = None
        self.begin(run)

    def begin(self, run: Run) -> None:
        """Get ready for the transition that starts from `run`."""
        self._run = run
        self.refused_answer = ""
        """The rule that has refused the answer in this transition, if one has."""
        self.remarks_on_answer: Remarks | None = None
        if self._is_top_run:
            self._ticks = None
        for judge in self.own:
            judge.begin(run)

    def govern(self, tool_name: str) -> bool:
        """Whether any rule, fact or phase concerns this tool."""
        return any(judge.governs(tool_name, is_own) for judge, is_own in self.all)

    def touches(self, call: ToolCall) -> list[Touch]:
        return [
            Touch((id(judge), thing), key, way)
            for judge, is_own in self.all
            for thing, key, way in judge.touches(call, is_own)
        ]

    async def refusal(self, case: Case) -> Refusal | None:
        """The first refusal that no approval would lift; or else one with all that is needed."""
        asking: list[Refusal] = []
        if self.settling:  # An amount that is being released must not count against this call.
            await asyncio.wait(self.settling)
        for judge, is_own in self.all:
            refusal = await judge.refusal(structs.replace(case, is_own=is_own))
            if refusal and not refusal.needs:
                return refusal
            asking += [refusal] if refusal else []
        needs = tuple(dict.fromkeys(need for each in asking for need in each.needs))
        return asking[0]._replace(needs=needs) if asking else None

    def settle(self, reservations: list[Callable[[Status], None]], status: Status) -> None:
        """Tell each of these reservations how its call has ended, and empty the list."""
        while reservations:
            self.settling.add(write := before_exit(partial(reservations.pop(), status)))
            write.add_done_callback(self.settling.discard)

    def tell(self, event: CallEvent) -> None:
        for judge, is_own in self.all:
            judge.follow(event if is_own else structs.replace(event, is_own=False))

    def amend(self, end: CallEvent) -> None:
        for judge, is_own in self.all:
            judge.amend(structs.replace(end, is_own=is_own))

    def tick(self) -> int:
        """The next number in the order of the starts and ends under the top run's reply."""
        top, run = self._top, self._top._run
        if top._ticks is None:  # Go on from the ticks that were given before a pause or a crash.
            whole = () if top._is_top_run else timeline(run, run.goal_index)
            events = [*open_timeline(run), *(e for _, e in whole if isinstance(e, CallEvent))]
            slots = (node.item for node in walk(run, len(run.messages), len(run.path)))
            asked = (e.judged.asked_at for e in slots if isinstance(e, Slot) and e.judged)
            top._ticks = max((*(each.tick for each in events), *asked), default=0)
        top._ticks += 1
        return top._ticks

    def changes(self) -> dict[str, str] | None:
        return {k: v for judge in self.own for k, v in judge.changes().items()} or None

    def ticket_for(self, call: ActiveCall, tool_name: str) -> Ticket | None:
        """The call's ticket; or None, if no judge has anything to say about it."""
        if (ticket := self.tickets.get(call)) is None and self.govern(tool_name):
            ticket = Ticket(call, self)
            if not call.has_ended:
                self.tickets[call] = ticket
        return ticket

    def leave(self, call: ActiveCall, waits: bool = False) -> None:
        """The call has come out of `wrap_tool`. If it `waits`, it goes on after a pause."""
        if ticket := self.tickets.pop(call, None):
            ticket.give_up_place(waits)

    def close(self) -> None:
        """The run has come back to its caller, maybe without calls that would not stop."""
        for ticket in [each for each in self.tickets.values() if each.judges is self]:
            self.leave(ticket.call)
        for judge in self.own:
            judge.close()


class Ticket:
    """A call that the judges govern, and its place among the calls that it clashes with.

    It keeps that place through all its attempts, until it has come out of `wrap_tool`.
    """

    def __init__(self, call: ActiveCall, judges: Judges) -> None:
        self.call, self.judges = call, judges
        self.attempt_lock = asyncio.Lock()
        """Held during an attempt, since a middleware may make several at once."""
        self.admitted: ToolCall | None = None
        """What the judges admitted last, until they are told how it ended."""
        self.touches: list[Touch] = []
        self._place, self._has_left = Touched(), asyncio.Event()
        self.tick = 0
        """When it was last judged. An attempt that is admitted then begins at this tick."""
        self._waits_for: Ticket | None = None
        self._running: Straggler | None = None
        self.would_refuse: list[Refusal] = []
        """What the rules that only watch have said of the attempt that was judged last."""
        self._reserved: list[Callable[[Status], None]] = []
        """The reservations of the attempt that was judged last, until it begins."""
        self._spending: list[Callable[[Status], None]] = []
        """Those of `admitted`."""

    async def take_place(
        self, call: ToolCall, watchdog: Watchdog, deadline: float
    ) -> Refusal | None:
        """Wait for the calls that clash with this one. It is refused if they are waiting for it."""
        self.touches = self.judges.touches(call)
        while other := next(self._clashing(), None):
            if other._cannot_end_before(self):
                name = other.call.slot.call.name
                return Refusal(STILL_RUNNING, f"An earlier call to {name} is still running.")
            self._waits_for = other
            try:
                await watchdog.interruptibly(other._has_left.wait, deadline)
            finally:
                self._waits_for = None
        self._place.add(self.touches)
        return None

    def _clashing(self) -> Iterator[Ticket]:
        for other in self.judges.tickets.values():
            if not self._is_part_of(other) and other._place.clash(self.touches):
                yield other

    def _is_part_of(self, other: Ticket) -> bool:
        """Whether this is the other call, or a call of an agent that the other one runs."""
        return other is self or other.call in self.judges.calls_above

    def _cannot_end_before(self, other: Ticket) -> bool:
        parts = (each for each in self.judges.tickets.values() if each._is_part_of(self))
        awaited = (each._waits_for for each in parts if each._waits_for)
        return other._is_part_of(self) or any(each._cannot_end_before(other) for each in awaited)

    async def refusal(
        self, step: Step, call: ToolCall, is_repeat: bool, is_given: bool = False
    ) -> Refusal | None:
        """Put an attempt before the judges, and keep their remarks in the call's record."""
        if self.admitted:
            self.call.record(with_end_tick, self.judges.tick())
        self.judges.settle(self._reserved, "not_run")
        self.tick = self.judges.tick()
        slot, allowed, attempts = self.call.slot, self.call.allowed, self.call.attempts_before(call)
        approval_still_applies = is_repeat or all(each.state == "failed" for each in attempts)
        is_allowed = allowed and approval_still_applies and is_same_call(allowed, call)
        case = Case(
            step,
            call.replace(id=slot.call.id),
            remarks := Remarks(reservations=self._reserved),
            self.tick,
            is_given=is_given,
            roles=roles_allowing(slot) if is_allowed else frozenset(),
            confirmed=lines_confirmed(slot.decision) if is_allowed else None,
            earlier=self._newest_end(has_next_attempt=True) if self.admitted else None,
            replaced_tick=attempts[-1].began if is_repeat else 0,
            stragglers=[each for each in stragglers() if not self._repeats(each, call)],
        )
        refusal = await self.judges.refusal(case)
        self.would_refuse = [] if refusal else remarks.would_refuse
        new = Judged(
            errors=tuple(remarks.errors),
            would_refuse=tuple(each.rule for each in self.would_refuse),
            totals=tuple((self.tick, *each) for each in remarks.totals.items()),
            facts=tuple(remarks.facts.items()) if refusal else (),
        )
        if new != NOT_JUDGED:
            self.call.record(with_remarks, new)
        if self.call.has_ended and self.touches and (refusal is None or refusal.needs):
            return Refusal(STILL_RUNNING, "This call has ended, so it cannot run again.")
        return refusal

    def _repeats(self, straggler: Straggler, call: ToolCall) -> bool:
        """A call's own earlier attempt does not hold it up. The rules count that as unknown."""
        return straggler.owner is self and is_same_call(straggler.call, call)

    def begin_attempt(self, call: ToolCall, is_repeat: bool) -> int:
        """Tell the judges that an attempt begins, and give its tick. A repeat keeps the old one."""
        tick = attempts_of(self.call.slot)[-1].began if is_repeat else 0
        if not (is_repeat and self.admitted):
            self._tell_end(has_next_attempt=True)
            self.admitted, tick = call, tick or self.tick
            self._spending, self._reserved = self._reserved, []
            self.judges.tell(CallEvent(call, "started", began=tick))
        return tick

    def resume(self, call: ToolCall) -> None:
        """Go on with an attempt that was admitted before its sub-agent paused."""
        self._tell_end(has_next_attempt=True)
        self.admitted = call

    async def watch(self, call: ToolCall, attempt: Awaitable[Message]) -> Message:
        """Await an attempt. If its tool is still running after that, it is a straggler."""
        call = call.replace(id=self.call.asked.id)
        # The ticket stands for the attempt itself. All else in `work` is a task or a thread.
        self._running = running = Straggler(call, self.judges.run_ids, self, work={self})
        token, was_cut_short = tracked_work.set((*tracked_work.get(), running.work)), False
        try:
            return await attempt
        except (OutcomeUnknown, Halt, asyncio.CancelledError):
            was_cut_short = True
            raise
        finally:
            tracked_work.reset(token)
            running.work.discard(self)
            self._running = None
            if running.work and (was_cut_short or self.call.has_doubtful_sub_run()):
                _stragglers.get()[running] = None

    def give_up_place(self, waits: bool) -> None:
        if self._running:
            _stragglers.get()[self._running] = None
        self.judges.settle(self._reserved, "not_run")
        if not waits:
            self._tell_end(has_next_attempt=False)
            # A middleware may have called another tool after the one whose result it gave.
            for end in events_of(self.call.slot)[:-1] if len(self.call.slot.attempts) > 1 else ():
                if end.result and end.began:
                    self.judges.amend(end)
        self._has_left.set()

    def _tell_end(self, has_next_attempt: bool) -> None:
        if self.admitted and attempts_of(self.call.slot):
            self.admitted = None
            self.call.record(with_end_tick, self.judges.tick())
            self.judges.tell(end := self._newest_end(has_next_attempt))
            self.judges.settle(self._spending, end.status)  # type: ignore[arg-type]

    def _newest_end(self, has_next_attempt: bool) -> CallEvent:
        return events_of(self.call.slot, has_next_attempt=has_next_attempt)[-1]
