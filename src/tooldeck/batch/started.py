"""Lists the rows that were started and have no record yet, so that each can be found even if it changes."""

import json
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tooldeck.batch.journal import Journal
from tooldeck.batch.plan import Entry, Plan
from tooldeck.batch.stale import StaleRow
from tooldeck.files import replacing


class StartedRows:
    """Keeps the list in a hidden file beside the output. A line has how a row's record begins, and its user."""

    def __init__(self, path: Path, plan: Plan, journal: Journal) -> None:
        self.path, self._plan, self._journal = path, plan, journal

    def load(self) -> bool:
        """Tell the plan and the journal of the rows. Return whether any may have been left unfinished."""
        if not self.path.exists():
            return False
        is_any_open = False
        with self.path.open("rb") as file:
            for line in file:
                try:
                    heading = json.loads(line)
                    user, batch_id, digest = heading.pop("user"), heading["batch"]["id"], heading["batch"]["row"]
                except (ValueError, LookupError, TypeError, AttributeError):
                    continue  # it was cut short, so its row did not start
                if batch_id != self._journal.batch_id:
                    continue
                entry = self._plan.with_digest(digest)
                if entry:
                    self._plan.note_started(digest, heading["id"])
                else:
                    known = self._journal.stale.find(digest) or StaleRow(digest, heading, user, is_stored=False)
                    self._journal.stale.put(replace(known, user=user))
                is_any_open |= entry is None or entry.status != "ok"
        return is_any_open

    def add(self, entries: Iterable[Entry]) -> None:
        """Append the rows that are not yet listed. Call `sync` before they start."""
        with self.path.open("ab") as file:
            for entry in entries:
                if not entry.is_started:
                    file.write(self._line(entry))
                    self._plan.note_started(entry.digest, entry.id)

    def sync(self) -> None:
        """Block until the list would survive a power cut."""
        with self.path.open("ab") as file:
            os.fsync(file.fileno())

    def rewrite(self) -> None:
        """Leave only the plan's rows that have had no record since they started."""
        with replacing(self.path, sole_writer=True) as draft, draft.open("wb") as file:
            file.writelines(map(self._line, self._plan.started()))

    def _line(self, entry: Entry) -> bytes:
        return json.dumps(self._journal.heading(entry) | {"user": self._plan.user}).encode() + b"\n"
