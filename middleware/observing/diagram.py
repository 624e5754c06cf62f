"""Draws each run as it ends."""

from __future__ import annotations

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from statemachine_agent import Event, Middleware, Observer, RunEnded, Step


class Diagram(Middleware):
    """Exports the path that a run took to `path`, in which `{id}` stands for the run's id.

    After a timeout or a stop the run does not wait for the file, but the process's exit does.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        from statemachine_agent.diagrams.files import require_renderer

        self.path = os.path.abspath(path)
        require_renderer(self.path)
        self._writer = ThreadPoolExecutor(1, "agent-diagram")

    def attend(self, step: Step) -> nullcontext[Observer]:
        async def draw_at_the_end(event: Event) -> None:
            if isinstance(event, RunEnded) and event.run.id == step.run.id:  # Not a sub-agent's.
                from statemachine_agent.diagrams import export

                path = self.path.replace("{id}", event.run.id)
                job = self._writer.submit(export, event.agent, path, event.run)
                await asyncio.shield(asyncio.wrap_future(job))

        return nullcontext(draw_at_the_end)
