"""A system prompt that is computed for each turn."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from statemachine_agent import Middleware, Next, Run, Step


class SystemPrompt(Middleware):
    """Puts the text of `write(step)` after the agent's fixed system prompt, in each turn."""

    on = frozenset({"assemble"})

    def __init__(self, write: Callable[[Step], str | Awaitable[str]]) -> None:
        if not callable(write):
            raise TypeError("SystemPrompt takes a function; for fixed text, use Agent(system=...)")
        self.write = write

    async def wrap(self, step: Step, call_next: Next) -> Run:
        run = await call_next(step)
        if run.has_outcome or run.request is None:
            return run
        text = await step.call(self.write, step.using(run=run))
        system = "\n\n".join(filter(None, [run.request.system, text]))
        return run.replace(request=run.request.replace(system=system))
