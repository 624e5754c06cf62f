"""`Scope`: the private, mutable side of one call to `step` or `run`."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal

from ..concurrency import threads
from ..functions.context import Context
from ..judging import CUT_SHORT
from ..limits.deadline import Overdue, StopSignal, Watchdog
from ..limits.ledger import Ledger
from ..machine.outlining import outline_of
from ..middleware import Step
from ..values.errors import ToolError
from ..values.event import Observer
from ..values.message import ToolCall
from ..values.model import Reply, Request
from ..values.run import RESTING, Run
from .judges import Judges
from .model_calls import ModelCalls
from .observers import Observers
from .sub_runs import SubRunsUnderWay
from .tool_calls import ToolCalls, valid_arguments

if TYPE_CHECKING:
    from ..agent import Agent


class Scope:
    """Keeps the run, and what must outlive the work that produced it.

    Runs are frozen values, which a middleware can drop, or hold while it is cancelled. So billed
    tokens are kept by `model_calls` and finished results by `tool_calls`, and both are put into
    the run each time that it passes from one hook to another.
    """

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
        self.model_calls: ModelCalls = ModelCalls(agent.model, self._ledger, run)
        self.tool_calls = ToolCalls()
        self.sub_runs = SubRunsUnderWay()
        self.parent = parent
        """The step of the calling run, if this run is a sub-agent's."""
        self.top: Scope | None = (outer.top or outer) if outer else None
        """For a sub-agent's run, the scope of the run that the caller started."""
        self.can_pause: bool = outer is None or bool(
            outer.can_pause and parent_call and outer.program.pauses_for(parent_call.name)
        )
        """Whether a pause here reaches the caller."""
        self.judges: Judges | None = self._judges(outer)
        self.observers: Observers = Observers(
            agent, self.hooks, run, observers, outer.observers if outer else None
        )
        self.watchdog = Watchdog(agent.clock, stop)
        if seconds := agent.bounds.get("seconds"):
            self.watchdog.tighten(self._began + seconds.limit, seconds.reached())
        if parent and outer:
            self.watchdog.tighten_to_parent(parent.time_left)
            outer.sub_runs.add(parent_call.id if parent_call else None, run.id, self.snapshot)
            if passage := parent._passage:
                # The sub-agent's own calls take their turns, and must not wait for this one.
                passage.runs_agent = True
                passage.judges.release(passage)

    def _judges(self, outer: Scope | None) -> Judges | None:
        top, above = self.top.committed if self.top else None, outer.judges if outer else None
        own = [each._judge_for(self.program, top) for each in self.program.judging]
        if not own and not above:
            return None
        return Judges(own, above, self.committed, self.tool_calls, self.can_pause)

    def new_step(self) -> Step:
        """The step for the next transition."""
        agent, run = self.agent, self.committed
        return Step(self, run.state, run, agent.model, self.watchdog.deadline, agent.bounds)

    def with_progress(self, run: Run) -> Run:
        """`run` with all that has been spent, and with the calls that have started or ended."""
        return self.tool_calls.with_results(self.model_calls.with_usage(run))

    def update(self, run: Run) -> Run:
        """Make `run`, with the progress since, the newest run.

        This is called some twenty times a turn, and mostly nothing is new. Testing for that here
        saves about a twentieth of a turn's CPU.
        """
        if (
            self.watchdog.gave_up
            or self.tool_calls.any_begun
            or run.usage is not self._ledger.usage
        ):
            self.watchdog.leave_if_given_up()
            run = self.with_progress(run)
        self.newest = run
        return run

    def commit(self, run: Run) -> Run:
        """Make `run` the committed run, and get ready for the next transition."""
        self.committed = self.newest = run
        self.work_has_begun = False
        self.model_calls.end_transition()
        self.tool_calls.end_transition()
        self.sub_runs.by_call.clear()
        if self.judges:
            self.judges.begin(run)
        return run

    def last_good(self) -> Run:
        """The committed run, with what was spent and finished since. It can be stepped again."""
        if self.committed.state in RESTING:
            return self.committed
        run = self.sub_runs.in_batch(self.with_progress(self.committed))
        if self.judges and None in self.sub_runs.by_call:
            run = run.with_note(CUT_SHORT, [*run.notes.get(CUT_SHORT, ()), len(run.messages)])
        return run.replace(elapsed=self.elapsed())

    # The rest is what a `Step` asks of the engine, and is documented there.

    def elapsed(self) -> float:
        return self.now() - self._began

    def snapshot(self) -> Run:
        run = self.model_calls.ledger.charged_for_calls_in_flight(self.last_good())
        # Under judges, a call counts as started only once it has been admitted.
        return run if self.judges else self.tool_calls.with_announced_as_started(run)

    def estimate(self, step: Step, request: Request) -> int:
        return self.model_calls.forecast(step, request).input_tokens

    def why_not(self, step: Step, call: ToolCall) -> str | None:
        try:
            valid_arguments(call, self.program.tools, step.run.request)
        except ToolError as error:
            return str(error)
        return None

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
