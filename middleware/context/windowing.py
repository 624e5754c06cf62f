"""What `HistoryWindow` and `Summarize` share: a request that overflows is made smaller."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from statemachine_agent import (
    Message,
    Middleware,
    ModelError,
    Next,
    NextModel,
    Reply,
    Request,
    Run,
    Step,
    estimate_tokens,
    name_of,
)

from .shorten import shorten
from .window import Window

_ROOM = "statemachine_agent.room"
"""The note with the size of messages that the model's context is known to hold."""
_SHORTEST = 200

_new_notes: ContextVar[dict[str, Any]] = ContextVar("new_notes")
"""Carries notes from `wrap_model`, which returns no run, out to `wrap`."""


class Windowing(Middleware):
    on = frozenset({"assemble", "call_model"})
    _window: Window
    _note: str
    """The key of the note in which it keeps its place."""

    async def _narrowed(self, step: Step, run: Run, request: Request, window: Window) -> Run:
        """The run, with `request` cut to the window. It may have been cut once already."""
        raise NotImplementedError

    async def wrap(self, step: Step, call_next: Next) -> Run:
        if step.transition == "assemble":
            run = await call_next(step)
            if run.has_outcome or run.request is None:
                return run
            return await self._fitted(step, run, run.request)
        notes: dict[str, Any] = {}
        _new_notes.set(notes)
        run = await call_next(step)
        for key, value in notes.items():
            run = run.with_note(key, value, lasting=True)
        return run

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        run = step.run
        while True:
            try:
                reply = await call_next(step, request)
                break
            except ModelError as error:
                if not (error.overflow and step.is_turn):
                    raise
                size = _size(request.messages)
                room = {"model": name_of(step.agent.model), "tokens": max(1, size // 2)}
                run = run.replace(request=request).with_note(_ROOM, room)
                run = await self._fitted(step, run, request)
                if run.request is None or _size(run.request.messages) >= size:
                    raise
                request = run.request
        if run is not step.run:
            _new_notes.get({}).update(
                {k: run.notes[k] for k in (_ROOM, self._note) if k in run.notes}
            )
        return reply

    async def _fitted(self, step: Step, run: Run, request: Request) -> Run:
        known = run.notes.get(_ROOM)
        if known is None or known["model"] != name_of(step.agent.model):
            return await self._narrowed(step, run, request, self._window)
        run = await self._narrowed(step, run, request, self._window.within(known["tokens"]))
        assert run.request is not None
        messages = _shortened(run.request.messages, run.messages[run.goal_index], known["tokens"])
        return run.replace(request=run.request.replace(messages=messages))


def _size(messages: Sequence[Message]) -> int:
    return sum(map(estimate_tokens, messages))


def _shortened(messages: Sequence[Message], goal: Message, tokens: int) -> Sequence[Message]:
    """A window always keeps the newest messages. If those are too large, cut the longest of them.

    The goal is never cut, so one that cannot fit is an error.
    """
    most = max((len(each.content) for each in messages if each != goal), default=0)
    shorter = messages
    while _size(shorter) > tokens and most > _SHORTEST:
        most = max(_SHORTEST, most * 3 // 4)
        shorter = [
            each.replace(content=shorten(each.content, most))
            if len(each.content) > most and each != goal
            else each
            for each in messages
        ]
    return shorter
