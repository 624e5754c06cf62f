"""Enforces a rulebook during one call to `run` or `step`."""

from __future__ import annotations

import asyncio
import copy
import logging
import weakref
from collections.abc import Awaitable, Mapping
from concurrent.futures import Future
from fractions import Fraction
from functools import partial
from inspect import isawaitable
from time import perf_counter
from typing import Any

from msgspec import structs

from statemachine_agent import Context, Run, ToolCall
from statemachine_agent.core.concurrency.threads import in_thread
from statemachine_agent.core.engine.scope import scope_of
from statemachine_agent.core.judging import CUT_SHORT, STILL_RUNNING, Case, Refusal, Touch, clashes
from statemachine_agent.core.machine.program import Program
from statemachine_agent.core.values.history import CallEvent, open_timeline
from statemachine_agent.stores.quota_account import holder_as_text

from ..language.amounts import Total, totals_in
from ..language.conditions import DONE, facts_in
from ..language.functions import Wait
from ..language.holder import RuleHolder
from ..language.rulebook import Rulebook
from ..prover.reachability import review
from .knowledge import Knowledge
from .stored_totals import StoredTotals
from .verdict import NOT_CHECKED, Breach, Verdict, needs_of, out_of_phase, reason_of
from .view import with_reply_as_judged

_log = logging.getLogger("statemachine_agent")
_QUICK_SECONDS = 0.0005
"""If the user's functions were quick last time, block the event loop this long for them."""


class Enforcing(RuleHolder):
    """The base of `Policy` and `Phases`."""

    _is_offline = False
    """Whether it counts stored totals from the transcript, and reaches no store."""

    def _judge_for(self, program: Program, top: Run | None) -> RuleJudge:
        return RuleJudge(self._rulebook(program), top, self._is_offline)

    def for_replay(self, decide: object) -> Enforcing:
        offline = copy.copy(self)
        offline._is_offline = True
        return offline

    def _review(self, program: Program) -> tuple[list[str], list[str]]:
        # One search covers every policy and all phases of the agent, so the first does it for all.
        return review(program) if program.judging[0] is self else ([], [])


