"""Lists a store's runs, a page at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from . import rows
from .reading import reading

Head = tuple[float, str, str, str]
"""A run's time of saving, its id, and its fields `head` and `about`."""
Page = Callable[[tuple[float, str], int], list[Head]]
"""`page((time, id), n)` gives `n` heads that sort before that time and id, newest first."""

_FIRST_PAGE, _LARGEST_PAGE = 100, 20_000


def summaries(store: object, page: Page, before: float = math.inf) -> Iterator[dict[str, Any]]:
    last, size = (before, ""), _FIRST_PAGE
    while True:
        heads = page(last, size)
        for _, run_id, head, about in heads:
            with reading(store, run_id):
                yield rows.summary(run_id, head, about)
        if len(heads) != size:
            return
        last, size = heads[-1][:2], min(10 * size, _LARGEST_PAGE)
