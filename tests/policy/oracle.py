"""What the manual says that facts and conditions mean, written without the package's own code.

It hears from the tools themselves when they start and end, and never reads a run.
"""

from statemachine_agent.policy import APPROVED, Fact, From, Phase
from statemachine_agent.policy.language.conditions import Both, Either, Not

KEYS = ("a", "b", "A")
UNKNOWN = "unknown"


class Oracle:
    def __init__(self, facts, phases=()):
        self.phases, self.phase = {p.name: p for p in phases}, phases[0].name if phases else None
        self.known = {f: dict.fromkeys(self._keys(f, None), (False, None)) for f in facts}
        self.returned = set()

    def _keys(self, fact, key):
        """The instances of a fact that a call with this key may be about."""
        if not fact.per:
            return {None}
        return {(fact.key or str)(each) for each in (KEYS if key is None else [key])}

    def start(self, tool, key):
        for fact in (f for f in self.known if tool in f.until):
            for each in self._keys(fact, key):
                self.known[fact][each] = self.known[fact][each][0] and UNKNOWN, None

    def end(self, tool, key, status, result, is_own=True):
        for fact, known in self.known.items():
            if tool in fact.until and status == "ok" and (key or not fact.per):
                known.update(dict.fromkeys(self._keys(fact, key), (False, None)))
            elif tool in fact.until:
                for each in self._keys(fact, key):
                    known[each] = known[each][0] and UNKNOWN, None
            if tool in fact.after:
                self._set(fact, key or (result and result["key"]), status, result)
        if status == "ok" and result:
            self.returned |= {(tool, result["word"])}
        if status == "ok" and is_own and self.phase:
            self.phase = self.moves().get(tool, self.phase)

    def _set(self, fact, key, status, result):
        if status == "failed" and not fact.even_if_failed:
            return
        for each in self._keys(fact, key):
            was, result_of_each = self.known[fact][each][0], result
            if status == "ok":
                possible = {result["good"] if fact.when else True}
            elif status == "failed":
                possible = {True}
            else:
                possible = {True, True if fact.even_if_failed else was, not fact.when}
            if fact.per and key is None:
                possible, result_of_each = possible | {was}, None
            truth = possible.pop() if len(possible) == 1 else UNKNOWN
            self.known[fact][each] = truth, result_of_each if truth is True else None

    def moves(self):
        phase = self.phases[self.phase]
        return phase.on | {f"go_to_{each}": each for each in phase.to}

    def offers(self, tool):
        return not self.phase or tool in (*self.phases[self.phase].tools, *self.moves())

    def _of(self, fact, arguments):
        if fact.per and arguments.get("key") is None:
            return UNKNOWN, None
        return self.known[fact][self._keys(fact, arguments.get("key")).pop()]

    def holds(self, condition, arguments, is_approved):
        if isinstance(condition, Both | Either):
            parts = [self.holds(each, arguments, is_approved) for each in condition.parts]
            return all(parts) if isinstance(condition, Both) else any(parts)
        if condition is APPROVED:
            return is_approved
        if isinstance(condition, From):
            word = arguments["word"]
            was_said = condition.from_user and word == "said"
            return was_said or any((tool, word) in self.returned for tool in condition.tools)
        plain, wanted = (condition.of, False) if isinstance(condition, Not) else (condition, True)
        if isinstance(plain, Phase):
            return (self.phase == plain.name) is wanted
        if isinstance(plain, Fact):
            return self._of(plain, arguments)[0] is wanted
        if (fact := getattr(plain.function, "reads", None)) is not None:
            value = self._of(fact, arguments)[1]
            return value is not None and value["big"]
        return plain.function(arguments["size"])
