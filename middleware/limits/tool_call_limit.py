"""Limits on tool calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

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
        # The calls of the current reply that were let through, as tool names by call id. They run
        # concurrently, so they share this record to avoid passing a limit together.
        self._granted: ContextVar[dict[str, str]] = ContextVar("granted")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_granted": None}  # A `ContextVar` cannot be pickled.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _granted=ContextVar("granted"))

    def validate(self, agent: Agent) -> None:
        agent.tools.names_of(self.named, "ToolCallLimit")

    async def wrap(self, step: Step, call_next: Next) -> Run:
        before = Counter[str](step.run.notes.get(_NOTE))
        token = self._granted.set({s.call.id: s.call.name for s in step.run.batch if s.started})
        try:
            run = await call_next(step)
        finally:
            self._granted.reset(token)
        ran = Counter(s.call.name for s in run.batch if s.started and _uses_limit(step, s.call))
        # Add to the count from before `call_next`, so that two `ToolCallLimit`s in one stack write
        # the same note and do not count a call twice.
        return run if run.paused else run.with_note(_NOTE, before + ran)

    async def wrap_tool(self, step: Step, call: ToolCall, call_next: NextTool) -> Message:
        granted = self._granted.get()
        if _uses_limit(step, call) and call.id not in granted:
            used = Counter[str](step.run.notes.get(_NOTE)) + Counter(granted.values())
            if refusal := step.why_not(call) or self._over_limit(call.name, used):
                raise ToolError(refusal)
            granted[call.id] = call.name
        return await call_next(step, call)

    def _over_limit(self, name: str, used: Counter[str]) -> str | None:
        """The error for the model if one more call to `name` would pass a limit."""
        limit = self.named.get(name, self.each)
        if self.total is not None and used.total() >= self.total:
            return f"Not run: all {self.total} tool calls are used. Finish without more."
        if limit is not None and used[name] >= limit:
            return f"Not run: {name} has reached its limit of {limit} for this task."
        return None


def _uses_limit(step: Step, call: ToolCall) -> bool:
    tool = step.agent.tools.get(call.name)
    return tool is not None and not tool.control
