"""Checks and fills in every row of a batch, and tracks how far each has got.

It is a temporary database. So memory does not grow with the rows, and editing their file changes no running batch.
"""

import hashlib
import json
import logging
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tooldeck import loop
from tooldeck.batch.scratch import in_pages, scratch_database
from tooldeck.batch.writes import calls_in, has_written
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.media.formats import MAX_FILE_BYTES
from tooldeck.prompts.columns import files_in, find_column, is_empty, no_column, values_for
from tooldeck.prompts.library import Library
from tooldeck.prompts.template import MAX_TASK_CHARACTERS, TaskTooLong, Template, check_length
from tooldeck.tables import Row, tidy
from tooldeck.text import digest_of, encodable, read_bytes

_SCHEMA = """
CREATE TABLE rows (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, digest TEXT, work TEXT, occurrence INTEGER, input TEXT, task TEXT,
    files TEXT, status TEXT, offset INTEGER, earlier_id TEXT, has_thread INTEGER DEFAULT 0,
    has_written INTEGER DEFAULT 0, is_started INTEGER DEFAULT 0, is_held INTEGER DEFAULT 0);
CREATE INDEX by_digest ON rows (digest);
CREATE INDEX by_work ON rows (work, occurrence);
"""

log = logging.getLogger("tooldeck")


@dataclass(frozen=True)
class Entry:
    """Describes one row, and how far it has got."""

    number: int
    id: int | str
    digest: str  # see `row_digest`: the same digest is the same work
    occurrence: int | None  # its number among identical rows, if its digest has that in place of its id
    input: JsonObject
    task: str
    files: list[str]  # their paths
    status: str | None  # of its latest record, or "redo" if that is to be replaced
    offset: int | None  # of that record in the journal
    is_new: bool  # it has no record, and was never started
    has_thread: bool  # it can only go on in its thread, since it has written or waited for approval
    has_written: bool  # by its record
    is_started: bool  # since its latest record
    is_held: bool  # it wrote before it was changed, so it must not start


