"""How long to wait before another attempt."""

from __future__ import annotations

import random


def back_off(first: float, failures: int) -> float:
    """The seconds to wait: `first`, doubled for each further failure, up to 64 times `first`.

    Up to half is taken off at random, so that runs which failed together do not retry together.
    """
    return float(first * 2 ** min(failures - 1, 6) * random.uniform(0.5, 1))
