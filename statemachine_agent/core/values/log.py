"""An immutable sequence that grows in constant time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import is_not
from typing import Any, TypeVar, overload

T = TypeVar("T")


class Log(Sequence[T]):
    """An immutable sequence that is cheap to extend, such as `run.messages` and `run.path`.

    It can be indexed, sliced and added to like a tuple, and equals a list or tuple of the same
    items. A log is a view of the start of an append-only list, which it shares with the logs that
    are made from it. So a turn costs the same however long the history is. The list is copied only
    at a fork, when one log is extended in two different ways.

    Args:
        items: The first items, which are copied into a new list.
    """

    __slots__ = ("__weakref__", "_items", "_length")

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._items = list(items)
        self._length = len(self._items)

    @staticmethod
    def _view(items: list[T], length: int) -> Log[T]:
        view: Log[T] = object.__new__(Log)
        view._items, view._length = items, length
        return view

    def plus(self, *new: T) -> Log[T]:
        """Make a longer log. This one is unchanged.

        Args:
            *new: The items to add at the end.

        Returns:
            A log of this one's items and then the new ones.
        """
        items, length = self._items, self._length
        end = length + len(new)
        is_at_the_end = len(items) == length
        if is_at_the_end:
            items += new
        # The shared list may go on with other items, also if another thread has just appended.
        if not is_at_the_end or len(items) != end:
            is_fork = len(items) < end or any(map(is_not, items[length:end], new))
            items = [*items[:length], *new] if is_fork else items
        view: Log[T] = object.__new__(Log)
        view._items, view._length = items, end
        return view

    def since(self, start: int) -> list[T]:
        """Copy the end of the log.

        Args:
            start: The index of the first item to copy, 0 or more.

        Returns:
            A new list of the items from `start` on.
        """
        return self._items[start : self._length]

    def starts_with(self, other: Log[T]) -> bool:
        """Test for a prefix, in constant time if the two logs share their list.

        Args:
            other: The possible prefix.

        Returns:
            Whether this log begins with all the items of `other`.
        """
        length = other._length
        return length <= self._length and (
            self._items is other._items or self._items[:length] == other._items[:length]
        )

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return islice(self._items, self._length)

    def __reversed__(self) -> Iterator[T]:
        return map(self._items.__getitem__, reversed(range(self._length)))

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Log[T]: ...
    def __getitem__(self, index: int | slice) -> T | Log[T]:
        if not isinstance(index, slice):
            if not -self._length <= index < self._length:
                raise IndexError(f"index {index} is outside a log of {self._length} items")
            return self._items[index % self._length]
        start, stop, stride = index.indices(self._length)
        if stride != 1:
            return Log(list(self)[index])
        return Log(self._items[start:stop]) if start else self._view(self._items, stop)

    def __add__(self, other: Iterable[T]) -> Log[T]:
        return self.plus(*other)

    def __radd__(self, other: Iterable[T]) -> Log[T]:
        return Log([*other, *self])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Log | list | tuple):
            return NotImplemented
        return len(other) == self._length and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return Log, (list(self),)

    def __repr__(self) -> str:
        return repr(list(self))
