"""Finds which calls must go one at a time, from what their judges say that they touch."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from .judging import Touch

_EVERY_KEY = object()


class Touched:
    """The touches of some calls, each with a number. Looking one up takes constant time."""

    def __init__(self) -> None:
        self._highest: dict[Hashable, dict[str | None, dict[Hashable, int]]] = {}

    def add(self, touches: Iterable[Touch], number: int = 1) -> None:
        for thing, key, way in touches:
            by_key = self._highest.setdefault(thing, {}).setdefault(way, {})
            for each in (key, _EVERY_KEY):
                by_key[each] = max(number, by_key.get(each, 0))

    def clash(self, touches: Iterable[Touch]) -> int:
        """The highest number of a call that these clash with; or 0, if they clash with none."""
        highest = 0
        for thing, key, way in touches:
            for other_way, by_key in self._highest.get(thing, {}).items():
                if way is None or way != other_way:
                    keys = [_EVERY_KEY] if key is None else [key, None]
                    highest = max(highest, *(by_key.get(each, 0) for each in keys))
        return highest


def clashes(touches: Iterable[Touch], others: Iterable[Touch]) -> bool:
    touched = Touched()
    touched.add(others)
    return bool(touched.clash(touches))


def waves(calls: Iterable[list[Touch]]) -> list[list[int]]:
    """The places of the calls, in groups that may run together, one group after the other.

    Each call is in the first group that comes after all the earlier calls that it clashes with.
    """
    touched, groups = Touched(), list[list[int]]()
    for place, touches in enumerate(calls):
        after = touched.clash(touches)
        touched.add(touches, after + 1)
        if after == len(groups):
            groups.append([])
        groups[after].append(place)
    return groups
