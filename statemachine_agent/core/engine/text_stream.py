"""Tells observers the text of a turn's reply as it is written."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..values.event import TextDelta, TextDiscarded
from ..values.model import Reply, Request
from .asking import ask

if TYPE_CHECKING:
    from .scope import Scope
    from .step import Step


async def ask_aloud(step: Step, request: Request, is_turn: bool) -> Reply:
    scope, text = step._scope, ""
    scope.narration = narration = Narration(scope)
    try:
        reply = await ask(step, request.replace(on_text=narration.add), is_turn)
        text = reply.text
        return reply
    finally:
        narration.close(text)


class Narration:
    """Whatever retries and middleware do, the deltas since the last discard add up to the reply."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._told: list[str] = []

    async def add(self, text: str) -> None:
        if text and self._scope.narration is self and not self._scope.watchdog.gave_up:
            self._told.append(text)
            self._scope.observers.post(TextDelta, self._scope.run, text)
            await self._scope.observers.deliver()

    def discard(self) -> None:
        if self._told:
            self._told = []
            self._scope.observers.post(TextDiscarded, self._scope.run)

    def close(self, text: str) -> None:
        """`text` is what the history gets. A model that does not stream has it told here, whole."""
        self._scope.narration = None
        if self._scope.watchdog.gave_up:
            return  # The run has ended, and its last event is out.
        if not text.startswith("".join(self._told)):
            self.discard()
        if rest := text[sum(map(len, self._told)) :]:
            self._scope.observers.post(TextDelta, self._scope.run, rest)
