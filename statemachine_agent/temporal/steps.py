"""The activity: load a run, take it one step on, and say where it is now."""

from __future__ import annotations

import asyncio
import threading
from collections import OrderedDict
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from statemachine_agent import Agent, Run
from statemachine_agent.core.concurrency.tasks import spawn
from statemachine_agent.core.concurrency.threads import call
from statemachine_agent.core.values.run import RESTING
from statemachine_agent.stores import Store, StoreError
from statemachine_agent.stores.reading import load_since
from statemachine_agent.stores.save import saving

from .workflow import STEP, Position

_BEAT = 1.0
_MOST_TRANSITIONS = 4


class Steps:
    """Advances the runs of one agent, and remembers recent ones so as to load only what is new."""

    def __init__(self, agent: Agent, store: Store, deps: Any, remembered: int) -> None:
        self._agent, self._store, self._deps = saving(agent, store), store, deps
        self._known: OrderedDict[str, Run] = OrderedDict()
        self._remembered = remembered

    @activity.defn(name=STEP)
    async def step(self, at: Position, stopping: bool) -> Position:
        stop = threading.Event()
        if stopping:
            stop.set()
        work = spawn(self._advance(at, stop))
        while not work.done():
            try:
                if not (await asyncio.wait([work], timeout=_BEAT))[0]:
                    activity.heartbeat()
            except asyncio.CancelledError:
                # Cancelling the step would halt the run. So a worker that is shutting down, or that
                # the server has given up on, lets it finish. Only a requested stop ends it early.
                if (details := activity.cancellation_details()) is None:
                    raise
                if details.cancel_requested:
                    stop.set()
        outcome = work.result()
        if (error := outcome.error) is None:
            return outcome.unwrap()
        if isinstance(error, StoreError):
            raise ApplicationError(str(error), type="StoreError")
        # The exception's message could hold a key, so it goes to this worker's log and no further.
        activity.logger.error("A step of run %s failed", at.run_id, exc_info=error)
        raise ApplicationError(
            f"a step raised {type(error).__name__}; see the worker's log", non_retryable=True
        )

    async def _advance(self, at: Position, stop: threading.Event) -> Position:
        run: Run = await call(load_since, self._store, at.run_id, self._known.pop(at.run_id, None))
        if not run.path:
            run = run.replace(state=self._agent.program.first_state)  # The client cannot know it.
        # If the run is past `at.version`, an earlier attempt saved this step but never reported it.
        if not run.finished and (len(run.path) == at.version or stop.is_set()):
            run = await self._one_step(run, stop)
        if run.finished:
            await self._until_saved(run)
        else:
            self._known[run.id] = run
            if len(self._known) > self._remembered:
                self._known.popitem(last=False)
        return Position(run.id, len(run.path), run.state)

    async def _one_step(self, run: Run, stop: threading.Event) -> Run:
        """Fire one transition that calls out, with the light ones before and after it.

        Each is saved as ever. So if the worker dies among them, the next step goes on from there.
        """
        if stop.is_set():
            return await self._agent.arun(run, deps=self._deps, stop=stop)
        has_called_out = False
        for _ in range(_MOST_TRANSITIONS):
            has_called_out |= self._calls_out(run.state)
            run = await self._agent.astep(run, deps=self._deps, stop=stop)
            if run.state in RESTING or (has_called_out and self._calls_out(run.state)):
                break
        return run

    def _calls_out(self, name: str) -> bool:
        """Whether a state's work calls the model, tools or code of the user's."""
        transition = self._agent.program.transitions.get(name)
        state = transition and transition.state
        return bool(state and (state.asks or state.runs_tools or state.work))

    async def _until_saved(self, run: Run) -> None:
        """A run that timed out did not wait for its last save, and a client is about to read it."""
        for _ in range(100):
            if await call(self._store.entries, run.id, "path", len(run.path) - 1):
                return
            await asyncio.sleep(0.05)
        raise StoreError(f"the end of run {run.id} was not saved in {self._store}")
