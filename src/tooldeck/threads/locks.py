"""Locks in Postgres that end with their process, outlast a restart of the database, and are known when lost.

An advisory lock keeps others out, but goes with its connection. So each lock also has a row that names its holder: the
holder takes the lock again on a new connection if the row is still its own, and every write checks the row.
"""

import contextlib
import threading
import uuid
from collections.abc import Callable

import psycopg

from tooldeck.jsontypes import Json

_LOOK_EVERY = 1.0  # seconds
_TABLE = """CREATE TABLE IF NOT EXISTS tooldeck_locks (
    key BIGINT PRIMARY KEY, holder TEXT NOT NULL, taken TIMESTAMPTZ NOT NULL)"""
# A row that is left over is a dead process's, unless the database has just restarted and its holder may yet come back.
_TAKE = """INSERT INTO tooldeck_locks VALUES (%s, %s, now()) ON CONFLICT (key)
    DO UPDATE SET holder = excluded.holder, taken = excluded.taken
    WHERE tooldeck_locks.taken > pg_postmaster_start_time() OR now() > pg_postmaster_start_time() + interval '15 s'
    RETURNING true"""
# So these are the keys that are held.
HELD = """SELECT key FROM tooldeck_locks
    WHERE (taken <= pg_postmaster_start_time() AND now() <= pg_postmaster_start_time() + interval '15 s') OR key IN (
        SELECT classid::bigint << 32 | objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND granted
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))"""
_SETTINGS = (
    # By default, a machine that loses power or its network keeps its locks for two hours.
    "SET tcp_keepalives_idle=15; SET tcp_keepalives_interval=5; SET tcp_keepalives_count=3; "
    "SET lock_timeout='1s'; "  # a frozen process may be in the middle of a write
    "SET synchronous_commit=off"  # the first write under a lock takes its row to the disk too
)


class Locks:
    """One process's locks, by key. Its methods block, and raise psycopg's errors."""

    def __init__(self, url: str) -> None:
        self._url, self._mutex, self._closed = url, threading.Lock(), threading.Event()
        self._holders: dict[int, str] = {}
        self._attached: set[int] = set()  # the keys whose advisory locks this connection has
        self._connection = self._connect()
        if not self._ask("SELECT to_regclass('tooldeck_locks')"):
            with self._connection.transaction():
                self._connection.execute("SET LOCAL lock_timeout='30s'")
                self._connection.execute("SELECT pg_advisory_xact_lock(hashtext('tooldeck locks'))")
                self._connection.execute(_TABLE)
        threading.Thread(target=self._keep, name="tooldeck-locks", daemon=True).start()

    def take(self, key: int) -> bool:
        """False if it is another's."""
        with self._mutex:
            return key not in self._holders and self._connected(lambda: self._take(key))

    def release(self, key: int) -> None:
        """Release a lock. This never fails, since a connection that is lost holds nothing."""
        with self._mutex, contextlib.suppress(psycopg.Error):
            holder, query = self._holders.pop(key), "DELETE FROM tooldeck_locks WHERE key = %s AND holder = %s"
            try:
                self._connected(lambda: self._ask(query, key, holder))
            finally:
                self._detach(key)

    def holder_of(self, key: int) -> str | None:
        """What its row must say, if this process took it."""
        return self._holders.get(key)

    def close(self) -> None:
        """Close the connection, which ends its locks."""
        self._closed.set()
        with self._mutex:
            self._connection.close()

    def _take(self, key: int) -> bool:
        holder = uuid.uuid4().hex
        try:
            with contextlib.suppress(psycopg.errors.LockNotAvailable):
                if self._attach(key) and self._ask(_TAKE, key, holder):
                    self._holders[key] = holder
        finally:
            if key not in self._holders:
                self._detach(key)
        return key in self._holders

    def _keep(self) -> None:
        while not self._closed.wait(_LOOK_EVERY):
            with self._mutex, contextlib.suppress(psycopg.Error):
                if self._holders and not self._closed.is_set():
                    self._connected(self._take_again)

    def _take_again(self) -> bool:
        self._ask("SELECT 1")  # a broken connection shows only when it is used
        for key in self._holders.keys() - self._attached:
            if self._ask("SELECT holder FROM tooldeck_locks WHERE key = %s", key) == self._holders[key]:
                self._attach(key)
        return True

    def _attach(self, key: int) -> bool:
        if self._ask("SELECT pg_try_advisory_lock(%s)", key):
            self._attached.add(key)
        return key in self._attached

    def _detach(self, key: int) -> None:
        if key in self._attached:
            self._attached.remove(key)
            self._ask("SELECT pg_advisory_unlock(%s)", key)

    def _connected(self, work: Callable[[], bool]) -> bool:
        try:
            return work()
        except psycopg.OperationalError:
            if not self._connection.closed or self._closed.is_set():
                raise
        self._attached.clear()
        self._connection = self._connect()
        return work()

    def _connect(self) -> psycopg.Connection:
        connection = psycopg.connect(self._url, autocommit=True, connect_timeout=10)
        connection.execute(_SETTINGS)
        return connection

    def _ask(self, query: str, *values: object) -> Json:
        """The first value that it gives, if any."""
        cursor = self._connection.execute(query, values)
        rows = cursor.fetchall() if cursor.description else []
        return rows[0][0] if rows else None
