"""A tool list that is computed for each turn."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from statemachine_agent import Middleware, Next, Run, Step

Chosen = Iterable[str | Callable[..., Any]]


class SelectTools(Middleware):
    """Offers the model only some of the agent's tools, chosen anew for each turn.

    A call to any other tool is refused as unknown. `done` is always offered.

    Args:
        choose: A function of the step, sync or async, that returns the tools or their names. A tool
            that the agent lacks raises `ValueError` from the run.
    """

    on = frozenset({"assemble"})
    selects_tools = True

    def __init__(self, choose: Callable[[Step], Chosen | Awaitable[Chosen]]) -> None:
        if not callable(choose):
            raise TypeError("SelectTools takes a function, which returns the tools to offer")
        self.choose = choose

    async def wrap(self, step: Step, call_next: Next) -> Run:
        run = await call_next(step)
        if run.has_outcome or run.request is None:
            return run
        tools = step.agent.tools
        names = tools.names_of(await step.call(self.choose, step.using(run=run)), "SelectTools")
        names += [tool.name for tool in tools if tool.control]
        offered = [schema for schema in run.request.tools if schema.name in names]
        return run.replace(request=run.request.replace(tools=offered))
