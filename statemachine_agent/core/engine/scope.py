"""`Scope`: the private, mutable side of one call to `step` or `run`."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from operator import attrgetter
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

import attrs

from ..concurrency import threads
from ..concurrency.tasks import spawn
from ..functions.context import Context
from ..judging import CUT_SHORT, Refusal
from ..limits.deadline import Overdue, StopSignal, Watchdog
from ..limits.ledger import Ledger
from ..machine.outlining import outline_of
from ..middleware import Next, NextModel, NextTool, Step
from ..values.call import attempt_began
from ..values.errors import ContractError, ToolError
from ..values.event import Observer, ToolProgress, WouldRefuse
from ..values.message import ToolCall
from ..values.model import Reply, Request
from ..values.run import FROM_USER, LASTING, RESTING, Run
from .events import Observers
from .judges import Judges
from .notes import Notepad
from .progress import ActiveCall, ModelCalls, ToolCalls
from .redaction import Redactor

if TYPE_CHECKING:
    from ..agent import Agent


@attrs.frozen
class Hooks:
    """The entry points into an agent's middleware. `layers.py` builds them."""

    around: Mapping[str, Next]
    """For each state, its work inside every `wrap` that goes around it."""
    around_model: NextModel
    """One attempt at a model call, inside every `wrap_model`."""
    around_tool: NextTool
    """One attempt at a tool call, inside every `wrap_tool`."""
    ask: NextModel
    """What `Step.ask` does: it calls `around_model`, and records the call."""
    observe: Sequence[Observer]
    attend: Sequence[Callable[[Step], AbstractAsyncContextManager[Observer | None]]]


