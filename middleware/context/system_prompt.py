"""A system prompt that is computed for each turn."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from statemachine_agent import Middleware, Next, Run, Step


class SystemPrompt(Middleware):
    """Adds text that is computed in each turn to the end of the system prompt.

    Args:
        write: A function, sync or async, that takes the `Step` and returns the text. Empty text
            adds nothing.

    Raises:
        TypeError: `write` is not callable. For fixed text, use `Agent(system=...)`.
    """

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
