"""Takes a run as far as the command can, and asks about its pending calls."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import attrs

from statemachine_agent import Agent, Event, Message, Question, Run, last_run
from statemachine_agent.core.printable import one_line
from statemachine_agent.core.values.pending import withdrawn
from statemachine_agent.core.values.story import USER_ROLE
from statemachine_agent.phrases import call_in_full
from statemachine_agent.stores import Save, Store
from statemachine_agent.stores.confirming import confirmed, questions_to_user, says_yes

from .exits import Exit
from .flags import Flags
from .terminal import ask_permission, ask_user, has_terminal, login_name, say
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
    role: str = ""
    """The role that the person at the terminal has."""
    is_chat: bool = False
    """Whether a question to the user is left for their next message to answer."""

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
        if run.reason == "truncated":
            say(f"For a longer reply, add --max-tokens {2 * self.agent.max_tokens}.", "dim")
        self._say_how_to_go_on(run, code)
        return run, code

    def withdraw(self, run: Run) -> Run:
        """Deny the calls of a paused run, and halt it as `interrupted`."""
        (stop := threading.Event()).set()
        return self.agent.run(withdrawn(run), deps=self.deps, stop=stop)

    def _observer(self, flags: Flags, trace: Callable[[Event], None]) -> Callable[[Event], None]:
        """Return an observer that prints the trace, and saves `flags` at the first event.

        By then the run has been claimed in the store, and has had no side effect yet.
        """
        store_to_write = [self.store] if self.store else []

        def observe(event: Event) -> None:
            if store_to_write:
                flags.keep(store_to_write.pop(), event.run.id)
            trace(event)

        return observe

    def _decided(self, run: Run) -> Run | None:
        """Answer each question, by `--yes` or by asking. Return `None` if none can be answered."""
        before = run
        while question := next(filter(partial(self._can_answer, before), run.questions), None):
            if question.role == USER_ROLE:
                run = self._with_users_reply(run, question)
                continue
            is_by_flag = self.flags.yes and not question.role
            verdict = is_by_flag or ask_permission(question.call)
            by = f"{self.by} --yes".strip() if is_by_flag else self.by if has_terminal() else ""
            if verdict is True:
                run = run.allow(question.id, by=by, role=question.role)
            else:
                run = run.deny(question.id, verdict or "", by, role=question.role)
        return None if run is before else run

    def _can_answer(self, run: Run, question: Question) -> bool:
        """Whether the command can decide this question now. `--yes` never answers for a role.

        With nobody to ask, the run stays paused if there is a store to resume it from, or if the
        user's own agent asked for the approval. Otherwise the calls are denied.
        """
        if question.role == USER_ROLE:
            return has_terminal() and not self.is_chat
        if question.role:
            return has_terminal() and question.role == self.role
        can_wait = self.store or any(call.name not in self.gated for call in run.pending)
        return self.flags.yes or has_terminal() or not can_wait

    def _with_users_reply(self, run: Run, question: Question) -> Run:
        reply = ask_user(question.text)
        if says_yes(self.agent, Message("user", reply), question):
            return confirmed(run, [question], reply)
        return run.deny(question.id, f"The user replied: {reply}", self.by, role=USER_ROLE)

    def _say_how_to_go_on(self, run: Run, code: Exit) -> None:
        """Print the pending calls, and the `resume` command if the run can go on."""
        if self.is_chat and run.pending and (code == Exit.INTERRUPTED or questions_to_user(run)):
            return  # The chat goes on.
        for call in run.pending:
            say(f"pending: {shlex.quote(call.id)} {call_in_full(call)}", "yellow")
            for each in (q for q in run.questions if q.id == call.id and q.role):
                say(f"  for {one_line(each.role)}: {one_line(each.text, 2000)}", "yellow")
        stores = [each.store for each in self.agent.stack if isinstance(each, Save)]
        store = self.store or next((each for each in stores if each.address), None)
        if not stores and code in (Exit.PAUSED, Exit.INTERRUPTED):
            say("The run was not saved. With --store FILE, it could be resumed.", "dim")
        if store is None or (run.finished and run.reason not in CAN_GO_ON):
            return
        how, more = "To go on", " --allow CALL_ID (or --deny CALL_ID)" if run.pending else ""
        more += " --role ROLE" if any(each.role for each in run.questions) else ""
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
