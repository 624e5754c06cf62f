"""The lock file, which records what an agent may do."""

from .compare import changes_since, lock_of

__all__ = ["changes_since", "lock_of"]
