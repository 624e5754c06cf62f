"""What is known at one point of a run: each fact, the phase, and the sources of `From`."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from statemachine_agent import Message, Run, ToolCall
from statemachine_agent.core.judging import CUT_SHORT
from statemachine_agent.core.values.progress import Progress, history

from .conditions import USER, Fact, From, User
from .functions import decoded
from .rulebook import Rulebook
from .sources import Source
from .truth import Truth, either, once_ended, once_set

STARTING_PHASE = "statemachine_agent.phase"
"""The note with which the test kit starts a run in a phase of its choice."""

_Known = tuple[Truth, str | None, int]
"""A fact's truth, its value, and the number of the change that left it so."""
_NEVER_SET: _Known = False, None, 0
_THE_ONE, _ANY_SET, _ANY_ENDED = "the only one", object(), object()


def is_callers(message: Message) -> bool:
    return message.role == "user" and (message.story is None or message.story.author == "caller")


class Knowledge:
    """It starts from `below`, which it reads and never changes, so it is cheap to make and drop."""

    def __init__(self, book: Rulebook, below: Knowledge | None = None) -> None:
        self._book, self._below, self._hears_the_run = book, below, True
        self._facts: dict[tuple[str, Hashable], _Known] = {}
        self.sources: dict[str | User, Source] = {}
        self.cut_short: dict[str, list[ToolCall]] = {}
        self.writes: int = below.writes if below else 0
        self.phase: str = below.phase if below else book.phases.first if book.phases else ""
        self.entries: dict[str, int] = below.entries if below else {self.phase: 1}
        """How often this run has entered each phase."""

    def of(self, fact: Fact, arguments: dict[str, Any]) -> tuple[Truth, str | None]:
        """The truth and the value of a fact, for a call with these arguments."""
        key = self._book.key(fact, arguments.get(fact.per)) if fact.per else _THE_ONE
        return (None, None) if key is None else self._read(fact, key)

    def has_source_for(self, condition: From, words: Iterable[str]) -> bool:
        names = [*[USER] * condition.from_user, *condition.tools]
        layers = [each.sources for each in (self, self._below) if each]
        sources = [layer[name] for layer in layers for name in names if name in layer]
        return all(any(each.has(word) for each in sources) for word in words)

    def was_cut_short(self, call: ToolCall) -> bool:
        return any(call in each.cut_short.get(call.id, ()) for each in (self, self._below) if each)

    def changes(self) -> dict[str, str]:
        """How it differs from `below`, in words."""
        words = {True: "true", False: "false", None: "unknown"}
        changes = (
            {"phase": self.phase}
            if self._book.enforces_phases and self._below and self.phase != self._below.phase
            else {}
        )
        for (name, key), (truth, _, _) in self._facts.items():
            if key is _ANY_SET or key is _ANY_ENDED:
                changes[f"{name}[any]"] = "unknown"
            else:
                changes[name if key is _THE_ONE else f"{name}[{key}]"] = words[truth]
        return changes

    def read(
        self, run: Run, start: int = 0, first_hop: int = 0
    ) -> Iterator[tuple[int, Message | Progress]]:
        """Learn from a run's history. Each entry is yielded before it takes effect."""
        book, lost = self._book, run.notes.get(CUT_SHORT, ())
        for place, entry in history(run, start, first_hop):
            yield place, entry
            if isinstance(entry, Progress):
                self.follow(entry)
                continue
            if book.of_states and (place in lost or 0 < place == run.goal_index):
                self.doubt_the_agents_of_states()
            if place == run.goal_index:
                self.phase = run.notes.get(STARTING_PHASE, self.phase)
                self.entries = {self.phase: 1}
            if self._hears_the_run:
                self._hear(entry)

    def hear_only(self, top: Run) -> None:
        """In a sub-agent, whose task is a model's, take the user's words from the top run."""
        self._hears_the_run = False
        for message in top.messages if self._book.reads_user else ():
            self._hear(message)

    def _hear(self, message: Message) -> None:
        if self._book.reads_user and is_callers(message):
            self.sources.setdefault(USER, Source(is_results=False)).add(message.content)

    def doubt_the_agents_of_states(self) -> None:
        """Their runs are in no message, so a history or a crash loses what they did."""
        for name in sorted(self._book.of_states):
            self.follow(Progress(ToolCall("", name, ""), "unknown", is_own=False), is_guess=True)

    def follow(self, progress: Progress, is_guess: bool = False) -> None:
        book, call, status = self._book, progress.call, progress.status
        if status == "not_run":
            return
        for fact in book.ended_by.get(call.name, ()):
            self._end(fact, self._key_of(fact, call, None, is_guess), status)
        if status == "started":
            return
        result = progress.result
        text = result.content if status == "ok" and result and not result.is_error else None
        for fact in book.set_by.get(call.name, ()):
            passes = book.result_checks[fact](text) if fact.when else None
            self._set(fact, self._key_of(fact, call, text, is_guess), status, passes, text)
        if text is not None and call.name in book.sources:
            self.sources.setdefault(call.name, Source(is_results=True)).add(text, call.arguments)
        if status == "unknown":
            self.cut_short.setdefault(call.id, []).append(call)
        elif (
            status == "ok"
            and progress.is_own
            and book.phases
            and (dest := book.phases.after(self.phase, call.name))
        ):
            self.phase, self.entries = dest, {**self.entries, dest: self.entries.get(dest, 0) + 1}

    def _key_of(self, fact: Fact, call: ToolCall, result: str | None, is_guess: bool) -> Hashable:
        """The key from the call's argument, or else from its result; or None if it is unknown."""
        if is_guess or fact.per is None:
            return None if is_guess else _THE_ONE
        value = self._book.toolbox.arguments(call).get(fact.per)
        if value is None and result is not None and isinstance(fields := decoded(result), dict):
            value = fields.get(fact.per)
        return self._book.key(fact, value)

    def _end(self, fact: Fact, key: Hashable, status: str) -> None:
        if key is None:
            self._write(fact, _ANY_ENDED, None, None)
        else:
            self._write(fact, key, once_ended(self._read(fact, key)[0], status), None)

    def _set(self, fact: Fact, key: Hashable, status: str, passes: Truth, text: str | None) -> None:
        if status == "failed" and not fact.even_if_failed:
            return
        if key is not None:
            truth = once_set(fact, self._read(fact, key)[0], status, passes)
            return self._write(fact, key, truth, text if truth else None)
        for was, mark in ((False, _ANY_SET), (True, _ANY_ENDED)):
            if once_set(fact, was, status, passes) is not was:
                self._write(fact, mark, None, None)

    def _write(self, fact: Fact, key: Hashable, truth: Truth, value: str | None) -> None:
        self.writes += 1
        self._facts[fact.name, key] = truth, value, self.writes

    def _read(self, fact: Fact, key: Hashable) -> tuple[Truth, str | None]:
        """A call with an unknown key leaves one mark, which casts doubt on every older entry."""
        truth, value, when = self.entry(fact, key)
        if self.entry(fact, _ANY_SET)[2] > when:
            truth, value = either(truth, True), None
        if self.entry(fact, _ANY_ENDED)[2] > when:
            truth, value = either(truth, False), None
        return truth, value

    def entry(self, fact: Fact, key: Hashable) -> _Known:
        known = self._facts.get((fact.name, key))
        return known or (self._below.entry(fact, key) if self._below else _NEVER_SET)
