"""Text from a model or a tool, made safe to show."""

from __future__ import annotations

import re

# Control characters, those that reorder a line, and those that XML or UTF-8 cannot hold.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Escape the characters that could control a terminal. Tabs and newlines are kept."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, most: int = 200) -> str:
    """`text` as one printable line of at most `most` characters, ending in "..." if it was cut."""
    line = printable(" ".join(text[: 4 * most].split()))
    return line if len(line) <= most and len(text) <= 4 * most else f"{line[: most - 3]}..."


def head_and_tail(text: str, most: int = 300) -> str:
    """`text`, or if it is longer than `most` characters, its two ends with " ... " between."""
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"
