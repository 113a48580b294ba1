"""Manages a batch's files, so that it writes only its own, and from one process at a time."""

import contextlib
import hashlib
import json
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from tooldeck.batch import tables
from tooldeck.batch.journal import FORMAT, Journal, not_ours
from tooldeck.batch.plan import Plan
from tooldeck.batch.started import StartedRows
from tooldeck.config.locations import home
from tooldeck.errors import ConfigError, check_format
from tooldeck.files import Locked, locked, replacing
from tooldeck.threads.databases import database_url, unwritable_home

_JSON_LINES = (".jsonl", ".ndjson")


@dataclass
class BatchState:
    """Holds what the records cannot say, in a hidden file beside the output, for as long as that is needed."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    queued: bool = False  # the workers may still hold rows
    tables: list[str] = field(default_factory=list)  # checksums of the table, as this batch wrote it
    store: str = ""  # where the threads of the started rows are; format 1 did not say
    format: int = FORMAT  # of the batch's records too

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a batch's state. Raises ConfigError for a file that is something else."""
        try:
            data = json.loads(path.read_bytes())
            check_format(data["format"], path, FORMAT)
            return cls(**data)
        except (ValueError, LookupError, TypeError):
            raise not_ours(path) from None


class Output:
    """Manages the journal, the state, and the table that is made from them if the output is one."""

    def __init__(self, path: Path, plan: Plan) -> None:
        self.path, self._plan, self._suffix = path.resolve(), plan, path.suffix.lower()
        if self._suffix not in (*_JSON_LINES, *tables.WRITERS):
            raise ConfigError(f"The output's name must end in .jsonl, {', '.join(tables.WRITERS)}: {path} does not.")
        if self._suffix == ".xlsx" and plan.size > tables.MAX_SHEET_ROWS:
            raise ConfigError(f"A sheet holds {tables.MAX_SHEET_ROWS:,} rows at most. Choose a .csv or .jsonl output.")
        self._is_table = self._suffix in tables.WRITERS
        self.journal = Journal(journal_beside(self.path) if self._is_table else self.path, plan)
        self._state_path = self.path.with_name(f".{self.path.name}.tooldeck")
        self.started = StartedRows(self._state_path.with_name(f"{self._state_path.name}-started"), plan, self.journal)
        self.state = BatchState()
        self.is_new = True  # no row of it can have run

    @property
    def how_to_forget_a_row(self) -> str:
        """Say what a person does to let a row that has written run again."""
        return f"delete its record from {self.journal.path.name}, and its thread if it has one (see: tooldeck threads)"

    @contextlib.contextmanager
    def claimed(self) -> Iterator[Self]:
        """Hold the files and read what they have. Nothing is written."""
        name = hashlib.sha256(bytes(self.journal.path)).hexdigest()[:32]
        with contextlib.ExitStack() as stack:
            stack.callback(self.journal.stale.close)
            try:
                stack.enter_context(locked(home("locks") / f"batch-{name}", patience=0))
            except Locked:
                raise ConfigError(f"Another batch is writing {self.path}. Wait for it, or choose another -o.") from None
            except OSError as error:
                raise ConfigError(unwritable_home(error)) from None
            for path in (self.path, self.journal.path):
                if path.exists() and not path.is_file():
                    raise ConfigError(f"{path} is not an ordinary file. Choose another -o.")
            was_begun = self._state_path.exists()
            if was_begun:
                self.state = BatchState.read(self._state_path)
            self._check_table()
            self._load(was_begun)
            yield self

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Open the files for rows to run. However the block ends, they are left whole and in order."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.state.store = _thread_store()
        self._save_state()
        self.journal.open()
        self.started.rewrite()  # this also takes a new journal's name to the disk
        try:
            yield
        finally:
            self.journal.close()
            has_started_rows = any(self._plan.started())
            if has_started_rows:
                self.started.rewrite()
            else:
                self.started.path.unlink(missing_ok=True)
            if self._is_table:
                self._write_table()
            elif self.state.queued or has_started_rows or not self.path.stat().st_size:
                self._save_state()
            else:
                self._state_path.unlink(missing_ok=True)

    def _load(self, was_begun: bool) -> None:
        first = self.journal.first_record(was_begun=was_begun)
        # With no journal it is a new batch, unless workers have rows of the old one.
        self.is_new = not (first or self.state.queued or (was_begun and self.journal.path.exists()))
        if self.is_new:
            self.state = BatchState(tables=self.state.tables)
        elif first:
            self.state.id, self.state.format = first["batch"]["id"], first["batch"]["format"]
        self.journal.batch_id, self.journal.format = self.state.id, self.state.format
        if self.state.format == 1:
            self._plan.use_positions()
        self.journal.load(was_begun=was_begun)
        has_open_rows = self.started.load()
        if has_open_rows and self.state.store not in ("", _thread_store()):
            raise ConfigError(
                f"Rows of {self.path} were left unfinished in {self.state.store}, and may have written. "
                "Finish them with TOOLDECK_DATABASE_URL and TOOLDECK_HOME as they were. "
                f"To start them afresh instead, writes and all, delete {self.started.path.name}."
            )

    def _save_state(self) -> None:
        with replacing(self._state_path, sole_writer=True) as draft:
            draft.write_text(json.dumps(asdict(self.state)), encoding="utf-8")

    def _check_table(self) -> None:
        has_content = self._is_table and self.path.exists() and self.path.stat().st_size
        if has_content and _checksum(self.path) not in self.state.tables:
            raise not_ours(self.path)

    def _write_table(self) -> None:
        self._check_table()  # it may have been edited during the run
        try:
            with replacing(self.path, sole_writer=True) as draft:
                tables.WRITERS[self._suffix](draft, tables.lines(self.journal, self._plan))
                # The old one stays known, in case this process dies before the draft replaces it.
                self.state.tables = [_checksum(path) for path in (self.path, draft) if path.exists()]
                self._save_state()
        except PermissionError:
            raise ConfigError(
                f"{self.path} cannot be replaced. If a spreadsheet has it open, close that and run the command again. "
                f"The results are safe in {self.journal.path.name}."
            ) from None


def journal_beside(table: Path) -> Path:
    """Return the path of the records of a CSV or xlsx output."""
    return table.with_name(f"{table.name}.jsonl")


def _thread_store() -> str:
    """Name the store. A URL is left out: it holds a password, and one database may have several."""
    return "Postgres" if database_url() else str(home().resolve())


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
