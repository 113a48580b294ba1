"""The tables, their keys, and how a database of an earlier format is brought up to date.

No stored row is ever rewritten: format 2 added tables for users' threads and for runs, format 3 added those of
recorded runs, and the notes that it changed are upgraded as they are read (see notes.py).
"""

import contextlib
import json
from pathlib import Path

from tooldeck.errors import ConfigError
from tooldeck.text import digest_of, encodable
from tooldeck.threads.databases import Database, StoreUnusable

FORMAT = 3

_THREAD = """id TEXT PRIMARY KEY, title TEXT NOT NULL, status TEXT NOT NULL, updated DOUBLE PRECISION NOT NULL,
    turn TEXT NOT NULL"""
_MESSAGE = """thread_id TEXT NOT NULL, position INTEGER NOT NULL, message TEXT NOT NULL,
    PRIMARY KEY (thread_id, position)"""
_TO_FORMAT_1 = (
    f"CREATE TABLE IF NOT EXISTS tooldeck_threads ({_THREAD})",
    f"CREATE TABLE IF NOT EXISTS tooldeck_messages ({_MESSAGE})",
    "CREATE INDEX IF NOT EXISTS tooldeck_threads_updated ON tooldeck_threads (updated)",
    "INSERT INTO tooldeck_format VALUES (1)",
)
_TO_FORMAT_2 = (
    f"CREATE TABLE IF NOT EXISTS tooldeck_user_threads ({_THREAD}, owner TEXT NOT NULL)",
    f"CREATE TABLE IF NOT EXISTS tooldeck_user_messages ({_MESSAGE})",
    "CREATE INDEX IF NOT EXISTS tooldeck_user_threads_updated ON tooldeck_user_threads (owner, updated)",
    # A run's id must lead to its turn, and a replica that does not have it must be able to leave a request for it.
    """CREATE TABLE IF NOT EXISTS tooldeck_runs (id TEXT PRIMARY KEY, started DOUBLE PRECISION NOT NULL,
    thread_id TEXT NOT NULL, position INTEGER NOT NULL, stop INTEGER NOT NULL DEFAULT 0, answer TEXT)""",
    "CREATE INDEX IF NOT EXISTS tooldeck_runs_thread ON tooldeck_runs (thread_id)",
)
_TO_FORMAT_3 = (
    """CREATE TABLE IF NOT EXISTS tooldeck_recorded_runs (id TEXT PRIMARY KEY, owner TEXT NOT NULL, kind TEXT NOT NULL,
    title TEXT NOT NULL, status TEXT NOT NULL, updated DOUBLE PRECISION NOT NULL, error_code TEXT, ran_by TEXT NOT NULL,
    model_calls INTEGER NOT NULL, tokens BIGINT NOT NULL, thread_id TEXT, template TEXT, sample TEXT,
    size INTEGER NOT NULL, details TEXT NOT NULL)""",
    "CREATE INDEX IF NOT EXISTS tooldeck_recorded_runs_kind ON tooldeck_recorded_runs (kind, updated, size)",
    "CREATE INDEX IF NOT EXISTS tooldeck_recorded_runs_template ON tooldeck_recorded_runs (template, owner, sample)",
    """CREATE INDEX IF NOT EXISTS tooldeck_recorded_runs_thread ON tooldeck_recorded_runs (thread_id)
    WHERE thread_id IS NOT NULL""",
    "CREATE TABLE IF NOT EXISTS tooldeck_compile_offers (id TEXT PRIMARY KEY)",
)
_TABLES_OF_FORMAT_3 = ("tooldeck_recorded_runs", "tooldeck_compile_offers")  # its first databases have none


def key_of(user: str | None, name: str) -> str:
    """What a thread's or a run's rows and lock go by. No user's name and no id has a line break, so none is shared."""
    return name if user is None else f"{user}\n{name}"


def key_in_project(project: Path, database: Database, name: str) -> str:
    """Return what a template's runs or counts go by. Another project may have the same text, but other servers."""
    return f"{digest_of(str(project.resolve()))[:16]} {name}" if database.is_shared_by_projects else name


def id_in(key: str) -> str:
    """The id that `key_of` was given."""
    return key.rpartition("\n")[2]


def to_json(value: object) -> str:
    """Return the value as a column holds it."""
    return encodable(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str))


def is_current(database: Database) -> bool:
    """Return whether the database can be used as it is."""
    with contextlib.suppress(StoreUnusable), database.transaction() as execute:
        execute(f"SELECT 1 FROM {', '.join(_TABLES_OF_FORMAT_3)} LIMIT 0", [])
        return bool(execute("SELECT 1 FROM tooldeck_format WHERE version = ?", [FORMAT]).fetchall())
    return False


def migrate(database: Database) -> None:
    """Bring the database up to date, wholly or not at all.

    The caller keeps other processes out. Raises ConfigError for a format that is too new.
    """
    with database.transaction() as execute:
        execute("CREATE TABLE IF NOT EXISTS tooldeck_format (version INTEGER NOT NULL)", [])
        needed = execute("SELECT version FROM tooldeck_format", []).fetchall()
        if needed and needed[0][0] > FORMAT:
            raise ConfigError(f"The threads are in format {needed[0][0]}, from a newer tooldeck. Upgrade tooldeck.")
        for statement in (*(() if needed else _TO_FORMAT_1), *_TO_FORMAT_2, *_TO_FORMAT_3):
            execute(statement, [])
        execute("UPDATE tooldeck_format SET version = ?", [FORMAT])  # so that an older release refuses it
