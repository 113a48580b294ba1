"""The stored format. Every method blocks.

LangGraph's checkpointers write the whole history again at every step, in a form tied to the graph that made it.
A row for each message grows linearly, and opens under any later graph.
"""

import contextlib
import json
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from tooldeck import loop
from tooldeck.errors import ConfigError
from tooldeck.files import Locked
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.lifetime import Resource
from tooldeck.text import encodable
from tooldeck.threads.databases import Database, StoreUnusable, open_database

FORMAT = 1
MAX_ID_LENGTH = 200
_PATIENCE = 1.0  # enough for a turn that was just cancelled to let go
_PAGE = 64  # messages
_IN_EVERY_PAUSE = {"pending", "origin", "servers", "schema", "prompt", "max_steps", "timeout"}

_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS tooldeck_threads (
        id TEXT PRIMARY KEY, title TEXT NOT NULL, status TEXT NOT NULL, updated DOUBLE PRECISION NOT NULL,
        turn TEXT NOT NULL)""",
    """CREATE TABLE IF NOT EXISTS tooldeck_messages (
        thread_id TEXT NOT NULL, position INTEGER NOT NULL, message TEXT NOT NULL,
        PRIMARY KEY (thread_id, position))""",
    "CREATE INDEX IF NOT EXISTS tooldeck_threads_updated ON tooldeck_threads (updated)",
)


class ThreadBusy(Exception):
    """Another turn, in this process or another, holds the thread."""


class NoSuchThread(ConfigError):
    """No thread has that id."""

    def __init__(self, thread_id: str) -> None:
        super().__init__(f'There is no thread "{thread_id}". List them with: tooldeck threads')


class SentCall(TypedDict):
    """What is written down about a call before it is sent."""

    server: str
    tool: str
    approved: bool  # as against one that needed no approval
    edited: NotRequired[JsonObject]  # its arguments, if whoever approved it changed them


class Summary(TypedDict):
    """What a model is sent in place of a conversation's oldest turns."""

    text: str
    until: int  # the position of the first message that it does not cover


@dataclass
class Thread:
    """A conversation, without its messages."""

    id: str
    title: str = ""
    status: str = "unfinished"  # or the status of its last Result
    updated: float = 0
    pause: JsonObject = field(default_factory=dict)  # what resuming needs; stored in the column `turn`
    sent: dict[str, SentCall] | None = None  # by call id; stored there too, though not by 0.1.0
    summary: Summary | None = None  # and so is this


def damaged(thread_id: str) -> ConfigError:
    """The error for a thread whose rows cannot be read."""
    return ConfigError(
        f'Thread "{thread_id}" is damaged, and was left as it is. '
        f"Use another thread, or delete this one: tooldeck threads delete {thread_id}"
    )


def new_id() -> str:
    """An id for a new thread."""
    return uuid.uuid4().hex[:16]


def check_id(thread_id: object) -> str:
    """Raises ConfigError for what cannot be a thread's id."""
    if not (isinstance(thread_id, str) and 0 < len(thread_id) <= MAX_ID_LENGTH and thread_id.isprintable()):
        raise ConfigError(f"A thread's id is text of 1 to {MAX_ID_LENGTH} printable characters.")
    return thread_id