class Plan:
    """Holds the rows, in their order."""

    def __init__(
        self, template: Template, *, id_column: str | None, limit: int | None, settings: object, user: str | None = None
    ) -> None:
        """Make an empty plan. `settings` is whatever else makes earlier results out of date when it changes."""
        self.template, self.id_column, self.limit, self.user = template, id_column, limit, user
        self.template_digest = template_digest(template, settings, user)
        self.size = 0
        self.is_positional = False
        self._database = scratch_database(_SCHEMA)

    def add(self, rows: Iterable[Row], source: Path, library: Library, file_columns: Sequence[str] = ()) -> None:
        """Check, fill in and store the rows. Raises ConfigError for the first that cannot be run."""
        template, empty = self.template, Counter[str]()
        first_empty: dict[str, str] = {}
        for where, cells in rows:
            values = values_in(template, cells, where, has_files=bool(file_columns))
            files = _digests_of(files_in(cells, file_columns, where), source, where)
            blank = [name for name, value in values.items() if value == "" and template.defaults.get(name) is None]
            if file_columns and not files:
                blank.insert(0, file_columns[0])
            for name in blank:
                empty[name] += 1
                first_empty.setdefault(name, where)
            try:
                task = encodable(loop.run(library.fill(template, values)) if template.source else template.fill(values))
                check_length(len(task))
            except TaskTooLong:
                limit = f"a task is limited to {MAX_TASK_CHARACTERS:,} characters"
                raise ConfigError(f"{where}: {limit}. Shorten the row.") from None
            self.store(Row(where, cells), task, files)
        if not self.size:
            raise no_rows(source)
        for name, count in empty.items():
            log.warning('"%s" is empty in %s, first in %s.', name, rows_in_words(count), first_empty[name])

    def store(self, row: Row, task: str, files: Mapping[str, str], also: Sequence[str] = ()) -> None:
        """Store a row that is filled in. `also` has the digests of whatever else decides its result."""
        where, cells = row
        self.size += 1
        row_id = self._id_in(cells, where) if self.id_column else self.size
        work = digest([task, *files.values()])
        occurrence = None if self.id_column else self._occurrences_of(work) + 1
        name = row_digest(occurrence or row_id, task, self.template_digest, [*files.values(), *also])
        stored = [self.size, json.dumps(row_id), name, work, occurrence, json.dumps(cells), task, json.dumps(files)]
        try:
            self._database.execute(
                """INSERT INTO rows (number, id, digest, work, occurrence, input, task, files)
                VALUES (?, ?, ?, ?, ?, ?, ?, ?)""",
                stored,
            )
        except sqlite3.IntegrityError:
            raise ConfigError(f'{where}: an earlier row has the id "{row_id}" too. Make the ids unique.') from None

    def use_positions(self) -> None:
        """Give the rows the digests of format 1, which have a row's position where it has no other id."""

        def positional(row_id: str, task: str, files: str) -> str:
            return row_digest(json.loads(row_id), task, self.template_digest, json.loads(files).values())

        self.is_positional = True
        self._database.create_function("positional", 3, positional)
        self._database.execute(
            "UPDATE rows SET digest = positional(id, task, files), occurrence = NULL WHERE occurrence"
        )

    def entries(self) -> Iterator[Entry]:
        """Yield every row."""
        return self._select("1")

    def chosen(self) -> Iterator[Entry]:
        """Yield the rows within the limit."""
        return self._select(f"number <= {self._last}")

    def is_chosen(self, entry: Entry) -> bool:
        """Return whether a row is within the limit."""
        return entry.number <= self._last

    def unfinished(self) -> Iterator[Entry]:
        """Yield the chosen rows that have no good record, and are not held back."""
        return self._select(f"number <= {self._last} AND status IS NOT 'ok' AND NOT is_held")

    def held_back(self) -> Iterator[Entry]:
        """Yield the chosen rows that would run, had they not written before they were changed."""
        return self._select(f"number <= {self._last} AND status IS NOT 'ok' AND is_held")

    def started(self) -> Iterator[Entry]:
        """Yield the rows that have had no record since they were started."""
        return self._select("is_started AND status IS NOT 'ok'")

    def with_digest(self, wanted: str) -> Entry | None:
        """Return the row with that digest, if there is one."""
        return next(self._select("digest = ?", wanted), None)

    def with_id(self, row_id: object) -> Entry | None:
        """Return the row with that id, if there is one."""
        return next(self._select("id = ?", json.dumps(row_id)), None)

    def counts(self) -> Counter[str | None]:
        """Count the chosen rows by status. Those that are held back count as "held"."""
        status = "CASE WHEN is_held AND status IS NOT 'ok' THEN 'held' ELSE status END"
        query = f"SELECT {status}, count(*) FROM rows WHERE number <= {self._last} GROUP BY 1"
        return Counter(dict(self._database.execute(query)))

    def has_moved_rows(self) -> bool:
        """Return whether any row had another id when it last ran."""
        return any(self._select("earlier_id <> id"))

    def last_unmoved_row(self) -> int:
        """Return the number of the last row that has the id it last ran with, or 0."""
        return self._database.execute("SELECT max(number) FROM rows WHERE earlier_id = id").fetchone()[0] or 0

    def note(self, record: JsonObject, offset: int) -> bool:
        """Note where a row's latest record is. Return False if the plan has no such row."""
        query = """UPDATE rows SET status = ?, offset = ?, earlier_id = ?, has_thread = ?, has_written = ?,
            is_started = 0 WHERE digest = ?"""
        is_written = has_written(calls_in(record))
        # An earlier release's --redo may have reopened a row that has written.
        status = "redo" if record["batch"].get("redo") and not is_written else record["status"]
        has_thread = is_written or bool(record.get("thread_id"))
        values = [status, offset, json.dumps(record["id"]), has_thread, is_written, record["batch"]["row"]]
        return bool(self._database.execute(query, values).rowcount)

    def note_moved_record(self, entry: Entry, offset: int) -> None:
        """Note that a row's record is now at another place in the journal."""
        self._database.execute("UPDATE rows SET offset = ? WHERE number = ?", [offset, entry.number])

    def note_started(self, row: str, row_id: object) -> None:
        """Note that the row with that digest was started, and under which id."""
        query = "UPDATE rows SET is_started = 1, earlier_id = ? WHERE digest = ?"
        self._database.execute(query, [json.dumps(row_id), row])

    def hold_back(self, number: int) -> None:
        """Keep a row from starting."""
        self._database.execute("UPDATE rows SET is_held = 1 WHERE number = ?", [number])

    def close(self) -> None:
        """Delete the database."""
        self._database.close()

    @property
    def _last(self) -> int:
        return self.size if self.limit is None else min(self.limit, self.size)

    def _id_in(self, cells: JsonObject, where: str) -> str:
        assert self.id_column
        column = find_column(self.id_column, cells, where)
        if column is None:
            raise no_column([self.id_column], cells, where)
        if is_empty(cells[column]) or isinstance(cells[column], dict | list):
            raise ConfigError(f'{where} has no id in "{column}". Give it one, or leave --id-column out.')
        return encodable(str(cells[column]).strip())

    def _occurrences_of(self, work: str) -> int:
        return self._database.execute("SELECT max(occurrence) FROM rows WHERE work = ?", [work]).fetchone()[0] or 0

    def _select(self, condition: str, *values: object) -> Iterator[Entry]:
        for columns in in_pages(self._database, "rows", condition, *values):
            number, row_id, row, _, occurrence, cells, task, files, status, offset, earlier_id, *flags = columns
            has_thread, is_written, is_started, is_held = map(bool, flags)
            yield Entry(
                number=number,
                id=json.loads(row_id),
                digest=row,
                occurrence=occurrence,
                input=json.loads(cells),
                task=task,
                files=list(json.loads(files)),
                status=status,
                offset=offset,
                is_new=earlier_id is None,
                has_thread=has_thread,
                has_written=is_written,
                is_started=is_started,
                is_held=is_held,
            )


