"""The start of an error's body."""

from __future__ import annotations

from collections.abc import AsyncIterator

import httpx2

LARGEST_ERROR = 1_000_000
"""In bytes."""


class CutStream(httpx2.AsyncByteStream):
    """A response's stream, which ends once `LARGEST_ERROR` bytes have come."""

    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        room = LARGEST_ERROR
        async for chunk in self._stream:
            yield chunk
            if (room := room - len(chunk)) <= 0:
                return

    async def aclose(self) -> None:
        await self._stream.aclose()
