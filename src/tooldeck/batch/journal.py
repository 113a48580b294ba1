"""Stores a batch's records as JSON Lines, appended as rows finish and put in the rows' order at the end."""

import heapq
import json
import math
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

from tooldeck.agent.result import Result
from tooldeck.batch.marks import marks_of
from tooldeck.batch.plan import Entry, Plan, row_digest
from tooldeck.batch.stale import StaleRow, StaleRows
from tooldeck.batch.writes import calls_in
from tooldeck.errors import ConfigError, check_format
from tooldeck.files import replacing
from tooldeck.jsontypes import JsonObject

FORMAT = 2  # in 1, a row with no id column was known by its position; a batch keeps the format it was begun in
_LONGEST_FIRST_LINE = 256 * 1024**2
_OTHER_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # as some readers take them

Record = JsonObject


class Journal:
    """Reads and writes the file of a batch's records."""

    def __init__(self, path: Path, plan: Plan) -> None:
        self.path, self._plan = path, plan
        self.batch_id, self.format = "", FORMAT
        self.stale = StaleRows()
        self._file: IO[bytes] | None = None
        self._end = 0  # of the last whole record

    def first_record(self, *, was_begun: bool) -> Record | None:
        """Return the first record, which tells the batch's id and format."""
        return next((record for _, record in self._stored(was_begun)), None)

    def load(self, *, was_begun: bool) -> None:
        """Tell the plan what is recorded, and set aside the records that match no row. Write nothing."""
        for offset, record in self._stored(was_begun):
            if not self._plan.note(record, offset):
                self.stale.put(StaleRow(record["batch"]["row"], record, self._plan.user, is_stored=True))

    def open(self) -> None:
        """Get ready to append. Drop a last record that was cut short, and record the stale rows that have written."""
        self._file = self.path.open("a+b")
        self._file.truncate(self._end)
        self._file.seek(max(0, self._end - 1))
        if self._file.read(1) not in (b"", b"\n"):
            self._file.write(b"\n")
        for row in self.stale:
            if row.has_written and row.record and not row.is_stored:
                self._append(row.record)
                self.stale.put(replace(row, is_stored=True))
        self.sync()

    def heading(self, entry: Entry) -> JsonObject:
        """Return the part of a row's record that is known before it runs."""
        stamp = {"format": self.format, "id": self.batch_id, "template": self._plan.template_digest}
        stamp["row"] = entry.digest
        if entry.occurrence:
            stamp |= {"occurrence": entry.occurrence, "rows": self._plan.size}
        return {"id": entry.id, "input": entry.input, "batch": stamp}

    def append(self, entry: Entry, result: Result, recording: JsonObject) -> None:
        """Record how a row ended."""
        if entry.has_written and not result.tool_calls:  # its thread could not be read, and its writes must stay known
            with self.path.open("rb") as file:
                result = replace(result, tool_calls=calls_in(self._record_in(file, entry)))
        self._append(record_of(self.heading(entry), result, recording))

    def reopen(self, record: Record) -> None:
        """Make a good row unfinished again. Its answer stays until there is a new one."""
        self._append(record | {"batch": record["batch"] | {"redo": True}})

    def sync(self) -> None:
        """Block until the records would survive a power cut."""
        assert self._file
        os.fsync(self._file.fileno())

    def close(self) -> None:
        """Keep each row's latest record, in the rows' order."""
        assert self._file
        self._file.close()
        with replacing(self.path, sole_writer=True) as draft, draft.open("wb") as file:
            for entry, record in self.in_order():
                if entry:
                    self._plan.note_moved_record(entry, file.tell())
                file.write(_line(record))
        self._end = self.path.stat().st_size  # it may be opened again

    def records(self) -> Iterator[tuple[Entry, Record]]:
        """Yield each recorded row with its latest record, in the rows' order."""
        with self.path.open("rb") as file:
            for entry in self._plan.entries():
                if entry.offset is not None:
                    # It may have moved, and a column that no task uses may have changed.
                    yield entry, self._record_in(file, entry) | {"id": entry.id, "input": entry.input}

    def in_order(self) -> Iterator[tuple[Entry | None, Record]]:
        """Yield all that the output keeps: the rows' records, and among them the stale ones that have written."""
        current = ((entry.number, entry, record) for entry, record in self.records())
        kept = ((row.number or math.inf, None, row.record) for row in self.stale.written() if row.record)
        for _, entry, record in heapq.merge(current, kept, key=lambda item: item[0]):
            yield entry, record

    def _record_in(self, file: IO[bytes], entry: Entry) -> Record:
        file.seek(entry.offset or 0)
        record = parse_record(file.readline())
        if not record or record["batch"]["row"] != entry.digest:
            raise ConfigError(f"{self.path} was changed while the batch ran. Run the command again.")
        return record

    def _append(self, record: Record) -> None:
        assert self._file
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(_line(record))
        self._file.flush()
        self._plan.note(record, offset)

    def _stored(self, was_begun: bool) -> Iterator[tuple[int, Record]]:
        self._end = 0
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            lines = iter(lambda: file.readline(-1 if self._end else _LONGEST_FIRST_LINE), b"")
            for number, line in enumerate(lines, 1):
                if not line.strip():
                    continue
                record = parse_record(line)
                if record and _is_readable(record):
                    self._end = file.tell()
                    yield self._end - len(line), record
                elif not line.endswith(b"\n") and (self._end or (was_begun and _may_start_a_record(line))):
                    return  # a write that was cut short
                elif self._end:
                    raise ConfigError(
                        f"{self.path}, line {number}, is not a record of a batch. Mend or delete that line."
                    )
                else:
                    raise not_ours(self.path)


def record_of(heading: JsonObject, result: Result, recording: JsonObject) -> Record:
    """Return the record of a row that has ended. `heading` is from `Journal.heading`, or is an earlier record."""
    stamp = {key: value for key, value in heading["batch"].items() if key != "redo"}
    record = {"id": heading["id"], "input": heading["input"], **result.to_dict()}
    return record | {"tool_marks": marks_of(record | {"batch": stamp}), "batch": stamp | recording}


def is_record_of(record: Record, task: str) -> bool:
    """Return whether a record of either format was made from this task, with no files."""
    stamp = record["batch"]
    return bool(row_digest(stamp.get("occurrence", record["id"]), task, stamp["template"]) == stamp["row"])


def not_ours(path: Path) -> ConfigError:
    """Return the error for a file that a batch must not overwrite."""
    return ConfigError(f"{path} exists, and is not as a batch left it. Move it away, or choose another -o.")


def _line(record: Record) -> bytes:
    return json.dumps(record, ensure_ascii=False).translate(_OTHER_LINE_ENDS).encode(errors="replace") + b"\n"


def parse_record(line: bytes) -> Record | None:
    """Return the record in a line, or None if it has none. Raises ConfigError for a newer format."""
    try:
        record: Record = json.loads(line)
        check_format(record["batch"]["format"], "The batch's output", FORMAT)
        stamp = record["batch"]
        texts = (record["status"], stamp["id"], stamp["template"], stamp["row"])
        return record if "id" in record and all(isinstance(text, str) for text in texts) else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def _is_readable(record: Record) -> bool:
    """Return whether its calls and input are whole, since they decide whether its row may run again."""
    try:
        calls_in(record)
    except (LookupError, TypeError, AttributeError):
        return False
    return isinstance(record.get("input"), dict)


def _may_start_a_record(line: bytes) -> bool:
    return b'{"id": '.startswith(line[:7].rstrip(b"\0"))
