"""A batch's files: which they are, that they are its own, and that one process at a time writes them."""

import contextlib
import hashlib
import json
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from tooldeck.batch import tables
from tooldeck.batch.journal import Journal, not_ours
from tooldeck.batch.plan import Plan
from tooldeck.config.locations import home
from tooldeck.errors import ConfigError, check_format
from tooldeck.files import Locked, locked, replacing
from tooldeck.threads.databases import unwritable_home

_STATE_FORMAT = 1
_JSON_LINES = (".jsonl", ".ndjson")


@dataclass
class State:
    """What the records cannot say. It is a hidden file beside the output, for as long as it is needed."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    queued: bool = False  # the workers may still hold rows
    tables: list[str] = field(default_factory=list)  # checksums of the table, as this batch wrote it
    format: int = _STATE_FORMAT

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises ConfigError for a file that is not a batch's state."""
        try:
            data = json.loads(path.read_bytes())
            check_format(data["format"], path, _STATE_FORMAT)
            return cls(**data)
        except (ValueError, LookupError, TypeError):
            raise not_ours(path) from None


class Output:
    """The journal, the state, and the table that is made from them if the output is one."""

    def __init__(self, path: Path, plan: Plan) -> None:
        self.path, self._plan, self._suffix = path.resolve(), plan, path.suffix.lower()
        if self._suffix not in (*_JSON_LINES, *tables.WRITERS):
            raise ConfigError(f"The output's name must end in .jsonl, {', '.join(tables.WRITERS)}: {path} does not.")
        if self._suffix == ".xlsx" and plan.size > tables.MAX_SHEET_ROWS:
            raise ConfigError(f"A sheet holds {tables.MAX_SHEET_ROWS:,} rows at most. Choose a .csv or .jsonl output.")
        self._is_table = self._suffix in tables.WRITERS
        self.journal = Journal(journal_beside(self.path) if self._is_table else self.path, plan)
        self._state_path = self.path.with_name(f".{self.path.name}.tooldeck")
        self.state = State()

    @contextlib.contextmanager
    def claimed(self, *, redo_changed: bool) -> Iterator[Self]:
        """Hold the files and read what they have. Nothing is written."""
        name = hashlib.sha256(bytes(self.journal.path)).hexdigest()[:32]
        with contextlib.ExitStack() as stack:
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
                self.state = State.read(self._state_path)
            self._check_table()
            self.journal.load(was_begun=was_begun, redo_changed=redo_changed)
            # With no journal it is a new batch, unless workers have rows of the old one.
            if not (self.state.queued or self.journal.path.exists()):
                self.state.id = State().id
            self.state.id = self.journal.batch_id = self.journal.batch_id or self.state.id
            yield self

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """However the block ends, the files are left whole and in order."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._save_state()
        self.journal.open()
        try:
            yield
        finally:
            self.journal.close()
            if self._is_table:
                self._write_table()
            elif self.state.queued or not self.path.stat().st_size:
                self._save_state()
            else:
                self._state_path.unlink(missing_ok=True)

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
    """Where the records of a CSV or xlsx output are."""
    return table.with_name(f"{table.name}.jsonl")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
