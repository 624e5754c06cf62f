"""What is known at one point of a run: each fact, the phase, and the sources of `From`."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from statemachine_agent import Message, Run, ToolCall
from statemachine_agent.core.judging import CUT_SHORT
from statemachine_agent.core.values.history import CallEvent, timeline

from ..language.conditions import USER, Fact, From, User
from ..language.functions import decoded
from ..language.rulebook import Rulebook
from ..language.truth import Truth, after_ending, after_setting, either
from .sources import Source

STARTING_PHASE = "statemachine_agent.phase"
"""The note with which the test kit starts a run in a phase of its choice."""

_NO_KEY = "the only one"
"""The key of a fact that has no `per`."""
_SOME_KEY_SET, _SOME_KEY_ENDED = object(), object()
"""Placeholder keys, for a call of which it is not known which key it set or ended."""


class _FactState(NamedTuple):
    truth: Truth = False
    value: str | None = None
    """The text of the result that set it."""
    change: int = 0
    """The number of the change that left it so."""


_NEVER_SET = _FactState()


def is_callers(message: Message) -> bool:
    return message.role == "user" and (message.story is None or message.story.author == "caller")


class Knowledge:
    """It adds to what `base` knows, and never changes that. So it is cheap to make and to drop."""

    def __init__(self, book: Rulebook, base: Knowledge | None = None) -> None:
        self._book, self._base, self._run_has_users_words = book, base, True
        self._facts: dict[tuple[str, Hashable], _FactState] = {}
        self.sources: dict[str | User, Source] = {}
        self.cut_short: dict[str, list[CallEvent]] = {}
        """The calls whose tools may still be running, by their ids."""
        self.change_count: int = base.change_count if base else 0
        self.phase: str = base.phase if base else book.phases.first if book.phases else ""
        self.entries: dict[str, int] = base.entries if base else {self.phase: 1}
        """How often this run has entered each phase."""

    def of(self, fact: Fact, arguments: dict[str, Any]) -> tuple[Truth, str | None]:
        """The truth and the value of a fact, for a call with these arguments."""
        key = self._book.key(fact, arguments.get(fact.per)) if fact.per else _NO_KEY
        return (None, None) if key is None else self._read(fact, key)

    def has_source_for(self, condition: From, words: Iterable[str]) -> bool:
        layers = [each.sources for each in (self, self._base) if each]
        sources = [layer[name] for layer in layers for name in condition._sources if name in layer]
        return all(any(each.has(word) for each in sources) for word in words)

    def cut_short_like(self, call: ToolCall) -> CallEvent | None:
        """The end of an equal call that was cut short, if the history has one."""
        ends = (e for each in (self, self._base) if each for e in each.cut_short.get(call.id, ()))
        return next((end for end in ends if end.call == call), None)

    def changes(self) -> dict[str, str]:
        """How it differs from `base`, in words."""
        words, changes = {True: "true", False: "false", None: "unknown"}, {}
        if self._book.enforces_phases and self._base and self.phase != self._base.phase:
            changes["phase"] = self.phase
        for (name, key), state in self._facts.items():
            if key is _SOME_KEY_SET or key is _SOME_KEY_ENDED:
                changes[f"{name}[any]"] = "unknown"
            else:
                changes[name if key is _NO_KEY else f"{name}[{key}]"] = words[state.truth]
        return changes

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
            if book.tools_of_custom_states and (
                position in crashes or 0 < position == run.goal_index
            ):
                self.doubt_agents_of_states()
            if position == run.goal_index:
                self.phase = run.notes.get(STARTING_PHASE, self.phase)
                self.entries = {self.phase: 1}
            if self._run_has_users_words:
                self._add_users_words(item)

    def take_users_words_from(self, top: Run) -> None:
        """A model wrote a sub-agent's task. So what the user said is read from the top run."""
        self._run_has_users_words = False
        for message in top.messages if self._book.reads_user else ():
            self._add_users_words(message)

    def _add_users_words(self, message: Message) -> None:
        if self._book.reads_user and is_callers(message):
            self.sources.setdefault(USER, Source(is_results=False)).add(message.content)

    def doubt_agents_of_states(self) -> None:
        """An agent that a custom state runs leaves nothing in the transcript.

        So after a crash, or in a conversation's next run, mark every fact that its tools could
        change as unknown.
        """
        for name in sorted(self._book.tools_of_custom_states):
            self.follow(CallEvent(ToolCall("", name, ""), "unknown", is_own=False), is_guess=True)

    def follow(self, event: CallEvent, is_guess: bool = False) -> None:
        """Apply the start or the end of one call. A guessed call may be about any key."""
        book, call, status = self._book, event.call, event.status
        if status == "not_run":
            return
        for fact in book.ended_by.get(call.name, ()):
            self._end(fact, self._key_of(fact, call, None, is_guess), status)
        if status == "started":
            return
        result = event.result
        text = result.content if status == "ok" and result and not result.is_error else None
        for fact in book.set_by.get(call.name, ()):
            passes = book.result_checks[fact](text) if fact.when else None
            self._set(fact, self._key_of(fact, call, text, is_guess), status, passes, text)
        if text is not None and call.name in book.sources:
            self.sources.setdefault(call.name, Source(is_results=True)).add(text, call.arguments)
        if event.may_still_run:
            self.cut_short.setdefault(call.id, []).append(event)
        if status == "ok" and event.is_own and book.phases:
            self._move(book.phases.after(self.phase, call.name))

    def _move(self, phase: str | None) -> None:
        if phase:
            self.phase = phase
            self.entries = {**self.entries, phase: self.entries.get(phase, 0) + 1}

    def _key_of(self, fact: Fact, call: ToolCall, result: str | None, is_guess: bool) -> Hashable:
        """The key from the call's argument, or else from its result; or None if it is unknown."""
        if is_guess or fact.per is None:
            return None if is_guess else _NO_KEY
        value = self._book.toolbox.arguments(call).get(fact.per)
        if value is None and result is not None and isinstance(fields := decoded(result), dict):
            value = fields.get(fact.per)
        return self._book.key(fact, value)

    def _end(self, fact: Fact, key: Hashable, status: str) -> None:
        if key is None:
            self._write(fact, _SOME_KEY_ENDED, None, None)
        else:
            self._write(fact, key, after_ending(self._read(fact, key)[0], status), None)

    def _set(self, fact: Fact, key: Hashable, status: str, passes: Truth, text: str | None) -> None:
        if status == "failed" and not fact.even_if_failed:
            return
        if key is not None:
            truth = after_setting(fact, self._read(fact, key)[0], status, passes)
            return self._write(fact, key, truth, text if truth else None)
        for was, mark in ((False, _SOME_KEY_SET), (True, _SOME_KEY_ENDED)):
            if after_setting(fact, was, status, passes) is not was:
                self._write(fact, mark, None, None)

    def _write(self, fact: Fact, key: Hashable, truth: Truth, value: str | None) -> None:
        self.change_count += 1
        self._facts[fact.name, key] = _FactState(truth, value, self.change_count)

    def _read(self, fact: Fact, key: Hashable) -> tuple[Truth, str | None]:
        """A call with an unknown key leaves one mark, which casts doubt on every older state."""
        truth, value, change = self._state(fact, key)
        if self._state(fact, _SOME_KEY_SET).change > change:
            truth, value = either(truth, True), None
        if self._state(fact, _SOME_KEY_ENDED).change > change:
            truth, value = either(truth, False), None
        return truth, value

    def _state(self, fact: Fact, key: Hashable) -> _FactState:
        own = self._facts.get((fact.name, key))
        return own or (self._base._state(fact, key) if self._base else _NEVER_SET)
