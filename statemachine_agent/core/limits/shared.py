"""What the engine needs of a budget that is kept outside the run, and shared with other runs."""

from __future__ import annotations

from collections.abc import Awaitable, Hashable
from typing import Protocol

from ..values.model import Model, Usage
from .bounds import Bound


class Share(Protocol):
    """One model call's part of a shared budget. It is used once."""

    @property
    def account(self) -> Hashable:
        """What the call draws on. Of several shares in one account, only the tightest is used."""

    @property
    def bound(self) -> Bound: ...

    @property
    def renewal(self) -> str:
        """A sentence that says when the budget starts afresh."""

    def reserve(self, model: Model, input_tokens: int, cap: int) -> Awaitable[int | None]:
        """Set the call's worst case aside, atomically, with its cap lowered to what fits.

        Gives that cap; or None, having reserved nothing, if only other calls' reservations are in
        the way. Raises `LimitReached` if the budget itself is.
        """

    def settle(self, usage: Usage) -> Awaitable[object]:
        """Start to replace the reservation with the real usage. That goes on if nobody awaits it.

        It may come while `reserve` is still at work, and must leave nothing reserved even then.
        """
