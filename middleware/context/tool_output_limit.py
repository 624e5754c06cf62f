"""Keeps one long result from flooding the model."""

from __future__ import annotations

from statemachine_agent import Message, Middleware, NextTool, Step, ToolCall, ToolError
from statemachine_agent.core.settings import check_amount

from .shorten import shorten


class ToolOutputLimit(Middleware):
    """Cuts the middle out of a tool's result or error message if it is too long.

    A note in the text says how much was cut. The history keeps only the shortened text.

    Args:
        characters: The most characters to keep, the note included.

    Raises:
        ValueError: `characters` is less than 100.
    """

    def __init__(self, characters: int = 10_000) -> None:
        check_amount("ToolOutputLimit: characters", characters, whole=True, least=100)
        self.characters = characters
        self.label = f"ToolOutputLimit {characters:,}"

    async def wrap_tool(self, step: Step, call: ToolCall, call_next: NextTool) -> Message:
        try:
            result = await call_next(step, call)
        except ToolError as error:
            short = ToolError(shorten(str(error), self.characters), retryable=error.retryable)
            raise short from error.__cause__ or error
        return result.replace(content=shorten(result.content, self.characters))
