"""Stops calling a tool that keeps failing, and tries it again after a while."""

from statemachine_agent import Message, Middleware, NextTool, Step, ToolCall, ToolError


class CircuitBreaker(Middleware):
    """The count is kept for each tool, and lasts the whole conversation."""

    def __init__(self, failures: int = 3, seconds: float = 60) -> None:
        self.failures, self.seconds = failures, seconds

    async def wrap_tool(self, step: Step, call: ToolCall, call_next: NextTool) -> Message:
        key = f"breaker {call.name}"
        failures, failed_at = step.notes.get(key, (0, 0))
        if failures >= self.failures and step.time < failed_at + self.seconds:
            raise ToolError(f"Not run: {call.name} keeps failing. Do without it for now.")
        try:
            result = await call_next(step, call)
        except ToolError:
            if step.slot and step.slot.started:  # A refusal says nothing of the tool's health.
                # Read the note again, since a parallel call may have failed in the meantime.
                failures, _ = step.notes.get(key, (0, 0))
                step.note(key, (failures + 1, step.time), lasting=True)
            raise
        if key in step.notes:
            step.note(key, (0, 0), lasting=True)
        return result
