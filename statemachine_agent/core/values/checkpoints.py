"""A saved checkpoint holds only the notes that have changed since the one before."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import structs

from .path import Hop


def thinned(path: Sequence[Hop], start: int = 0) -> Iterator[Hop]:
    """The hops from `start` on, as they are saved."""
    for place in range(start, len(path)):
        hop = path[place]
        if (point := hop.checkpoint) and point.notes:
            before = _notes_before(path, place)
            kept = tuple(
                k for k, value in point.notes.items() if k in before and before[k] is value
            )
            notes = {key: value for key, value in point.notes.items() if key not in kept}
            hop = structs.replace(hop, checkpoint=structs.replace(point, notes=notes, kept=kept))
        yield hop


def filled(saved: Iterable[Hop], earlier: Sequence[Hop]) -> Iterator[Hop]:
    """The saved hops that follow those in `earlier`, with all their notes again."""
    notes = _notes_before(earlier, len(earlier))
    for hop in saved:
        if point := hop.checkpoint:
            if lost := [key for key in point.kept if key not in notes]:
                raise ValueError(f"its path has lost the note {lost[0]!r}")
            notes = {**{key: notes[key] for key in point.kept}, **point.notes}
            hop = structs.replace(hop, checkpoint=structs.replace(point, notes=notes, kept=()))
        yield hop


def _notes_before(path: Sequence[Hop], place: int) -> Mapping[str, Any]:
    points = (path[index].checkpoint for index in reversed(range(place)))
    return next((point.notes for point in points if point), {})
