"""What differs between SQLite and Postgres: transactions, and locks that end with their process."""

import contextlib
import hashlib
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from tooldeck import files, secrets
from tooldeck.config.locations import home
from tooldeck.errors import ConfigError, describe
from tooldeck.extras import require_extra
from tooldeck.jsontypes import Json

if TYPE_CHECKING:
    from psycopg import Connection

# A pool doubles its wait between attempts to connect, with no cap. So it gives up after this long, and starts anew.
RECONNECT_SECONDS = 2.0


class StoreUnusable(ConfigError):
    """The database failed, through no fault of the request."""


class Cursor(Protocol):
    """What a statement gives back."""

    @property
    def rowcount(self) -> int: ...
    def fetchall(self) -> Sequence[Sequence[Json]]: ...


Execute = Callable[[str, Sequence[object]], Cursor]  # takes `?` placeholders


class Database(Protocol):
    """Failures raise StoreUnusable, and a lock that stays taken raises `files.Locked`."""

    is_shared_by_projects: bool

    def transaction(self, *, durable: bool = False) -> AbstractContextManager[Execute]: ...
    def lock(self, name: str, patience: float) -> AbstractContextManager[None]: ...
    def has_lost(self, name: str, execute: Execute) -> bool: ...
    def held_among(self, names: Sequence[str]) -> set[str]: ...
    def erase_deleted(self) -> None: ...
    def close(self) -> None: ...


def id_among(keys: Collection[str]) -> str:
    """A condition with a placeholder for each."""
    return f"id IN ({', '.join('?' for _ in keys) or 'NULL'})"


def database_url() -> str | None:
    """TOOLDECK_DATABASE_URL, if it is set."""
    url = os.environ.get("TOOLDECK_DATABASE_URL", "").strip()
    if url and not url.startswith(("postgresql://", "postgres://")):
        raise ConfigError("TOOLDECK_DATABASE_URL must look like postgresql://user:password@host/database.")
    secrets.remember_url(url)
    return url or None


def open_database() -> Database:
    """Postgres if it is configured, else SQLite."""
    url = database_url()
    if url:
        return Postgres(url)
    try:
        return Sqlite(home() / "threads.sqlite")
    except OSError as error:
        raise StoreUnusable(unwritable_home(error)) from None


def unwritable_home(error: OSError) -> str:
    """What to say when the state folder cannot be made."""
    return f"{error.filename} cannot be written: {error.strerror}. Set TOOLDECK_HOME to a folder that can."


class Sqlite:
    """One file, with a lock file for each thread in use."""

    is_shared_by_projects = True  # it is the default for every project on the machine

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._held: dict[str, tuple[Path, int]] = {}  # each lock's file, and its inode
        _open_files.add(self)

    @contextlib.contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[Execute]:
        """Open a transaction, one at a time. Only a `durable` one waits for the disk, and so outlasts a power cut."""
        with _using_sqlite, self._explained():
            self._connection = self._connection or self._connect()
            self._connection.execute(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield self._connection.execute

    @contextlib.contextmanager
    def lock(self, name: str, patience: float) -> Iterator[None]:
        """Hold a lock, and then remove its file, or a batch would leave one for every row. filelock notices that."""
        with contextlib.ExitStack() as stack:
            with self._explained():
                path = home("locks") / _digest(name).hex()
                if self.has_lost(name):  # or its holder would pass for this one
                    raise files.Locked(name)
                stack.enter_context(files.locked(path, patience=patience))
                self._held[name] = path, path.stat().st_ino
            try:
                yield
            finally:
                is_lost = self.has_lost(name)
                del self._held[name]  # first, since another turn can take a new file at once
                with contextlib.suppress(OSError):
                    if not is_lost:
                        path.unlink()

    def has_lost(self, name: str, execute: Execute | None = None) -> bool:
        """Return whether the lock's file was removed, after which another process can lock a new one."""
        try:
            path, inode = self._held[name]
            return path.stat().st_ino != inode
        except KeyError:
            return False
        except OSError:
            return name in self._held

    def held_among(self, names: Sequence[str]) -> set[str]:
        """Return the locks that any process holds. A file that a killed one left is removed, once it is locked."""
        held = set()
        with _looking_at_locks, self._explained():
            folder = home("locks")
            for name in names:
                if (folder / _digest(name).hex()).exists():
                    try:
                        with self.lock(name, patience=0):
                            pass
                    except files.Locked:
                        held.add(name)
        return held

    def erase_deleted(self) -> None:
        """Empty the write-ahead log, which keeps the text of deleted rows for as long as any process has it open."""
        with _using_sqlite, self._explained():
            self._connection = self._connection or self._connect()
            self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def close(self) -> None:
        """The next transaction connects again."""
        with _using_sqlite:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _connect(self) -> sqlite3.Connection:
        with files.locked(home("locks") / "setup"), contextlib.ExitStack() as if_refused:  # the pragmas do not wait
            with contextlib.suppress(FileExistsError):
                files.create_private(self._path)  # SQLite gives the other two its mode
            for ending in ("", "-wal", "-shm"):
                files.make_private(Path(f"{self._path}{ending}"))
            connection = sqlite3.connect(self._path, timeout=30, check_same_thread=False, isolation_level=None)
            if_refused.callback(connection.close)
            for pragma in ("journal_mode=WAL", "fullfsync=ON", "wal_autocheckpoint=200", "secure_delete=ON"):
                connection.execute(f"PRAGMA {pragma}")
            if_refused.pop_all()
        return connection

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            advice = "Check the disk, or move the file away to start afresh. TOOLDECK_HOME chooses its folder."
            raise StoreUnusable(f"The thread store {self._path} cannot be used: {error}. {advice}") from None


_using_sqlite = threading.RLock()
_looking_at_locks = threading.Lock()  # or one look would take another for a holder
_open_files: weakref.WeakSet[Sqlite] = weakref.WeakSet()


def _disconnect_for_fork() -> None:
    """A child that inherits a connection believes that it holds the parent's locks, and may lose what it writes."""
    _using_sqlite.acquire()
    for database in list(_open_files):
        database.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_disconnect_for_fork, after_in_parent=_using_sqlite.release, after_in_child=_using_sqlite.release
    )