class RuleJudge:
    """All that it knows comes from the transcript, apart from the totals in a store."""

    def __init__(self, book: Rulebook, top: Run | None, is_offline: bool) -> None:
        self._is_offline = is_offline
        self._book, self._top, self._linger = book, top, _QUICK_SECONDS
        self._history: Knowledge | None = None
        """What is known from the transcript, which lacks the calls of the open batch."""
        self._read_to = 0, 0
        """How many messages and hops `_history` has learnt from."""
        self._now: Knowledge | None = None
        self._followed: list[CallEvent] = []

    def begin(self, run: Run) -> None:
        self._run, self._now, self._followed = run, None, []

    @property
    def known(self) -> Knowledge:
        """The history, the calls of the open batch, and what this transition has added."""
        if self._now is None:
            self._now = self._with_open_calls()
        return self._now

    def _with_open_calls(self, without_tick: int = 0) -> Knowledge:
        known, run = Knowledge(self._book, self._read_history()), self._run
        if len(run.messages) in run.notes.get(CUT_SHORT, ()):
            known.doubt_calls_to(self._book.tools_of_custom_states)
        # A result that no tool gave counts only once the judges have seen it, and given it a tick.
        seen = (e for e in open_timeline(run) if e.status != "not_run" or e.judged.ended)
        for event in (*seen, *self._followed):
            if not without_tick or event.began != without_tick:
                known.follow(event)
        return known

    def _read_history(self) -> Knowledge:
        """Bring `_history` up to date. Start from what the previous step cached, if it fits."""
        run, book = self._run, self._book
        if self._history is None:
            path, known, messages = book.knowledge_by_run.pop(run.id, (None, None, None))
            if path and path() is run.path and messages is run.messages:
                self._history, self._read_to = known, (len(run.messages), len(run.path))
        if self._history is None:
            self._history = Knowledge(book)
            if self._top:
                self._history.take_users_words_from(self._top)
        if self._read_to != (sizes := (len(run.messages), len(run.path))):
            self._history.learn(run.replace(batch=()), *self._read_to)
            self._read_to = sizes
        return self._history

    def governs(self, tool_name: str, is_own: bool) -> bool:
        return self._book.governs(tool_name, is_own)

    def touches(self, call: ToolCall, is_own: bool) -> list[Touch]:
        return self._book.touches(call, is_own)

    def follow(self, event: CallEvent) -> None:
        known, errors_before = self.known, len(self.known.errors)
        known.follow(event)
        self._followed.append(event)
        for fact, error in known.errors[errors_before:]:
            _log.warning("A function of the fact %r raised an error", fact.name, exc_info=error)

    def amend(self, end: CallEvent) -> None:
        self._followed = [
            end if each.began == end.began and each.status != "started" else each
            for each in self._followed
        ]
        self._now = self._with_open_calls()

    def changes(self) -> Mapping[str, str]:
        return self._now.changes() if self._now and self._followed else {}

    def close(self) -> None:
        if self._history and self._top is None and not self._run.finished:
            knowledge_by_run, run_id = self._book.knowledge_by_run, self._run.id
            path = weakref.ref(self._run.path, lambda _: knowledge_by_run.pop(run_id, None))
            knowledge_by_run[run_id] = path, self._read_history(), self._run.messages

    async def refusal(self, case: Case) -> Refusal | None:
        book, call, known = self._book, case.call, self.known
        if call.name == DONE and not case.is_answer:
            return None  # The done tool only proposes an answer, which is judged as the run ends.
        if case.replaced_tick or case.earlier:
            known = self._with_open_calls(without_tick=case.replaced_tick)
        if case.earlier:
            known.follow(structs.replace(case.earlier, is_own=case.is_own))
        if case.is_own and (outside := out_of_phase(book, known, call.name)):
            case.remarks.facts |= known.as_read_by((), {})
            return Refusal(*outside)
        if case.stragglers and (running := self._still_running(case)):
            reason = f"An earlier call to {running} timed out, and is still running. Try later."
            return Refusal(STILL_RUNNING, reason)
        if not ((of_tool := book.of_tool(call.name)).rules or of_tool.stored_totals):
            return None
        try:
            breaches = await self._breaches(case, known)
        except _NoAccount as problem:
            return Refusal(f"the account of {problem}", NOT_CHECKED, error=problem.error)
        for each in (each for each in breaches if not each.rule.enforce):
            watched = Refusal(str(each.rule), reason_of([each]), error=each.error)
            case.remarks.would_refuse.append(watched)
        if not (breaches := [each for each in breaches if each.rule.enforce]):
            return None
        worst = min(breaches, key=lambda each: bool(each.needs))
        rules = sorted(of_tool.rules, key=lambda rule: rule.written is not worst.rule)
        facts = facts_in(*(condition for rule in rules for condition in rule.conditions))
        arguments = call.arguments if case.is_answer else book.toolbox.arguments(call)
        case.remarks.facts |= known.as_read_by(facts, arguments)
        error = next((each.error for each in (worst, *breaches) if each.error), None)
        return Refusal(str(worst.rule), reason_of(breaches), needs_of(breaches), error)

    def _still_running(self, case: Case) -> str | None:
        """Name a tool of this conversation that timed out, still runs, and clashes with this."""
        touches = self.touches(case.call, case.is_own)
        for each in case.stragglers:
            if self._run.id in each.run_ids:
                is_own = self._run.id == each.run_ids[0]
            elif event := self.known.cut_short_like(each.call):
                is_own = event.is_own
            else:
                continue
            if clashes(touches, self.touches(each.call, is_own)):
                return each.call.name
        return None

    async def _breaches(self, case: Case, known: Knowledge) -> list[Breach]:
        """Apply the rules. The user's functions run on a thread, so none can outlast a deadline."""
        step, loop, awaited = case.step, asyncio.get_running_loop(), list[Future[Any]]()

        def wait(result: Awaitable[Any]) -> Any:
            awaited.append(asyncio.run_coroutine_threadsafe(_awaited(result), loop))
            return awaited[-1].result()

        def verdict_on(stored: Mapping[str, Fraction]) -> tuple[Verdict, list[Breach]]:
            verdict = Verdict(
                self._book, known, case.call, context, wait, case.roles, stored, case.confirmed
            )
            return verdict, verdict.breaches()

        def verdict_with_store() -> tuple[Verdict, list[Breach]]:
            stored = self._stored_totals(case, known, context(), wait)
            while True:
                stored.read()
                verdict, breaches = verdict_on(stored.before)
                is_refused = any(each.rule.enforce for each in breaches)
                if is_refused or case.is_given or stored.reserve(verdict.bounds_met):
                    case.remarks.totals |= {name: str(n) for name, n in stored.before.items()}
                    case.remarks.reservations += [] if is_refused else [stored.settle]
                    return verdict, breaches

        async def on_a_thread() -> tuple[Verdict, list[Breach]]:
            began = perf_counter()
            try:
                work = verdict_with_store if needs_store else partial(verdict_on, {})
                return (await in_thread(work, self._linger)).unwrap()
            finally:
                was_quick = perf_counter() - began < _QUICK_SECONDS and not awaited
                self._linger = _QUICK_SECONDS if was_quick else 0
                for each in awaited:
                    each.cancel()

        of_tool = self._book.of_tool(case.call.name)
        run = _as_seen_by_functions(case) if of_tool.takes_context else step.run
        context = partial(Context, run, case.call, step.deps)
        needs_store = bool(of_tool.stored_totals) and not self._is_offline
        if of_tool.calls_functions or needs_store:
            verdict, breaches = await step.call(on_a_thread)
        else:
            verdict, breaches = verdict_on({})
        for function, error in verdict.errors.values():
            _remark_on(case, str(function), error)
        return list(breaches)

    def _stored_totals(
        self, case: Case, known: Knowledge, context: Context[Any], wait: Wait
    ) -> StoredTotals:
        book, name, run = self._book, case.call.name, case.step.run
        call_id = f"{run.id} {len(run.messages)} {case.replaced_tick or case.tick}"
        stored, arguments = (
            StoredTotals(call_id, bool(case.replaced_tick)),
            book.toolbox.arguments(case.call),
        )
        for total in book.of_tool(name).stored_totals:
            try:
                holder = _holder_of(total, context, wait)
            except Exception as error:
                _remark_on(case, f"account of {total}", error)
                if any(total in totals_in(*each.conditions) for each in book.rules if each.enforce):
                    raise _NoAccount(total, error) from error
                continue
            amount = known.amount_of(total, name, arguments)
            # A person may let a call run whose amount is unknown. It then uses up the whole bound.
            amount = book.highest_bound(total) if amount is None else amount
            key = book.key_of_total(total, arguments)
            stored.add(total, key, holder, amount if amount > 0 else None)
        return stored


class _NoAccount(Exception):
    """The `account` function of a total has failed, so the call could not be counted."""

    def __init__(self, total: Total, error: Exception) -> None:
        super().__init__(total.name)
        self.error = error


def _holder_of(total: Total, context: Context[Any], wait: Wait) -> str | None:
    if total.account is None:
        return None
    holder = total.account(context)
    if (holder := wait(holder) if isawaitable(holder) else holder) is None:
        raise TypeError(f"total {total.name!r}: account= returned None, which names nobody")
    return holder_as_text(holder, f"total {total.name!r}")


def _remark_on(case: Case, function: str, error: Exception) -> None:
    case.remarks.errors.append(f"{function}: {type(error).__name__}: {error}")
    _log.warning("The function %s of a rule raised an error", function, exc_info=error)


def _as_seen_by_functions(case: Case) -> Run:
    scope, run = scope_of(case.step), case.step.run
    newest = scope.tool_calls.with_sub_runs(scope.with_progress(run))
    return with_reply_as_judged(run, newest, case.call, case.tick)


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result
