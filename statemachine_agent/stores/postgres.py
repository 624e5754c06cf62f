"""A store that many machines share."""

from __future__ import annotations

import hashlib
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from statemachine_agent.core.extras import import_extra
from statemachine_agent.core.secrets import without_secrets

from .rows import Entry
from .store import Store, StoreError, patiently

VERSION = 1
_CREATE = f"""
    SELECT pg_advisory_xact_lock(0);
    CREATE SCHEMA IF NOT EXISTS statemachine_agent;
    CREATE TABLE IF NOT EXISTS statemachine_agent.fields (
        record text, name text, value text NOT NULL, PRIMARY KEY (record, name));
    CREATE TABLE IF NOT EXISTS statemachine_agent.entries (
        record text, log text, position integer, value text NOT NULL,
        PRIMARY KEY (record, log, position));
    CREATE TABLE IF NOT EXISTS statemachine_agent.format AS SELECT {VERSION} AS version;
"""
# These let the server notice within seconds that a client has vanished, and release its claims.
_KEEP_ALIVE = """
    SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = 10000
"""
_WRITE = """
    WITH added AS (
        INSERT INTO statemachine_agent.entries
        SELECT %(record)s, * FROM unnest(%(logs)s::text[], %(places)s::int[], %(items)b::text[]))
    INSERT INTO statemachine_agent.fields
    SELECT %(record)s, * FROM unnest(%(names)s::text[], %(values)b::text[])
    ON CONFLICT (record, name) DO UPDATE SET value = excluded.value
"""


class _Lane:
    """One connection, with its lock and the claims that were taken on it.

    A record is always claimed and written on the same lane. `claims` has the connection that took
    each claim, so that a write can be refused once that connection, and so the claim, is lost.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.connection: Any = None
        self.claims: dict[str, Any] = {}


class PostgresStore(Store):
    """A store in PostgreSQL, which any number of machines can share (extra `postgres`).

    A run is claimed with a session's advisory lock, so any connection pooler in between must be in
    session mode.

    Args:
        url: A libpq connection string, such as `postgresql://HOST/DB`.
        create: Create the schema `statemachine_agent` and its tables if they are missing.
        connections: The most connections to open. All runs share them.

    Raises:
        ImportError: The extra is not installed.
        StoreError: The URL is not valid, the server cannot be reached, the tables are missing and
            `create` is off, or they are in another version of the format.
    """

    def __init__(self, url: str, *, create: bool = True, connections: int = 4) -> None:
        self._psycopg = psycopg = import_extra("psycopg", "postgres")
        try:
            settings = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:
            raise StoreError("the store's URL is not valid; write postgresql://HOST/DB") from None
        self._settings = {"connect_timeout": 5, "tcp_user_timeout": 30_000, **settings}
        user, port = settings.get("user"), settings.get("port")
        host = f"{user}@" * bool(user) + settings.get("host", "") + f":{port}" * bool(port)
        self.address = f"postgresql://{host}/{settings.get('dbname', '')}"
        self._lanes = [_Lane() for _ in range(max(1, connections))]
        weakref.finalize(self, _close, self._lanes)
        with self._connected("") as db:
            if db.execute("SELECT to_regclass('statemachine_agent.format')").fetchone()[0] is None:
                if not create:
                    raise StoreError(f"there is no store in {self.address}")
                db.execute(_CREATE)
            (version,) = db.execute("SELECT max(version) FROM statemachine_agent.format").fetchone()
        self._check_version(version, VERSION)

    def close(self) -> None:
        _close(self._lanes)

    def _lane(self, record: str) -> _Lane:
        return self._lanes[_key(record) % len(self._lanes)]

    @contextmanager
    def _connected(self, record: str) -> Iterator[Any]:
        """Lock the record's connection, reopening it if needed. Its errors become `StoreError`."""
        lane = self._lane(record)
        try:
            with lane.lock:
                if lane.connection is None or lane.connection.closed:
                    lane.connection = self._psycopg.connect(autocommit=True, **self._settings)
                    lane.connection.execute(_KEEP_ALIVE)
                yield lane.connection
        except self._psycopg.Error as error:
            cause = without_secrets(str(error).partition("\n")[0], [self._settings.get("password")])
            raise StoreError(f"{self} cannot be used: {cause}") from None

    @contextmanager
    def claim(self, record: str) -> Iterator[None]:
        lane, key = self._lane(record), [_key(record)]

        def take() -> bool:
            with self._connected(record) as db:
                query = "SELECT pg_try_advisory_lock(%s)"
                if taken := record not in lane.claims and db.execute(query, key).fetchone()[0]:
                    lane.claims[record] = db
                return bool(taken)

        patiently(take, record, self)
        try:
            yield
        finally:
            with lane.lock, suppress(self._psycopg.Error):  # A lost connection holds no lock.
                lane.claims.pop(record).execute("SELECT pg_advisory_unlock(%s)", key)

    def write(self, record: str, fields: Mapping[str, str], entries: Sequence[Entry]) -> None:
        logs, places, items = ([entry[column] for entry in entries] for column in range(3))
        given = {"names": list(fields), "values": list(fields.values())}
        with self._connected(record) as db:
            if self._lane(record).claims.get(record, db) is not db:
                raise StoreError(f"the connection to {self} was lost, and the claim on {record}")
            db.execute(
                _WRITE, {"record": record, "logs": logs, "places": places, "items": items, **given}
            )

    def fields(self, record: str) -> dict[str, str]:
        query = "SELECT name, value FROM statemachine_agent.fields WHERE record = %s"
        with self._connected(record) as db:
            return dict(db.execute(query, [record]).fetchall())

    def entries(self, record: str, log: str, start: int) -> list[str]:
        query = """SELECT value FROM statemachine_agent.entries
            WHERE record = %s AND log = %s AND position >= %s ORDER BY position"""
        with self._connected(record) as db:
            return [row[0] for row in db.execute(query, [record, log, start]).fetchall()]

    def find(self, field: str) -> dict[str, str]:
        query = "SELECT record, value FROM statemachine_agent.fields WHERE name = %s"
        with self._connected("") as db:
            return dict(db.execute(query, [field]).fetchall())


def _key(record: str) -> int:
    """The record's name as the signed 64-bit number that an advisory lock takes."""
    return int.from_bytes(hashlib.sha256(record.encode()).digest()[:8], signed=True)


def _close(lanes: list[_Lane]) -> None:
    for lane in lanes:
        if lane.connection is not None and lane.lock.acquire(timeout=1):
            lane.connection.close()
            lane.lock.release()
