"""Splits a stream of bytes into server-sent events.

httpx2 has a parser too. It decodes text and builds an object for each event, which came to a
seventh of a streamed turn's CPU.
"""

from __future__ import annotations

from codecs import BOM_UTF8

import msgspec


def looks_like_events(start: bytes) -> bool:
    """Whether a body begins as such a stream does. Some servers label one as JSON."""
    return (
        start.removeprefix(BOM_UTF8)
        .lstrip()
        .startswith((b"data:", b"event:", b"id:", b"retry:", b":"))
    )


class ServerEvents:
    def __init__(self) -> None:
        self._unended: list[bytes] = []
        """The pieces of a line whose end has not come."""
        self._is_at_start, self._ended_in_cr = True, False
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
        if lines and self._is_at_start:
            lines[0], self._is_at_start = lines[0].removeprefix(BOM_UTF8), False
        for line in lines:
            if line[:5] == b"data:":
                self._data.append(line[5:])
            elif not line:
                events.append((self._kind, b"\n".join(self._data)))
                self._kind, self._data = b"", []
            elif line[:6] == b"event:":
                self._kind = line[6:].strip()
        return events

    def finish(self) -> list[tuple[bytes, bytes]]:
        """The last event, if no blank line came after it but its data is complete."""
        return [(kind, data) for kind, data in self.add(b"\n\n\n") if _is_whole(data)]


def _is_whole(data: bytes) -> bool:
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except ValueError:
        return data.strip() == b"[DONE]"
    return True
