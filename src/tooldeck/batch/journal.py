"""The stored format: JSON Lines, appended to as rows finish, and put in order with one record a row at the end."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tooldeck.agent.result import Result
from tooldeck.batch.marks import marks_of
from tooldeck.batch.plan import Entry, Plan, rows_in_words
from tooldeck.errors import ConfigError, check_format
from tooldeck.files import replacing
from tooldeck.jsontypes import JsonObject

FORMAT = 1
_LONGEST_FIRST_LINE = 256 * 1024**2
_OTHER_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # as some readers take them

Record = JsonObject


class Journal:
    """The file of a batch's records."""

    def __init__(self, path: Path, plan: Plan) -> None:
        self.path, self._plan = path, plan
        self.batch_id = ""
        self._file: IO[bytes] | None = None
        self._end = 0  # of the last whole record

    def load(self, *, was_begun: bool, redo_changed: bool) -> None:
        """Tell the plan what is recorded. Changes nothing, and raises ConfigError if going on would lose something."""
        changes, example = Counter[str](), dict[str, object]()
        for offset, record in self._stored(was_begun):
            self.batch_id = record["batch"]["id"]
            if not self._plan.note(record, offset) and (record["status"] == "ok" or record.get("thread_id")):
                if record["batch"]["template"] != self._plan.template_digest:
                    change = "template"
                else:
                    change = "input" if self._plan.has_id(record["id"]) else "gone"
                changes[change] += 1
                example.setdefault(change, record["id"])
        if changes and not redo_changed:
            raise self._changed(changes, example)

    def open(self) -> None:
        """Get ready to append, dropping a last record that was cut short."""
        self._file = self.path.open("a+b")
        self._file.truncate(self._end)
        self._file.seek(max(0, self._end - 1))
        if self._file.read(1) not in (b"", b"\n"):
            self._file.write(b"\n")

    def append(self, entry: Entry, result: Result, recording: JsonObject, *, may_redo: bool = False) -> None:
        """Record how a row ended."""
        stamp = {"format": FORMAT, "id": self.batch_id, "template": self._plan.template_digest, "row": entry.digest}
        if may_redo:
            stamp["may_redo"] = True
        record = {"id": entry.id, "input": entry.input, **result.to_dict()}
        self._append(record | {"tool_marks": marks_of(record), "batch": stamp | recording})

    def reopen(self, record: Record) -> None:
        """Make a good row unfinished again. Its answer stays until there is a new one."""
        self._append(record | {"batch": record["batch"] | {"redo": True}})

    def sync(self) -> None:
        """Blocks until the records would survive a power cut."""
        assert self._file
        os.fsync(self._file.fileno())

    def close(self) -> None:
        """Keep each row's latest record, in the rows' order."""
        assert self._file
        self._file.close()
        with replacing(self.path, sole_writer=True) as draft, draft.open("wb") as file:
            for entry, record in self.records():
                self._plan.note(record, file.tell())
                file.write(_line(record | {"input": entry.input}))  # a column that no task uses may have changed
        self._end = self.path.stat().st_size  # it may be opened again

    def records(self) -> Iterator[tuple[Entry, Record]]:
        """Each recorded row with its latest record, in the rows' order."""
        with self.path.open("rb") as file:
            for entry in self._plan.entries():
                if entry.offset is not None:
                    file.seek(entry.offset)
                    record = parse_record(file.readline())
                    if not record or record["batch"]["row"] != entry.digest:
                        raise ConfigError(f"{self.path} was changed while the batch ran. Run the command again.")
                    yield entry, record

    def _append(self, record: Record) -> None:
        assert self._file
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(_line(record))
        self._file.flush()
        self._plan.note(record, offset)

    def _stored(self, was_begun: bool) -> Iterator[tuple[int, Record]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            lines = iter(lambda: file.readline(-1 if self._end else _LONGEST_FIRST_LINE), b"")
            for number, line in enumerate(lines, 1):
                if not line.strip():
                    continue
                record = parse_record(line)
                if record:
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

    def _changed(self, changes: Counter[str], example: dict[str, object]) -> ConfigError:
        said = {
            "template": "the template, schema, settings or user have changed since {count} ran",
            "input": "the input of {count} has changed (such as id {id})",
            "gone": "the input no longer has {count} (such as id {id})",
        }
        what = "; ".join(
            said[change].format(count=rows_in_words(count), id=example[change]) for change, count in changes.items()
        )
        by_position = "input" in changes and not self._plan.id_column
        hint = " Rows are known by their position unless --id-column names them." if by_position else ""
        return ConfigError(
            f"{self.path} is out of date: {what}.{hint} "
            "Choose another -o, or add --redo-changed to replace those records."
        )


def not_ours(path: Path) -> ConfigError:
    """The error for a file that a batch must not overwrite."""
    return ConfigError(f"{path} exists, and is not as a batch left it. Move it away, or choose another -o.")


def _line(record: Record) -> bytes:
    return json.dumps(record, ensure_ascii=False).translate(_OTHER_LINE_ENDS).encode(errors="replace") + b"\n"


def parse_record(line: bytes) -> Record | None:
    """None if it is not one. Raises ConfigError for a newer format."""
    try:
        record: Record = json.loads(line)
        check_format(record["batch"]["format"], "The batch's output", FORMAT)
        stamp = record["batch"]
        texts = (record["status"], stamp["id"], stamp["template"], stamp["row"])
        return record if "id" in record and all(isinstance(text, str) for text in texts) else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def _may_start_a_record(line: bytes) -> bool:
    return b'{"id": '.startswith(line[:7].rstrip(b"\0"))
