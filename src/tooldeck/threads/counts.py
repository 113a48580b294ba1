"""What is counted of templates and their programs, and the table that keeps it. The table's methods block."""

import contextlib
import json
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from tooldeck.lifetime import Resource
from tooldeck.threads.databases import Database, StoreUnusable, id_among
from tooldeck.threads.formats import key_in_project, to_json

# An agent makes mistakes too, so a single disagreement, or several that are far apart, must not set a program aside.
DISAGREEMENTS_TO_SET_ASIDE = 3
VERDICTS_KEPT = 5

_CREATE = "CREATE TABLE IF NOT EXISTS tooldeck_counts (id TEXT PRIMARY KEY, counts TEXT NOT NULL)"


@dataclass(frozen=True, kw_only=True)
class Counts:
    """The counts of one program, or of the agent's own runs of one template. None of them belongs to a user."""

    runs: int = 0  # those that have ended, in any way
    succeeded: int = 0
    hand_overs: int = 0
    auditable: int = 0  # the runs that the program did by itself, and that the agent could do again
    tokens: int = 0  # of the runs
    audits: int = 0
    audit_tokens: int = 0
    agreements: int = 0
    agreement_tokens: int = 0  # of the audits that agreed, each of which was a whole run of the agent's
    disagreements: int = 0
    last_disagreement: str = ""  # it names tools and arguments, but holds no value
    verdicts: tuple[bool, ...] = ()  # whether each of the latest conclusive audits agreed, oldest first
    is_set_aside: bool = False

    def __add__(self, later: Self) -> Self:
        sums = {name: count + getattr(later, name) for name, count in vars(self).items() if type(count) is int}
        verdicts = (*self.verdicts, *later.verdicts)[-VERDICTS_KEPT:]
        is_doubted = verdicts.count(False) >= DISAGREEMENTS_TO_SET_ASIDE
        return replace(
            self,
            **sums,
            last_disagreement=later.last_disagreement or self.last_disagreement,
            verdicts=verdicts,
            is_set_aside=self.is_set_aside or later.is_set_aside or is_doubted,
        )


class CountTable:
    """One project's counts by key, which any number of processes may add to at once. Its methods raise ConfigError."""

    def __init__(self, database: Resource[Database], project: Path) -> None:
        self._database, self.project = database, project

    def read(self, keys: Collection[str]) -> dict[str, Counts]:
        """Return the counts of each key, which are zero for one that has none."""

        def select(database: Database) -> dict[str, Counts]:
            ids = {key_in_project(self.project, database, key): key for key in keys}
            with database.transaction() as execute:
                rows = execute(f"SELECT id, counts FROM tooldeck_counts WHERE {id_among(ids)}", list(ids)).fetchall()
            return dict.fromkeys(keys, Counts()) | {ids[row]: _parse(text) for row, text in rows}

        return self._with_table(select)

    def add(self, key: str, more: Counts) -> Counts:
        """Add to a key's counts, and return the sum. No other caller is given the same one."""
        return self._change(key, lambda counts: counts + more)

    def put_back(self, key: str) -> None:
        """Let a program that was set aside run again, with no verdict against it. Its other counts stay."""
        self._change(key, lambda counts: replace(counts, verdicts=(), is_set_aside=False))

    def _change(self, key: str, change: Callable[[Counts], Counts]) -> Counts:
        def update(database: Database) -> dict[str, Counts]:
            row = key_in_project(self.project, database, key)
            with database.transaction() as execute:
                # In Postgres this also locks the row, until the transaction ends.
                execute("INSERT INTO tooldeck_counts VALUES (?, '{}') ON CONFLICT (id) DO UPDATE SET id = ?", [row] * 2)
                ((text,),) = execute("SELECT counts FROM tooldeck_counts WHERE id = ?", [row]).fetchall()
                counts = change(_parse(text))
                execute("UPDATE tooldeck_counts SET counts = ? WHERE id = ?", [to_json(asdict(counts)), row])
            return {key: counts}

        return self._with_table(update)[key]

    def _with_table(self, work: Callable[[Database], dict[str, Counts]]) -> dict[str, Counts]:
        """Do the work, and make the table if that fails. A database has none until something is counted."""
        database = self._database.get()
        with contextlib.suppress(StoreUnusable):
            return work(database)
        with contextlib.suppress(StoreUnusable), database.transaction() as execute:  # another process may be first
            execute(_CREATE, [])
        return work(database)


def _parse(text: str) -> Counts:
    """Read a row. One that is damaged starts again from zero."""
    try:
        stored = json.loads(text)
        return Counts(**{name: type(zero)(stored[name]) for name, zero in vars(Counts()).items() if name in stored})
    except (ValueError, TypeError):
        return Counts()
