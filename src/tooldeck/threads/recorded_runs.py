"""The table of recorded runs, which are kept apart from conversations and within bounds. Every method blocks."""

import contextlib
import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Literal

from tooldeck.errors import ConfigError
from tooldeck.lifetime import Resource
from tooldeck.text import digest_of
from tooldeck.threads.databases import Database, Execute
from tooldeck.threads.formats import id_in, key_in_project, key_of
from tooldeck.threads.notes import RanBy, RunDetails

ID_PREFIX = "run-"
MOST_DAYS = 30
# These two hold for each kind apart, so that a program's many runs push out neither the agent's nor the failures.
MOST_RUNS = 1_000
MOST_CHARACTERS = 100_000_000

Kind = Literal["failed", "program", "agent"]


@dataclass(frozen=True)
class RecordedRun:
    """A recorded run, without its details. Each field is a column."""

    id: str
    title: str
    status: str  # its Result's, or "unfinished"
    updated: float
    error_code: str | None
    ran_by: RanBy
    model_calls: int
    tokens: int
    thread_id: str | None  # if it is a turn of one
    template: str | None  # stands for its template's text and project
    sample: str | None  # digests of its settings and its template's values, if a program could be learnt from it

    @property
    def kind(self) -> Kind:
        """The runs that it shares its bounds with."""
        if self.status not in ("ok", "paused"):
            return "failed"
        return "program" if self.ran_by == "program" else "agent"


@dataclass(frozen=True)
class Samples:
    """What the runs that a program could be learnt from have cost."""

    count: int  # of the different sets of values
    model_calls: float  # on average, as are the tokens
    tokens: float
    owners: int


_COLUMNS = [known.name for known in fields(RecordedRun)]
_WRITTEN = [*_COLUMNS, "owner", "kind", "size", "details"]
_SAVE = f"""INSERT INTO tooldeck_recorded_runs ({", ".join(_WRITTEN)}) VALUES ({", ".join("?" for _ in _WRITTEN)})
    ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _WRITTEN[1:])}"""


