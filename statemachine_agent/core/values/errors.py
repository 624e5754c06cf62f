"""The exceptions that cross the machine's boundaries, apart from `ModelError`."""

from __future__ import annotations

from .run import Run

_LAST_RUN = "_statemachine_agent_run"


class Halt(Exception):
    """Raise it in any hook to halt the run. It is the way for a hook that returns no `Run`.

    Args:
        reason: A word such as "too_long", which the middleware declares in its `halts`.
        detail: A sentence for a person.
        retry_after: Set it if the only trouble is a wait of this many seconds, which would pass
            the step's deadline. An outer middleware that set that deadline may then catch the halt.
    """

    def __init__(self, reason: str, detail: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        """What becomes the run's `reason`."""
        self.detail = detail
        """What becomes the run's `detail`."""
        self.retry_after = retry_after
        """The seconds after which the work could have gone on, if waiting would help."""
        self._is_checked = False  # Whether the engine has found its reason to be declared.

    def __str__(self) -> str:
        return self.detail or self.reason


class LimitReached(Halt):
    """The machine's own halt, for a bound or a stop. No hook has to declare it."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self._is_checked = True


class CallWaits(BaseException):
    """Raised in a call that needs its run to pause, as for an approval. The engine catches it.

    Like a cancellation it is no `Exception`, so that it passes a `wrap_tool` that catches those.
    """


class ToolError(Exception):
    """A tool call failed, and the model is sent this message as its result.

    A tool raises it to word its own error. Any other exception from a tool rises through
    `wrap_tool` as a retryable `ToolError`, whose `__cause__` is that exception.

    Args:
        message: What the model is told.
        retryable: Whether the same call might succeed if it were made again.
    """

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable
        """Whether `ToolRetry` may make the call again."""


class OutcomeUnknown(ToolError):
    """A tool raises it if it cannot tell whether its work was done, as when a bank does not answer.

    The call's status is then "unknown" and not "failed", so a rule such as "refund an order only
    once" counts it. A `TimeoutError` from a tool has the same effect.

    Args:
        message: What the model is told.
        retryable: Whether `ToolRetry` may make the call again, if its tool is `repeatable`.
    """


class ContractError(RuntimeError):
    """A middleware or a model broke a rule of the machine. It is a bug, so it propagates."""


def last_run(error: BaseException) -> Run | None:
    """Recover the run from an exception, Ctrl-C or cancellation that ended it.

    Args:
        error: What came out of `Agent.run`, `step` or `stream`.

    Returns:
        The last good run, with all that it had spent and finished; or None if no run had begun.
    """
    run: Run | None = error.__dict__.get(_LAST_RUN)
    if run is None and error.__cause__ is not None:
        # `asyncio.timeout` and `wait_for` raise their own error from the cancellation.
        return last_run(error.__cause__)
    return run


def attach_run(error: BaseException, run: Run | None) -> None:
    """Put the run on an exception, for `last_run` to find."""
    error.__dict__[_LAST_RUN] = run