class Scope:
    """Keeps the run, with its progress, its observers, its judges and its deadline."""

    def __init__(
        self,
        agent: Agent,
        run: Run,
        deps: Any,
        observers: list[Observer],
        stop: StopSignal | None,
        parent: Step | None,
        parent_call: ToolCall | None,
    ) -> None:
        outer = scope_of(parent) if parent else None
        self._loop: asyncio.AbstractEventLoop = asyncio.get_running_loop()
        if outer and outer._loop is not self._loop:
            raise ValueError("parent= needs the parent's event loop; await arun in an async tool")
        self.agent, self.program, self.hooks, self.deps = agent, agent.program, agent._hooks, deps
        self.now: Callable[[], float] = agent.clock.now
        self._began = self.now() - run.elapsed
        self.time = agent.clock.time()
        """The Unix time at which the transition under way began."""
        self.notepad, self.has_returned = Notepad(), False
        self.redactor: Redactor | None = None
        if functions := self.program.redactions:
            is_shared = outer and outer.redactor and outer.redactor.functions == functions
            self.redactor = outer.redactor if outer and is_shared else Redactor(functions)
        if self.redactor:
            run = self.redactor.resumed(run)

        if run.outline is not (outline := outline_of(self.program)):
            run = run.replace(outline=outline)
        self.committed = run
        """The run as the last transition left it."""
        self.newest = run
        """The run as it last passed between two hooks."""
        self.work_has_begun = False
        """Whether this transition has reached its state's work. After that it cannot pause."""

        above = (outer.model_calls.ledger, parent.bounds) if outer and parent else None
        self._ledger = Ledger(run, self.program.price, above)
        self.model_calls: ModelCalls = ModelCalls(
            agent.model, self.program.preamble, self._ledger, run
        )
        self.tool_calls = ToolCalls()
        self.parent = parent
        """The step of the calling run, if this run is a sub-agent's."""
        self.top: Scope | None = (outer.top or outer) if outer else None
        """For a sub-agent's run, the scope of the run that the caller started."""
        self.can_pause: bool = outer is None or bool(
            outer.can_pause and parent_call and outer.program.pauses_for(parent_call.name)
        )
        """Whether a pause here reaches the caller."""
        self.calls_above: tuple[ActiveCall, ...] = ()
        """The tool calls of other runs that this run is a part of."""
        self.observers: Observers = Observers(
            agent, run, observers, outer.observers if outer else None
        )
        self.watchdog = Watchdog(agent.clock, stop)
        if seconds := agent.bounds.get("seconds"):
            self.watchdog.tighten(self._began + seconds.limit, seconds.reached())
        if parent and outer:
            self.watchdog.tighten_to_parent(parent.time_left)
            active = parent._tool_call
            self.calls_above = (*outer.calls_above, active) if active else outer.calls_above
            call_id = active.asked.id if parent_call else None
            outer.tool_calls.sub_runs.setdefault(call_id, {})[run.id] = self.snapshot
            if call_id is None:
                outer.tool_calls.agent_names[run.id] = outer.program.name_of_branch(agent)
        self.judges: Judges | None = self._judges(outer.judges if outer else None)

    def _judges(self, above: Judges | None) -> Judges | None:
        top = self.top.committed if self.top else None
        own = [each._judge_for(self.program, top) for each in self.program.judging]
        if not own and not above:
            return None
        return Judges(own, above, self.committed, self.calls_above, is_top_run=top is None)

    def new_step(self) -> Step:
        """The step for the next transition."""
        agent, run = self.agent, self.committed
        return Step(self, run.state, run, agent.model, self.watchdog.deadline, agent.bounds)

    def with_progress(self, run: Run) -> Run:
        """`run` with all that has been spent, and with the calls that have started or ended."""
        return self.tool_calls.with_records(self.model_calls.with_usage(run))

    def update(self, run: Run) -> Run:
        """Add the usage and the call records so far to `run`, and make that the newest run."""
        if self.watchdog.gave_up:
            self.watchdog.leave_if_given_up()
        if self.redactor and run is not self.newest:
            run = self.redactor.run(run, self.committed)
        if self.notepad.writes:
            run = self.notepad.with_notes(run)
        if run.usage is not self._ledger.usage:
            run = self.model_calls.with_usage(run)
        if self.tool_calls.changed:
            run = self.tool_calls.with_records(run)
        self.newest = run
        return run

    def commit(self, run: Run) -> Run:
        """Make `run` the committed run, and get ready for the next transition."""
        self.committed = self.newest = run
        self.work_has_begun, self.time = False, self.agent.clock.time()
        self.model_calls.begun.clear()
        if self.tool_calls.dispatched or self.tool_calls.sub_runs:
            for call in self.tool_calls.active.values():  # There are some if it was given up.
                call.has_ended = True
            self.tool_calls = ToolCalls()
        if self.judges:
            self.judges.begin(run)
        return run

    def last_good(self) -> Run:
        """The committed run, with what was spent and finished since. It can be stepped again."""
        if self.committed.state in RESTING:
            return self.committed
        run, calls = self.model_calls.with_usage(self.committed), self.tool_calls
        if calls.changed:
            run = run.replace(batch=tuple(calls.committed.values()))
        run = calls.with_sub_runs(run)
        if self.notepad.writes or self.notepad.told:
            run = self.notepad.after_a_crash(run)
        if self.judges and None in calls.sub_runs:
            run = run.with_note(CUT_SHORT, [*run.notes.get(CUT_SHORT, ()), len(run.messages)])
        return run.replace(elapsed=self.elapsed())

    def post_would_refuse(self, call: ToolCall, refusals: list[Refusal]) -> None:
        for each in refusals:
            self.observers.post(WouldRefuse, self.newest, call, each.rule, each.reason, each.error)

    # The rest is what a `Step` asks of the engine, and is documented there.

    def elapsed(self) -> float:
        return self.now() - self._began

    def notes(self) -> Mapping[str, Any]:
        return MappingProxyType(self.notepad.with_notes(self.newest).notes)

    def note(self, key: str, value: object, lasting: bool, is_in_a_call: bool) -> None:
        self._check_still_running("note")
        self.notepad.write(key, value, lasting, is_in_a_call)

    def tell(self, text: str, is_in_a_call: bool) -> None:
        self._check_still_running("tell")
        self.notepad.told.append(
            (self.redactor.text(text) if self.redactor else text, is_in_a_call)
        )

    def keep_additions(self, before: Run, run: Run) -> None:
        lasting = run.notes.get(LASTING, ())
        for key, value in run.notes.items():
            is_new = key not in before.notes or before.notes[key] is not value
            if is_new and key not in (LASTING, FROM_USER):
                self.note(key, value, key in lasting, is_in_a_call=True)
        for text in run.feedback[len(before.feedback) :]:
            self.tell(text, is_in_a_call=True)

    def _check_still_running(self, method: str) -> None:
        """A hook that was given up at a deadline may still be cleaning up, and is left in peace."""
        if self.has_returned and not self.watchdog.gave_up:
            raise ContractError(f"step.{method} was called after the run had ended, so it is lost")

    def snapshot(self) -> Run:
        run = self.model_calls.ledger.charged_for_calls_in_flight(self.last_good())
        # A call that is inside `wrap_tool` may be entered at any moment, so it counts as started.
        # One that a judge must first admit is saved again when that has happened.
        about_to_run = {
            call_id: attempt_began(call.slot, call.slot.call)
            for call_id, call in self.tool_calls.active.items()
            if call.slot.is_open and not (self.judges and self.judges.govern(call.slot.call.name))
        }
        if not about_to_run:
            return run
        batch = tuple((self.tool_calls.committed | about_to_run).values())
        return self.tool_calls.with_sub_runs(run.replace(batch=batch))

    def estimate(self, step: Step, request: Request) -> int:
        return self.model_calls.forecast(step, request).input_tokens

    def why_not(self, step: Step, call: ToolCall) -> str | None:
        try:
            self.program.valid_arguments(call, step.run.request)
        except ToolError as error:
            return str(error)
        return None

    def report_progress(self, step: Step, text: str) -> None:
        """It may be called on any thread. The event is posted at once, to keep its place."""
        if self.observers.listening and not (active := step._tool_call).has_ended:
            text = self.redactor.text(text) if self.redactor else text
            self.observers.post(ToolProgress, self.newest, active.asked, text)
            self._loop.call_soon_threadsafe(lambda: spawn(self.observers.deliver()))

    def ask(self, step: Step, request: Request) -> Awaitable[Reply]:
        return self.hooks.ask(step, request)

    async def sleep(self, seconds: float, deadline: float) -> None:
        with suppress(Overdue):
            await self.watchdog.interruptibly(lambda: self.agent.clock.sleep(seconds), deadline)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
        return self.watchdog.interruptibly(lambda: threads.call(function, *arguments))


scope_of: Callable[[Step], Scope] = attrgetter("_scope")
"""The scope that a step belongs to."""


def step_of(context: Context[Any]) -> Step | None:
    """The step that a tool was called in. A tool that was called outside any run has none."""
    return context._step  # type: ignore[return-value]


def deadline_for(
    step: Step, quantity: Literal["model_seconds", "tool_seconds"], used: float = 0
) -> float:
    """The deadline of a model call or tool call that starts now, having had `used` seconds."""
    bound = step.bounds.get(quantity)
    return min(step.deadline, step.now + bound.limit - used) if bound else step.deadline
