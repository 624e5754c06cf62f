"""The few connections to a PostgreSQL database that all the stores of a process share."""

from __future__ import annotations

import hashlib
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from selectors import EVENT_READ, DefaultSelector
from typing import Any, TypeVar

from statemachine_agent.core.concurrency.forks import PerProcess, at_fork

T = TypeVar("T")

# So that the server finds out in seconds that a machine has vanished, and lifts its claims.
_KEEP_ALIVE = """
    SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = 10000
"""
_SESSION = "SELECT pg_backend_pid()"
_POOLER_PATIENCE = 1

_shared = PerProcess[weakref.WeakValueDictionary[object, "Pool"]](weakref.WeakValueDictionary)
_sharing = PerProcess(threading.Lock)
_every_lane: weakref.WeakSet[Lane] = weakref.WeakSet()


def shared_pool(settings: Mapping[str, Any], size: int) -> Pool:
    """This process's pool for these settings. It closes when no store refers to it any more."""
    with _sharing.get():
        if (pool := _shared.get().get(key := (frozenset(settings.items()), size))) is None:
            pool = _shared.get()[key] = Pool(settings, size)
        return pool


def lock_key(record: str) -> int:
    return int.from_bytes(hashlib.sha256(record.encode()).digest()[:8], signed=True)


def keeps_its_session(settings: Mapping[str, Any], db: Any) -> bool:
    """Whether the connection `db` keeps one server session to itself.

    Behind a pooler in transaction mode it does not: the pooler gives the session to the next
    client, or gives this client another one.
    """
    import psycopg

    def session_of(connection: Any) -> int:
        return int(connection.cursor().execute(_SESSION, prepare=False).fetchone()[0])

    if (own := session_of(db)) == db.info.backend_pid:
        # There is no pooler: a pooler reports a made-up process id when a client connects.
        return True
    with (
        closing(psycopg.connect(autocommit=True, **settings)) as other,
        DefaultSelector() as waiting,
    ):
        waiting.register(other.fileno(), EVENT_READ)
        for _ in range(5):
            other.pgconn.send_query(_SESSION.encode())
            # A pooler in session mode may have no second session, and then keeps a client waiting.
            if not waiting.select(_POOLER_PATIENCE):
                return session_of(db) == own
            answers = [
                each.get_value(0, 0) for each in iter(other.pgconn.get_result, None) if each.ntuples
            ]
            if str(own).encode() in answers or session_of(db) != own:
                return False
    return True


class Lane:
    """One connection of the pool, with the claims that were taken on it.

    Every write that a claim guards uses the connection that holds the claim. So if the connection
    is lost, and the claim with it, nothing more is written.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings
        self.lock = threading.Lock()
        self.connection: Any = None
        self.claims: dict[str, Any] = {}
        """Each claimed record, with the connection that its claim was taken on."""
        _every_lane.add(self)

    def run(self, work: Callable[[Any], T]) -> T:
        """Call `work` with the connection. It raises psycopg's errors.

        A restart of the server, or its dropping of an idle connection, shows only at the next use.
        So if an old connection turns out to be broken, `work` gets one more try on a new one.
        """
        import psycopg

        with self.lock:
            if self.connection is not None and not self.connection.closed:
                try:
                    return work(self.connection)
                except psycopg.Error:
                    if not self.connection.closed:
                        raise
            self.connection = psycopg.connect(autocommit=True, **self._settings)
            self.connection.execute(_KEEP_ALIVE)
            return work(self.connection)


class Pool:
    def __init__(self, settings: Mapping[str, Any], size: int) -> None:
        self._lanes = [Lane(settings) for _ in range(size)]
        self.settings, self.has_own_sessions = settings, False
        """Whether each connection is known to keep one session of the server to itself."""
        self.is_current = False
        """Whether the database is known to have this release's format."""
        weakref.finalize(self, _close, self._lanes, os.getpid())

    def lane(self, record: str) -> Lane:
        return self._lanes[lock_key(record) % len(self._lanes)]

    def close(self) -> None:
        """Close each connection that holds no claim, since other stores may share this pool."""
        _close([lane for lane in self._lanes if not lane.claims], os.getpid())


def _close(lanes: list[Lane], pid: int) -> None:
    for lane in lanes if pid == os.getpid() else ():
        if lane.connection is not None and lane.lock.acquire(timeout=1):
            lane.connection.close()
            lane.lock.release()


def _drop_inherited_connections() -> None:
    """Close a forked child's copy of each socket, which would keep a dead parent's claims alive.

    Closing a connection ends its session, so the socket is first replaced by the null device.
    """
    for lane in list(_every_lane):
        if lane.connection is not None and not lane.connection.closed:
            with suppress(Exception), open(os.devnull, "wb") as null:
                os.dup2(null.fileno(), lane.connection.fileno(), inheritable=False)
                lane.connection.pgconn.finish()
    _every_lane.clear()


at_fork(after_in_child=_drop_inherited_connections)
