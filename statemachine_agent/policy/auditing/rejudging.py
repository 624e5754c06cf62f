"""Puts the calls of a finished run before the rules again, for an audit and for a replay."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import attrs
from msgspec import structs

from statemachine_agent import Context, Message, Run, Slot, ToolCall
from statemachine_agent.core.concurrency.blocking import wait_for
from statemachine_agent.core.machine.program import Program
from statemachine_agent.core.values.history import CallEvent, timeline, walk
from statemachine_agent.core.values.story import Need, roles_in_force, was_edited

from ..enforce.knowledge import Knowledge
from ..enforce.verdict import Verdict, needs_of, out_of_phase, reason_of
from ..enforce.view import run_so_far, with_reply_as_judged
from ..language.conditions import DONE, Require
from ..language.holder import rulebooks_of
from ..language.rulebook import Rulebook
from ..language.toolbox import Toolbox


@attrs.frozen
class Finding:
    """A call that succeeded, and that the rules would have stopped."""

    call: ToolCall
    """The call. An answer is given as a call to "done", with the argument `answer`."""
    rule: Require | str
    """The first rule that it broke. For a call outside its phase, it is that phase in words.

    It is a rule with `enforce=False` only if the call broke no other.
    """
    reason: str
    """What the model would have been told."""
    asks: bool
    """Whether people's decisions would have let it run."""
    _needs: tuple[Need, ...] = attrs.field(default=(), repr=False, eq=False, kw_only=True)


class Rejudged(NamedTuple):
    """A call or an answer, with what the rules would have said just before it."""

    position: int
    """How many messages the history of the top run had."""
    end: CallEvent
    finding: Finding | None
    has_met_own_rules: bool = False
    """Whether the rules of the agent that made the call were applied, and not just those above it.

    They are not known for an agent that a tool's code or a custom state ran.
    """


@attrs.frozen
class Rejudging:
    """How to judge again. An audit and a replay differ in these settings."""

    deps: Any = None
    counts_approvals: bool = True
    """If it is false, a person's approval is ignored, so a finding shows that the rule asks.

    A finding then names a rule that refuses the call, in preference to one that only asks. Rules
    that only watch are left out.
    """
    answers_of: Callable[[Run], Mapping[int, str]] = lambda _: {}
    """Gives a run's answers, each under the number of messages that came before it."""

    def of_tree(self, program: Program, run: Run, top: Run | None = None) -> list[Rejudged]:
        """Judge a run by its agent's rules and phases, and each sub-agent's run by its own too."""
        judged_here = self.under(rulebooks_of(program), run, top)
        every = [each._replace(has_met_own_rules=each.end.is_own) for each in judged_here]
        by_result = {id(e.end.result): number for number, e in enumerate(every) if e.end.result}
        programs = {path[0].name: below for path, below in program.tree() if len(path) == 1}
        for node in walk(run):
            slot = node.item
            if node.depth or not isinstance(slot, Slot) or slot.call.name not in programs:
                continue
            number = by_result.get(id(slot.result))
            position = len(run.messages) if number is None else every[number].position
            judged = (
                self.of_tree(programs[slot.call.name], e, top or run) for e in slot.runs or ()
            )
            for below in chain.from_iterable(judged):
                if (number := by_result.get(id(below.end.result))) is not None:
                    # As in a live run, the sub-agent's own rules come first.
                    own = every[number]._replace(
                        finding=below.finding, has_met_own_rules=below.has_met_own_rules
                    )
                    every[number] = self._with_finding(own, every[number].finding)
                elif below.end.call.name == DONE:
                    every.append(below._replace(position=position))
        return sorted(every, key=lambda each: each.position)

    def under(self, books: Sequence[Rulebook], run: Run, top: Run | None = None) -> list[Rejudged]:
        first, *others = books or [Rulebook((), Toolbox(None), None)]
        every = list(self._under_one(first, run, top))
        for book in others:
            pairs = zip(every, self._under_one(book, run, top), strict=True)
            every = [self._with_finding(so_far, more.finding) for so_far, more in pairs]
        return every

    def _under_one(self, book: Rulebook, run: Run, top: Run | None) -> Iterator[Rejudged]:
        known, answers = Knowledge(book), dict(self.answers_of(run))
        if top:
            known.take_users_words_from(top)
        at_start: dict[int, Finding | None] = {}
        first_phases: dict[object, tuple[str, dict[str, int]]] = {}
        waits = deque(() if self.counts_approvals else _waits_that_ended_in_a_start(run))
        when_asked: dict[tuple[int, int], Finding | None] = {}
        for position, item in _items(known, run):
            # A call that waited is also judged as things stood when it began to wait.
            while waits and isinstance(item, CallEvent) and waits[0][0] < (position, item.tick):
                moment, start = waits.popleft()
                asking = structs.replace(start, began=start.judged.asked_at)
                when_asked[moment] = self._finding(book, known, asking, run, position)
            if not isinstance(item, CallEvent):
                if (answer := answers.pop(position, None)) is not None:
                    said = CallEvent(ToolCall("", DONE, {"answer": answer}), "ok")
                    yield Rejudged(position, said, self._finding(book, known, said, run, position))
            elif item.call.name != DONE:
                if item.status == "started":
                    then = _in_the_calls_first_phase(book, known, item, first_phases)
                    finding = self._finding(book, then, item, run, position)
                    asked = when_asked.get((position, item.judged.asked_at))
                    if asked and was_edited(item.decision):  # It waited with other arguments.
                        asked = attrs.evolve(asked, needs=())
                    at_start[id(item.call)] = finding or (asked if asked and asked.asks else None)
                elif item.status == "not_run":
                    yield Rejudged(position, item, self._finding(book, known, item, run, position))
                else:
                    yield Rejudged(position, item, at_start.pop(id(item.call), None))

    def _with_finding(self, judged: Rejudged, more: Finding | None) -> Rejudged:
        first = judged.finding
        if first and more and _is_watched(first) != _is_watched(more):
            return judged._replace(finding=more if _is_watched(first) else first)
        if first and more and (self.counts_approvals or more.asks or not first.asks):
            more = attrs.evolve(
                first, asks=first.asks and more.asks, needs=first._needs + more._needs
            )
        return judged._replace(finding=more or first)

    def _finding(
        self, book: Rulebook, known: Knowledge, at: CallEvent, run: Run, position: int
    ) -> Finding | None:
        def context() -> Context[Any]:
            source, place = (at.node.run, at.node.position) if at.node else (run, position)
            tick = at.judged.ended or at.judged.asked_at if at.status == "not_run" else at.began
            view = with_reply_as_judged(run_so_far(source, place), source, at.call, tick)
            return Context(view, at.call, self.deps)

        if at.is_own and (outside := out_of_phase(book, known, at.call.name)):
            return Finding(at.call, *outside, asks=False)
        roles = roles_in_force(at.decision if self.counts_approvals else None)
        every = Verdict(book, known, at.call, context, _wait, roles, _saved_totals(at)).breaches()
        watched = [each for each in every if self.counts_approvals and not each.rule.enforce]
        if breaches := [each for each in every if each.rule.enforce] or watched:
            worst, needs = min(breaches, key=lambda each: bool(each.needs)), needs_of(breaches)
            named = breaches[0] if self.counts_approvals else worst
            return Finding(at.call, named.rule, reason_of(breaches), bool(needs), needs=needs)
        return None


