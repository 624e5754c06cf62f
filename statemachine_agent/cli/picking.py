"""Picks runs out of a store: by the start of an id, and by state, reason and date."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any

from click import option

from statemachine_agent import Run
from statemachine_agent.core.printable import one_line
from statemachine_agent.stores import Store, StoreError

from .exits import Exit, Failure
from .terminal import progress, say

_MOMENT = "a date such as 2027-01-31 or 2027-01-31T09:30, or a time ago such as 12h or 7d"
_FLAGS = (
    option("--state", metavar="NAME", help="Only runs in this state: done, halted, paused, ..."),
    option("--reason", metavar="NAME", help="Only runs that halted for this, such as max_turns."),
    option("--since", metavar="WHEN", help=f"Only runs saved since {_MOMENT}."),
    option("--before", metavar="WHEN", help="Only runs saved before this."),
)


def picking_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command the four flags that `filters` reads."""
    for add_flag in reversed(_FLAGS):
        command = add_flag(command)
    return command


def filters(
    state: str | None, reason: str | None, since: str | None, before: str | None
) -> dict[str, Any]:
    """The keywords for `Store.runs`."""
    moments = {"since": _moment("--since", since), "before": _moment("--before", before)}
    return {"state": state, "reason": reason, **moments}


def _moment(flag: str, given: str | None) -> datetime | None:
    if given is None:
        return None
    try:
        if ago := re.fullmatch(r"(\d+)([hd])", given):
            return datetime.now() - timedelta(hours=int(ago[1]) * (24 if ago[2] == "d" else 1))
        return datetime.fromisoformat(given).astimezone()
    except (ValueError, OverflowError):
        raise Failure(f"{flag} takes {_MOMENT}, not {given!r}", Exit.USAGE) from None


def whole_id(store: Store, start: str) -> str:
    """The id of the one run whose id begins with `start`.

    If there is none, `start` is returned, so that loading it reports the missing run.
    """
    if not (start and start.isascii() and start.isprintable()) or "head" in store.fields(start):
        return start
    found = [each["id"] for each in store.runs() if each["id"].startswith(start)]
    if len(found) > 1:
        some = ", ".join(found[:3])
        raise Failure(f"{len(found):,} runs begin with {start!r}, such as {some}", Exit.USAGE)
    return found[0] if found else start


def loaded(store: Store, ids: Iterable[str], unread: list[str]) -> Iterator[Run]:
    """Each run in turn, with progress shown. One that is damaged is named, and put in `unread`."""
    for run_id in progress(ids, "runs"):
        try:
            yield store.load(run_id)
        except StoreError as error:
            unread.append(run_id)
            say(one_line(str(error), 600), "red")
