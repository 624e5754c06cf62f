"""Reads and replaces a text file, and keeps its line ends, its byte order mark and its mode."""

from __future__ import annotations

import errno
import os
import re
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

_BOM = "\ufeff"
_LINE_END = re.compile("\r\n|\r|\n")


def read_stored(file: Path) -> str:
    """The text exactly as it is stored. Raises `UnicodeDecodeError` unless it is UTF-8 text."""
    data = file.read_bytes()
    if (place := data.find(0)) >= 0:  # UTF-16 would otherwise be read, as nonsense.
        raise UnicodeDecodeError("utf-8", data, place, place + 1, "a zero byte")
    return data.decode()


def as_shown(stored: str) -> str:
    """The text as a model sees it: with no byte order mark, and with plain line ends."""
    return _LINE_END.sub("\n", stored.removeprefix(_BOM))


def as_stored(shown: str, before: str) -> str:
    """New text in the conventions of the stored text that it replaces, unless it has its own."""
    mark = _BOM if before.startswith(_BOM) and not shown.startswith(_BOM) else ""
    if "\r" in shown or "\r" not in before:
        return mark + shown
    old, ends = as_shown(before).split("\n"), _LINE_END.findall(before)
    *new, last = shown.split("\n")
    head, tail = _alike(old[:-1], new), _alike(old[-2::-1], new[::-1])
    tail = min(tail, len(ends) - head, len(new) - head)
    # In a file of mixed line ends, each line that stays in its place keeps its own.
    if len(new) != len(ends):
        usual = Counter(ends).most_common(1)[0][0]
        ends = [*ends[:head], *[usual] * (len(new) - head - tail), *ends[len(ends) - tail :]]
    return mark + "".join(line + end for line, end in zip(new, ends, strict=True)) + last


def _alike(one: list[str], other: list[str]) -> int:
    """How many lines two lists have in common at their start."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(one), len(other)))


def replace(file: Path, data: bytes) -> None:
    """Write beside the file, and then rename, so that a failure leaves the old file whole."""
    exists = file.exists()
    if exists and not os.access(file, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    beside = file.with_name(f".{os.urandom(8).hex()}.part")
    try:
        with beside.open("xb") as new:
            if exists:
                with suppress(
                    PermissionError, AttributeError
                ):  # Only root may, and not on Windows.
                    shutil.chown(beside, file.stat().st_uid, file.stat().st_gid)
                shutil.copymode(file, beside)
            new.write(data)
            new.flush()
            os.fsync(new.fileno())
        beside.replace(file)
    finally:
        beside.unlink(missing_ok=True)
