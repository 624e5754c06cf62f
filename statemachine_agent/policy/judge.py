"""Enforces a rulebook during one call to `run` or `step`."""

from __future__ import annotations

import asyncio
import weakref
from collections import deque
from collections.abc import Awaitable, Mapping
from concurrent.futures import Future
from functools import partial
from time import perf_counter
from typing import Any

from statemachine_agent import Context, Run, ToolCall
from statemachine_agent.core.concurrency.threads import in_thread
from statemachine_agent.core.judging import CUT_SHORT, STILL_RUNNING, Case, Refusal, Touch
from statemachine_agent.core.ordering import clashes
from statemachine_agent.core.values.progress import Progress, open_batch

from .conditions import DONE
from .knowledge import Knowledge
from .rulebook import Rulebook
from .verdict import Breach, Verdict, out_of_phase, reason_of

_QUICK = 0.0005
"""The event loop waits this long for the user's functions, if they took no longer last time."""


class RuleJudge:
    """Everything that it knows comes from the transcript, so it needs to save nothing."""

    def __init__(self, book: Rulebook, top: Run | None) -> None:
        self._book, self._top, self._linger = book, top, _QUICK
        self._history: Knowledge | None = None
        self._read_to = 0, 0
        """How many messages and hops `_history` has learnt from."""
        self._now: Knowledge | None = None
        self._followed: list[Progress] = []

    def begin(self, run: Run) -> None:
        self._run, self._now, self._followed = run, None, []

    @property
    def known(self) -> Knowledge:
        """The history, the calls of the open batch, and what this transition has added."""
        if self._now is None:
            self._now = self._with_open_batch(leaving_out=0)
        return self._now

    def _with_open_batch(self, leaving_out: int) -> Knowledge:
        known, run = Knowledge(self._book, self._caught_up()), self._run
        if len(run.messages) in run.notes.get(CUT_SHORT, ()):
            known.doubt_the_agents_of_states()
        for each in (*open_batch(run), *self._followed):
            if not leaving_out or each.judged.began != leaving_out:
                known.follow(each)
        return known

    def _caught_up(self) -> Knowledge:
        run, book = self._run, self._book
        if self._history is None:
            _, known, messages = book.left_off.pop(id(run.path), (None, None, None))
            if messages is run.messages:
                self._history, self._read_to = known, (len(run.messages), len(run.path))
        if self._history is None:
            self._history = Knowledge(book)
            if self._top:
                self._history.hear_only(self._top)
        if self._read_to != (sizes := (len(run.messages), len(run.path))):
            deque(self._history.read(run, *self._read_to), maxlen=0)
            self._read_to = sizes
        return self._history

    def touches(self, call: ToolCall, is_own: bool) -> list[Touch]:
        return self._book.touches(call, is_own)

    def follow(self, progress: Progress) -> None:
        self.known.follow(progress)
        self._followed.append(progress)

    def changes(self) -> Mapping[str, str]:
        return self._now.changes() if self._now and self._followed else {}

    def close(self) -> None:
        if self._history and self._top is None and not self._run.finished:
            left_off, key = self._book.left_off, id(self._run.path)
            dropper = weakref.ref(self._run.path, lambda _: left_off.pop(key, None))
            left_off[key] = dropper, self._caught_up(), self._run.messages

    async def refusal(self, case: Case) -> Refusal | None:
        book, call = self._book, case.call
        if call.name == DONE and not case.is_answer:
            return None  # The done tool only proposes an answer, which is judged as the run ends.
        known = self._with_open_batch(case.repeats) if case.repeats else self.known
        if case.is_own and (outside := out_of_phase(book, known, call.name)):
            return Refusal(*outside)
        if case.stragglers and (running := self._still_running(case)):
            reason = f"An earlier call to {running} timed out, and is still running. Try later."
            return Refusal(STILL_RUNNING, reason)
        if call.name not in book.rules_on or not (breaches := await self._breaches(case, known)):
            return None
        worst = min(breaches, key=lambda each: each.asks)
        return Refusal(repr(worst.rule), reason_of(breaches), worst.asks)

    def _still_running(self, case: Case) -> str | None:
        """The tool of an abandoned call that may yet change a fact which this call touches."""
        for call, run_ids in case.stragglers:
            if self._run.id in run_ids or self.known.was_cut_short(call):
                touches = self.touches(call, False)
                changing = (t for t in touches if t.thing in self._book.facts and t.way != "reads")
                if clashes(self.touches(case.call, case.is_own), changing):
                    return call.name
        return None

    async def _breaches(self, case: Case, known: Knowledge) -> list[Breach]:
        """The user's functions run on a thread, so that none can hold a run past its deadline."""
        step, loop, awaited = case.step, asyncio.get_running_loop(), list[Future[Any]]()

        def wait(result: Awaitable[Any]) -> Any:
            awaited.append(asyncio.run_coroutine_threadsafe(_awaited(result), loop))
            return awaited[-1].result()

        async def on_a_thread() -> list[Breach]:
            began = perf_counter()
            try:
                judging = partial(verdict.breaches, case.is_approved)
                work = in_thread(judging, self._linger)
                return (await work).unwrap()
            finally:
                self._linger = _QUICK * (perf_counter() - began < _QUICK and not awaited)
                for each in awaited:
                    each.cancel()

        verdict = Verdict(
            self._book, known, case.call, lambda: Context(step.run, case.call, step.deps), wait
        )
        if case.call.name not in self._book.with_functions:
            return verdict.breaches(case.is_approved)
        breaches: list[Breach] = await step.call(on_a_thread)
        return breaches


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result
