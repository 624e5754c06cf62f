"""The private, mutable side of one call to `step` or `run`."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from ..limits.deadline import StopSignal, Watchdog
from ..limits.ledger import Ledger
from ..values.batch import Slot
from ..values.errors import ContractError
from ..values.event import UserMessage
from ..values.message import ToolCall
from ..values.model import Reply, Request
from ..values.path import Exchange
from ..values.run import Run
from .observers import Observer, Observers

if TYPE_CHECKING:
    from ..agent import Agent
    from .step import Step
    from .text_stream import Narration


class Scope:
    """Keeps what must outlive the work that produced it: usage, results and the newest run.

    They are folded into the `Run` at each hook's boundary. So a middleware that drops a run, or
    is cancelled while it holds one, loses no billed token and no finished call.
    """

    def __init__(
        self,
        agent: Agent,
        run: Run,
        deps: Any,
        observers: list[Observer],
        stop: StopSignal | None,
        parent: Step | None,
    ) -> None:
        outer = parent._scope if parent else None
        self.loop: asyncio.AbstractEventLoop = asyncio.get_running_loop()
        if outer and outer.loop is not self.loop:
            raise ValueError("parent= needs the parent's event loop; await arun in an async tool")
        self.agent = agent
        self.deps = deps
        self.committed = run
        self.run = run
        self.slots: dict[str, Slot] = {}
        self.worked = False
        self.begun: dict[str, ToolCall] = {}
        self.returned: dict[str, str] = {}
        self.exchanges: tuple[Exchange, ...] = ()
        self.asked = "", 0
        self.answered: tuple[Request, Reply] | None = None
        self.narration: Narration | None = None
        self.now = agent.clock.now
        self.origin = self.now() - run.elapsed
        self._announced = len(run.messages) if run.path else run.goal_index

        above = (parent._scope.ledger, parent.bounds) if parent else None
        self.ledger: Ledger = Ledger(run, agent.bounds, above)
        self.watchdog: Watchdog = Watchdog(agent.clock, stop)
        if seconds := agent.bounds.get("seconds"):
            self.watchdog.tighten(self.origin + seconds.limit, seconds.reached())
        if parent:
            self.watchdog.tighten_to_parent(parent.time_left)
        own = [*agent._onion.observers, *observers]
        self.observers: Observers = Observers(agent, own, outer.observers if outer else None)

    @property
    def elapsed(self) -> float:
        return self.now() - self.origin

    def fold(self, run: Run) -> Run:
        """`run` with the ledger's totals, and with the calls that have started or ended."""
        ledger = self.ledger
        if run.usage is not ledger.usage:
            run = run.replace(usage=ledger.usage, cost=ledger.cost, gauges=ledger.gauges)
        if self.slots:
            for slot in run.batch:
                if slot.result is None and self.slots.get(slot.call.id, slot) is not slot:
                    batch = [s if s.result else self.slots.get(s.call.id, s) for s in run.batch]
                    return run.replace(batch=tuple(batch))
        return run

    def keep(self, run: Run) -> Run:
        """Make `run` the newest, as it crosses a boundary between two hooks."""
        if self.watchdog.gave_up:
            self.watchdog.leave_if_given_up()
        if self.slots or run.usage is not self.ledger.usage:
            run = self.fold(run)
        self.run = run
        return run

    def check_change(self, run: Run, who: str) -> None:
        """Refuse a change that would make the diagram or a limit untrue."""
        if self.watchdog.gave_up:
            self.watchdog.leave_if_given_up()
        before = self.committed
        if run.state != before.state:
            raise ContractError(f"{who} set the run's state; set an outcome, such as run.halt()")
        if run.turns != before.turns and (run.turns < before.turns or run.state != "call_model"):
            raise ContractError(f"{who} changed the count of turns, which only call_model raises")
        if run.messages is not before.messages and not run.messages.starts_with(before.messages):
            raise ContractError(
                f"{who} rewrote the history, which is append-only; to change what the model "
                "sees, edit run.request"
            )

    def commit(self, run: Run) -> Run:
        self.committed = self.run = run
        self.worked, self.exchanges = False, ()
        if self.slots:
            self.slots, self.returned = {}, {}
        return run

    def has_result(self, call: ToolCall) -> bool:
        slot = self.slots.get(call.id)
        return slot is not None and slot.result is not None

    def last_good(self) -> Run:
        """The last committed run, with what was spent and finished since. It can be stepped."""
        run = self.committed
        if run.finished or run.state == "paused":
            return run
        return self.fold(run).replace(elapsed=self.elapsed)

    def snapshot(self) -> Run:
        run = self.ledger.charged_for_calls_in_flight(self.last_good())
        if begun := self.begun:
            batch = [
                Slot(begun[s.call.id], started=True) if s.is_open and s.call.id in begun else s
                for s in run.batch
            ]
            run = run.replace(batch=tuple(batch))
        return run

    def announce_user_messages(self, run: Run) -> None:
        if self.observers.listening:
            for index in range(self._announced, len(run.messages)):
                if run.messages[index].role == "user":
                    self.observers.post(UserMessage, run, run.messages[index])
            self._announced = len(run.messages)
