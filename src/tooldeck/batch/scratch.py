"""Makes and reads the temporary databases that keep a batch's memory flat."""

import sqlite3
from collections.abc import Iterator, Sequence

from tooldeck.jsontypes import Json

_PAGE = 100


def scratch_database(schema: str) -> sqlite3.Connection:
    """Return a database that is deleted when it is closed."""
    database = sqlite3.connect("", isolation_level=None)
    database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -500; {schema}")
    return database


def in_pages(database: sqlite3.Connection, table: str, condition: str, *values: object) -> Iterator[Sequence[Json]]:
    """Yield a table's rows in order. They are read a page at a time, so they may be updated meanwhile."""
    query, after = f"SELECT rowid, * FROM {table} WHERE {condition} AND rowid > ? ORDER BY rowid LIMIT {_PAGE}", 0
    while page := database.execute(query, [*values, after]).fetchall():
        yield from (columns[1:] for columns in page)
        after = page[-1][0]
