"""Keeps some text out of everything that a run sends and saves."""

from __future__ import annotations

from collections.abc import Callable
from inspect import iscoroutinefunction

from statemachine_agent.core.middleware import Redacting


class Redact(Redacting):
    """Rewrites each text as it enters a run, so that what it removes goes nowhere.

    The machine applies the function, so its place in the stack does not matter, and sub-agents are
    covered too. It covers the goal, feedback, the text of replies, and the results of calls. A
    reply's text then reaches observers in one piece, and no reasoning is shown.

    It does not cover the system prompt, a call's arguments, vendor fields, images, a history that
    the caller gives, or a goal that is sent with `AgentClient.submit`.

    Args:
        function: A quick, sync function from text to text. It may be given its own result again,
            as when a run is resumed. If it raises, the run stops with that exception.

    Raises:
        TypeError: It is not a sync function.
    """

    def __init__(self, function: Callable[[str], str]) -> None:
        if not callable(function) or iscoroutinefunction(function):
            raise TypeError(f"Redact takes a sync function from text to text, not {function!r}")
        self.function = function
        self.label = f"Redact {getattr(function, '__name__', '').replace('<lambda>', '')}".strip()

    def for_sub_agents(self) -> Redact:
        return self
