"""A run's record of its conversation: kept in memory, and in a thread also written as the run goes."""

import asyncio
import contextlib
import uuid
from bisect import bisect_left
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Self

from langchain_core.messages import BaseMessage, RemoveMessage, ToolMessage, messages_from_dict

from tooldeck import loop
from tooldeck.jsontypes import JsonObject
from tooldeck.text import count_tokens
from tooldeck.threads.messages import (
    is_task,
    note,
    open_calls,
    record_of,
    start_of_turn,
    with_note_replaced,
    without_programs,
    words_of,
)
from tooldeck.threads.notes import NOTE_KEY, RECORD_KEY, Counters, Note, SentCall, Summary, Thread, TurnRecord
from tooldeck.threads.runs import StoredRun
from tooldeck.threads.store import NoSuchThread, Store, damaged, title_from


class Transcript:
    """A conversation in memory. It keeps every message, whatever a middleware drops or summarises."""

    is_stored = False
    is_glance = False  # it has only the latest turns, which are enough for a program but not for a model

    def __init__(self) -> None:
        self.messages: list[BaseMessage] = []
        self.sent: dict[str, SentCall] = {}  # the CallLedger's, kept here to be saved with the messages
        self.is_squeezed = False
        self._full_summary: Summary | None = None
        self._short_summary: Summary | None = None
        self._index_by_id: dict[str | None, int] = {}
        self._unsaved: set[int] = set()
        self._outdated_notes: dict[str | None, Note] = {}  # by id; the graph hands each back at every step

    @property
    def summary(self) -> Summary | None:
        """The summary in use. One made under a squeeze is kept apart, so that later turns with room lose nothing."""
        usable = [self._short_summary if self.is_squeezed else None, self._full_summary]
        return max(filter(None, usable), key=lambda summary: summary["until"], default=None)

    @summary.setter
    def summary(self, summary: Summary | None) -> None:
        if self.is_squeezed:
            self._short_summary = summary
        else:
            self._full_summary = summary

    @property
    def summarised_until(self) -> int:
        """The position of the first message that no summary covers."""
        return self.summary["until"] if self.summary else 0

    @property
    def has_unread_turns(self) -> bool:
        """Whether any are neither in the summary nor among the messages."""
        return False

    def squeeze(self) -> None:
        """Note that a provider has refused a request as too long, so that summaries must be shorter from now on."""
        self.is_squeezed = True

    def position_of(self, message_id: str | None) -> int | None:
        """Return a message's position in the whole conversation, or None if it is not here."""
        return self._index_by_id.get(message_id)

    def before(self, position: int) -> Sequence[BaseMessage]:
        """Return the messages that come before that position."""
        return self.messages[:position]

    async def page_from(self, position: int) -> dict[int, BaseMessage]:
        """Some of the conversation from there on, by position."""
        return dict(enumerate(self.messages[position:], position))

    async def read_earlier(self, tokens: int) -> int:
        """Put earlier turns before the messages until they fill that many tokens. Return how many messages it added."""
        return 0

    def merge(self, messages: Sequence[BaseMessage]) -> None:
        """Take in the edited messages, the new ones that follow all those known, and results that it lacks."""
        messages = [message for message in messages if type(message) is not RemoveMessage]
        last_known = max((i for i, message in enumerate(messages) if message.id in self._index_by_id), default=-1)
        for i, message in enumerate(messages):
            index = self._index_by_id.get(message.id)
            if index is None and (i > last_known or self._lacks(message)):
                self._append(message)
            elif index is not None and message is not self.messages[index] and message != self.messages[index]:
                self.messages[index] = self._with_note_of(self.messages[index], message)
                self._unsaved.add(index)

    def insert(self, messages: Sequence[BaseMessage], *, before: BaseMessage) -> None:
        """Put back messages that a parent graph's state had lost. A thread loses none."""
        position = self._index_by_id[before.id]
        self.messages[position:position] = messages
        self._index_by_id = {message.id: index for index, message in enumerate(self.messages)}

    def drop_last(self) -> None:
        """Forget the last message, which is an answer that a parent graph has rejected. A thread drops none."""
        del self._index_by_id[self.messages.pop().id]

    async def save(self, counters: Counters | None = None) -> None:
        """Do nothing, since outside a thread there is nowhere to write."""

    def _with_note_of(self, original: BaseMessage, edited: BaseMessage) -> BaseMessage:
        """Return a result that a middleware has rewritten with what happened to its call, but without its old text."""
        if not isinstance(original, ToolMessage):
            return edited
        has_note = NOTE_KEY in edited.response_metadata
        if edited.content != original.content and note(edited) == note(original):
            self._outdated_notes[edited.id] = note(edited)
        if has_note and self._outdated_notes.get(edited.id) != note(edited):
            return edited
        return with_note_replaced(edited, replace(note(original), whole=None, page=None, value=None, texts=None))

    def _lacks(self, message: BaseMessage) -> bool:
        """A result that a parent graph stored in an earlier invocation comes only after this run's own."""
        return isinstance(message, ToolMessage) and any(
            call["id"] == message.tool_call_id for call in open_calls(self.messages)
        )

    def _append(self, message: BaseMessage) -> None:
        message.id = message.id or uuid.uuid4().hex
        self._index_by_id[message.id] = len(self.messages)
        self._unsaved.add(len(self.messages))
        self.messages.append(message)


