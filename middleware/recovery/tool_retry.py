"""Tries a failed tool call again, where that is safe."""

from __future__ import annotations

from statemachine_agent import Message, Middleware, NextTool, Step, ToolCall, ToolError
from statemachine_agent.core.settings import check_amount

from .back_off import back_off


class ToolRetry(Middleware):
    """Tries a failed call again if its tool is marked `@tool(repeatable=True)`.

    It retries exceptions and timeouts. It does not retry invalid arguments, or a `ToolError` that
    the tool raised without `retryable=True`. It gives up at once if the wait would pass the
    deadline.

    Args:
        attempts: The most attempts, the first one included.
        backoff: The longest first wait, in seconds. It doubles with each further failure.

    Raises:
        ValueError: `attempts` is less than 1, or `backoff` is negative or not finite.
    """

    def __init__(self, attempts: int = 3, *, backoff: float = 0.5) -> None:
        check_amount("ToolRetry: attempts", attempts, whole=True, least=1)
        check_amount("ToolRetry: backoff", backoff)
        self.attempts, self.backoff = attempts, backoff
        self.label = f"ToolRetry {attempts} attempts"

    async def wrap_tool(self, step: Step, call: ToolCall, call_next: NextTool) -> Message:
        tool = step.agent.tools.get(call.name)
        for failures in range(1, self.attempts if tool and tool.repeatable else 1):
            try:
                return await call_next(step, call)
            except ToolError as error:
                wait = back_off(self.backoff, failures)
                if not error.retryable or wait >= step.time_left:
                    raise
            await step.sleep(wait)
        return await call_next(step, call)
