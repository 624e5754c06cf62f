"""Keeps keys out of error messages."""

from __future__ import annotations

from collections.abc import Iterable


def without_secrets(text: str, secrets: Iterable[object]) -> str:
    """Replace each secret in `text` with "[key]", since some servers quote a key that they reject.

    A secret of fewer than 8 characters is taken for a placeholder, and left in.
    """
    for secret in secrets:
        if isinstance(secret, str) and len(key := secret.strip().removeprefix("Bearer ")) >= 8:
            text = text.replace(key, "[key]")
    return text
