"""Tells observers the text of a turn's reply as it is written."""

from __future__ import annotations

from collections.abc import Callable

from ..limits.deadline import Watchdog
from ..values.event import TextDelta, TextDiscarded
from ..values.run import Run
from .observers import Observers


class TextStream:
    """Whatever retries and middleware do, the deltas since the last discard add up to the reply."""

    def __init__(self, observers: Observers, watchdog: Watchdog, newest: Callable[[], Run]) -> None:
        self._observers, self._watchdog, self._newest = observers, watchdog, newest
        self._shown: list[str] = []
        self._discarded: list[str] = []
        self._is_closed = False

    @property
    def last_shown(self) -> str:
        """The text of the newest attempt that showed any, even if it has been taken back."""
        return "".join(self._shown or self._discarded)

    async def add(self, text: str) -> None:
        """Show the next piece. A model that was abandoned may still call this, to no effect."""
        if text and not self._is_closed and not self._watchdog.gave_up:
            self._shown.append(text)
            self._observers.post(TextDelta, self._newest(), text)
            await self._observers.deliver()

    def discard(self) -> None:
        """Take back what was shown, because its attempt failed or its reply was replaced."""
        if self._shown and not self._is_closed:
            self._shown, self._discarded = [], self._shown
            self._observers.post(TextDiscarded, self._newest())

    def close(self, text: str) -> None:
        """Make what was shown equal `text`, which is what the history gets.

        The reply of a model that does not stream is shown here, in one piece.
        """
        if not self._watchdog.gave_up:  # Or else the run has ended, and sent its last event.
            if not text.startswith("".join(self._shown)):
                self.discard()
            if rest := text[sum(map(len, self._shown)) :]:
                self._observers.post(TextDelta, self._newest(), rest)
        self._is_closed = True
