"""Reads and deletes the thread that a row is kept as while it runs."""

import contextlib
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tooldeck import loop
from tooldeck.agent.result import ToolCall, Usage
from tooldeck.batch.writes import has_written
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject
from tooldeck.programs import values
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.notes import Thread
from tooldeck.threads.store import NoSuchThread, Store, ThreadBusy

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

_RECENT_THREADS = 2_000


def thread_prefix(batch_id: str) -> str:
    """Return how the ids of a batch's threads begin."""
    return f"batch-{batch_id}-"


def digests_with_threads(store: Store, prefix: str, *, however_old: bool = False) -> list[str]:
    """Return the digests of a batch's latest threads. `however_old` searches the whole store, which is slower."""
    threads = store.recent(_RECENT_THREADS, prefix if however_old else "")
    return [thread.id.removeprefix(prefix) for thread in threads if thread.id.startswith(prefix)]


@dataclass(frozen=True)
class RowThread:
    """Reads one row's thread. Its methods block, and import LangChain late, since a submitter does without it."""

    store: Store  # its owner's
    id: str

    def calls(self) -> tuple[list[ToolCall], bool]:
        """Return the calls that it has made, and whether it may have written."""
        try:
            thread, messages = self._load()
        except NoSuchThread:
            return [], False
        except ConfigError:  # it cannot be read, so it may have
            return [], True
        from tooldeck.agent import history

        calls = history.finished_calls(messages, thread.sent)
        # Format 1 has no note of what was sent, so any call that it left open may have run.
        was_cut_short = thread.sent is None and thread.status == "unfinished"
        return calls, was_cut_short or has_written(calls)

    def recording(self) -> JsonObject:
        """Return the values that a program could not read off the calls' `result`, by the calls' positions."""
        try:
            _, messages = self._load()
        except ConfigError:
            return {}
        from tooldeck.threads.messages import calls_with_results, note

        found: JsonObject = {"values": {}}
        for position, result in enumerate(result for _, result in calls_with_results(messages) if result):
            noted = note(result)
            if noted.today:  # a row may have waited days for an approval
                found.setdefault("date", noted.today)
            if noted.value and json.loads(noted.value) != values.of_text(str(result.text)):
                found["values"][str(position)] = json.loads(noted.value)
        return found

    def tokens(self) -> int:
        """Return the tokens that the thread has used, or 0 if it cannot be read."""
        try:
            thread, messages = self._load()
        except ConfigError:
            return 0
        from tooldeck.agent.budget import counters_read_off

        return Usage.from_dict((thread.counters or counters_read_off(messages))["usage"]).total_tokens

    def forget(self) -> None:
        """Delete it, if that can be done now."""
        with contextlib.suppress(NoSuchThread, ThreadBusy, StoreUnusable):
            self.store.delete(self.id, erase=False)

    def _load(self) -> "tuple[Thread, list[BaseMessage]]":
        loop.load("tooldeck.agent.runner")
        from tooldeck.threads.transcript import to_messages

        thread, rows = self.store.load(self.id)
        return thread, to_messages(self.id, rows)
