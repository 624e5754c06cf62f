"""Keeps one long result from flooding the model."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from statemachine_agent import (
    Agent,
    Message,
    Middleware,
    NextTool,
    Step,
    Story,
    ToolCall,
    ToolError,
)
from statemachine_agent.core.settings import check_amount

from .shorten import shorten


class ToolOutputLimit(Middleware):
    """Cuts the middle out of a tool's result or error message if it is too long.

    A note in the text says how much was cut. The history keeps only the shortened text, and no rule
    of a policy gives a verdict on it.

    Args:
        characters: The most characters to keep, the note included.
        spare: The tools whose results stay whole, such as those that a rule reads.

    Raises:
        ValueError: `characters` is less than 100; or, as the agent is built, it lacks such a tool.
    """

    spare: tuple[str | Callable[..., Any], ...] = ()

    def __init__(
        self, characters: int = 10_000, *, spare: Iterable[str | Callable[..., Any]] = ()
    ) -> None:
        check_amount("ToolOutputLimit: characters", characters, whole=True, least=100)
        self.characters = characters
        self.spare = (spare,) if isinstance(spare, str) or callable(spare) else tuple(spare)
        self.label = f"ToolOutputLimit {characters:,}"

    def validate(self, agent: Agent) -> None:
        agent.tools.names_of(self.spare, "ToolOutputLimit")

    async def wrap_tool(self, step: Step, call: ToolCall, call_next: NextTool) -> Message:
        if call.name in step.agent.tools.names_of(self.spare, "ToolOutputLimit"):
            return await call_next(step, call)
        try:
            result = await call_next(step, call)
        except ToolError as error:
            short = ToolError(shorten(str(error), self.characters), retryable=error.retryable)
            raise short from error.__cause__ or error
        if len(result.content) <= self.characters:
            return result
        content = shorten(result.content, self.characters)
        return result.replace(content=content, story=Story(cut_by=self.label))
