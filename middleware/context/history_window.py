"""Shows the model only the goal and the newest messages."""

from __future__ import annotations

from statemachine_agent import Request, Run, Step
from statemachine_agent.core.settings import check_amount

from .window import Window, goal_place, place_after
from .windowing import Windowing


class HistoryWindow(Windowing):
    """Shows the model only the goal and the newest messages. The run's history stays whole.

    A tool call and its results are kept or dropped together. The newest reply and what follows it
    are always shown, even if they exceed the window. Given both sizes, both apply. If a request
    overflows the model's context all the same, the window shrinks and the call is made again.

    Args:
        messages: How many of the newest messages to show, besides the goal.
        tokens: How many tokens of the newest messages to show, by `estimate_tokens`.
        down_to: The size to which a full window drops, in messages if those are given, and else in
            tokens. Until it is full again each request extends the last, so prompt caches hit.

    Raises:
        TypeError: Neither size is given, or one is not a whole number.
        ValueError: A size is less than 1, or `down_to` is larger than the window.
    """

    def __init__(
        self, messages: int | None = None, *, tokens: int | None = None, down_to: int | None = None
    ) -> None:
        self._window = Window("HistoryWindow", messages, tokens)
        self._note = f"statemachine_agent.window.{messages}.{tokens}"
        self.label, self._share = f"HistoryWindow {self._window.setting}", None
        if down_to is not None:
            check_amount("HistoryWindow: down_to", down_to, whole=True, least=1)
            if down_to > (size := messages or self._window.tokens):
                raise ValueError(f"HistoryWindow: down_to is {down_to}, and the window only {size}")
            self.label, self._share = f"{self.label}, down to {down_to:,}", (down_to + 0.5) / size

    async def _narrowed(self, step: Step, run: Run, request: Request, window: Window) -> Run:
        seen = request.messages
        if self._share is None:
            start = window.start(seen)
        else:
            start = place_after(run.notes.get(self._note, 0), run, seen)
            if window.start(seen[start:]):
                start += window.start(seen[start:], min(1, self._share))
                run = run.with_note(self._note, len(run.messages) - len(seen) + start, lasting=True)
        if not start:
            return run
        goal = goal_place(run, seen)
        while start < goal and seen[start].role != "user":
            start += 1  # Vendors want a conversation to open with the user.
        head = goal + 1
        while head < start and seen[head].role == "user":
            head += 1  # A plan or a summary that follows the goal stays with it.
        kept = seen[start:] if start <= goal else [*seen[goal:head], *seen[start:]]
        return run.replace(request=request.replace(messages=kept))
