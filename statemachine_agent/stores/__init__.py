"""Keep runs and conversations, so that they outlive a process."""

from .conversation import Conversation
from .errors import RunBusy, StoreError
from .postgres import PostgresStore
from .quota import Quota
from .save import Save
from .sqlite import SQLiteStore
from .store import Store

__all__ = [
    "Conversation",
    "PostgresStore",
    "Quota",
    "RunBusy",
    "SQLiteStore",
    "Save",
    "Store",
    "StoreError",
]
