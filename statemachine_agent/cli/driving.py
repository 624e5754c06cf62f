"""Takes a run as far as the command can, and asks about its pending calls."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from typing import Any

import attrs

from statemachine_agent import Agent, Event, Run, last_run
from statemachine_agent.core.printable import one_line
from statemachine_agent.phrases import call_in_full
from statemachine_agent.stores import Save, Store

from .exits import Exit
from .flags import Flags
from .terminal import ask_permission, has_terminal, login_name, say
from .trace import Trace

_FLAG_FOR_LIMIT = {
    "max_turns": "--max-turns",
    "token_budget": "--token-budget",
    "timeout": "--timeout",
}
CAN_GO_ON = (
    *_FLAG_FOR_LIMIT,
    "cost_budget",
    "step_limit",
    "rate_limit",
    "quota",
    "model_error",
    "interrupted",
)
"""The halt reasons after which `resume` can reopen a run."""


@attrs.frozen
class Driver:
    """An agent that the command has built, with all that is needed to run it at a terminal."""

    agent: Agent
    flags: Flags
    gated: list[str]
    """The tools that the command itself has put behind an approval."""
    store: Store | None
    own_limits: dict[str, float]
    """The limits that the user's agent came with, by halt reason. No flag can raise these."""
    deps: Any = None
    by: str = attrs.Factory(login_name)
    """Who answers at the terminal."""
    is_quiet: bool = False

    def drive(self, run: Run, to_keep: Flags | None = None) -> tuple[Run, Exit]:
        """Advance a run until it ends or must stay paused, and return it with the exit code.

        `to_keep` gives the flags to save with the run, where they differ from those in use.
        """
        trace: Callable[[Event], None] = (lambda _: None) if self.is_quiet else Trace()
        if not self.is_quiet:
            say(f"run {run.id}", "dim")
        try:
            run = self.agent.run(
                self._decided(run) or run,
                deps=self.deps,
                on_event=self._observer(to_keep or self.flags, trace),
            )
            while run.pending and (decided := self._decided(run)):
                run = self.agent.run(decided, deps=self.deps, on_event=trace)
            code = Exit[run.state.upper()]
        except KeyboardInterrupt as interrupt:
            run, code = last_run(interrupt) or run, Exit.INTERRUPTED
        if self.is_quiet and run.reason:
            say(f"halted ({run.reason}): {one_line(run.detail or '', 600)}", "red")
        self._say_how_to_go_on(run, code)
        return run, code

    def _observer(self, flags: Flags, trace: Callable[[Event], None]) -> Callable[[Event], None]:
        """Return an observer that prints the trace, and saves `flags` at the first event.

        By then the run has been claimed in the store, and has had no side effect yet.
        """
        waiting = [self.store] if self.store else []

        def observe(event: Event) -> None:
            if waiting:
                flags.keep(waiting.pop(), event.run.id)
            trace(event)

        return observe

    def _decided(self, run: Run) -> Run | None:
        """Allow or deny each pending call, by `--yes` or by asking. Return `None` to stay paused.

        With nobody to ask, the run stays paused if there is a store to resume it from, or if the
        user's own agent asked for the approval. Otherwise the calls are denied.
        """
        if not (self.flags.yes or has_terminal()) and (
            self.store or any(call.name not in self.gated for call in run.pending)
        ):
            return None
        for call in run.pending:
            verdict = self.flags.yes or ask_permission(call)
            by = f"{self.by} --yes".strip() if self.flags.yes else self.by if has_terminal() else ""
            if verdict is True:
                run = run.allow(call.id, by=by)
            else:
                run = run.deny(call.id, verdict or "", by)
        return run

    def _say_how_to_go_on(self, run: Run, code: Exit) -> None:
        """Print the pending calls, and the `resume` command if the run can go on."""
        for call in run.pending:
            say(f"pending: {shlex.quote(call.id)} {call_in_full(call)}", "yellow")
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
        elif flag := _FLAG_FOR_LIMIT.get(run.reason or ""):
            more = f" {flag} MORE"
        more = more if self.store else f" --agent {self.flags.agent}{more}"
        where = shlex.quote(store.address)
        say(f"{how}: statemachine-agent resume {run.id} --store {where}{more}", "dim")