class Store:
    """The threads of TOOLDECK_HOME or TOOLDECK_DATABASE_URL. The database is opened on first use."""

    def __init__(self) -> None:
        self._database = Resource(_open, _close)
        self.on_delete: Callable[[str], None] | None = None  # drops what is kept of a thread elsewhere

    def open(self) -> None:
        """Raises ConfigError now for a database that cannot be used."""
        self._database.get()

    @contextlib.contextmanager
    def lock(self, name: str, patience: float = _PATIENCE) -> Iterator[None]:
        """Hold a thread against every other process. Raises ThreadBusy."""
        with _locked(self._database.get(), name, patience):
            yield

    def lock_row(self, thread_id: str) -> AbstractContextManager[None]:
        """Hold a batch's row, from before its thread is begun until after it is deleted. Raises ThreadBusy."""
        return self.lock(_row_of(thread_id), patience=0)

    def recent(self, limit: int = 100) -> list[Thread]:
        """The most recently used first."""
        rows = self._select("SELECT * FROM tooldeck_threads ORDER BY updated DESC LIMIT ?", limit)
        return [_listed(row) for row in rows]

    def find(self, thread_id: str) -> Thread:
        """Raises NoSuchThread."""
        rows = self._select("SELECT * FROM tooldeck_threads WHERE id = ?", check_id(thread_id))
        if not rows:
            raise NoSuchThread(thread_id)
        return _thread(rows[0])

    def exists(self, thread_id: str) -> bool:
        """Whether it is stored, even if damaged."""
        return bool(self._select("SELECT 1 FROM tooldeck_threads WHERE id = ?", check_id(thread_id)))

    def load(self, thread_id: str) -> tuple[Thread, list[JsonObject]]:
        """The thread and all its messages, each as LangChain's `{"type", "data"}`."""
        thread = self.find(thread_id)
        rows = self._select("SELECT message FROM tooldeck_messages WHERE thread_id = ? ORDER BY position", thread_id)
        return thread, [_parse(thread_id, message) for (message,) in rows]

    def pages(self, thread_id: str, since: int | None = None) -> Iterator[dict[int, JsonObject]]:
        """Its messages by position, the latest page first, or else forwards from `since`."""
        last = self._select("SELECT max(position) FROM tooldeck_messages WHERE thread_id = ?", thread_id)[0][0]
        query = """SELECT position, message FROM tooldeck_messages
            WHERE thread_id = ? AND position >= ? AND position < ? ORDER BY position"""
        starts = range(since or 0, 0 if last is None else last + 1, _PAGE)  # the same as the thread grows
        for start in reversed(starts) if since is None else starts:
            rows = self._select(query, thread_id, start, start + _PAGE)
            yield {position: _parse(thread_id, message) for position, message in rows}

    def save(self, thread: Thread, messages: Mapping[int, JsonObject]) -> None:
        """Write new and changed messages, by position. Raises ThreadBusy if the caller has lost the thread's lock."""
        database = self._database.get()
        turn = thread.pause if thread.sent is None else {**thread.pause, "sent": thread.sent}
        turn = turn if thread.summary is None else {**turn, "summary": thread.summary}
        with database.transaction() as execute:
            if database.has_lost(thread.id, execute) or database.has_lost(_row_of(thread.id), execute):
                raise ThreadBusy(
                    f'This turn lost its lock on thread "{thread.id}", which another may have now. '
                    "It stopped, and stored nothing more."
                )
            execute(
                """INSERT INTO tooldeck_threads VALUES (?, ?, ?, ?, ?) ON CONFLICT (id)
                DO UPDATE SET status = excluded.status, updated = excluded.updated, turn = excluded.turn""",
                [thread.id, thread.title, thread.status, time.time(), _json(turn)],
            )
            for position, message in messages.items():
                execute(
                    """INSERT INTO tooldeck_messages VALUES (?, ?, ?)
                    ON CONFLICT (thread_id, position) DO UPDATE SET message = excluded.message""",
                    [thread.id, position, _json(message)],
                )

    def delete(self, thread_id: str) -> None:
        """Raises NoSuchThread or ThreadBusy."""
        with self.lock(check_id(thread_id)), self._database.get().transaction() as execute:
            execute("DELETE FROM tooldeck_messages WHERE thread_id = ?", [thread_id])
            if not execute("DELETE FROM tooldeck_threads WHERE id = ?", [thread_id]).rowcount:
                raise NoSuchThread(thread_id)
        if self.on_delete:
            self.on_delete(thread_id)

    def start_closing(self) -> Future[None]:
        """The database is opened again if it is used."""
        return self._database.close()

    def close(self) -> None:
        """`start_closing`, and wait."""
        loop.wait(self.start_closing())

    def _select(self, query: str, *values: object) -> list[Sequence[Json]]:
        with self._database.get().transaction() as execute:
            return list(execute(query, values).fetchall())


def _open() -> Database:
    database = open_database()
    try:
        if not _is_prepared(database):  # with no lock, which a frozen process might hold
            with _locked(database, "\0schema", patience=30):
                _prepare(database)
    except BaseException:
        database.close()
        raise
    return database


async def _close(database: Database) -> None:
    await loop.in_thread(database.close)


@contextlib.contextmanager
def _locked(database: Database, name: str, patience: float) -> Iterator[None]:
    held = contextlib.ExitStack()
    try:
        held.enter_context(database.lock(name, patience))
    except Locked:
        raise ThreadBusy(f'Thread "{name}" is busy with another turn. Send this when that has ended.') from None
    with held:
        yield


def _is_prepared(database: Database) -> bool:
    with contextlib.suppress(StoreUnusable), database.transaction() as execute:
        return bool(execute("SELECT 1 FROM tooldeck_format WHERE version = ?", [FORMAT]).fetchall())
    return False


def _prepare(database: Database) -> None:
    with database.transaction() as execute:
        execute("CREATE TABLE IF NOT EXISTS tooldeck_format (version INTEGER NOT NULL)", [])
        versions = execute("SELECT version FROM tooldeck_format", []).fetchall()
        if not versions:
            for statement in _SCHEMA:
                execute(statement, [])
            execute("INSERT INTO tooldeck_format VALUES (?)", [FORMAT])
        elif versions[0][0] > FORMAT:
            raise ConfigError(f"The threads are in format {versions[0][0]}, from a newer tooldeck. Upgrade tooldeck.")


def _thread(row: Sequence[Json]) -> Thread:
    thread_id, title, status, updated, turn = row
    pause = _parse(thread_id, turn)
    sent, summary = pause.pop("sent", None), pause.pop("summary", None)
    if status == "paused" and not pause.keys() >= _IN_EVERY_PAUSE:
        raise damaged(thread_id)
    return Thread(thread_id, title, status, updated, pause, sent, summary)


def _listed(row: Sequence[Json]) -> Thread:
    """One damaged thread must not hide the others."""
    try:
        return _thread(row)
    except ConfigError:
        return Thread(row[0], row[1], "error", row[3])


def _parse(thread_id: str, text: str) -> JsonObject:
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        value = json.loads(text)
        if isinstance(value, dict):
            return value
    raise damaged(thread_id)


def _row_of(thread_id: str) -> str:
    return f"{thread_id} row"


def _json(value: object) -> str:
    return encodable(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str))
