"""The stored format. Every method blocks.

LangGraph's checkpointers write the whole history again at every step, in a form tied to the graph that made it.
A row for each message grows linearly, and opens under any later graph.
"""

import contextlib
import copy
import json
import time
import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

from tooldeck import loop
from tooldeck.errors import ConfigError
from tooldeck.files import Locked
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.lifetime import Resource
from tooldeck.text import encodable
from tooldeck.threads import formats
from tooldeck.threads.attachments import delete_attachments
from tooldeck.threads.counts import CountTable
from tooldeck.threads.databases import Database, id_among, open_database
from tooldeck.threads.formats import id_in, key_of, to_json
from tooldeck.threads.notes import RunDetails, Thread
from tooldeck.threads.recorded_runs import ID_PREFIX, MOST_DAYS, RecordedRuns
from tooldeck.threads.runs import RunTable, StoredRun

MAX_ID_LENGTH = 200
MAX_USER_LENGTH = 255  # as OpenID Connect limits a subject
MAX_TITLE_LENGTH = 80
_PATIENCE = 1.0  # enough for a turn that was just cancelled to let go
_PAGE = 64  # messages
_COLUMNS = "id, title, status, updated, turn"


class ThreadBusy(Exception):
    """Another turn, in this process or another, holds the thread."""


class NoSuchThread(ConfigError):
    """No thread has that id, among those of the user who asked."""

    def __init__(self, thread_id: str, user: str | None = None) -> None:
        if thread_id.startswith(ID_PREFIX):
            super().__init__(
                f'There is no thread "{thread_id}". A recorded run can only be shown, exported or deleted, by its '
                f"owner and for up to {MOST_DAYS} days. "
                "List them with: tooldeck threads runs (and --user, if they have an owner)"
            )
        elif user is None:
            super().__init__(f'There is no thread "{thread_id}". List them with: tooldeck threads')
        else:
            super().__init__(f'User "{user}" has no thread "{thread_id}". List their threads to find its id.')


def title_from(text: str) -> str:
    """How it begins, on one line."""
    return encodable(" ".join(text[:200].replace("\0", "").split())[:MAX_TITLE_LENGTH].rstrip())


def damaged(thread_id: str) -> ConfigError:
    """The error for a thread whose rows cannot be read."""
    return ConfigError(
        f'Thread "{thread_id}" is damaged, and was left as it is. '
        f"Use another thread, or delete this one: tooldeck threads delete {thread_id} (with --user, if it has an owner)"
    )


def new_id() -> str:
    """An id for a new thread."""
    return uuid.uuid4().hex[:16]


def check_id(thread_id: object) -> str:
    """Return a thread's id. Raises ConfigError for what cannot be one."""
    if not (isinstance(thread_id, str) and 0 < len(thread_id) <= MAX_ID_LENGTH and thread_id.isprintable()):
        raise ConfigError(f"A thread's id is text of 1 to {MAX_ID_LENGTH} printable characters.")
    return thread_id


def check_user(user: object) -> str:
    """Return a user's name. Raises ConfigError, also for a blank one, whose callers would share their threads."""
    if not (isinstance(user, str) and user.strip() and user.isprintable() and len(user) <= MAX_USER_LENGTH):
        raise ConfigError(f"user must be one line of text, of 1 to {MAX_USER_LENGTH} characters.")
    return user


