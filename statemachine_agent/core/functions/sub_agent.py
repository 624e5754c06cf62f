"""An agent as another agent's tool."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..values.errors import CallWaits, OutcomeUnknown, ToolError
from ..values.message import Message
from ..values.story import FROM_MODEL
from .context import Context
from .execution import Output
from .tool import Tool

if TYPE_CHECKING:
    from ..agent import Agent


class SubAgent(Tool[..., Any]):
    """The tool that `Agent.as_tool` makes. It runs `agent` on a task, under the calling run."""

    def __init__(self, agent: Agent, name: str, description: str, pauses: bool = False) -> None:
        self.agent, self.pauses = agent, pauses
        super().__init__(self._delegate, name=name, description=description)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.agent, self.pauses, self._options)

    async def _delegate(self, context: Context[Any], task: str) -> str:
        """Run the agent.

        Args:
            task: The whole task. Nothing else of this conversation is passed on.
        """
        if not task.strip():
            raise ToolError("Not run: the task is empty.")
        run = context._sub_run_to_resume  # noqa: SLF001
        if run is None or not run.finished:
            goal = run or Message("user", task, story=FROM_MODEL)
            run = await self.agent.arun(goal, parent=context)
        if run.state == "done":
            return run.answer or ""
        if run.state == "paused" and self.pauses and context.run.batch:
            raise CallWaits
        if run.pending:
            names = ", ".join(call.name for call in run.pending)
            raise ToolError(
                f"{self.name} stopped: {names} needs an approval that it cannot wait for. "
                "It could if it were made a tool with pauses=True."
            )
        best = f" Its best answer so far: {run.answer}" if run.answer else ""
        is_in_doubt = any(call.status == "unknown" for call in run.calls())
        is_cut_short = run.reason in ("timeout", "interrupted")
        error = OutcomeUnknown if is_in_doubt or is_cut_short else ToolError
        raise error(f"{self.name} did not finish ({run.reason or run.state}). {run.detail}{best}")

    async def _run(self, arguments: dict[str, Any], context: Context[Any]) -> Output:
        """Unlike a function's exception, a bug in the agent's middleware or model propagates."""
        return self._unless_failed(Output(await self._delegate(context, **arguments)))


def _rebuilt(agent: Agent, pauses: bool, options: Any) -> SubAgent:
    return SubAgent(agent, options["name"], options["description"], pauses).replace(**options)
