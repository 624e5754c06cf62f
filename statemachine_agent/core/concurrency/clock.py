"""The one source of time, so that a test can replace it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import TYPE_CHECKING


class Clock:
    """Real time, in seconds."""

    if TYPE_CHECKING:

        def now(self) -> float: ...

    else:
        now = staticmethod(time.perf_counter)  # It is read a dozen times a turn.

    def call_at(self, when: float, callback: Callable[[], object]) -> Callable[[], object]:
        """Call back on the running event loop at `when`. Returns a function that cancels it."""
        return asyncio.get_running_loop().call_later(when - self.now(), callback).cancel

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
