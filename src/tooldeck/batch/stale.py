"""Keeps the records whose rows have changed or gone. They are on disk, since a new template changes every row."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tooldeck.batch.scratch import in_pages, scratch_database
from tooldeck.jsontypes import Json, JsonObject

_SCHEMA = """CREATE TABLE stale (
    digest TEXT UNIQUE, record TEXT, user TEXT, is_stored INTEGER, has_written INTEGER, number INTEGER)"""


@dataclass(frozen=True)
class StaleRow:
    """Describes work that was begun under a digest which no row has now."""

    digest: str
    record: JsonObject | None  # it has no `status` if the row never ended; None if only its thread or job is known
    user: str | None  # who owns its thread
    is_stored: bool  # the journal has this record
    has_written: bool = False
    number: int | None = None  # of the row that it was made from, once that is found


class StaleRows:
    """Holds a batch's stale rows."""

    def __init__(self) -> None:
        self._database = scratch_database(_SCHEMA)

    def __iter__(self) -> Iterator[StaleRow]:
        return self._select("1")

    def put(self, row: StaleRow) -> None:
        """Add a row, or replace the one with its digest."""
        self._database.execute(
            """INSERT INTO stale VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (digest) DO UPDATE SET record = excluded.record,
            user = excluded.user, is_stored = excluded.is_stored, has_written = excluded.has_written""",
            [row.digest, json.dumps(row.record), row.user, row.is_stored, row.has_written, row.number],
        )

    def find(self, row_digest: str) -> StaleRow | None:
        """Return the row with that digest, if there is one."""
        return next(self._select("digest = ?", row_digest), None)

    def written(self) -> Iterator[StaleRow]:
        """Yield those that have written, in the order of their rows. Those with no row come last."""
        query = "SELECT * FROM stale WHERE has_written ORDER BY number IS NULL, number, rowid"
        return map(_row_in, self._database.execute(query))

    def place(self, row: StaleRow, number: int) -> None:
        """Note which row of the plan it was made from."""
        self._database.execute("UPDATE stale SET number = ? WHERE digest = ?", [number, row.digest])

    def unplaced(self) -> Iterator[tuple[StaleRow, JsonObject]]:
        """Yield those whose row is not yet found, with their records. Those that have written come first."""
        for condition in ("has_written", "NOT has_written"):
            yield from ((row, row.record) for row in self._select(f"number IS NULL AND {condition}") if row.record)

    def close(self) -> None:
        """Delete the database."""
        self._database.close()

    def _select(self, condition: str, *values: object) -> Iterator[StaleRow]:
        return map(_row_in, in_pages(self._database, "stale", condition, *values))


def _row_in(columns: Sequence[Json]) -> StaleRow:
    row_digest, record, user, is_stored, has_written, number = columns
    return StaleRow(row_digest, json.loads(record), user, bool(is_stored), bool(has_written), number)
