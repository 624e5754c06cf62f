"""Cuts a text down, and says so in it."""

from __future__ import annotations


def shorten(text: str, most: int) -> str:
    """The head and tail of `text`, in `most` characters with the note of what was cut."""
    if len(text) <= most:
        return text
    note = "\n[{:,} of {:,} characters were cut]\n"
    half = max(0, most - len(note.format(len(text), len(text)))) // 2
    return text[:half] + note.format(len(text) - 2 * half, len(text)) + text[len(text) - half :]
