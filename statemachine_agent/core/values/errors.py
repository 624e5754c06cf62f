"""The exceptions that cross the machine's boundaries, apart from a model's own."""

from __future__ import annotations

from .run import Run

_LAST_RUN = "_statemachine_agent_run"


class Halt(Exception):
    """Raise it in any hook to halt the run. It is the way for a hook that returns no `Run`."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail
        self._declared = False

    def __str__(self) -> str:
        return self.detail or self.reason


class LimitReached(Halt):
    """The machine's own halt, for a declared bound or a stop."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self._declared = True


class ToolError(Exception):
    """A call failed, and the model is sent this message as its result.

    A tool raises it to word its own error. Any other exception from a tool rises through
    `wrap_tool` as a retryable `ToolError`, whose `__cause__` is that exception.
    """

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class ContractError(RuntimeError):
    """A middleware or a model broke a rule of the machine. It is a bug, so it propagates."""


def last_run(error: BaseException) -> Run | None:
    """The last good run, from an exception that came out of `run`, `step` or `stream`."""
    run: Run | None = error.__dict__.get(_LAST_RUN)
    if run is None and error.__cause__ is not None:
        # `asyncio.timeout` and `wait_for` raise their own error from the cancellation.
        return last_run(error.__cause__)
    return run


def attach_run(error: BaseException, run: Run | None) -> None:
    error.__dict__[_LAST_RUN] = run