def _is_watched(finding: Finding) -> bool:
    return isinstance(finding.rule, Require) and not finding.rule.enforce


def _saved_totals(at: CallEvent) -> dict[str, Fraction]:
    """What the stored totals came to when the call was last judged, up to this event."""
    slot = at.node.item if at.node else None
    saved = slot.judged.totals if isinstance(slot, Slot) and slot.judged else ()
    moment = at.judged.ended or at.judged.asked_at if at.status == "not_run" else at.began
    return {name: Fraction(amount) for tick, name, amount in saved if tick <= moment}


def is_from_a_cache(end: CallEvent) -> bool:
    """Whether a middleware gave the call a result that is no error, in place of its tool."""
    return end.counts_as == "given" and not (end.decision and end.decision.verdict == "answered")


def _in_the_calls_first_phase(
    book: Rulebook,
    known: Knowledge,
    start: CallEvent,
    first_phases: dict[object, tuple[str, dict[str, int]]],
) -> Knowledge:
    """A live run moves only once a call has its result, so all its attempts are in one phase."""
    then = Knowledge(book, known)
    if start.is_own and start.node and start.node.asked:
        call = start.node.position, start.node.asked.id
        then.phase, then.entries = first_phases.setdefault(call, (known.phase, known.entries))
    return then


def _waits_that_ended_in_a_start(run: Run) -> list[tuple[tuple[int, int], CallEvent]]:
    """For each call that a rule made wait: the position and tick of that, and its first start."""
    starts: dict[tuple[int, int], CallEvent] = {}
    for position, each in timeline(run):
        if isinstance(each, CallEvent) and each.status == "started" and each.judged.asked_at:
            starts.setdefault((position, each.judged.asked_at), each)
    return sorted(starts.items(), key=itemgetter(0))


def _items(known: Knowledge, run: Run) -> Iterator[tuple[int, Message | CallEvent | None]]:
    """The run's timeline, and then None. `known` learns of each item after it has been yielded."""
    yield from known.learning(run)
    yield len(run.messages), None


def _wait(result: Awaitable[Any]) -> Any:
    async def awaited() -> Any:
        return await result

    return wait_for(awaited())
