"""All that the command reads from and writes to a terminal."""

from __future__ import annotations

import asyncio
import difflib
import getpass
import json
import os
import select
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import click

from statemachine_agent import ToolCall
from statemachine_agent.core.printable import printable

T = TypeVar("T")

_NOBODY = "Nobody is here to approve it."
_asking = asyncio.Lock()


def say(text: str, style: str = "", *, stderr: bool = True, end: str = "\n") -> None:
    """Print text as text: control characters in it take no effect.

    `style` is a colour and any of "bold", "dim" and "underline". It shows only on a terminal.
    """
    file = sys.stderr if stderr else sys.stdout
    text = printable(text).encode(file.encoding, "backslashreplace").decode(file.encoding)
    if style and file.isatty() and not os.environ.get("NO_COLOR"):
        text = click.style(text, **dict(map(_as_keyword, style.split())))
    print(text, end=end, file=file, flush=True)


def _as_keyword(style: str) -> tuple[str, Any]:
    return (style, True) if style in ("bold", "dim", "underline") else ("fg", style)


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def progress(items: Iterable[T], what: str) -> Iterator[T]:
    """Yield the items, and say on stderr how many are done: in place, or else every two seconds."""
    in_place, said = sys.stderr.isatty(), time.monotonic()
    for number, item in enumerate(items, 1):
        yield item
        if time.monotonic() - said > (0.1 if in_place else 2):
            said = time.monotonic()
            print(
                f"{number:,} {what} so far",
                end="\r" if in_place else "\n",
                file=sys.stderr,
                flush=True,
            )
    if in_place:
        print(" " * 40, end="\r", file=sys.stderr, flush=True)


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def login_name() -> str:
    """Who is at this terminal, for the record of a decision. It is empty if that is not known."""
    try:
        return getpass.getuser()
    except (OSError, KeyError, ImportError):
        return ""


def read_message() -> str:
    """Return the next line that is not blank, or an empty string at the end of the input."""
    while sys.stdin is not None:
        if has_terminal():
            say("> ", "bold", end="")
        if (line := sys.stdin.readline()).strip() or not line:
            return line.strip()
    return ""


def ask_user(question: str) -> str:
    """Put a rule's question to the user at the terminal, and return the reply."""
    say("  " + question.replace("\n", "\n  ") + " ", "bold yellow", end="")
    return _read_answer()


def ask_permission(call: ToolCall) -> bool | str:
    """Ask whether a call may run. `True` allows it; `False` or a reason denies it."""
    return _answer() if _put_question(call) else _NOBODY


async def ask_during_a_run(call: ToolCall) -> bool | str:
    """Ask as `ask_permission` does, one question at a time, without blocking the event loop.

    It polls stdin instead of reading it on a thread. So if the run ends before the user answers, no
    reader is left behind to swallow the next line.
    """
    async with _asking:
        if not _put_question(call):
            return _NOBODY
        while not _has_input():
            await asyncio.sleep(0.05)
        return _answer()


def _has_input() -> bool:
    if sys.platform == "win32":  # There, `select` takes only sockets.
        import msvcrt

        return msvcrt.kbhit()
    return bool(select.select([sys.stdin], [], [], 0)[0])


def _put_question(call: ToolCall) -> bool:
    """Print the question, and return whether there is a terminal to answer it on."""
    if not has_terminal():
        say(f"  denied {call.name}: there is no terminal to ask on; --yes allows it", "yellow")
        return False
    say(f"  {call.name} wants to run with:", "yellow")
    for line in _as_diff(call) or _in_full(call.arguments).splitlines()[1:-1]:
        say(f"    {line}", {"-": "red", "+": "green"}.get(line[:1], ""))
    say("  Allow? [y/N, or a reason to deny] ", "bold yellow", end="")
    return True


def _read_answer() -> str:
    return os.read(sys.stdin.fileno(), 4096).decode(errors="replace").strip()


def _answer() -> bool | str:
    """Read the user's answer: yes, no, or any other text as a reason to deny."""
    said = _read_answer()
    return {"y": True, "yes": True, "n": False, "no": False}.get(said.lower(), said)


def _in_full(arguments: object) -> str:
    """The arguments as JSON, so that no part is hidden or can pose as a line of the question."""
    return printable(json.dumps(arguments, indent=0, ensure_ascii=False))


def _as_diff(call: ToolCall) -> list[str]:
    """An edit of a file, with every line of its old and its new text. Other calls give no lines."""
    given = call.arguments
    if call.name != "edit_file" or given.keys() != {"path", "old", "new"}:
        return []
    old, new = (str(given[name]).split("\n") for name in ("old", "new"))
    lines = list(difflib.unified_diff(old, new, n=len(old), lineterm=""))[3:]
    return lines and [_in_full({"path": given["path"]}).splitlines()[1], *lines]
