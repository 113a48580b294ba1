"""Ties a turn to a run that outlives its request: tells its events as its record has them, and gives that record."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from tooldeck import loop
from tooldeck.agent import turn_items, turn_record
from tooldeck.agent.partial_reply import PartialReply
from tooldeck.agent.result import Event, ToolCall
from tooldeck.agent.run import Run
from tooldeck.agent.turn import Turn, turn_of
from tooldeck.agent.turn_items import CallItem, Item, QuestionItem, TextItem
from tooldeck.agent.turn_record import StopCause
from tooldeck.codes import meaning_of, message_of
from tooldeck.jsontypes import JsonObject
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.messages import note, start_of_turn
from tooldeck.threads.notes import AskedQuestion
from tooldeck.threads.store import Store, ThreadBusy
from tooldeck.threads.transcript import StoredTranscript
from tooldeck.toolbox.hiding import secrets_of

_TRIES_FOR_AN_ENDING = 3600  # a second apart
_late_endings: set[asyncio.Task[None]] = set()  # the loop keeps only weak references


class RunHandle:
    """What a server holds of a detached run. Use it on the run's loop.

    At any moment, `turn` has all that has been sent, and no text that has not.
    """

    def __init__(self, run_id: str, send: Callable[[JsonObject], None]) -> None:
        self.id, self.started = run_id, time.time()
        self.is_stopped = False  # set before the run is cancelled, if that was asked for
        self.stored = asyncio.Event()  # the task is, and with it the run's id
        self._send = send
        self._parents: dict[str, str] = {}
        self._latest_call = ""
        self._questions: dict[str, QuestionItem] = {}  # by id, as they were sent
        self._savings: set[asyncio.Future[None]] = set()
        self._run: Run
        self._transcript: StoredTranscript

    @property
    def stop_cause(self) -> StopCause:
        """Why the run was cancelled, once it has been."""
        return "request" if self.is_stopped else "shutdown"

    @property
    def asking_in(self) -> str | None:
        """The id of its thread, while a server's question waits for an answer. Any thread may ask."""
        is_asking = any(item.state == "open" for item in self._questions.copy().values())
        return self._transcript.thread.id if is_asking else None

    async def store_task(self, run: Run, transcript: StoredTranscript) -> None:
        """Store the run's task, and in the same transaction the row that leads to it from the run's id."""
        self._run, self._transcript = run, transcript
        await transcript.save(run.counters, begins=(self.id, self.started))
        self.stored.set()

    def store_ending_later(self) -> None:
        """Keep trying to store how the turn ended, which a failure of the store has prevented."""
        store = self._run.resources.store.of(self._run.settings.user)
        storing = loop.detached(_store_when_possible(store, self._transcript))
        _late_endings.add(storing)
        storing.add_done_callback(_late_endings.discard)

    def turn(self) -> Turn:
        """Return the turn as it is now. Call it only once the task is `stored`."""
        transcript, partial = self._transcript, self._run.state(PartialReply)
        has_ended = transcript.record.recorded
        end = None if has_ended else partial.start_in(transcript.messages)
        messages = transcript.messages[start_of_turn(transcript.messages) : end]
        thread = replace(transcript.thread, sent=transcript.sent)
        turn = turn_of(messages, transcript.record, thread, is_running=True)
        if has_ended:
            return turn
        said = [
            TextItem(type="reasoning", text="".join(partial.thoughts)),
            TextItem(type="text", text="".join(partial.text)),
        ]
        return replace(turn, items=[*map(self._as_sent, turn.items), *(item for item in said if item.text)])

    def emit(self, event: Event) -> None:
        """Send one of the run's Events."""
        if event.type == "warning":
            turn_record.add_warnings(self._transcript, [event.text])
            if event.text in self._transcript.record.warnings:
                self._send({"type": "warning", **message_of(event.text, meaning_of(event.text))})
            return
        if event.call is None or event.call_id is None:
            self._send(event.to_dict())
            return
        item = self._call_item(event.call_id, event.call, has_ended=event.type == "tool_result")
        self._send({**item.to_dict(), "type": event.type})
        for question in turn_items.questions_missed_by(item):
            self._send(question.to_dict())

    def keep_question(self, item: QuestionItem) -> None:
        """Send it as it opens, and again as it closes. It is stored at once, for other replicas to show."""
        transcript = self._transcript
        if transcript.record.recorded:  # the thread may be another's by now
            return
        asked = {stored["question"]["id"]: stored for stored in transcript.record.questions}
        key = item.question["id"]
        self._questions[key] = item
        after = asked[key]["after"] if key in asked else self._latest_call
        question = self._without_secrets(item.question)
        asked[key] = AskedQuestion(question=question, state=item.state, reason=item.reason, after=after)
        transcript.record = replace(transcript.record, questions=list(asked.values()))
        self._send(item.to_dict())
        saving = asyncio.ensure_future(self._save())
        self._savings.add(saving)
        saving.add_done_callback(self._savings.discard)

    def _without_secrets(self, question: JsonObject) -> JsonObject:
        """A page's address is the one part that reaches a run whole, or it could not be visited."""
        if not question["url"]:
            return question
        return {**question, "url": secrets_of(self._run.view.entries[question["server"]]).hide(question["url"])}

    def _as_sent(self, item: Item) -> Item:
        if isinstance(item, CallItem) and item.state == "running":  # it may wait its turn with an edit
            decision = self._run.approvals.of(item.call_id)
            if decision and isinstance(decision.arguments, dict):
                return replace(item, call=replace(item.call, arguments=decision.arguments))
        return self._questions.get(item.question["id"], item) if isinstance(item, QuestionItem) else item

    async def _save(self) -> None:
        if not self._transcript.record.recorded:
            with contextlib.suppress(StoreUnusable, ThreadBusy):  # the next model step saves again, or fails
                await self._transcript.save()

    def _call_item(self, call_id: str, call: ToolCall, *, has_ended: bool) -> CallItem:
        messages = self._transcript.messages
        reply, result = _reply_and_result(call_id, messages)
        program = note(reply).program if reply else None
        if reply and program and program not in self._parents:
            self._parents = turn_items.parents_in(messages[start_of_turn(messages) :])
            begun = turn_items.program_begun_by(reply)
            if begun and self._run.has_replied:  # or it was sent before a pause
                self._send(begun.to_dict())
        if has_ended and result:
            item = turn_items.finished(call_id, call, result)
        else:
            item, self._latest_call = CallItem(call_id=call_id, call=call, state="running"), call_id
        return replace(item, parent=self._parents.get(program or ""))


async def _store_when_possible(store: Store, ended: StoredTranscript) -> None:
    """Store a turn's messages and ending, unless its thread has been deleted or has gone on meanwhile."""
    turn = ended.messages[start_of_turn(ended.messages) :]
    for _ in range(_TRIES_FOR_AN_ENDING):
        await asyncio.sleep(1)
        with contextlib.suppress(StoreUnusable, ThreadBusy):
            async with StoredTranscript(store, ended.thread.id, tokens=0) as stored:
                is_last = stored.messages and stored.messages[start_of_turn(stored.messages)].id == turn[0].id
                if is_last and not stored.record.recorded:
                    stored.merge(turn)
                    stored.record, stored.thread.status, stored.sent = ended.record, ended.thread.status, ended.sent
                    await stored.save(ended.thread.counters)
                return


def _reply_and_result(call_id: str, messages: Sequence[BaseMessage]) -> tuple[AIMessage | None, ToolMessage | None]:
    """Return a call's reply and result. Search from the end, since a program may have made thousands of calls."""
    result = None
    for message in reversed(messages):
        if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
            result = message
        elif isinstance(message, AIMessage) and any(call["id"] == call_id for call in message.tool_calls):
            return message, result
    return None, None
