"""The rows of runs that outlive their requests. Every method blocks."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from tooldeck.jsontypes import JsonObject
from tooldeck.lifetime import Resource
from tooldeck.threads.databases import Database, Execute, id_among
from tooldeck.threads.formats import id_in, key_of, to_json

RunKey = tuple[str | None, str]  # a user, and the id of a run of theirs


@dataclass(frozen=True)
class StoredRun:
    """Leads from the id of a run that outlives its request to its turn. It is going on while its lock is held."""

    id: str
    started: float
    thread_id: str
    position: int  # of its turn's task
    # What other processes ask of the one that has it:
    should_stop: bool = False
    answer: JsonObject | None = None  # to a server's question, until it is taken


class RunTable:
    """One owner's runs. A row is added and deleted within its thread's transaction."""

    def __init__(self, database: Resource[Database], user: str | None) -> None:
        self._database, self._user = database, user

    def add(self, run: StoredRun, execute: Execute) -> None:
        """Store a run together with its task, so that no crash can leave one without the other."""
        execute(
            "INSERT INTO tooldeck_runs (id, started, thread_id, position) VALUES (?, ?, ?, ?)",
            [self._key(run.id), run.started, self._key(run.thread_id), run.position],
        )

    def delete_of(self, thread_id: str, execute: Execute) -> None:
        """Their ids are free again."""
        execute("DELETE FROM tooldeck_runs WHERE thread_id = ?", [self._key(thread_id)])

    def find(self, run_id: str) -> StoredRun | None:
        """Return the run, or None if there is none or it is another user's."""
        return next(iter(self._where("id = ?", self._key(run_id))), None)

    def of_turn(self, thread_id: str, position: int) -> list[StoredRun]:
        """Return the runs of the turn whose task is there: one, and another for each pause."""
        return self._where("thread_id = ? AND position = ?", self._key(thread_id), position)

    def ask_to_stop(self, run_id: str) -> None:
        """The process that has the run looks for this."""
        self._change("UPDATE tooldeck_runs SET stop = 1 WHERE id = ?", self._key(run_id))

    def leave_answer(self, run_id: str, answer: JsonObject) -> bool:
        """Leave an answer for the process that has the run. Return False while another is there."""
        query = "UPDATE tooldeck_runs SET answer = ? WHERE id = ? AND answer IS NULL"
        return self._change(query, to_json(answer), self._key(run_id))

    def take_answer(self, run_id: str) -> bool:
        """Clear it, to use it or to withdraw it. False if another process was first."""
        query = "UPDATE tooldeck_runs SET answer = NULL WHERE id = ? AND answer IS NOT NULL"
        return self._change(query, self._key(run_id))

    def asked_among(self, runs: Collection[RunKey]) -> list[RunKey]:
        """Return the runs that a request to stop, or an answer, was left for. One query serves a whole process."""
        by_key = {key_of(*run): run for run in runs}
        query = f"SELECT id FROM tooldeck_runs WHERE {id_among(by_key)} AND (stop = 1 OR answer IS NOT NULL)"
        with self._database.get().transaction() as execute:
            return [by_key[key] for (key,) in execute(query, list(by_key)).fetchall()]

    def _key(self, name: str) -> str:
        return key_of(self._user, name)

    def _change(self, query: str, *values: object) -> bool:
        with self._database.get().transaction() as execute:
            return bool(execute(query, values).rowcount)

    def _where(self, condition: str, *values: object) -> list[StoredRun]:
        query = f"SELECT id, started, thread_id, position, stop, answer FROM tooldeck_runs WHERE {condition}"
        with self._database.get().transaction() as execute:
            rows = execute(query, values).fetchall()
        return [
            StoredRun(id_in(key), started, id_in(thread_key), position, bool(stop), answer and json.loads(answer))
            for key, started, thread_key, position, stop, answer in rows
        ]
