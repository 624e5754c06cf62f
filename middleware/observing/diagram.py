"""Draws each run as it ends."""

from __future__ import annotations

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

from statemachine_agent import Event, Middleware, Observer, RunEnded, Step
from statemachine_agent.core.concurrency.forks import PerProcess


class Diagram(Middleware):
    """Writes a diagram of each run, with the transitions that it took, when it ends or pauses.

    After a timeout or a stop, the run returns without waiting for the file. The file is still
    written before the process exits.

    Args:
        path: The file to write, in which `{id}` stands for the run's id. Its suffix sets the
            format: `.svg`, `.png`, `.pdf`, `.dot`, `.mmd` or `.html`.

    Raises:
        ValueError: The suffix is none of those.
        NoRenderer: The format needs Graphviz, which is not installed.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        from statemachine_agent.diagrams.files import require_renderer

        self.path = os.path.abspath(path)
        require_renderer(self.path)
        self._writer = PerProcess(partial(ThreadPoolExecutor, 1, "agent-diagram"))

    def attend(self, step: Step) -> nullcontext[Observer]:
        async def draw_at_the_end(event: Event) -> None:
            # A sub-agent's events arrive here too, so check whose run has ended.
            if isinstance(event, RunEnded) and event.run.id == step.run.id:
                from statemachine_agent.diagrams import export

                path = self.path.replace("{id}", event.run.id)
                job = self._writer.get().submit(export, event.agent, path, event.run)
                await asyncio.shield(asyncio.wrap_future(job))

        return nullcontext(draw_at_the_end)
