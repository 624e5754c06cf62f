"""Tells a run that the search has found, in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .abstraction import OTHER, UNKNOWN, Site
from .effects import STILL_RUNS, Happening

_ENDINGS = {
    "started": "starts",
    STILL_RUNS: "starts, and goes on running",
    "ok": "succeeds",
    "failed": "fails",
    "unknown": "is cut short",
    "lost": "may have run, in a custom state of which the history has no record",
}


def tool_in_words(site: Site) -> str:
    within = " / ".join(each.name for each in site.path)
    return f"{site.name} in {within}" if within else site.name


def in_words(events: Sequence[tuple[Happening, int]]) -> Iterator[str]:
    """A clause for each event. Each comes with the state that the run is in after it."""
    for event, state in events:
        about = dict.fromkeys(_about(name, which) for name, which in event.choice.items())
        keys = " and ".join(filter(None, about))
        checks = " and ".join(name for name, not_true in event.checks if state & not_true)
        result = f", with a result that does not set {checks}" if checks else ""
        yield f"{tool_in_words(event.site)} {_ENDINGS[event.status]}{keys and ' '}{keys}{result}"


def _about(name: object, which: str) -> str:
    assert isinstance(name, tuple)
    if name[0] == "run":
        return f"in another run of {name[1][-1].name}" if which == OTHER else ""
    if which == UNKNOWN and name[0] == "result":
        return f"for an unknown {name[1]}"
    return f"for another {name[1]}" if which == OTHER else ""
