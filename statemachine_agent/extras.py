"""Optional dependencies."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an `ImportError` with the install command."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        command = f'pip install "statemachine-agent[{extra}]"'
        raise ImportError(f"the package {module!r} is not installed; run: {command}") from None
