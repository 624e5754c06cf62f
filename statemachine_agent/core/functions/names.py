"""The names that every vendor accepts for a tool."""

from __future__ import annotations

import re


def portable_name(name: str) -> str:
    """`name` cut to 64 characters, with `_` for each one that some vendor would refuse."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name[:64]) or "unnamed"
