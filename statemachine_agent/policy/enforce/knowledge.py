"""What is known at one point of a run: each fact, the phase, and the sources of `From`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from statemachine_agent import Message, Run, Slot, ToolCall
from statemachine_agent.core.judging import CUT_SHORT
from statemachine_agent.core.values.call import attempts_of
from statemachine_agent.core.values.dialogue import is_callers, is_goal
from statemachine_agent.core.values.history import CallEvent, timeline
from statemachine_agent.core.values.marks import mark_of

from ..language.amounts import Arg, Field, Total
from ..language.binding import RESULT
from ..language.conditions import USER, Fact, From, User
from ..language.functions import decoded
from ..language.rulebook import NO_KEY, Rulebook
from ..language.truth import Truth, after_ending, after_setting, either
from ..language.values import comparable
from .sources import Source
from .sums import Sums

STARTING_PHASE = "statemachine_agent.phase"
"""The note with which the test kit starts a run in a phase of its choice."""

_SOME_KEY_SET, _SOME_KEY_ENDED = object(), object()
"""Placeholder keys, for a call of which it is not known which key it set or ended."""


class FactState(NamedTuple):
    truth: Truth = False
    value: str | None = None
    """The text of the result that set it."""
    change: int = 0
    """The number of the change that left it so."""
    cut_by: str = ""
    """The middleware that had cut that result, which therefore has no value and no verdict."""


_NEVER_SET = FactState()
_TRUTH_IN_WORDS = {True: "true", False: "false", None: "unknown"}


def _name_with_key(name: str, key: Hashable) -> str:
    return name if key is NO_KEY else f"{name}[{key}]"


class Knowledge:
    """It adds to what `base` knows, and never changes that. So it is cheap to make and to drop."""

    def __init__(self, book: Rulebook, base: Knowledge | None = None) -> None:
        self._book, self._base, self._run_has_users_words = book, base, True
        self._facts: dict[tuple[str, Hashable], FactState] = {}
        self._keys_in_play: dict[Fact, dict[Hashable, None]] = {}
        """For the facts that `Some` asks about: each key for which the fact may hold."""
        self.sums: Sums = Sums(base.sums if base else None)
        self.sources: dict[str | User, Source] = {}
        self.cut_short: dict[str, list[CallEvent]] = {}
        """The calls whose tools may still be running, by their ids."""
        self.errors: list[tuple[Fact, Exception]] = []
        """What the functions of facts have raised."""
        self.change_count: int = base.change_count if base else 0
        self.phase: str = base.phase if base else book.phases.first if book.phases else ""
        self.entries: dict[str, int] = base.entries if base else {self.phase: 1}
        """How often this run has entered each phase."""

    def states_of(self, fact: Fact, arguments: dict[str, Any]) -> list[FactState]:
        """The fact for each key that these arguments give. Without a key, there is none."""
        keys = self._book.keys(fact, arguments.get(fact.per)) if fact.per else [NO_KEY]
        return [self._read(fact, key) for key in keys or ()]

    def every_state_of(self, fact: Fact) -> Iterator[tuple[Hashable, FactState]]:
        """The fact for each key that it may hold for. The key None stands for unknown ones."""
        if self._state(fact, _SOME_KEY_SET).change:
            yield None, FactState(None)
        for key in self._keys_that_may_hold(fact):
            if (state := self._read(fact, key)).truth is not False:
                yield key, state

    def _keys_that_may_hold(self, fact: Fact) -> Iterator[Hashable]:
        own = self._keys_in_play.get(fact, {})
        yield from reversed(own)  # The newest is the likeliest to be true.
        yield from (
            (k for k in self._base._keys_that_may_hold(fact) if k not in own) if self._base else ()
        )

    def values_of(self, value: Arg | Field, tool: str, arguments: dict[str, Any]) -> list[Hashable]:
        """What there is to compare. A fact about each item of a list has a value for each."""
        if isinstance(value, Arg):
            given, formats = arguments.get(value.name), self._book.toolbox.formats
            is_decimal = isinstance(given, str) and "decimal" in formats(tool, value.name)
            return [comparable(given, is_decimal)]
        results = (decoded(each.value or "") for each in self.states_of(value.fact, arguments))
        fields = (each.get(value.name) if isinstance(each, dict) else None for each in results)
        return [comparable(each, value._is_decimal) for each in fields] or [None]

    def amount_of(self, total: Total, tool: str, arguments: dict[str, Any]) -> Fraction | None:
        """What a call would add to a total; or None, if that is unknown."""
        if tool not in total.tools or total.of is None:
            return Fraction(tool in total.tools)
        every = self.values_of(total.of, tool, arguments)
        if len(amounts := [each for each in every if isinstance(each, Fraction)]) < len(every):
            return None
        # One negative item must not hide the others, so that sum is negative only if all are.
        return sum(each for each in amounts if each > 0) or min(amounts)

    def has_source_for(self, condition: From, words: Iterable[str]) -> bool:
        sources, key = condition._sources, condition.key
        return all(any(self._is_from(name, word, key) for name in sources) for word in words)

    def _is_from(self, source: str | User, word: str, key: Callable[[str], str] | None) -> bool:
        layers = (each.sources for each in (self, self._base) if each)
        if not any(layer[source].has(word, key) for layer in layers if source in layer):
            return False
        # A model writes a sub-agent's answer, and may have made the word up.
        below = self._book.tools_by_sub_agent.get(source) if isinstance(source, str) else None
        return below is None or any(self._is_from(each, word, key) for each in below - {source})

    def cut_short_like(self, call: ToolCall) -> CallEvent | None:
        """The end of an equal call that was cut short, if the history has one."""
        ends = (e for each in (self, self._base) if each for e in each.cut_short.get(call.id, ()))
        return next((end for end in ends if end.call == call), None)

    def changes(self) -> dict[str, str]:
        """How it differs from `base`, in words."""
        changes = {}
        if self._book.enforces_phases and self._base and self.phase != self._base.phase:
            changes["phase"] = self.phase
        for (name, key), state in self._facts.items():
            if key is _SOME_KEY_SET or key is _SOME_KEY_ENDED:
                changes[f"{name}[any]"] = "unknown"
            else:
                changes[_name_with_key(name, key)] = _TRUTH_IN_WORDS[state.truth]
        return changes

    def as_read_by(self, facts: Iterable[Fact], arguments: dict[str, Any]) -> dict[str, str]:
        """These facts for a call with these arguments, and then the phase, in words."""
        read = {}
        for fact in facts:
            keys = self._book.keys(fact, arguments.get(fact.per)) if fact.per else [NO_KEY]
            for key in keys or ():
                read[_name_with_key(fact.name, key)] = _TRUTH_IN_WORDS[self._read(fact, key).truth]
        return read | ({"phase": self.phase} if self.phase else {})

    def learn(self, run: Run, start: int = 0, first_hop: int = 0) -> None:
        """Learn from a run, from message `start` and hop `first_hop` on."""
        deque(self.learning(run, start, first_hop), maxlen=0)

    def learning(
        self, run: Run, start: int = 0, first_hop: int = 0
    ) -> Iterator[tuple[int, Message | CallEvent]]:
        """`learn`, which yields each item of the run's timeline just before it takes effect."""
        book, crashes = self._book, run.notes.get(CUT_SHORT, ())
        for position, item in timeline(run, start, first_hop):
            yield position, item
            if isinstance(item, CallEvent):
                self.follow(item)
                continue
            began_run = position == run.goal_index or (position < run.goal_index and is_goal(item))
            if position in crashes or (began_run and position > 0):
                self.doubt_calls_to(book.tools_of_custom_states)
            if position == run.goal_index:
                self.phase = run.notes.get(STARTING_PHASE, self.phase)
            if began_run:
                self.entries = {self.phase: 1}
            if self._run_has_users_words:
                self._add_users_words(item)

    def take_users_words_from(self, top: Run) -> None:
        """A model wrote a sub-agent's task. So what the user said is read from the top run."""
        self._run_has_users_words = False
        for message in top.messages if self._book.reads_user else ():
            self._add_users_words(message)

    def _add_users_words(self, message: Message) -> None:
        if self._book.reads_user and is_callers(message) and mark_of(message) != "blocked":
            self.sources.setdefault(USER, Source(is_results=False)).add(message.content)

    def doubt_calls_to(self, tools: Iterable[str]) -> None:
        """Mark every fact that these tools could have changed as unknown.

        That is for agents whose runs are missing. One that a custom state runs leaves nothing in
        the transcript, so it is missing after a crash, and in a conversation's next run.
        """
        for name in sorted(tools):
            for fact in self._book.ended_by.get(name, ()):
                self._end(fact, None, "unknown")
            for fact in self._book.set_by.get(name, ()):
                self._set(fact, None, "unknown", None)
            for total in self._book.counted_by.get(name, ()):
                self.sums.add(total, None, None)

    def follow(self, event: CallEvent) -> None:
        """Apply the start or the end of one call."""
        book, name, status = self._book, event.call.name, event.counts_as
        if status == "not_run":
            return
        if name in book.tools_by_sub_agent and status != "started" and _lacks_sub_run(event):
            self.doubt_calls_to(book.tools_by_sub_agent[name])
        setting = book.set_by.get(name, ()) if status != "started" else ()
        ending = book.ended_by.get(name, ())
        if name in book.counted_by:
            self._count(event)  # This comes first, since the call may end the fact that it adds up.
        arguments = book.toolbox.arguments(event.call) if setting or ending else {}
        for fact in ending:
            keys = self._keys_of(fact, arguments, None)
            if not (status == "given" and fact in setting and keys and not fact.where):
                self._end(fact, keys, status)
        result = event.result if status in ("ok", "given") else None
        if event.status == "unknown" and not event.began:
            # No judge saw it begin, as when a history lacks its result. It may never have run.
            status = "given"
        for fact in setting:
            self._follow_setter(fact, arguments, status, result)
        if result and status == "ok" and name in book.sources:
            source = self.sources.setdefault(name, Source(is_results=True))
            source.add(result.content, event.call.arguments, is_cut=bool(_cut_by(result)))
        if event.may_still_run:
            self.cut_short.setdefault(event.call.id, []).append(event)
        if status == "ok" and event.is_own and book.phases:
            self._move(book.phases.after(self.phase, name))

    def _count(self, event: CallEvent) -> None:
        book, name = self._book, event.call.name
        if event.status != "started":
            return self.sums.end((name, event.began), has_failed=event.status == "failed")
        arguments = book.toolbox.arguments(event.call)
        entries = [
            (total, book.key_of_total(total, arguments), self.amount_of(total, name, arguments))
            for total in book.counted_by[name]
        ]
        self.sums.start((name, event.began), entries)

    def _follow_setter(
        self, fact: Fact, arguments: dict[str, Any], status: str, result: Message | None
    ) -> None:
        """Apply the end of a call to one of the fact's `after` tools."""
        if status == "failed" and not fact.even_if_failed:
            return
        book, cut_by = self._book, _cut_by(result)
        text = result.content if result and not cut_by else None
        if fact.where:
            applies = self._ask(fact, book.call_checks[fact].holds, {RESULT: text}, arguments)
            if applies is False:
                return
            if applies is None:
                status, text = "given" if status == "given" else "unknown", None
        passes = None
        if fact.when and text is not None:
            passes = self._ask(fact, book.result_checks[fact], text)
        self._set(fact, self._keys_of(fact, arguments, text), status, passes, text, cut_by)

    def _ask(self, fact: Fact, check: Callable[..., Truth], *values: Any) -> Truth:
        try:
            return check(*values)
        except Exception as error:
            self.errors.append((fact, error))
            return None

    def _move(self, phase: str | None) -> None:
        if phase:
            self.phase = phase
            self.entries = {**self.entries, phase: self.entries.get(phase, 0) + 1}

    def _keys_of(
        self, fact: Fact, arguments: dict[str, Any], result: str | None
    ) -> list[Hashable] | None:
        """The keys from the call's argument, or else from its result. None means unknown."""
        if fact.per is None:
            return [NO_KEY]
        value = arguments.get(fact.per)
        if value is None and result is not None and isinstance(fields := decoded(result), dict):
            value = fields.get(fact.per)
        return self._book.keys(fact, value)

    def _end(self, fact: Fact, keys: list[Hashable] | None, status: str) -> None:
        if keys is None:
            self._write(fact, _SOME_KEY_ENDED, None)
        for key in keys or ():
            self._write(fact, key, after_ending(self._read(fact, key).truth, status))

    def _set(
        self,
        fact: Fact,
        keys: list[Hashable] | None,
        status: str,
        passes: Truth,
        text: str | None = None,
        cut_by: str = "",
    ) -> None:
        for key in keys or ():
            was = self._read(fact, key).truth
            truth = after_setting(fact, was, status, passes)
            if status != "given":
                self._write(fact, key, truth, text if truth else None, cut_by)
            elif truth is not was:  # Otherwise it keeps its value.
                self._write(fact, key, truth)
        for was, mark in ((False, _SOME_KEY_SET), (True, _SOME_KEY_ENDED)) if keys is None else ():
            if after_setting(fact, was, status, passes) is not was:
                self._write(fact, mark, None, None, cut_by)

    def _write(
        self, fact: Fact, key: Hashable, truth: Truth, value: str | None = None, cut_by: str = ""
    ) -> None:
        self.change_count += 1
        self._facts[fact.name, key] = FactState(truth, value, self.change_count, cut_by)
        if fact in self._book.with_some and key not in (_SOME_KEY_SET, _SOME_KEY_ENDED):
            in_play = self._keys_in_play.setdefault(fact, {})
            in_play.pop(key, None)
            in_play |= {} if truth is False else {key: None}

    def _read(self, fact: Fact, key: Hashable) -> FactState:
        """A call with an unknown key leaves one mark, which casts doubt on every older state."""
        state = self._state(fact, key)
        for mark_key, other in ((_SOME_KEY_SET, True), (_SOME_KEY_ENDED, False)):
            if (mark := self._state(fact, mark_key)).change > state.change:
                state = FactState(either(state.truth, other), None, state.change, mark.cut_by)
        return state

    def _state(self, fact: Fact, key: Hashable) -> FactState:
        own = self._facts.get((fact.name, key))
        return own or (self._base._state(fact, key) if self._base else _NEVER_SET)


def _cut_by(result: Message | None) -> str:
    return result.story.cut_by if result and result.story else ""


def _lacks_sub_run(end: CallEvent) -> bool:
    """Whether a sub-agent may have made calls of which the history knows nothing.

    If the call has a tick, a run under rules recorded it, together with any run that it began.
    """
    slot = end.node.item if end.node else None
    if end.counts_as == "given" or not isinstance(slot, Slot):
        return end.counts_as == "given"
    has_tick = any(each.began for each in attempts_of(slot))
    return slot.result is not None and slot.runs is None and not has_tick
