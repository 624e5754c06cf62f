"""A store that many machines share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from statemachine_agent.core.concurrency.forks import PerProcess
from statemachine_agent.extras import import_extra
from statemachine_agent.secrets import store_secrets, without_secrets

from .claims import guarding_record
from .errors import StoreError, busy
from .listing import Head
from .postgres_pool import keeps_its_session, lock_key, shared_pool
from .rows import SUB_RUN, VERSION, Entry
from .store import Store

T = TypeVar("T")

# An index on the time in `head` would make every update of any field rewrite the index too.
_HEADS = "CREATE INDEX heads ON statemachine_agent.fields (record) WHERE name = 'head';"
_NEWEST = """
    SELECT saved, record, value,
        (SELECT value FROM statemachine_agent.fields WHERE record = page.record AND name = 'about')
    FROM (
        SELECT * FROM (
            SELECT record, value, rtrim(split_part(value, '"saved":', 2), '}')::float8 AS saved
            FROM statemachine_agent.fields WHERE name = 'head' AND record NOT LIKE %s) AS heads
        WHERE (saved, record) < (%s, %s) ORDER BY saved DESC, record DESC LIMIT %s) AS page
"""
_MIGRATIONS = [
    # From an empty schema to version 1.
    """
    CREATE TABLE statemachine_agent.fields (
        record text, name text, value text NOT NULL, PRIMARY KEY (record, name));
    CREATE TABLE statemachine_agent.entries (
        record text, log text, position integer, value text NOT NULL,
        PRIMARY KEY (record, log, position));
    CREATE TABLE statemachine_agent.format AS SELECT 1 AS version;
    """,
    # A release that knows only version 1 leaves the new column out, so its next write is refused.
    f"""
    ALTER TABLE statemachine_agent.fields ADD COLUMN format integer NOT NULL DEFAULT 1;
    ALTER TABLE statemachine_agent.fields ALTER COLUMN format DROP DEFAULT;
    {_HEADS}
    """,
    # A release that knows only version 2 writes 2 in the `format` column, which this constraint
    # refuses. The error shows the constraint's name, so the name tells the user what to do.
    """
    ALTER TABLE statemachine_agent.fields
    ADD CONSTRAINT "format version 3; upgrade statemachine-agent" CHECK (format >= 3) NOT VALID;
    """,
]
"""For each version, the statements that lead to the next."""
_WRITE = f"""
    WITH added AS (
        INSERT INTO statemachine_agent.entries
        SELECT %(record)s, * FROM unnest(%(logs)s::text[], %(places)s::int[], %(items)b::text[]))
    INSERT INTO statemachine_agent.fields
    SELECT %(record)s, *, {VERSION} FROM unnest(%(names)s::text[], %(values)b::text[])
    ON CONFLICT (record, name) DO UPDATE SET value = excluded.value, format = excluded.format
"""
_SET_IF_MISSING = f"""
    INSERT INTO statemachine_agent.fields VALUES (%(record)s, %(name)s, %(new)s, {VERSION})
    ON CONFLICT DO NOTHING
"""
_SET_IF_UNCHANGED = f"""
    UPDATE statemachine_agent.fields SET value = %(new)s, format = {VERSION}
    WHERE record = %(record)s AND name = %(name)s AND value = %(old)s
"""
_DELETE = """
    WITH gone AS (DELETE FROM statemachine_agent.entries WHERE record = ANY(%(records)s))
    DELETE FROM statemachine_agent.fields WHERE record = ANY(%(records)s)