class RecordedRuns:
    """One owner's recorded runs, a row for each."""

    def __init__(self, database: Resource[Database], user: str | None, project: Path) -> None:
        self._database, self._user, self._owner, self._project = database, user, user or "", project

    def key_of_template(self, text: str) -> str:
        """Return what this project's runs of a template with that text go by."""
        return key_in_project(self._project, self._database.get(), _digest_of(text))

    def other_projects(self, texts: Iterable[str]) -> list[Path]:
        """Return the folders of the other projects in which anyone has a run of a template with one of those texts."""
        latest = "SELECT details FROM tooldeck_recorded_runs WHERE template = ? ORDER BY updated DESC LIMIT 1"
        others = "SELECT DISTINCT template FROM tooldeck_recorded_runs WHERE template LIKE ? AND template <> ?"
        folders = set()
        for text in texts:
            asked = [f"% {_digest_of(text)}", self.key_of_template(text)]
            with self._transaction() as execute:
                rows = [execute(latest, key).fetchall() for key in execute(others, asked).fetchall()]
            for ((details,),) in rows:
                with contextlib.suppress(ValueError, TypeError, LookupError):  # the record is damaged
                    folders.add(Path(json.loads(details)["project"]))
        return sorted(folders)

    def save(self, run: RecordedRun, details: str) -> None:
        """Write a run with its RunDetails as JSON, and drop the oldest of any owner's that are beyond the bounds."""
        row = [self._key(run.id), *astuple(run)[1:], self._owner, run.kind, len(details), details]
        with self._transaction() as execute:
            execute(_SAVE, row)
            _keep_within_bounds(run.kind, execute)

    def recent(self, limit: int, *, failed_only: bool = False) -> list[RecordedRun]:
        """Return the latest runs first."""
        return self._where("kind = 'failed'" if failed_only else "1 = 1", limit=limit)

    def of_template(self, template: str) -> list[RecordedRun]:
        """Return the runs of the template that has that key, the latest first."""
        return self._where("template = ?", template)

    def owners_of(self, template: str) -> list[str | None]:
        """Return every user who has a run of the template that has that key. It is for whoever runs the service."""
        with self._transaction() as execute:
            query = "SELECT DISTINCT owner FROM tooldeck_recorded_runs WHERE template = ?"
            return [owner or None for (owner,) in execute(query, [template]).fetchall()]

    def find(self, run_id: str) -> RecordedRun | None:
        """Return the run, or None if there is none or it is another user's."""
        return next(iter(self._where("id = ?", self._key(run_id))), None)

    def details_of(self, run_id: str) -> RunDetails | None:
        """Return the rest of a run, or None if there is no such run. Raises ConfigError if it is damaged."""
        with self._transaction() as execute:
            rows = execute("SELECT details FROM tooldeck_recorded_runs WHERE id = ?", [self._key(run_id)]).fetchall()
        try:
            return RunDetails.from_stored(json.loads(rows[0][0])) if rows else None
        except (ValueError, TypeError, RecursionError):
            raise ConfigError(
                f'The record "{run_id}" is damaged. Delete it: tooldeck threads delete {run_id}'
            ) from None

    def claim_offer(self, template: str, settings: str, needed: int) -> Samples | None:
        """Return all owners' samples of a template if enough have those `settings`. Only one caller ever gets them."""
        query = """SELECT count(DISTINCT sample), avg(model_calls), avg(tokens), count(DISTINCT owner)
            FROM tooldeck_recorded_runs WHERE template = ? AND sample LIKE ?"""
        with self._database.get().transaction() as execute:
            if execute("SELECT 1 FROM tooldeck_compile_offers WHERE id = ?", [template]).fetchall():
                return None
            ((count, model_calls, tokens, owners),) = execute(query, [template, f"{settings} %"]).fetchall()
            claim = "INSERT INTO tooldeck_compile_offers VALUES (?) ON CONFLICT DO NOTHING"
            is_first = count >= needed and execute(claim, [template]).rowcount
        return Samples(count, float(model_calls), float(tokens), owners) if is_first else None

    def delete(self, name: str, execute: Execute) -> int:
        """Delete the run that has that id, or the runs of the thread that has it. Return how many there were."""
        query = "DELETE FROM tooldeck_recorded_runs WHERE id = ? OR (owner = ? AND thread_id = ?)"
        return execute(query, [self._key(name), self._owner, name]).rowcount

    def _key(self, name: str) -> str:
        return key_of(self._user, name)

    def _where(self, condition: str, *values: object, limit: int = 3 * MOST_RUNS) -> list[RecordedRun]:
        query = f"""SELECT {", ".join(_COLUMNS)} FROM tooldeck_recorded_runs
            WHERE owner = ? AND {condition} ORDER BY updated DESC LIMIT ?"""
        with self._transaction() as execute:
            rows = execute(query, [self._owner, *values, limit]).fetchall()
        return [RecordedRun(id_in(key), *rest) for key, *rest in rows]

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[Execute]:
        """Open a transaction in which the runs that are too old are gone."""
        with self._database.get().transaction() as execute:
            query = "DELETE FROM tooldeck_recorded_runs WHERE kind IN ('failed', 'program', 'agent') AND updated < ?"
            execute(query, [time.time() - MOST_DAYS * 86_400])  # the kinds are named so that their index serves
            yield execute


def _digest_of(template_text: str) -> str:
    return digest_of(template_text)[:16]


def _keep_within_bounds(kind: Kind, execute: Execute) -> None:
    totals = "SELECT count(*), sum(size) FROM tooldeck_recorded_runs WHERE kind = ?"
    oldest = "SELECT id, size FROM tooldeck_recorded_runs WHERE kind = ? ORDER BY updated LIMIT 1"
    ((count, characters),) = execute(totals, [kind]).fetchall()
    while count > MOST_RUNS or characters > MOST_CHARACTERS:
        found = execute(oldest, [kind]).fetchall()
        if not found:  # another process has deleted them
            return
        ((key, size),) = found
        execute("DELETE FROM tooldeck_recorded_runs WHERE id = ?", [key])
        count, characters = count - 1, characters - size
