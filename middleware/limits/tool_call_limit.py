"""Limits on tool calls."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import attrs

from statemachine_agent import (
    Agent,
    Message,
    Middleware,
    Next,
    NextTool,
    Run,
    Step,
    ToolCall,
    ToolError,
)
from statemachine_agent.core.settings import check_amount

_NOTE = "statemachine_agent.tool_calls"


@attrs.define
class _Tally:
    """The count while the calls of one reply are under way."""

    used: Counter[str]
    resumed: set[str]
    """The calls that had started before a pause or a crash."""
    counted: set[tuple[str, str]] = attrs.Factory(set)
    """The other calls in `used`, each by the model's id and the id that a middleware gave it."""
    _under_way: dict[asyncio.Event, Step] = attrs.Factory(dict)

    @contextmanager
    def counting(self, step: Step, key: tuple[str, str], tool_name: str) -> Iterator[None]:
        """Count a call now, and take that back if it comes out without having reached its tool."""
        self.used[tool_name] += 1
        self.counted.add(key)
        self._under_way[came_out := asyncio.Event()] = step
        try:
            yield
        finally:
            if step.slot and not (step.slot.started or step.slot.pending):
                self.used[tool_name] -= 1
                self.counted.remove(key)
            del self._under_way[came_out]
            came_out.set()

    def call_in_doubt(self) -> asyncio.Event | None:
        """The end of a call that is counted and has not yet reached its tool, if there is one."""
        steps = self._under_way.items()
        return next((end for end, step in steps if step.slot and not step.slot.started), None)


class ToolCallLimit(Middleware):
    """Sets limits on a run's tool calls.

    A call past a limit gets an error result, and the run goes on. Only calls that reach their tool
    count, and control tools such as `done` are exempt.

    Args:
        total: The most calls to all tools together.
        per_tool: The most calls to each tool, or a mapping from tool names to their own limits. A
            name that the agent lacks is an error when the agent is built.

    Raises:
        TypeError: No limit is given, or one is not a whole number.
        ValueError: A limit is negative.
    """

    on = frozenset({"dispatch"})

    def __init__(
        self, total: int | None = None, *, per_tool: int | Mapping[str, int] | None = None
    ) -> None:
        if total is None and per_tool is None:
            raise TypeError("ToolCallLimit needs a total, or per_tool=")
        self.total = total
        self.named = dict(per_tool) if isinstance(per_tool, Mapping) else {}
        self.each = None if isinstance(per_tool, Mapping) else per_tool
        limits = {k: v for k, v in [("in all", total), ("each", self.each)] if v is not None}
        limits |= {f"to {name}": limit for name, limit in self.named.items()}
        for which, limit in limits.items():
            check_amount(f"the limit on calls {which}", limit, whole=True)
        self.label = f"ToolCallLimit {', '.join(f'{n} {which}' for which, n in limits.items())}"
        # The calls of one reply run side by side, so they share a tally.
        self._tally: ContextVar[_Tally] = ContextVar("tally")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tally": None}  # A `ContextVar` cannot be pickled.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _tally=ContextVar("tally"))

    def validate(self, agent: Agent) -> None:
        agent.tools.names_of(self.named, "ToolCallLimit")

    async def wrap(self, step: Step, call_next: Next) -> Run:
        before = Counter[str](step.run.notes.get(_NOTE))
        resumed = {slot.call.id for slot in step.run.batch if slot.started}
        token = self._tally.set(_Tally(before + _started(step, step.run), resumed))
        try:
            run = await call_next(step)
        finally:
            self._tally.reset(token)
        # Add to the count from before `call_next`, so that two `ToolCallLimit`s in one stack write
        # the same note and do not count a call twice.
        return run if run.paused else run.with_note(_NOTE, before + _started(step, run))

    async def wrap_tool(self, step: Step, call: ToolCall, call_next: NextTool) -> Message:
        assert step.slot is not None
        tally, key = self._tally.get(), (step.slot.call.id, call.id)
        if not _uses_limit(step, call.name) or step.slot.call.id in tally.resumed:
            return await call_next(step, call)
        while key not in tally.counted or not step.slot.started:  # A retry is counted already.
            if invalid := step.why_not(call):
                raise ToolError(invalid)
            refusal = self._over_limit(call.name, tally.used)
            if refusal is None and key not in tally.counted:
                with tally.counting(step, key, call.name):
                    return await call_next(step, call)
            # An earlier call may yet be refused further in, as by a rule, and so leave room.
            if (earlier := tally.call_in_doubt()) is None:
                raise ToolError(refusal or "Not run: it waits for a decision.")
            await earlier.wait()
        return await call_next(step, call)

    def _over_limit(self, name: str, used: Counter[str]) -> str | None:
        """The error for the model if one more call to `name` would pass a limit."""
        limit = self.named.get(name, self.each)
        if self.total is not None and used.total() >= self.total:
            return f"Not run: all {self.total} tool calls are used. Finish without more."
        if limit is not None and used[name] >= limit:
            return f"Not run: {name} has reached its limit of {limit} for this task."
        return None


def _started(step: Step, run: Run) -> Counter[str]:
    """How many calls of the open batch have reached each tool."""
    reached = Counter[str]()
    for slot in run.batch:
        # An attempt has a name of its own if a middleware called another tool as well.
        names = {each.name for each in slot.attempts if each.name}
        names |= {slot.call.name} if slot.started else set()
        reached.update(name for name in names if _uses_limit(step, name))
    return reached


def _uses_limit(step: Step, tool_name: str) -> bool:
    tool = step.agent.tools.get(tool_name)
    return tool is not None and not tool.control