def no_rows(source: Path) -> ConfigError:
    """Return the error for a file that has nothing to run."""
    return ConfigError(f"{source} has no rows. It needs a line of column names and then the rows, or JSON objects.")


def values_in(template: Template, cells: JsonObject, where: str, *, has_files: bool) -> JsonObject:
    """Return a row's variables, as its task and its program get them."""
    return {name: tidy(value) for name, value in values_for(template, cells, where, has_files=has_files).items()}


def _digests_of(cells: Sequence[Json], source: Path, where: str) -> dict[str, str]:
    """Return the digests of a row's files, by path. A relative path is taken from the table's folder."""
    folder = source.absolute().parent if source.is_file() else Path.cwd()
    digests = {}
    for cell in cells:
        if not isinstance(cell, str) or "://" in cell or "\0" in cell:
            raise ConfigError(f'{where}: "{str(cell)[:80]}" is not a path. A file column names files on this machine.')
        path = folder / os.path.expanduser(cell)  # noqa: PTH111 (Path's raises for an unknown user)
        try:
            digests[str(path)] = hashlib.sha256(read_bytes(path, max_bytes=MAX_FILE_BYTES)).hexdigest()
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None
    return digests


def template_digest(template: Template, settings: object, user: str | None) -> str:
    """Return the digest of what all rows share. Records that have another are of other work."""
    work = [template.text, template.source, template.output, settings]
    return digest(work if user is None else [*work, user])


def row_digest(name: int | str, task: str, template: str, files: Iterable[str] = ()) -> str:
    """Return the digest that names a row's record, thread and job.

    `name` is its value in the id column, or else its number among identical rows, which sorting does not change.
    """
    return digest([name, task, template, *files])


def digest(value: object) -> str:
    """Return a short digest. Records store these, so what goes into one can change only with the format."""
    return digest_of(value)[:20]


def rows_in_words(count: int) -> str:
    """Return a count of rows in words, such as "1,200 rows"."""
    return "1 row" if count == 1 else f"{count:,} rows"
