"""Keeps keys out of error messages, and out of the commands that a model runs."""

from __future__ import annotations

import os
from collections.abc import Iterable

store_secrets: set[str] = set()
"""The URL and the password of each PostgreSQL store that this process has opened."""
_STORE = "STATEMACHINE_AGENT_STORE"


def environment_without_secrets() -> dict[str, str]:
    """This process's variables, less the models' keys and whatever would open the store."""
    of_store = {*store_secrets, os.environ.get(_STORE, "")} - {""}
    names = (_STORE, "PGPASSWORD") if of_store else ()
    return {
        name: text
        for name, text in os.environ.items()
        if not name.endswith(("_API_KEY", "_AUTH_TOKEN"))
        and name not in names
        and not any(each == text or (len(each) >= 12 and each in text) for each in of_store)
    }


def without_secrets(text: str, secrets: Iterable[object]) -> str:
    """Replace each secret in `text` with "[key]", since some servers quote a key that they reject.

    A secret of fewer than 8 characters is taken for a placeholder, and left in.
    """
    for secret in secrets:
        if isinstance(secret, str) and len(key := secret.strip().removeprefix("Bearer ")) >= 8:
            text = text.replace(key, "[key]")
    return text