class Postgres:
    """A pool for transactions, and advisory locks."""

    is_shared_by_projects = False  # it is one service's, whose folder differs from machine to machine

    def __init__(self, url: str) -> None:
        require_extra("postgres", "TOOLDECK_DATABASE_URL")
        from psycopg_pool import ConnectionPool

        from tooldeck.threads.locks import Locks

        with self._explained():
            self._locks = Locks(url)
        self._pool: ConnectionPool = ConnectionPool(
            url,
            min_size=1,
            max_size=8,
            check=self._check,
            reconnect_timeout=RECONNECT_SECONDS,
            reconnect_failed=ConnectionPool.check,
            open=True,
        )

    @contextlib.contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[Execute]:
        """Open a transaction on a connection from the pool. In Postgres every commit is durable."""
        with self._explained(), self._pool.connection(timeout=15) as connection:
            yield lambda sql, values: connection.execute(sql.replace("?", "%s"), values)

    @contextlib.contextmanager
    def lock(self, name: str, patience: float) -> Iterator[None]:
        """See locks.py."""
        deadline = time.monotonic() + patience
        with self._explained():
            while not self._locks.take(_key(name)):
                if time.monotonic() > deadline:
                    raise files.Locked(name)
                time.sleep(0.02)
        try:
            yield
        finally:
            self._locks.release(_key(name))

    def has_lost(self, name: str, execute: Execute) -> bool:
        """Return whether the lock was lost. If not, nobody can take the lock until this transaction ends."""
        holder = self._locks.holder_of(_key(name))
        query = "SELECT 1 FROM tooldeck_locks WHERE key = ? AND holder = ? FOR SHARE"
        return holder is not None and not execute(query, [_key(name), holder]).fetchall()

    def held_among(self, names: Sequence[str]) -> set[str]:
        """Return the locks that any process holds now."""
        from tooldeck.threads.locks import HELD

        with self.transaction() as execute:
            held = {key for (key,) in execute(HELD, []).fetchall()}
        return {name for name in names if _key(name) in held}

    def erase_deleted(self) -> None:
        """Do nothing: Postgres reuses the space of deleted rows when it vacuums, and its log is not ours to empty."""

    def close(self) -> None:
        """Close the connections, which ends their locks."""
        self._pool.close()
        self._locks.close()

    def _check(self, connection: "Connection") -> None:
        """Raise if a connection is broken, and drop the other broken ones, or the pool would wait longer after each."""
        try:
            self._pool.check_connection(connection)
        except Exception:
            self._pool.check()
            raise

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        import psycopg

        try:
            yield
        except psycopg.Error as error:
            cause = describe(error).splitlines()[0]
            raise StoreUnusable(f"Postgres cannot be used: {cause}. Check TOOLDECK_DATABASE_URL.") from None


def _digest(name: str) -> bytes:
    return hashlib.sha256(f"tooldeck {name}".encode()).digest()[:16]


def _key(name: str) -> int:
    return int.from_bytes(_digest(name)[:8], signed=True)
