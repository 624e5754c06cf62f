"""Splits a stream of bytes into server-sent events.

httpx2 has a parser too. It decodes text and builds an object for each event, which came to a
seventh of a streamed turn's CPU.
"""

from __future__ import annotations


class ServerEvents:
    def __init__(self) -> None:
        self._unended: list[bytes] = []
        """The pieces of a line whose end has not come."""
        self._ended_in_cr = False
        self._kind, self._data = b"", list[bytes]()

    def add(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        """The kind and the data of each event that this chunk completes."""
        if self._ended_in_cr:
            chunk = chunk.removeprefix(b"\n")
        last, lines, events = chunk[-1:], chunk.splitlines(), []
        self._ended_in_cr = last == b"\r"
        rest = None if last in b"\r\n" else lines.pop()
        if self._unended and lines:
            lines[0], self._unended = b"".join([*self._unended, lines[0]]), []
        if rest:
            self._unended.append(rest)
        for line in lines:
            if line[:5] == b"data:":
                self._data.append(line[5:])
            elif not line:
                events.append((self._kind, b"\n".join(self._data)))
                self._kind, self._data = b"", []
            elif line[:6] == b"event:":
                self._kind = line[6:].strip()
        return events
