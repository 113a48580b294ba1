"""`agent.threads`: stored conversations, for a program to list, read and delete."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from tooldeck import loop
from tooldeck.agent.options import positive
from tooldeck.agent.result import PendingCall
from tooldeck.jsontypes import JsonObject
from tooldeck.threads.notes import Thread
from tooldeck.threads.store import Store

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage


@dataclass(frozen=True, kw_only=True)
class ThreadInfo:
    """A thread, without its messages."""

    id: str
    title: str  # how its first task begins
    status: str  # of its last Result, or "unfinished"
    updated: float  # seconds since 1970
    pending: list[PendingCall]


@dataclass(frozen=True, kw_only=True)
class WholeThread(ThreadInfo):
    """A thread with its tasks, replies and tool results."""

    messages: "list[BaseMessage]" = field(repr=False)
    turns: list[JsonObject] = field(repr=False)  # a record for each task among the messages, as the HTTP API gives it


Listing: TypeAlias = list[ThreadInfo]  # inside Threads, `list` is the method


class Threads:
    """Each method sees the threads of `user` alone. With no user, it sees those of runs that had none."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def list(self, *, user: str | None = None, limit: int = 100) -> Listing:
        """The most recently used first."""
        most = positive("limit", limit) or 1
        return [ThreadInfo(**_fields_of(thread)) for thread in self._store.of(user).recent(most)]

    async def alist(self, *, user: str | None = None, limit: int = 100) -> Listing:
        """`list`, for async callers."""
        return await loop.in_thread(lambda: self.list(user=user, limit=limit))

    def get(self, thread_id: str, *, user: str | None = None) -> WholeThread:
        """Return a thread or a recorded run, with its messages and turns. Raises NoSuchThread, for another's too."""
        loop.load("tooldeck.agent.turn")  # it needs LangChain, which is slow to import
        from tooldeck.agent.turn import turns_in
        from tooldeck.threads.messages import without_corrections
        from tooldeck.threads.transcript import to_messages

        thread, rows, _ = self._store.of(user).load_either(thread_id)
        messages = to_messages(thread_id, rows)
        turns = [turn.to_dict() for turn in turns_in(thread, messages)]
        return WholeThread(**_fields_of(thread), messages=without_corrections(messages), turns=turns)

    async def aget(self, thread_id: str, *, user: str | None = None) -> WholeThread:
        """`get`, for async callers."""
        return await loop.in_thread(lambda: self.get(thread_id, user=user))

    def delete(self, thread_id: str, *, user: str | None = None) -> None:
        """Delete a thread or a recorded run for good. Raises NoSuchThread, or ThreadBusy during a turn."""
        self._store.of(user).delete(thread_id)

    async def adelete(self, thread_id: str, *, user: str | None = None) -> None:
        """`delete`, for async callers."""
        await loop.in_thread(lambda: self.delete(thread_id, user=user))


def _fields_of(thread: Thread) -> JsonObject:
    shown = {name: getattr(thread, name) for name in ("id", "title", "status", "updated")}
    return shown | {"pending": [PendingCall(**call) for call in thread.pending]}
