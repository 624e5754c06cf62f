"""What the manual says that facts and conditions mean, written without the package's own code.

It hears from the tools themselves when they start and end, and never reads a run.
"""

from typing import NamedTuple

from statemachine_agent.policy import (
    APPROVED,
    Approved,
    Arg,
    Confirmed,
    Fact,
    Field,
    From,
    Phase,
    Some,
)
from statemachine_agent.policy.language.amounts import Compare
from statemachine_agent.policy.language.conditions import Both, Either, Not

KEYS = ("a", "b", "A")
UNKNOWN = "unknown"
_OTHER_KEY = "other"
"""No call names it, but a call without a key may have been about it, which matters to `Some`."""


class Entry(NamedTuple):
    """A call, as its tool is entered."""

    tool: str
    keys: list | None = None
    size: int = 0
    word: str = ""
    roles: frozenset = frozenset()
    """The roles of those who saw these very arguments, and allowed them."""
    calls_before: int = 0
    """How many other calls to this tool its run has made."""


class Oracle:
    """`keys` is a list of the keys that a call is about; or None, if it names none."""

    def __init__(self, facts, phases=()):
        self.phases, self.phase = {p.name: p for p in phases}, phases[0].name if phases else None
        self.known = {f: dict.fromkeys(self._keys(f, None), (False, None)) for f in facts}
        self.returned, self.counted = set(), []

    def _keys(self, fact, keys):
        """The instances of a fact that a call with these keys may be about."""
        if not fact.per:
            return {None}
        return {(fact.key or str)(each) for each in ((*KEYS, _OTHER_KEY) if keys is None else keys)}

    def start(self, entry):
        tool, keys = entry.tool, entry.keys
        self.counted.append(entry)
        for fact in (f for f in self.known if tool in f.until):
            for each in self._keys(fact, keys):
                self.known[fact][each] = self.known[fact][each][0] and UNKNOWN, None

    def end(self, entry, status, result, keys_in_result):
        tool, keys = entry.tool, entry.keys
        if status == "failed":
            self.counted.remove(entry)
        for fact, known in self.known.items():
            if tool in fact.until and status == "ok" and (keys is not None or not fact.per):
                known.update(dict.fromkeys(self._keys(fact, keys), (False, None)))
            elif tool in fact.until:
                for each in self._keys(fact, keys):
                    known[each] = known[each][0] and UNKNOWN, None
            if tool in fact.after and (fact.where is None or fact.where(entry.size)):
                self._set(fact, keys_in_result if keys is None else keys, status, result)
        if status == "ok":
            self.returned |= {(tool, result["word"])}

    def _set(self, fact, keys, status, result):
        if status == "failed" and not fact.even_if_failed:
            return
        for each in self._keys(fact, keys):
            was, result_of_each = self.known[fact][each][0], result
            if status == "ok":
                possible = {result["good"] if fact.when else True}
            elif status == "failed":
                possible = {True}
            else:
                possible = {True, True if fact.even_if_failed else was, not fact.when}
            if fact.per and keys is None:
                possible, result_of_each = possible | {was}, None
            truth = possible.pop() if len(possible) == 1 else UNKNOWN
            self.known[fact][each] = truth, result_of_each if truth is True else None

    def move(self, tool):
        if self.phase:
            self.phase = self.moves().get(tool, self.phase)

    def moves(self):
        phase = self.phases[self.phase]
        return phase.on | {f"go_to_{each}": each for each in phase.to}

    def offers(self, tool):
        return not self.phase or tool in (*self.phases[self.phase].tools, *self.moves())

    def _of(self, fact, entry):
        """The truth and the value of each instance. A call without a key meets no condition."""
        if fact.per and not entry.keys:
            return [(UNKNOWN, None)]
        return [self.known[fact][each] for each in self._keys(fact, entry.keys)]

    def holds(self, condition, entry):
        if isinstance(condition, Both | Either):
            parts = [self.holds(each, entry) for each in condition.parts]
            return all(parts) if isinstance(condition, Both) else any(parts)
        if condition is APPROVED:
            return bool(entry.roles - {"user"})
        if isinstance(condition, Approved | Confirmed):
            return ("user" if isinstance(condition, Confirmed) else condition.role) in entry.roles
        if isinstance(condition, From):
            was_said = condition.from_user and entry.word == "said"
            was_said |= bool(condition.from_user and condition.key and entry.word == "other")
            return was_said or any((tool, entry.word) in self.returned for tool in condition.tools)
        if isinstance(condition, Compare):
            return self._compares(condition, entry)
        plain, wanted = (condition.of, False) if isinstance(condition, Not) else (condition, True)
        if isinstance(plain, Phase):
            return (self.phase == plain.name) is wanted
        if isinstance(plain, Some):
            truths = {truth for truth, _ in self.known[plain.fact].values()}
            return True in truths if wanted else truths == {False}
        if isinstance(plain, Fact):
            return all(truth is wanted for truth, _ in self._of(plain, entry))
        if (fact := getattr(plain.function, "reads", None)) is not None:
            return all(value is not None and value["big"] for _, value in self._of(fact, entry))
        return entry.calls_before < 2 if plain.function.__name__ == "is_rare" else entry.size < 5

    def _compares(self, condition, entry):
        subject, (bound, *_) = condition.subject, condition.values
        if isinstance(subject, Field):
            return all(
                value is not None and value["big"] for _, value in self._of(subject.fact, entry)
            )
        if isinstance(subject, Arg):
            size, choices = entry.size, condition.values
            return {"at_most": size <= bound, "at_least": size >= bound}.get(
                condition.how, size in choices
            )
        calls = (each for each in (*self.counted, entry) if each.tool in subject.tools)
        key = subject.key or str
        alike = (
            each
            for each in calls
            if not subject.per or {*map(key, each.keys)} == {*map(key, entry.keys)}
        )
        return sum(each.size if subject.of else 1 for each in alike) <= bound
