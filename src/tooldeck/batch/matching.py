"""Finds the row that each stale record was made from, and holds that row back if the record has written."""

import contextlib
import json

from tooldeck.batch.plan import Plan, digest
from tooldeck.batch.scratch import scratch_database
from tooldeck.batch.stale import StaleRow, StaleRows
from tooldeck.jsontypes import JsonObject
from tooldeck.tables import fold

# A candidate `is_new` while neither its own record nor a stale one accounts for it.
_SCHEMA = """
CREATE TABLE candidates (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, input TEXT, without_id TEXT, is_new INTEGER, is_held INTEGER);
CREATE INDEX by_input ON candidates (input, is_held, is_new DESC);
CREATE INDEX by_input_without_id ON candidates (without_id, is_new);
"""


def hold_back_changed_rows(plan: Plan, stale: StaleRows) -> JsonObject | None:
    """Hold back the rows of the records that have written. Return a record whose row cannot be told, if any."""
    with contextlib.closing(_Matching(plan, stale)) as matching:
        matching.by_input()
        return matching.by_id()


class _Matching:
    def __init__(self, plan: Plan, stale: StaleRows) -> None:
        self._plan, self._stale = plan, stale
        self._has_moved, self._last_unmoved = plan.has_moved_rows(), plan.last_unmoved_row()
        self._database = scratch_database(_SCHEMA)
        self._database.executemany(
            "INSERT INTO candidates VALUES (?, ?, ?, ?, ?, 0)",
            (
                (row.number, json.dumps(row.id), digest(row.input), self._without_id(row.input), row.is_new)
                for row in plan.entries()
                if not row.has_written
            ),
        )

    def by_input(self) -> None:
        """Match equal inputs, first those that have kept their id, so that identical rows do not seem to move."""
        for row, record in self._stale.unplaced():
            number = self._claim(row, "id = ? AND input = ?", json.dumps(record["id"]), digest(record["input"]))
            self._last_unmoved = max(self._last_unmoved, number or 0)
        for row, record in self._stale.unplaced():
            if self._claim(row, "input = ? AND is_new", digest(record["input"])):
                self._has_moved = True

    def by_id(self) -> JsonObject | None:
        """Match the rest by id. Return a record whose position proves nothing, while a new row could be its own."""
        doubtful = None
        for row, record in self._stale.unplaced():
            self._claim(row, "input = ?", digest(record["input"]))  # if an identical row above it was deleted
            if self._plan.id_column:  # its ids may be row numbers that were filled in again after a sort
                self._claim(row, "without_id = ? AND is_new = 1", self._without_id(record["input"]))
            is_named = bool(self._plan.id_column) and isinstance(record["id"], str)
            if self._has_moved and not (is_named or row.has_written):
                continue
            number = self._claim(row, "id = ?" if is_named else "id = ? AND is_new", json.dumps(record["id"]))
            is_sure = is_named or (number and self._has_kept_its_place(record, number))
            if row.has_written and not is_sure:
                doubtful = doubtful or record
        has_new_rows = self._database.execute("SELECT 1 FROM candidates WHERE is_new LIMIT 1").fetchall()
        return doubtful if has_new_rows else None

    def close(self) -> None:
        self._database.close()

    def _has_kept_its_place(self, record: JsonObject, number: int) -> bool:
        """Return whether no row was added or moved since the record was made, as a later row's place confirms."""
        return record["batch"].get("rows") == self._plan.size and not self._has_moved and number < self._last_unmoved

    def _claim(self, row: StaleRow, condition: str, *values: object) -> int | None:
        """Return the number of the row that it takes. A record that has not written takes only a new row."""
        is_free = "is_held = 0" if row.has_written else "is_held = 0 AND is_new = 1"
        query = f"SELECT number FROM candidates WHERE {condition} AND {is_free} ORDER BY is_new DESC, number LIMIT 1"
        found = self._database.execute(query, values).fetchone()
        if found is None:
            return None
        number: int = found[0]
        query = "UPDATE candidates SET is_new = 0, is_held = ? WHERE number = ?"
        self._database.execute(query, [row.has_written, number])
        self._stale.place(row, number)
        if row.has_written:
            self._plan.hold_back(number)
        return number

    def _without_id(self, cells: JsonObject) -> str:
        id_column = self._plan.id_column and fold(self._plan.id_column)
        return digest({name: value for name, value in cells.items() if fold(name) != id_column})
