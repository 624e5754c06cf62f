"""Several middleware as one."""

from __future__ import annotations

from collections.abc import Iterable

from statemachine_agent import Middleware


class Stack(Middleware):
    """Several middleware under one name, which act as if they were listed in its place.

    Args:
        name: The name that diagrams put before those of the members.
        members: The middleware, outermost first. They may include other stacks.

    Raises:
        TypeError: `name` is not text, or `members` is not iterable.
    """

    def __init__(self, name: str, members: Iterable[Middleware]) -> None:
        if not isinstance(name, str) or not isinstance(members, Iterable):
            raise TypeError('a Stack takes a name and a list, as in Stack("limits", [MaxTurns(9)])')
        self.label = name
        self.parts = tuple(members)
