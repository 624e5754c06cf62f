"""What a tool can know about the run that calls it."""

from __future__ import annotations

import math
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from ..values.message import ToolCall
from ..values.run import Run

Deps = TypeVar("Deps")


class _HasDeadline(Protocol):
    @property
    def time_left(self) -> float: ...


class Context(Struct, Generic[Deps], frozen=True, repr_omit_defaults=True):
    """What a tool is told about the run that calls it.

    Annotate one of a tool's parameters as `Context` or `Context[YourDeps]`, and it is filled in
    for each call. The model never sees that parameter.
    """

    run: Run
    """The run, as it stood when the call began."""
    call: ToolCall
    """The call that the tool is answering."""
    deps: Deps
    """What the caller of the run passed as `deps=`."""
    _step: _HasDeadline | None = None
    """The `Step` that the call is part of, which the engine needs to run a sub-agent under it."""
    _sub_run_to_resume: Run | None = None
    """For a sub-agent's call, the run that it had begun before a pause or a crash."""

    @property
    def time_left(self) -> float:
        """The seconds until this call's deadline; infinite if it has none."""
        return self._step.time_left if self._step else math.inf
