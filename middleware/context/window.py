"""Works out which messages fit in a window, for `HistoryWindow` and `Summarize`."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

from statemachine_agent import Message, Run, estimate_tokens
from statemachine_agent.core.settings import check_amount


class Window:
    """A size in messages, in estimated tokens, or in both."""

    def __init__(self, who: str, messages: int | None, tokens: int | None) -> None:
        sizes = {k: v for k, v in [("messages", messages), ("tokens", tokens)] if v is not None}
        if not sizes:
            raise TypeError(f"{who} needs a size, as messages= or tokens=")
        for unit, size in sizes.items():
            check_amount(f"{who}: {unit}", size, whole=True, least=1)
        self.messages, self.tokens = messages or math.inf, tokens or math.inf
        self.room = math.inf
        self.setting = ", ".join(f"{size:,} {unit}" for unit, size in sizes.items())

    def within(self, tokens: int) -> Window:
        """This window, for a model whose context has been found to hold only so much."""
        smaller = copy.copy(self)
        smaller.tokens, smaller.room = min(self.tokens, tokens), tokens
        return smaller

    def start(self, messages: Sequence[Message], share: float = 1) -> int:
        """The index of the oldest message that fits in `share` of the window, newest first.

        It is never the index of a tool result, which would be parted from its call. The newest
        reply and what follows it always count as fitting, since the model needs them to go on.
        """
        start, tokens, has_reply = len(messages), 0, False
        for index in reversed(range(len(messages))):
            tokens += estimate_tokens(messages[index]) if self.tokens < math.inf else 0
            over = len(messages) - index > self.messages * share or tokens > self.tokens * share
            if over and has_reply:
                break
            if messages[index].role != "tool":
                start = index
                has_reply = has_reply or messages[index].role == "assistant"
        return start


def place_after(covered: int, run: Run, seen: Sequence[Message]) -> int:
    """The index in `seen` of what follows the first `covered` messages of the history.

    It counts from the end, because another window may have cut the start of the request.
    """
    start = max(0, len(seen) - (len(run.messages) - covered))
    while start and seen[start].role == "tool":
        start -= 1
    return start


def goal_place(run: Run, seen: Sequence[Message]) -> int:
    """The index of the goal in `seen`, a request's messages that middleware may have edited.

    It is 0 if the goal cannot be found.
    """
    if len(seen) == len(run.messages):
        return run.goal_index
    goal = run.messages[run.goal_index]
    return next((n for n in reversed(range(len(seen))) if seen[n] is goal), 0)
