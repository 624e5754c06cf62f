"""The lock file, which records what an agent may do."""

from .compare import lock_of, widenings

__all__ = ["lock_of", "widenings"]