class Store:
    """One owner's threads, at first nobody's, in TOOLDECK_HOME or TOOLDECK_DATABASE_URL. It is opened on first use.

    A template's runs and counts belong to `project`, the folder that has prompts/. That is the current one by default.
    """

    def __init__(self, project: Path | None = None) -> None:
        self.project = project or Path()
        self._database = Resource(_open, _close)
        # Given a user and a thread's id, these drop what is kept of it elsewhere.
        self.on_delete: list[Callable[[str | None, str], None]] = []
        self.user: str | None = None

    def of(self, user: str | None) -> Self:
        """Return that user's threads, over the same connections. Raises ConfigError for what cannot be a user."""
        theirs = copy.copy(self)
        theirs.user = None if user is None else check_user(user)
        return theirs

    @property
    def runs(self) -> RunTable:
        """The same owner's runs that outlive their requests."""
        return RunTable(self._database, self.user)

    @property
    def counts(self) -> CountTable:
        """What is counted of the project's programs, for all users together."""
        return CountTable(self._database, self.project)

    @property
    def recorded_runs(self) -> RecordedRuns:
        """The same owner's recorded runs, which no list of threads has."""
        return RecordedRuns(self._database, self.user, self.project)

    def identity(self, thread_id: str) -> Hashable:
        """Two users, or two stores, may each have a thread of that name."""
        return id(self._database), self._key(thread_id)

    def open(self) -> None:
        """Open the database now. Raises ConfigError if it cannot be used."""
        self._database.get()

    @contextlib.contextmanager
    def lock(self, name: str, patience: float = _PATIENCE) -> Iterator[None]:
        """Hold a thread against every other process. Raises ThreadBusy."""
        if_busy = f'Thread "{name}" is busy with another turn. Send this when that has ended.'
        with _locked(self._database.get(), self._key(name), patience, if_busy):
            yield

    def lock_row(self, thread_id: str) -> AbstractContextManager[None]:
        """Hold a batch's row, from before its thread is begun until after it is deleted. Raises ThreadBusy."""
        # A worker does not know whose the row is until it holds it.
        return self.of(None).lock(_row_of(thread_id), patience=0)

    def lock_run(self, run_id: str) -> AbstractContextManager[None]:
        """Hold a run, from before its task is stored until it has ended. Raises ThreadBusy."""
        return self.lock(_lock_of_run(run_id), patience=0)

    def running_among(self, threads: Sequence[Thread]) -> set[str]:
        """The ids of those in which a turn is going on, in any process."""
        keys = {self._key(thread.id): thread.id for thread in threads if thread.status == "unfinished"}
        return {keys[key] for key in self._database.get().held_among(list(keys))} if keys else set()

    def is_going(self, run_id: str) -> bool:
        """Whether any process holds that run."""
        return bool(self._database.get().held_among([self._key(_lock_of_run(run_id))]))

    def recent(self, limit: int = 100, containing: str = "") -> list[Thread]:
        """The most recently used first. Each word of `containing` must be in the title or id, in any case."""
        where, values = ("", []) if self.user is None else ("WHERE owner = ?", [self.user])
        if containing:  # here, since neither database can be relied on for the case of any letter but A to Z
            words = containing.casefold().split()
            titles = self._select(f"SELECT id, title FROM {self._threads} {where} ORDER BY updated DESC", *values)
            texts = ((key, f"{id_in(key)}\n{title}".casefold()) for key, title in titles)
            values = [key for key, text in texts if all(word in text for word in words)][:limit]
            where = f"WHERE {id_among(values)}"
        rows = self._select(
            f"SELECT {_COLUMNS} FROM {self._threads} {where} ORDER BY updated DESC LIMIT ?", *values, limit
        )
        return [_listed([id_in(key), *rest]) for key, *rest in rows]

    def find(self, thread_id: str) -> Thread:
        """Return a thread without its messages. Raises NoSuchThread."""
        rows = self._select(f"SELECT {_COLUMNS} FROM {self._threads} WHERE id = ?", self._key(check_id(thread_id)))
        if not rows:
            raise NoSuchThread(thread_id, self.user)
        return _thread([thread_id, *rows[0][1:]])

    def exists(self, thread_id: str) -> bool:
        """Whether it is stored, even if damaged."""
        return bool(self._select(f"SELECT 1 FROM {self._threads} WHERE id = ?", self._key(check_id(thread_id))))

    def load(self, thread_id: str) -> tuple[Thread, list[JsonObject]]:
        """The thread and all its messages, each as LangChain's `{"type", "data"}`."""
        thread = self.find(thread_id)
        query = f"SELECT message FROM {self._messages} WHERE thread_id = ? ORDER BY position"
        return thread, [_parse(thread_id, message) for (message,) in self._select(query, self._key(thread_id))]

    def load_either(self, name: str) -> tuple[Thread, list[JsonObject], RunDetails | None]:
        """Load a thread, or else a recorded run as a thread of one turn, with its details. Raises NoSuchThread."""
        with contextlib.suppress(NoSuchThread):
            return *self.load(name), None
        run, details = self.recorded_runs.find(name), self.recorded_runs.details_of(name)
        if run is None or details is None:
            raise NoSuchThread(name, self.user)
        return Thread(name, run.title, run.status, run.updated, sent=details.sent), details.messages, details

    def pages(self, thread_id: str, since: int | None = None) -> Iterator[dict[int, JsonObject]]:
        """Yield a thread's messages by position, the latest page first, or else forwards from `since`."""
        key = self._key(thread_id)
        last = self._select(f"SELECT max(position) FROM {self._messages} WHERE thread_id = ?", key)[0][0]
        query = f"""SELECT position, message FROM {self._messages}
            WHERE thread_id = ? AND position >= ? AND position < ? ORDER BY position"""
        starts = range(since or 0, 0 if last is None else last + 1, _PAGE)  # the same as the thread grows
        for start in reversed(starts) if since is None else starts:
            rows = self._select(query, key, start, start + _PAGE)
            yield {position: _parse(thread_id, message) for position, message in rows}

    def save(
        self,
        thread: Thread,
        messages: Mapping[int, JsonObject],
        begun: StoredRun | None = None,
        *,
        durable: bool = False,
        retitles: str | None = None,
    ) -> None:
        """Write new and changed messages, by position. Raises ThreadBusy if the caller has lost the thread's lock.

        With `durable`, this and all earlier writes are on the disk when it returns. A stored title is left alone,
        since someone may have renamed the thread, unless it is the one that `retitles` gives.
        """
        database, key = self._database.get(), self._key(thread.id)
        row = [key, thread.title, thread.status, time.time(), to_json(thread.turn_column())]
        if self.user is not None:
            row.append(self.user)
        with database.transaction(durable=durable) as execute:
            if database.has_lost(key, execute) or database.has_lost(_row_of(thread.id), execute):
                raise ThreadBusy(
                    f'This turn lost its lock on thread "{thread.id}", which another may have now. '
                    "It stopped, and stored nothing more."
                )
            execute(
                f"""INSERT INTO {self._threads} VALUES ({", ".join("?" for _ in row)}) ON CONFLICT (id)
                DO UPDATE SET status = excluded.status, updated = excluded.updated, turn = excluded.turn""",
                row,
            )
            if retitles:
                execute(
                    f"UPDATE {self._threads} SET title = ? WHERE id = ? AND title = ?", [thread.title, key, retitles]
                )
            for position, message in messages.items():
                execute(
                    f"""INSERT INTO {self._messages} VALUES (?, ?, ?)
                    ON CONFLICT (thread_id, position) DO UPDATE SET message = excluded.message""",
                    [key, position, to_json(message)],
                )
            if begun:
                self.runs.add(begun, execute)

    def rename(self, thread_id: str, title: str) -> None:
        """A turn that is going on leaves the title alone, so this needs no lock. Raises NoSuchThread."""
        with self._database.get().transaction() as execute:
            query = f"UPDATE {self._threads} SET title = ? WHERE id = ?"
            if not execute(query, [title_from(title), self._key(check_id(thread_id))]).rowcount:
                raise NoSuchThread(thread_id, self.user)

    def delete(self, thread_id: str, *, erase: bool = True) -> None:
        """Delete a thread and all that is kept of it here, or a recorded run. Raises NoSuchThread or ThreadBusy.

        Erasing waits for the disk, so a caller that deletes a thread for each of many rows can do without it.
        """
        key = self._key(check_id(thread_id))
        with self.lock(thread_id), self._database.get().transaction() as execute:
            execute(f"DELETE FROM {self._messages} WHERE thread_id = ?", [key])
            self.runs.delete_of(thread_id, execute)
            recorded = self.recorded_runs.delete(thread_id, execute)
            if not (execute(f"DELETE FROM {self._threads} WHERE id = ?", [key]).rowcount or recorded):
                raise NoSuchThread(thread_id, self.user)
        for forget in self.on_delete:
            forget(self.user, thread_id)
        if erase:
            delete_attachments(self.user, thread_id)
            self._database.get().erase_deleted()

    def start_closing(self) -> Future[None]:
        """The database is opened again if it is used."""
        return self._database.close()

    def close(self) -> None:
        """`start_closing`, and wait."""
        loop.wait(self.start_closing())

    @property
    def _threads(self) -> str:
        return "tooldeck_threads" if self.user is None else "tooldeck_user_threads"

    @property
    def _messages(self) -> str:
        return "tooldeck_messages" if self.user is None else "tooldeck_user_messages"

    def _key(self, thread_id: str) -> str:
        return key_of(self.user, thread_id)

    def _select(self, query: str, *values: object) -> list[Sequence[Json]]:
        with self._database.get().transaction() as execute:
            return list(execute(query, values).fetchall())


def _open() -> Database:
    database = open_database()
    try:
        if not formats.is_current(database):  # with no lock, which a frozen process might hold
            with _locked(database, "\0schema", 30, "Another process is still setting up the threads. Try again."):
                formats.migrate(database)
    except BaseException:
        database.close()
        raise
    return database


async def _close(database: Database) -> None:
    await loop.in_thread(database.close)


@contextlib.contextmanager
def _locked(database: Database, name: str, patience: float, if_busy: str) -> Iterator[None]:
    held = contextlib.ExitStack()
    try:
        held.enter_context(database.lock(name, patience))
    except Locked:
        raise ThreadBusy(if_busy) from None
    with held:
        yield


def _thread(row: Sequence[Json]) -> Thread:
    thread_id, title, status, updated, turn = row
    thread = Thread(thread_id, title, status, updated)
    try:
        thread.read_turn_column(_parse(thread_id, turn))
    except TypeError:
        raise damaged(thread_id) from None
    return thread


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


def _lock_of_run(run_id: str) -> str:
    return f"\0run {run_id}"  # no thread's id has that character
