"""Takes a run as far as the command can, and asks about its pending calls."""

from __future__ import annotations

import shlex
from collections.abc import Callable

import attrs

from statemachine_agent import Agent, Event, Run, last_run
from statemachine_agent.core.values.phrases import call_in_full
from statemachine_agent.stores import Save, Store

from .exits import Exit
from .flags import Flags
from .output import pending
from .terminal import ask_permission, has_terminal, say
from .trace import Trace

_RAISED_BY = {"max_turns": "--max-turns", "token_budget": "--token-budget", "timeout": "--timeout"}
CAN_GO_ON = (*_RAISED_BY, "cost_budget", "step_limit", "rate_limit", "model_error", "interrupted")


@attrs.frozen
class Driver:
    agent: Agent
    flags: Flags
    gated: list[str]
    """The tools that the command itself has put behind an approval."""
    store: Store | None
    own_limits: dict[str, float]
    """Those that the user's agent came with, by their halt reason."""

    def drive(self, run: Run, to_keep: Flags | None = None) -> tuple[Run, Exit]:
        say(f"run {run.id}", "dim")
        trace = Trace()
        try:
            run = self.agent.run(
                self._decided(run) or run, on_event=self._keeping(to_keep or self.flags, trace)
            )
            while run.pending and (decided := self._decided(run)):
                run = self.agent.run(decided, on_event=trace)
            code = Exit[run.state.upper()]
        except KeyboardInterrupt as interrupt:
            run, code = last_run(interrupt) or run, Exit.INTERRUPTED
        self._say_how_to_go_on(run, code)
        return run, code

    def _keeping(self, flags: Flags, trace: Trace) -> Callable[[Event], None]:
        """At the first event, when the run has been claimed, and before any side effect."""
        waiting = [self.store] if self.store else []

        def observe(event: Event) -> None:
            if waiting:
                flags.keep(waiting.pop(), event.run.id)
            trace(event)

        return observe

    def _decided(self, run: Run) -> Run | None:
        """None where the run should stay paused."""
        if not (self.flags.yes or has_terminal()) and (
            self.store or any(call.name not in self.gated for call in run.pending)
        ):
            return None
        for call in run.pending:
            verdict = self.flags.yes or ask_permission(call)
            run = run.allow(call.id) if verdict is True else run.deny(call.id, verdict or "")
        return run

    def _say_how_to_go_on(self, run: Run, code: Exit) -> None:
        for name, call in pending(run).items():
            say(f"pending: {shlex.quote(name)} {call_in_full(call)}", "yellow")
        stores = [each.store for each in self.agent.stack if isinstance(each, Save)]
        store = self.store or next((each for each in stores if each.address), None)
        if not stores and code in (Exit.PAUSED, Exit.INTERRUPTED):
            say("The run was not saved. With --store FILE, it could be resumed.", "dim")
        if store is None or (run.finished and run.reason not in CAN_GO_ON):
            return
        how, more = "To go on", " --allow CALL_ID (or --deny CALL_ID)" if run.pending else ""
        if any(
            bound.reason == run.reason and bound.limit == self.own_limits.get(bound.reason)
            for bound in self.agent.bounds.values()
        ):
            how = "No flag raises your agent's own limit. Change it, then"
        elif flag := _RAISED_BY.get(run.reason or ""):
            more = f" {flag} MORE"
        more = more if self.store else f" --agent {self.flags.agent}{more}"
        where = shlex.quote(store.address)
        say(f"{how}: statemachine-agent resume {run.id} --store {where}{more}", "dim")