class StoredTranscript(Transcript):
    """A thread, held against other runs while it is entered. Entering raises ThreadBusy or StoreUnusable.

    Only its latest turns are read, as many as fill `tokens`, so a turn costs the same however long the thread is.
    With 0, it has only the latest few, and whatever has followed a write whose outcome is unknown.
    """

    is_stored = True

    def __init__(self, store: Store, thread_id: str, tokens: int | None = None) -> None:
        super().__init__()
        self.thread = Thread(thread_id)
        self._store, self._tokens = store, tokens
        self._positions: list[int] = []  # of each message, in the store
        self._first_read = 0  # a position, unless the whole thread was read
        self._saved_thread: Thread | None = None
        self._outdated_title: str | None = None
        # By the index of their tasks. They are kept apart, since the graph hands its own copy of a task back.
        self._records: dict[int, TurnRecord] = {}
        self._saved_records: dict[int, TurnRecord] = {}
        self._held = contextlib.ExitStack()
        self._latest_job: Future[None] | None = None

    @property
    def identity(self) -> tuple[object, str | None]:
        """The thread and its first message, since another person may use its name once it is deleted."""
        return self._store.identity(self.thread.id), self.messages[0].id

    @property
    def record(self) -> TurnRecord:
        """The latest turn's, which is stored with its task. To change it, set another."""
        index = start_of_turn(self.messages)
        return self._records.get(index) or record_of(self.messages[index]) or TurnRecord(recorded=False)

    @record.setter
    def record(self, record: TurnRecord) -> None:
        self._records[start_of_turn(self.messages)] = record

    async def __aenter__(self) -> Self:
        try:
            await self._do(self._open)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._do(self._held.close)

    @property
    def has_unread_turns(self) -> bool:
        """Whether any are neither in the summary nor among the messages."""
        return self._first_read > self.summarised_until

    def position_of(self, message_id: str | None) -> int | None:
        """Return a message's position in the store, once it is saved."""
        index = self._index_by_id.get(message_id)
        return None if index is None else self._positions[index]

    def before(self, position: int) -> Sequence[BaseMessage]:
        """Return the messages that come before that position."""
        return self.messages[: bisect_left(self._positions, position)]

    async def page_from(self, position: int) -> dict[int, BaseMessage]:
        """Read a page from the store, which also has the turns that were not read."""
        page = await loop.in_thread(lambda: next(filter(None, self._store.pages(self.thread.id, position)), None))
        if page is None:
            raise damaged(self.thread.id)
        return dict(zip(page, to_messages(self.thread.id, list(page.values())), strict=True))

    async def read_earlier(self, tokens: int) -> int:
        """Put earlier turns before the messages until they fill that many tokens. Return how many messages it added."""
        latest = await loop.in_thread(self._read_latest, tokens)
        earlier = sorted(position for position in latest if position < self._first_read)
        self._first_read, self.is_glance = min([self._first_read, *earlier]), False
        added = len(earlier)
        self._positions[:0] = earlier
        self.messages[:0] = [latest[position] for position in earlier]
        self._index_by_id = {message.id: index for index, message in enumerate(self.messages)}
        self._unsaved = {index + added for index in self._unsaved}
        self._records = {index + added: record for index, record in self._records.items()}
        self._saved_records = {index + added: record for index, record in self._saved_records.items()}
        return added

    def merge(self, messages: Sequence[BaseMessage]) -> None:
        """Take in the messages. If a middleware has reworded the task, as to redact it, drop its old words."""
        index = start_of_turn(self.messages)
        before = self.messages[index] if self.messages else None
        super().merge(messages)
        if before is None or before is self.messages[index] or words_of(before) == words_of(self.messages[index]):
            return
        self.record = replace(self.record, task=None)
        if self._positions[index : index + 1] == [0]:
            self._outdated_title, self.thread.title = self._outdated_title or self.thread.title, ""

    async def save(self, counters: Counters | None = None, begins: tuple[str, float] | None = None) -> None:
        """Write whatever has changed. Raises ThreadBusy, or StoreUnusable and then the next save writes that too.

        `begins` is the id and the time of a run that starts on the latest turn.
        """
        while len(self._positions) < len(self.messages):
            self._positions.append(self._positions[-1] + 1 if self._positions else 0)
        self.thread.title = title_from(self.thread.title or words_of(self.messages[0]))
        self.thread.sent = dict(self.sent)
        self.thread.summary, self.thread.short_summary = self._full_summary, self._short_summary
        records = dict(self._records)
        changed = self._unsaved | {index for index in records if records[index] != self._saved_records.get(index)}
        if not changed and self.thread == self._saved_thread:
            return
        self.thread.counters = counters or self.thread.counters
        if self.thread.first_unknown is None:
            unknown = [self._positions[index] for index in changed if _is_unknown_write(self.messages[index])]
            self.thread.first_unknown = min(unknown, default=None)
        thread = replace(self.thread)
        was_sent = self._saved_thread and self._saved_thread.sent
        has_new_calls = not self.sent.keys() <= (was_sent or {}).keys()  # which must outlast a power cut
        writing = {index: self.messages[index] for index in changed}
        rows = {self._positions[index]: to_row(message, records.get(index)) for index, message in writing.items()}
        run = StoredRun(*begins, thread.id, self._positions[start_of_turn(self.messages)]) if begins else None
        await self._do(
            lambda: self._store.save(thread, rows, run, durable=has_new_calls, retitles=self._outdated_title)
        )
        self._saved_thread, self._saved_records = thread, records
        self._unsaved -= {index for index, message in writing.items() if message is self.messages[index]}

    def _open(self) -> None:
        self._held.enter_context(self._store.lock(self.thread.id))
        with contextlib.suppress(NoSuchThread):
            self.thread = self._store.find(self.thread.id)
        self._full_summary, self._short_summary = self.thread.summary, self.thread.short_summary
        latest = self._read_latest(self._tokens)
        self._positions = sorted(latest)
        self._first_read = min(latest, default=0)
        self.is_glance = self._tokens == 0 and self._first_read > 0
        if self._first_read == 0:
            self.thread.first_unknown = next((at for at in self._positions if _is_unknown_write(latest[at])), None)
            self.thread.knows_first_unknown = True
        for position in self._positions:
            self._append(latest[position])
        self._unsaved.clear()
        self.sent = self._possibly_sent() if self.thread.sent is None else self.thread.sent

    def _read_latest(self, tokens: int | None) -> dict[int, BaseMessage]:
        latest: dict[int, BaseMessage] = {}
        count, has_task = 0, False
        first_unknown = self.thread.first_unknown if self.thread.knows_first_unknown else 0
        needed = first_unknown if tokens == 0 else None  # or a program would repeat that write unasked
        for page in self._store.pages(self.thread.id):
            messages = to_messages(self.thread.id, list(page.values()))
            latest.update(zip(page, messages, strict=True))
            count += sum(4 + count_tokens(message.text) for message in without_programs(messages))
            has_task = has_task or any(map(is_task, messages))
            if has_task and tokens is not None and count >= tokens and (needed is None or min(latest) < needed):
                break
        return latest

    def _possibly_sent(self) -> dict[str, SentCall]:
        """Format 1 has no note of what was sent, so any open call that does not wait for approval may have run."""
        waiting = [call["id"] for call in self.thread.pending]
        return {
            call["id"] or "": {"server": "", "tool": call["name"]}
            for call in open_calls(self.messages)
            if call["id"] not in waiting
        }

    async def _do(self, work: Callable[[], None]) -> None:
        """Lock, writes and unlock keep their order, even when the run is cancelled between them."""
        earlier = self._latest_job

        def in_order() -> None:
            if earlier:
                wait([earlier])
            work()

        self._latest_job = loop.start_thread(in_order)
        await asyncio.shield(asyncio.wrap_future(self._latest_job))


def to_messages(thread_id: str, rows: Sequence[JsonObject]) -> list[BaseMessage]:
    """A thread's stored messages. Raises ConfigError for one that is damaged."""
    try:
        return messages_from_dict(rows)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise damaged(thread_id) from None


def _is_unknown_write(message: BaseMessage) -> bool:
    return note(message).state == "unknown" and note(message).effect != "read"


def to_row(message: BaseMessage, record: TurnRecord | None) -> JsonObject:
    """Return a message as it is stored. A task has its turn's record."""
    data = {key: value for key, value in message.model_dump().items() if value or key == "content"}
    if record:
        data["response_metadata"] = {**data.get("response_metadata", {}), RECORD_KEY: vars(record)}
    return {"type": message.type, "data": data}
