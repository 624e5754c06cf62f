"""How a store fails."""

from __future__ import annotations


class StoreError(OSError):
    """A store could not be opened, read or written. The message names it, and the cause."""


class RunBusy(StoreError):
    """Somebody else is advancing the run, or has advanced it since this copy was loaded."""


def busy(what: str, store: object) -> RunBusy:
    return RunBusy(f"{what} in {store} is being advanced elsewhere; wait, or end that process")


def lacks(store: object, method: str, purpose: str) -> StoreError:
    """The error for a user's own store, which has only the five methods that saving needs."""
    return StoreError(
        f"{store} lacks the method {method}, which {purpose} needs; see Store.{method}"
    )
