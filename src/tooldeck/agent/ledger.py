"""What has happened to each of a task's calls, so that no call but a read is ever sent twice.

A call is written down before it is sent, wherever the run could be taken up from: in its thread, and in a parent
graph's checkpointer. So a call that is written down and has no result has an unknown outcome.
"""

import contextlib
import json
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from langchain_core.messages import BaseMessage, ToolCall, ToolMessage

from tooldeck.agent.checkpoints import Checkpoints
from tooldeck.codes import coded
from tooldeck.jsontypes import JsonObject
from tooldeck.text import digest_of
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.messages import calls_with_results, current_turn, last_reply, note, open_calls, with_note
from tooldeck.threads.notes import CallState, Note, SentCall
from tooldeck.threads.store import ThreadBusy
from tooldeck.threads.transcript import Transcript
from tooldeck.toolbox.names import alias

_UNKNOWN = (
    "Interrupted: this call was sent, but its outcome is unknown. It may or may not have had effects. "
    "It was not repeated."
)


@dataclass(frozen=True)
class Write:
    """A call that is not a read, and that took effect or may have."""

    call: ToolCall
    result: ToolMessage

    @property
    def fingerprint(self) -> str:
        """What it has in common with any call that would repeat it."""
        noted = note(self.result)
        return noted.fingerprint or fingerprint_of(noted.server, noted.tool or self.call["name"], self.call["args"])

    @property
    def is_unknown(self) -> bool:
        """Whether its outcome is unknown."""
        return note(self.result).state == "unknown"


class EarlierWrites:
    """The writes of another attempt at the same work. Each one answers one call that would repeat it."""

    def __init__(self, writes: Iterable[Write]) -> None:
        self.all = list(writes)
        self._unclaimed: dict[str, deque[Write]] = defaultdict(deque)
        for write in self.all:
            self._unclaimed[write.fingerprint].append(write)

    def claim(self, fingerprint: str) -> Write | None:
        """Return the write that a call with this fingerprint would repeat, if any is left."""
        same = self._unclaimed.get(fingerprint)
        return same.popleft() if same else None

    def give_back(self, write: Write) -> None:
        """Undo `claim`."""
        self._unclaimed[write.fingerprint].appendleft(write)


class CallLedger:
    """The calls of one task. `save` writes the transcript to its thread, if it has one."""

    def __init__(self, transcript: Transcript, save: Callable[[], Awaitable[None]]) -> None:
        self.inherited: list[EarlierWrites] = []
        self._claimed: list[tuple[EarlierWrites, Write]] = []  # those of them that have answered its calls
        self._transcript, self._save = transcript, save
        self._states: dict[str, CallState] = {}  # of the latest reply's calls that this run has dealt with, by id
        self._writes: list[Write] = []  # those that this task sent
        self._unknown: set[str] = set()  # fingerprints
        self._unknown_before: set[str] = set()  # those of the conversation's earlier turns

    @property
    def writes(self) -> list[Write]:
        """The task's own writes so far, with those that are still out."""
        work, sent = self._transcript.messages, self._transcript.sent
        still_out = [call for call in open_calls(work) if call["id"] in sent]
        return [*self._writes, *(Write(call, unknown_result(call, sent[call["id"] or ""])) for call in still_out)]

    @property
    def unknown(self) -> list[str]:
        """The fingerprints of the task's calls whose outcome is unknown."""
        return sorted(self._unknown)

    def take_up(
        self, earlier_turns: Sequence[BaseMessage], work: Sequence[BaseMessage], unknown: Iterable[str]
    ) -> None:
        """Learn what was done before this run began. `unknown` is what a parent graph has kept of that property."""
        latest = {write.fingerprint: write for write in writes_in(earlier_turns)} if _has_unknown(earlier_turns) else {}
        self._unknown_before = {fingerprint for fingerprint, write in latest.items() if write.is_unknown}
        self._writes = writes_in(work)
        self._unknown = {*unknown, *(write.fingerprint for write in self._writes if write.is_unknown)}

    def take_over(self, earlier: Self) -> None:
        """Go on from the ledger of an attempt that is being retried, whose transcript this one shares."""
        self.follow(earlier)
        self._writes = earlier._writes
        self._unknown, self._unknown_before = earlier._unknown, earlier._unknown_before

    def follow(self, earlier: Self) -> None:
        """Inherit what an earlier attempt at the same task had inherited."""
        self._claimed = earlier._claimed
        for writes in earlier.inherited:
            self.inherit(writes)

    def start_again(self) -> None:
        """Let the inherited writes answer the same calls once more, since the task begins afresh."""
        while self._claimed:
            writes, write = self._claimed.pop()
            writes.give_back(write)

    def inherit(self, writes: EarlierWrites) -> None:
        """Answer the calls that would repeat these writes with their results, instead of sending them."""
        if writes.all and writes not in self.inherited:
            self.inherited.append(writes)

    def begin_reply(self) -> None:
        """Forget the last reply's calls, all of which have their results now."""
        # A resumed graph does not run again a call that had finished, so its result may be news to this run.
        turn = current_turn(self._transcript.messages)
        for write in writes_in(turn[last_reply(turn) or 0 :]):
            call_id = write.call["id"]
            if call_id not in self._states and all(known.call["id"] != call_id for known in self._writes):
                self._writes.append(write)
                if write.is_unknown:
                    self._unknown.add(write.fingerprint)
        self._states, self._transcript.sent = {}, {}

    def is_unknown(self, fingerprint: str) -> bool:
        """Return whether this task has made that call, and its outcome is unknown."""
        return fingerprint in self._unknown

    def was_unknown_before(self, fingerprint: str) -> bool:
        """Return whether an earlier turn made that call, and its outcome is unknown."""
        return fingerprint in self._unknown_before

    def inherited_write(self, fingerprint: str) -> Write | None:
        """Return the write of an earlier attempt that a call would repeat, and count it as repeated."""
        for writes in self.inherited:
            write = writes.claim(fingerprint)
            if write:
                self._claimed.append((writes, write))
                return write
        return None

    async def sent_earlier(self, call_id: str, checkpoints: Checkpoints | None) -> SentCall | None:
        """Return what was written down if an earlier run or another process has sent this very call."""
        return self._transcript.sent.get(call_id) or (await checkpoints.sent_call() if checkpoints else None)

    async def write_down(self, call_id: str, sent: SentCall, checkpoints: Checkpoints) -> SentCall | None:
        """Store that a call is about to be sent. If another process was first, return its note instead.

        Raises StoreUnusable or ThreadBusy, and then the call must not be sent.
        """
        by_another = await checkpoints.claim(sent)
        if by_another:
            return by_another
        self._transcript.sent[call_id] = sent
        try:
            await self._save()
        except (StoreUnusable, ThreadBusy):
            del self._transcript.sent[call_id]
            raise
        self._states[call_id] = "sent"
        return None

    async def take_back(self, call_id: str, checkpoints: Checkpoints) -> None:
        """Remove the note of a call that never left, or whose tool interrupted the graph and expects another call."""
        self._states[call_id] = "waiting"
        del self._transcript.sent[call_id]
        await checkpoints.take_back()
        with contextlib.suppress(StoreUnusable, ThreadBusy):  # a note that stays errs on the safe side
            await self._save()

    def mark_answered(self, call_id: str) -> None:
        """Note that a call which was sent has an outcome, whichever that is."""
        self._states[call_id] = "done"

    def state_of(self, call_id: str) -> CallState:
        """Return how far one of the latest reply's calls has got."""
        return self._states.get(call_id, "waiting")

    def settle(self, call: ToolCall, result: ToolMessage) -> ToolMessage:
        """Record how a call ended, and return its result with that noted.

        A call that is still out has an unknown outcome, whatever a middleware has made of its result.
        """
        call_id = call["id"] or ""
        sent = self._transcript.sent.get(call_id)
        if self.state_of(call_id) == "sent":
            result = with_note(result.model_copy(update={"status": "error"}), Note(state="unknown"))
        state = note(result).state
        assert state
        self._states[call_id] = state
        result = noted_as(result, state, sent)
        if state == "unknown":
            self._unknown.add(Write(call, result).fingerprint)
        if state == "unknown" or (sent and state == "done"):
            self._writes.append(Write(call, result))
            self._unknown_before.discard(self._writes[-1].fingerprint)
        return result