"""


class PostgresStore(Store):
    """A store in a PostgreSQL database, for any number of machines (extra `postgres`).

    All the stores that a process has on one URL share their connections, and reconnect by
    themselves. A store can be used after a fork. It can be pickled, with its URL and so with any
    password in that. A claim is a session's advisory lock, so a pooler must be in session mode.

    Args:
        url: A `postgresql://` URL, or any other libpq connection string.
        create: Whether to make the tables, in the schema `statemachine_agent`, if they are missing.
        connections: The most connections that the process opens.

    Raises:
        StoreError: The database is out of reach, has no store, or has one of a newer format; or
            the address is that of a pooler in transaction mode.
        ImportError: The extra is not installed.
    """

    def __init__(self, url: str, *, create: bool = True, connections: int = 4) -> None:
        psycopg = import_extra("psycopg", "postgres")
        try:
            given = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:
            raise StoreError("the store's URL is not valid; write postgresql://HOST/DB") from None
        user, port, self._password = given.get("user"), given.get("port"), given.get("password")
        store_secrets.update(filter(None, (url, self._password)))
        host = f"{user}@" * bool(user) + given.get("host", "") + f":{port}" * bool(port)
        self.address = f"postgresql://{host}/{given.get('dbname', '')}"
        # Without an encoding, psycopg gives bytes for the text of a database in SQL_ASCII.
        settings = {"connect_timeout": 5, "tcp_user_timeout": 30_000, **given}
        settings["client_encoding"] = "UTF8"
        self._pool = PerProcess(partial(shared_pool, settings, max(1, connections)))
        if self._pool.get().is_current:
            return  # Another store of this process has checked the database.
        self._refuse_transaction_pooler(given)
        version = self._run("", self._version)
        self._pool.get().is_current = version == VERSION
        if not version:
            if not create:
                raise StoreError(f"there is no store in {self.address}")
            self._migrate_if_needed()

    def _refuse_transaction_pooler(self, given: Mapping[str, Any]) -> None:
        pool = self._pool.get()
        if pool.has_own_sessions or self._run("", partial(keeps_its_session, pool.settings)):
            pool.has_own_sessions = True
            return
        # Hosted databases mark their pooler by another port, or by "-pooler" in the host's name.
        direct = (
            f"{given.get('host', 'HOST').replace('-pooler', '')}:5432/{given.get('dbname', '')}"
        )
        raise StoreError(
            f"{self.address} is a connection pooler in transaction mode, through which two "
            "processes could claim one run. Use the address of a pooler in session mode, or that "
            f"of the database itself, which is usually postgresql://{direct}"
        )

    def close(self) -> None:
        self._pool.get().close()

    @contextmanager
    def claim(self, record: str) -> Iterator[None]:
        import psycopg

        self._migrate_if_needed()
        pool, key = self._pool.get(), [lock_key(record)]
        lane = pool.lane(guarding_record.get() or record)

        def take(db: Any) -> bool:
            query = "SELECT pg_try_advisory_lock(%s)"
            if is_taken := record not in lane.claims and db.execute(query, key).fetchone()[0]:
                lane.claims[record] = db
            return bool(is_taken)

        run = self._run_if_still_claimed if guarding_record.get() else self._run
        if not run(record, take):
            raise busy(record, self)
        try:
            yield
        finally:
            if self._pool.get() is pool:  # A forked child must not end its parent's claim.
                with lane.lock, suppress(psycopg.Error):  # A lost connection holds no lock.
                    lane.claims.pop(record).execute("SELECT pg_advisory_unlock(%s)", key)

    def write(self, record: str, fields: Mapping[str, str], entries: Sequence[Entry]) -> None:
        logs, places, items = ([entry[column] for entry in entries] for column in range(3))
        given: dict[str, Any] = {
            "record": record,
            "names": list(fields),
            "values": list(fields.values()),
        }
        given |= {"logs": logs, "places": places, "items": items}
        self._migrate_if_needed()
        self._run_if_still_claimed(record, lambda db: db.execute(_WRITE, given))

    def swap_field(self, record: str, name: str, old: str | None, new: str) -> bool:
        query = _SET_IF_MISSING if old is None else _SET_IF_UNCHANGED
        given = {"record": record, "name": name, "old": old, "new": new}
        self._migrate_if_needed()
        return bool(self._run(record, lambda db: db.execute(query, given).rowcount))

    def delete_records(self, records: Sequence[str]) -> None:
        self._migrate_if_needed()
        self._run_if_still_claimed("", lambda db: db.execute(_DELETE, {"records": list(records)}))

    def _run_if_still_claimed(self, record: str, work: Callable[[Any], T]) -> T:
        """Call `work` in the database session that holds the claim, or raise if that was lost.

        So nothing is written after the claim has ended. The claim is the one that `guarding_record`
        names, or else this process's claim on `record`, if it has one.
        """
        claimed = guarding_record.get() or record

        def checked(db: Any) -> T:
            if self._pool.get().lane(claimed).claims.get(claimed, db) is not db:
                raise StoreError(f"the connection to {self} was lost, and the claim on {claimed}")
            return work(db)

        return self._run(claimed, checked)

    def fields(self, record: str) -> dict[str, str]:
        query = "SELECT name, value FROM statemachine_agent.fields WHERE record = %s"
        return dict(self._rows(record, query, record))

    def entries(self, record: str, log: str, start: int) -> list[str]:
        query = """SELECT value FROM statemachine_agent.entries
            WHERE record = %s AND log = %s AND position >= %s ORDER BY position"""
        return [row[0] for row in self._rows(record, query, record, log, start)]

    def find(self, field: str) -> dict[str, str]:
        query = "SELECT record, value FROM statemachine_agent.fields WHERE name = %s"
        return dict(self._rows("", query, field))

    def _newest(self, last: tuple[float, str], most: int) -> list[Head]:
        return self._rows("", _NEWEST, f"{SUB_RUN}%", *last, most)

    def _rows(self, record: str, query: str, *values: object) -> list[Any]:
        return list(self._run(record, lambda db: db.execute(query, values).fetchall()))

    def _run(self, record: str, work: Callable[[Any], T]) -> T:
        """Call `work` with the record's connection."""
        import psycopg

        try:
            return self._pool.get().lane(record).run(work)
        except psycopg.Error as error:
            cause = without_secrets(str(error).partition("\n")[0], [self._password])
            raise StoreError(f"{self} cannot be used: {cause}") from None

    def _version(self, db: Any) -> int:
        """The format of the store, which this release can read; or 0, if there is no store."""
        # Unlike `to_regclass`, this sees a table that was made while this transaction waited.
        query = "SELECT FROM pg_tables WHERE (schemaname, tablename) = (%s, 'format')"
        if not db.execute(query, ["statemachine_agent"]).rowcount:
            return 0
        (version,) = db.execute("SELECT max(version) FROM statemachine_agent.format").fetchone()
        if version not in range(1, VERSION + 1):
            raise StoreError(
                f"{self} has format version {version}, and this release reads versions up to "
                f"{VERSION}; upgrade statemachine-agent"
            )
        return int(version)

    def _migrate_if_needed(self) -> None:
        """Before the first write, make the tables or bring them to this release's format."""
        if not (pool := self._pool.get()).is_current:
            self._run("", self._migrate)
            pool.is_current = True

    def _migrate(self, db: Any) -> None:
        with db.transaction():
            db.execute("SELECT pg_advisory_xact_lock(0)")  # Other processes may be doing the same.
            if (version := self._version(db)) == 0:
                # Even with IF NOT EXISTS, a role that owns only the schema could not run this.
                query = "SELECT FROM pg_namespace WHERE nspname = 'statemachine_agent'"
                if not db.execute(query).rowcount:
                    db.execute("CREATE SCHEMA statemachine_agent")
            if version < VERSION:
                db.execute("".join(_MIGRATIONS[version:]))
                db.execute(f"UPDATE statemachine_agent.format SET version = {VERSION}")
