"""What a tool can know about the run that calls it."""

from __future__ import annotations

import math
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from ..values.message import ToolCall
from ..values.run import Run

Deps = TypeVar("Deps")


class _CallsStep(Protocol):
    @property
    def time_left(self) -> float: ...
    def _report_progress(self, text: str) -> None: ...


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
    _step: _CallsStep | None = None
    """The `Step` that the call is part of, which the engine needs to run a sub-agent under it."""
    _sub_run_to_resume: Run | None = None
    """For a sub-agent's call, the run that it had begun before a pause or a crash."""

    @property
    def time_left(self) -> float:
        """The seconds until this call's deadline; infinite if it has none."""
        return self._step.time_left if self._step else math.inf

    def progress(self, text: str) -> None:
        """Tell observers how the call is getting on, with a `ToolProgress` event.

        It never waits, and works in sync and async tools. It does nothing once the call has ended,
        or in an isolated tool.

        Args:
            text: What to show, such as "3 of 10 files are read". The model is not told.
        """
        if self._step:
            self._step._report_progress(str(text))  # noqa: SLF001