def fingerprint_of(server: str, tool: str, arguments: JsonObject) -> str:
    """Return what two calls have in common if one repeats the other. 10 and 10.0 are the same amount."""
    plain = json.loads(json.dumps(arguments, default=str), parse_float=_whole_if_possible)
    return digest_of([alias(server, tool) if server else tool, plain])[:24]


def writes_in(messages: Sequence[BaseMessage]) -> list[Write]:
    """Return the writes among a conversation's calls. One of an earlier format counts, since it has no `effect`."""
    finished = ((call, result, note(result)) for call, result in calls_with_results(messages) if result)
    return [
        Write(call, result)
        for call, result, noted in finished
        if noted.state in ("done", "unknown") and noted.effect != "read"
    ]


def unknown_result(call: ToolCall, sent: SentCall) -> ToolMessage:
    """Make the result of a call that was sent, and whose own result never came."""
    result = ToolMessage(_UNKNOWN, tool_call_id=call["id"], name=call["name"], status="error")
    return with_note(noted_as(result, "unknown", sent), Note(interrupted=True))


def unknown_results(messages: Sequence[BaseMessage], sent: Mapping[str, SentCall]) -> list[ToolMessage]:
    """Make the results of the last reply's calls that were sent and have none."""
    return [unknown_result(call, sent[call["id"] or ""]) for call in open_calls(messages) if call["id"] in sent]


def names_in(call: ToolCall) -> tuple[str, str]:
    """Return the server and the tool of a call for which nothing has recorded them, from the name that it used."""
    server, found, tool = call["name"].partition("__")
    return (server, tool) if found else ("", server)


def warning_about(tool: str) -> str:
    """Return the warning for a person about a call whose outcome is unknown."""
    warning = f'The outcome of a call of "{tool}" is unknown. Check whether it took effect.'
    return coded("outcome_unknown", warning, subject=tool)


def noted_as(result: ToolMessage, state: CallState, sent: SentCall | None) -> ToolMessage:
    """Return the result with its state noted, and whatever was written down about its call."""
    if sent is None:
        return with_note(result, Note(state=state))
    facts = Note(
        state=state,
        server=sent["server"],
        tool=sent["tool"],
        effect=sent.get("effect"),
        fingerprint=sent.get("fingerprint"),
        edited=sent.get("edited"),
    )
    return with_note(result, facts)


def _has_unknown(messages: Sequence[BaseMessage]) -> bool:
    return any(note(message).state == "unknown" for message in messages)


def _whole_if_possible(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
