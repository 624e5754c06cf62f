"""From a path or a URL to a store."""

from __future__ import annotations

import os
import re

from .errors import StoreError
from .postgres import PostgresStore
from .sqlite import SQLiteStore
from .store import Store

Where = Store | str | os.PathLike[str]


def open_store(where: Where, *, create: bool = True) -> Store:
    """The store that `where` names: a `postgresql://` URL, a SQLite file's path, or a `Store`."""
    if isinstance(where, Store):
        return where
    if isinstance(where, str) and where.startswith(("postgresql://", "postgres://")):
        return PostgresStore(where, create=create)
    if isinstance(where, str) and ("://" in where or where == ":memory:" or _is_conninfo(where)):
        # The message leaves out the URL, since it may hold a password.
        raise StoreError("a store is the path of a SQLite file, or a postgresql:// URL")
    return SQLiteStore(where, create=create)


def _is_conninfo(where: str) -> bool:
    """Whether it is a libpq string such as "host=db dbname=runs", which must not name a file."""
    return re.search(r"(^|\s)(host|dbname|password)=", where) is not None
