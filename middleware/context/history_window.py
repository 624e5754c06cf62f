"""Shows the model only the goal and the newest messages."""

from __future__ import annotations

from statemachine_agent import Middleware, Next, Run, Step

from .window import Window, goal_place


class HistoryWindow(Middleware):
    """Shows the model only the goal and the newest messages. The run's history stays whole.

    A tool call and its results are kept or dropped together. The newest reply and what follows it
    are always shown, even if they exceed the window. Given both sizes, both apply.

    Args:
        messages: How many of the newest messages to show, besides the goal.
        tokens: How many tokens of the newest messages to show, by `estimate_tokens`.

    Raises:
        TypeError: Neither size is given, or one is not a whole number.
        ValueError: A size is less than 1.
    """

    on = frozenset({"assemble"})

    def __init__(self, messages: int | None = None, *, tokens: int | None = None) -> None:
        self._window = Window("HistoryWindow", messages, tokens)
        self.label = f"HistoryWindow {self._window.setting}"

    async def wrap(self, step: Step, call_next: Next) -> Run:
        run = await call_next(step)
        if (
            run.has_outcome
            or run.request is None
            or not (start := self._window.start(run.request.messages))
        ):
            return run
        seen = run.request.messages
        goal = goal_place(run, seen)
        while start < goal and seen[start].role != "user":
            start += 1  # Vendors want a conversation to open with the user.
        head = goal + 1
        while head < start and seen[head].role == "user":
            head += 1  # A plan or a summary that follows the goal stays with it.
        kept = seen[start:] if start <= goal else [*seen[goal:head], *seen[start:]]
        return run.replace(request=run.request.replace(messages=kept))
