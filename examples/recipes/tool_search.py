"""Offers the model one tool, with which it finds the few that it needs among hundreds."""

import re
from collections.abc import Iterable
from typing import Any

from statemachine_agent import (
    Message,
    Middleware,
    Next,
    NextTool,
    Run,
    Step,
    Tool,
    ToolCall,
)


def words_in(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))


class ToolSearch(Middleware):
    """The agent's other tools stay on offer. A tool that was not offered cannot run."""

    on = frozenset({"assemble"})
    selects_tools = True

    def __init__(self, catalogue: Iterable[Tool[..., Any]], most: int = 5) -> None:
        self.catalogue, self.most = {each.name: each for each in catalogue}, most
        self.tools = [self.search_tools, *self.catalogue.values()]

    def search_tools(self, query: str) -> str:
        """Find tools by what they do. You can call those that are found from your next reply on."""
        wanted = words_in(query)
        scores = {
            name: len(wanted & words_in(f"{name} {tool.schema.description}"))
            for name, tool in self.catalogue.items()
        }
        best = sorted(scores, key=lambda name: -scores[name])[: self.most]
        return "\n".join(name for name in best if scores[name]) or "No tool matches."

    async def wrap_tool(self, step: Step, call: ToolCall, call_next: NextTool) -> Message:
        result = await call_next(step, call)
        if call.name == "search_tools":
            found = self.catalogue.keys() & result.content.splitlines()
            step.note("found tools", sorted({*step.notes.get("found tools", ()), *found}))
        return result

    async def wrap(self, step: Step, call_next: Next) -> Run:
        run = await call_next(step)
        if run.request is None:
            return run
        hidden = self.catalogue.keys() - step.notes.get("found tools", ())
        offered = [each for each in run.request.tools if each.name not in hidden]
        return run.replace(request=run.request.replace(tools=offered))
