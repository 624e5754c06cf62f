"""How long to wait before another attempt."""

from __future__ import annotations

import random


def back_off(first: float, failures: int) -> float:
    """Doubles with each failure, up to 64 times. The jitter keeps many runs out of step."""
    return float(first * 2 ** min(failures - 1, 6) * random.uniform(0.5, 1))
