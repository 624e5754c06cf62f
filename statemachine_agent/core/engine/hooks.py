"""`Hooks`: the entry points into an agent's middleware. `nesting.py` builds them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager

import attrs

from ..middleware import Next, NextModel, NextTool, Step
from ..values.event import Observer

Attend = Callable[[Step], AbstractAsyncContextManager[Observer | None]]


@attrs.frozen
class Hooks:
    around: Mapping[str, Next]
    """For each state, its work inside every `wrap` that goes around it."""
    around_model: NextModel
    """One attempt at a model call, inside every `wrap_model`."""
    around_tool: NextTool
    """One tool, inside every `wrap_tool`."""
    ask: NextModel
    """What `Step.ask` does: it calls `around_model`, and records the call."""
    observe: Sequence[Observer]
    attend: Sequence[Attend]
