"""Every row of a batch, checked and filled in, and how far each has got.

It is a temporary database. So memory does not grow with the rows, and editing their file changes no running batch.
"""

import hashlib
import json
import logging
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tooldeck import loop
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.media.formats import MAX_FILE_BYTES
from tooldeck.prompts.columns import files_in, find_column, is_empty, no_column, values_for
from tooldeck.prompts.library import Library
from tooldeck.prompts.template import MAX_TASK_CHARACTERS, TaskTooLong, Template, check_length
from tooldeck.tables import Row, tidy
from tooldeck.text import digest_of, encodable, read_bytes

_PAGE = 100
_SCHEMA = """CREATE TABLE rows (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, digest TEXT UNIQUE, input TEXT, task TEXT,
    status TEXT, offset INTEGER, has_thread INTEGER, files TEXT)"""

log = logging.getLogger("tooldeck")


@dataclass(frozen=True)
class Entry:
    """One row."""

    number: int
    id: int | str
    digest: str  # of its id, its task and the template: the same digest is the same work
    input: JsonObject
    task: str
    status: str | None  # of its latest record, or "redo" if that is to be replaced
    offset: int | None  # of that record in the journal
    has_thread: bool
    files: list[str]  # their paths


class Plan:
    """The rows, in their order."""

    def __init__(
        self, template: Template, *, id_column: str | None, limit: int | None, settings: object, user: str | None = None
    ) -> None:
        """`settings` is whatever else makes earlier results out of date when it changes."""
        self.template, self.id_column, self.limit, self.user = template, id_column, limit, user
        self.template_digest = template_digest(template, settings, user)
        self.size = 0
        self._database = sqlite3.connect("", isolation_level=None)
        self._database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -500; {_SCHEMA}")

    def add(self, rows: Iterable[Row], source: Path, library: Library, file_columns: Sequence[str] = ()) -> None:
        """Raises ConfigError for the first row that cannot be run."""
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
            self.size += 1
            row_id = self._id_in(cells, where) if self.id_column else self.size
            stored = [
                self.size,
                json.dumps(row_id),
                digest([row_id, task, self.template_digest, *files.values()]),
                json.dumps(cells),
                task,
                json.dumps(list(files)),
            ]
            try:
                self._database.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?, NULL, NULL, 0, ?)", stored)
            except sqlite3.IntegrityError:
                raise ConfigError(f'{where}: an earlier row has the id "{row_id}" too. Make the ids unique.') from None
        if not self.size:
            raise ConfigError(
                f"{source} has no rows. It needs a line of column names and then the rows, or JSON objects."
            )
        for name, count in empty.items():
            log.warning('"%s" is empty in %s, first in %s.', name, rows_in_words(count), first_empty[name])

    def entries(self) -> Iterator[Entry]:
        """All of them."""
        return self._select("1")

    def chosen(self) -> Iterator[Entry]:
        """Those within the limit."""
        return self._select(f"number <= {self._last}")

    def is_chosen(self, entry: Entry) -> bool:
        """Whether it is within the limit."""
        return entry.number <= self._last

    def unfinished(self) -> Iterator[Entry]:
        """The chosen rows with no good record."""
        return self._select(f"number <= {self._last} AND status IS NOT 'ok'")

    def with_digest(self, wanted: str) -> Entry | None:
        """The row that has it, if any."""
        return next(self._select("digest = ?", wanted), None)

    def has_id(self, row_id: object) -> bool:
        """Whether any row has it."""
        return any(self._select("id = ?", json.dumps(row_id)))

    def counts(self) -> Counter[str | None]:
        """The chosen rows by status."""
        query = f"SELECT status, count(*) FROM rows WHERE number <= {self._last} GROUP BY status"
        return Counter(dict(self._database.execute(query)))

    def note(self, record: JsonObject, offset: int) -> bool:
        """Say where a row's latest record is. False if the plan has no such row."""
        query = "UPDATE rows SET status = ?, offset = ?, has_thread = ? WHERE digest = ?"
        status = "redo" if record["batch"].get("redo") else record["status"]
        values = [status, offset, bool(record.get("thread_id")), record["batch"]["row"]]
        return bool(self._database.execute(query, values).rowcount)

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

    def _select(self, condition: str, *values: object) -> Iterator[Entry]:
        """A page at a time, since rows are updated while they are read."""
        query, after = f"SELECT * FROM rows WHERE {condition} AND number > ? ORDER BY number LIMIT {_PAGE}", 0
        while page := self._database.execute(query, [*values, after]).fetchall():
            for number, row_id, known_as, cells, task, status, offset, has_thread, files in page:
                yield Entry(
                    number,
                    json.loads(row_id),
                    known_as,
                    json.loads(cells),
                    task,
                    status,
                    offset,
                    bool(has_thread),
                    json.loads(files),
                )
            after = page[-1][0]


def values_in(template: Template, cells: JsonObject, where: str, *, has_files: bool) -> JsonObject:
    """A row's variables, as its task and its program get them."""
    return {name: tidy(value) for name, value in values_for(template, cells, where, has_files=has_files).items()}


def _digests_of(cells: Sequence[Json], source: Path, where: str) -> dict[str, str]:
    """By path, which is taken from the table's folder. A row whose file has changed is other work."""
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
    """Records that have another are of other work."""
    work = [template.text, template.source, template.output, settings]
    return digest(work if user is None else [*work, user])


def digest(value: object) -> str:
    """Stored in every record, so what goes into one can change only with the format."""
    return digest_of(value)[:20]


def rows_in_words(count: int) -> str:
    """Such as "1,200 rows"."""
    return "1 row" if count == 1 else f"{count:,} rows"
