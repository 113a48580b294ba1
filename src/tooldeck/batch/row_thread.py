"""The thread that a row is kept as while it runs, and what can be learnt from it afterwards."""

import contextlib
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tooldeck import loop
from tooldeck.agent.result import ToolCall
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject
from tooldeck.programs import values
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.notes import Thread
from tooldeck.threads.store import NoSuchThread, Store, ThreadBusy

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage


def thread_prefix(batch_id: str) -> str:
    """How the ids of a batch's threads begin."""
    return f"batch-{batch_id}-"


@dataclass(frozen=True)
class RowThread:
    """Its methods block. They import what needs LangChain themselves, since a submitter does without it."""

    store: Store  # its owner's
    id: str

    def calls(self) -> tuple[list[ToolCall], bool]:
        """The calls that it has made, and whether any must not be repeated."""
        try:
            thread, messages = self._load()
        except NoSuchThread:
            return [], False
        except ConfigError:  # it cannot be read, so one may have been
            return [], True
        from tooldeck.agent import history

        calls = history.finished_calls(messages, thread.sent)
        return calls, any(call.effect != "read" for call in calls)

    def recording(self) -> JsonObject:
        """By the calls' positions, the values that a program could not read off their `result`."""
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
        """Those that it has used, or 0 if it cannot be read."""
        try:
            _, messages = self._load()
        except ConfigError:
            return 0
        from tooldeck.agent.meters import usage_of

        return sum(usage_of(message).total_tokens for message in messages)

    def forget(self) -> None:
        """Delete it, if that can be done now."""
        with contextlib.suppress(NoSuchThread, ThreadBusy, StoreUnusable):
            self.store.delete(self.id)

    def _load(self) -> "tuple[Thread, list[BaseMessage]]":
        loop.load("tooldeck.agent.runner")
        from tooldeck.threads.transcript import to_messages

        thread, rows = self.store.load(self.id)
        return thread, to_messages(self.id, rows)
