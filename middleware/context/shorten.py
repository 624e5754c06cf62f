"""Cuts the middle out of a long text."""

from __future__ import annotations

import re

CUT_NOTE = re.compile(r"\n\[[\d,]+ of [\d,]+ characters were cut\]\n")
"""Finds the note that `shorten` puts in place of what it cuts."""


def shorten(text: str, most: int) -> str:
    """Cut `text` to `most` characters: its head, a note of how much was cut, and its tail."""
    if len(text) <= most:
        return text
    note = "\n[{:,} of {:,} characters were cut]\n"
    half = max(0, most - len(note.format(len(text), len(text)))) // 2
    return text[:half] + note.format(len(text) - 2 * half, len(text)) + text[len(text) - half :]
