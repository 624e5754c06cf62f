"""Adds up saved runs for `stats`. It keeps a few numbers of each, and no run."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median
from typing import Any

from statemachine_agent import Outline, Request, Run, Slot, estimate_tokens
from statemachine_agent.core.limits.estimate import preamble_of
from statemachine_agent.core.values.history import walk
from statemachine_agent.diagrams.traffic import Traffic
from statemachine_agent.diagrams.turns import cost_of

QUANTITIES = ("turns", "tokens", "dollars", "seconds")
_OF_RULES = ("refused", "asked", "would_refuse")
_OF_TOOLS = ("calls", "failed", "refused", "denied", "result_tokens")


class Tally:
    def __init__(self) -> None:
        self.runs, self.traffic = 0, Traffic()
        self.outline: Outline | None = None
        """The outline of the first added run that has one."""
        self._outcomes: Counter[str] = Counter()
        self._used: dict[str, list[float]] = {name: [] for name in QUANTITIES}
        self._limits: dict[str, set[float | None]] = {name: set() for name in QUANTITIES}
        self.rules: dict[str, Counter[str]] = defaultdict(Counter)
        """How often each rule has refused, has asked a person, or would have refused."""
        self._tokens: Counter[str] = Counter()
        self._parts: dict[str, float] = defaultdict(float)
        self._tools: dict[str, dict[str, float]] = defaultdict(lambda: dict.fromkeys(_OF_TOOLS, 0))

    def add(self, run: Run) -> None:
        self.runs, self.outline = self.runs + 1, self.outline or run.outline
        self.traffic.add(run)
        self._outcomes[run.reason or run.state] += 1
        usage = run.usage
        amounts = run.turns, usage.total_tokens, cost_of(run), run.elapsed
        for name, amount in zip(QUANTITIES, amounts, strict=True):
            self._used[name] += [] if amount is None else [amount]
            self._limits[name] |= {run.outline.limits.get(name)} if run.outline else set()
        self._tokens.update(
            input=usage.input_tokens, output=usage.output_tokens, cached=usage.cached_tokens
        )
        for each in run.calls():
            counts = self._tools[each.call.name]
            is_denied = each.decision is not None and each.decision.verdict == "denied"
            is_error = each.result is not None and each.result.is_error
            counts["calls"] += 1
            counts["refused"] += each.refused_by is not None
            counts["denied"] += is_denied
            counts["failed"] += is_error and not is_denied and each.refused_by is None
            if each.run and not each.depth:
                self._add_input(each.run)
        self._add_input(run)
        for rule, what in _rule_actions(run):
            self.rules[rule][what] += 1

    def _add_input(self, run: Run) -> None:
        """Split each turn's real input among its parts, in proportion to their estimated sizes."""
        last = run.request or Request()
        bare = preamble_of("", ()).tokens
        sizes: Counter[tuple[str, ...]] = Counter()
        sizes["prompt",] = preamble_of(last.system, ()).tokens - bare
        sizes["schemas",] = preamble_of("", last.tools).tokens - bare
        parts, names = [], dict[str, str]()
        for message in run.messages:
            names |= {call.id: call.name for call in message.tool_calls}
            name = names.get(message.tool_call_id or "", "")
            part = ("results", name) if message.role == "tool" else ("conversation",)
            parts.append((part, estimate_tokens(message)))
        start = end = 0
        for hop in run.path:
            for exchange in hop.exchanges:
                if not (exchange.is_turn and exchange.usage and exchange.sent):
                    continue
                # Under a window, the request had only the newest messages.
                new_end = max(end, hop.messages - 1)
                new_start = min(new_end, max(start, new_end - exchange.sent[1]))
                for sign, some in ((1, parts[end:new_end]), (-1, parts[start:new_start])):
                    for part, size in some:
                        sizes[part] += sign * size
                start, end = new_start, new_end
                scale = exchange.usage.input_tokens / max(1, sizes.total())
                for (kind, *tool), size in sizes.items():
                    self._parts[kind] += size * scale
                    for name in tool:
                        self._tools[name]["result_tokens"] += size * scale

    def as_json(self) -> dict[str, Any]:
        parts = {
            name: round(self._parts[name])
            for name in ("prompt", "schemas", "results", "conversation")
        }
        given = self._tokens["input"]
        parts["other"] = max(0, given - round(sum(self._parts.values())))
        tools = sorted(self._tools.items(), key=lambda each: (-each[1]["result_tokens"], each[0]))
        return {
            "runs": self.runs,
            "outcomes": dict(self._outcomes.most_common()),
            **{name: self._spread(name) for name in QUANTITIES},
            "input_tokens": given,
            "output_tokens": self._tokens["output"],
            "cached_tokens": self._tokens["cached"],
            "input_by_part": parts,
            "rules": {rule: {k: n[k] for k in _OF_RULES} for rule, n in sorted(self.rules.items())},
            "tools": {name: {k: round(n) for k, n in counts.items()} for name, counts in tools},
        }

    def _spread(self, name: str) -> dict[str, Any]:
        """`known` is the number of runs whose amount is known. A limit of None is no limit."""
        used = sorted(self._used[name])
        figures = (
            (median(used), used[math.ceil(0.95 * len(used)) - 1], used[-1], sum(used))
            if used
            else [None] * 4
        )
        limits = sorted(self._limits[name], key=lambda each: math.inf if each is None else each)
        named = dict(zip(("median", "p95", "most", "total"), figures, strict=True))
        return named | {"known": len(used), "limits": limits}


def _rule_actions(run: Run) -> Iterator[tuple[str, str]]:
    """Each time that a rule acted on a call or an answer, in the run and in its sub-agents."""
    runs = [run]
    for item in (node.item for node in walk(run, run.goal_index)):
        runs += getattr(item, "runs", None) or ()
        if isinstance(item, Slot) and (judged := item.judged):
            yield from [(judged.refused_by, "refused")] if judged.refused_by else ()
            yield from ((rule, "asked") for rule in judged.askers)
            yield from ((rule, "would_refuse") for rule in judged.would_refuse)
    for hop in (hop for each in runs for hop in each.path):
        yield from [(hop.refused_by, "refused")] if hop.refused_by else ()
        yield from ((rule, "would_refuse") for rule in hop.would_refuse)
