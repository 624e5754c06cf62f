"""What a tool can know about the run that calls it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Generic, TypeVar

from msgspec import Struct

from ..values.message import ToolCall
from ..values.run import Run

if TYPE_CHECKING:
    from ..engine.step import Step

Deps = TypeVar("Deps")


class Context(Struct, Generic[Deps], frozen=True, repr_omit_defaults=True):
    """Annotate a tool's parameter `Context` or `Context[YourDeps]`. The model never sees it."""

    run: Run
    call: ToolCall
    deps: Deps
    _step: Step | None = None

    @property
    def time_left(self) -> float:
        """Seconds until this call's deadline; infinite if it has none."""
        return self._step.time_left if self._step else math.inf
