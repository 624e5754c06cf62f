"""Keeps a Mermaid block between two markers in a Markdown file, and changes no other byte."""

from __future__ import annotations

import json
import re

START, END = "<!-- statemachine-agent diagram -->", "<!-- end of statemachine-agent diagram -->"
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")


def with_block(data: bytes, mermaid: str) -> bytes:
    """The file with this diagram in it. It is added at the end if the file has no markers.

    Raises `ValueError` if the markers are not one pair in the right order.
    """
    encoding = _encoding(data)
    text = data.decode(encoding, "surrogateescape")
    newline = "\r\n" if "\r\n" in text else "\n"
    block = f"{newline}```mermaid{newline}{mermaid.replace(chr(10), newline)}```{newline}"
    markers = _markers(text)
    if not markers:
        gap = newline * (2 - min(2, len(re.findall("\n", text[len(text.rstrip()) :]))))
        text += f"{gap if text.strip() else ''}{START}{block}{END}{newline}"
    elif [marker for marker, _ in markers] == [START, END]:
        (_, start), (_, end) = markers
        text = text[: start + len(START)] + block + text[end:]
    else:
        raise ValueError(f"it must have the line {START} once, and then the line {END} once")
    return text.encode(encoding, "surrogateescape")


def _encoding(data: bytes) -> str:
    """One that gives the same bytes back. A byte order mark stays in the text."""
    marked = {"utf-16": "utf-16-le" if data[:1] == b"\xff" else "utf-16-be", "utf-8-sig": "utf-8"}
    return marked.get(found := json.detect_encoding(data), found)


def _markers(text: str) -> list[tuple[str, int]]:
    """Each marker with its place. One in a block of code is being talked about, and is skipped."""
    found, open_fence = [], ""
    for line in re.finditer("(?m)^\ufeff?(.*)$", text):
        words = line[1].rstrip()
        if fence := _FENCE.match(words):
            closes = open_fence and fence[1].startswith(open_fence) and fence.end() == len(words)
            open_fence = "" if closes else open_fence or fence[1]
        elif words in (START, END) and not open_fence:
            found.append((words, line.start(1)))
    if open_fence and not found:
        raise ValueError("it ends inside a block of code; close that block first")
    return found
