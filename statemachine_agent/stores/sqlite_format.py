"""The tables of a SQLite store, and their migration. docs/formats.md describes them."""

from __future__ import annotations

import os
import sqlite3
import time
from itertools import chain

from .rows import VERSION as VERSION

APPLICATION_ID = 0x534D4147  # "SMAG"
OLDEST_SQLITE = (3, 16)
_LARGEST_FILE_TO_CHECK = 50_000_000

SAVED = """CAST(substr(value, instr(value, '"saved":') + 8) AS REAL)"""
"""The time in a run's `head`. Not every build of SQLite has the functions for JSON."""
_BY_TIME = f"CREATE INDEX heads_by_time ON fields ({SAVED}, record) WHERE name = 'head'"

_MIGRATIONS = [
    # From an empty database to version 1.
    [
        """CREATE TABLE fields (
            record TEXT, name TEXT, value TEXT NOT NULL,
            PRIMARY KEY (record, name)) WITHOUT ROWID""",
        """CREATE TABLE entries (
            record TEXT, log TEXT, position INTEGER, value TEXT NOT NULL,
            PRIMARY KEY (record, log, position))""",
        f"PRAGMA application_id = {APPLICATION_ID}",
    ],
    # A release that knows only version 1 writes three columns, so its next write is refused whole.
    ["ALTER TABLE fields ADD COLUMN format INTEGER NOT NULL DEFAULT 1", _BY_TIME],
    # A release that knows only version 2 writes 2 in the `format` column, which this trigger
    # refuses.
    [
        """CREATE TRIGGER refuse_format_2 BEFORE INSERT ON fields WHEN NEW.format < 3 BEGIN
            SELECT RAISE(ABORT, 'it now has format version 3; upgrade statemachine-agent'); END"""
    ],
]
"""For each version, the statements that lead to the next."""
_IDENTITY = """
    SELECT (SELECT * FROM pragma_application_id), (SELECT * FROM pragma_user_version),
        (SELECT count(*) FROM sqlite_master)
"""


class BadFile(Exception):
    """The file cannot serve as a store. The message is what to say after its name."""


def version_of(db: sqlite3.Connection) -> int:
    """The format of a store that this release can read; or 0, for an empty database."""
    application, version, tables = db.execute(_IDENTITY).fetchone()
    if (application, version, tables) == (0, 0, 0):
        return 0
    if application != APPLICATION_ID:
        raise BadFile("is another program's database, and no store")
    if not 1 <= version <= VERSION:
        raise BadFile(
            f"has format version {version}, and this release reads versions up to {VERSION}; "
            "upgrade statemachine-agent"
        )
    return int(version)


def open_or_create(db: sqlite3.Connection, path: str, may_create: bool, is_checked: bool) -> int:
    """Check a file that has just been opened, or make a store of an empty one. Gives its format.

    Looking for damage reads the whole file, so that is skipped if it `is_checked` already.
    """
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        oldest = ".".join(map(str, OLDEST_SQLITE))
        raise BadFile(f"needs SQLite {oldest} or later, and this is {sqlite3.sqlite_version}")
    if version := version_of(db):
        if not is_checked and os.path.getsize(path) < _LARGEST_FILE_TO_CHECK:
            (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise BadFile(f"is damaged: {verdict.splitlines()[-1]}")
        return version
    # SQLite takes a file of one byte for an empty database.
    if os.path.getsize(path) == 1 or not may_create:
        raise BadFile("is damaged, or is no store")
    migrate(db)
    return VERSION


def migrate(db: sqlite3.Connection) -> None:
    """Bring the file to this release's format, in one transaction that a kill undoes whole."""
    _use_write_ahead_log(db)
    with db:
        db.execute("BEGIN IMMEDIATE")
        if (version := version_of(db)) < VERSION:  # Another process may have got here first.
            for statement in chain.from_iterable(_MIGRATIONS[version:]):
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {VERSION}")


def _use_write_ahead_log(db: sqlite3.Connection) -> None:
    # Changing the journal mode does not wait for another process that is doing the same.
    for tries_left in reversed(range(3000)):
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not tries_left or not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
            time.sleep(0.01)
