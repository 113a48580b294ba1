"""How each turn of a thread ended. The record is kept with the turn's task, which every turn has."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, cast

from langchain_core.messages import AIMessage, BaseMessage

from tooldeck.agent.meters import usage_of
from tooldeck.agent.result import ErrorCode, Result, Status, Usage
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.threads.messages import is_answer, is_task, note
from tooldeck.threads.store import Thread, damaged
from tooldeck.threads.transcript import Transcript

TurnStatus = Status | Literal["unfinished"]

_RECORD = "tooldeck_turn"  # in response_metadata, but not in the note, which marks a message as not the user's


@dataclass(frozen=True, kw_only=True)
class Turn:
    """What a turn's messages do not say of it."""

    status: TurnStatus
    error: str | None = None
    error_code: ErrorCode | None = None
    warnings: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    output: Json = None  # the structured answer, as JSON data
    partial_text: str = ""  # what was streamed of a reply that never ended, and so is in no message
    recorded: bool = True  # if not, as in 0.1 or after a kill, the status and usage are read off the messages

    def to_dict(self) -> JsonObject:
        """Plain JSON data."""
        return {**vars(self), "usage": self.usage.to_dict()}


def keep(transcript: Transcript, result: Result, partial_text: str, *, is_cancelled: bool = False) -> None:
    """Record how the latest turn ended. One that was paused or taken up again keeps its earlier warnings."""
    task = next(filter(is_task, reversed(transcript.messages)), None)
    if task is None:
        return
    earlier = _record_of(task) or Turn(status="unfinished")
    turn = Turn(
        status="unfinished" if is_cancelled else result.status,
        error=result.error,
        error_code=result.error_code,
        warnings=list(dict.fromkeys([*earlier.warnings, *result.warnings])),
        # A run that takes a turn up from its messages does not know of a summary's calls, or a middleware's.
        usage=max(result.usage, earlier.usage, key=lambda usage: usage.model_calls),
        output=result.to_dict()["output"],
        partial_text=partial_text,
    )
    stored = {name: value for name, value in turn.to_dict().items() if name != "recorded"}
    transcript.merge([task.model_copy(update={"response_metadata": {**task.response_metadata, _RECORD: stored}})])


def turns_in(thread: Thread, messages: Sequence[BaseMessage]) -> list[Turn]:
    """One for each message of the user's, in their order. Raises ConfigError for a record that is damaged."""
    starts = [position for position, message in enumerate(messages) if is_task(message)]
    turns = []
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=False):
        is_last = end == len(messages)
        try:
            turn = _record_of(messages[start])
        except (LookupError, TypeError, AttributeError):
            raise damaged(thread.id) from None
        if turn is None or (is_last and turn.status != thread.status):  # or it has been resumed since
            status = "ok" if is_answer(messages[end - 1]) else "unfinished"
            models = (message for message in messages[start:end] if "program" not in note(message))
            replies = (message for message in models if isinstance(message, AIMessage))
            turn = Turn(
                status=cast("TurnStatus", thread.status if is_last else status),
                warnings=turn.warnings if turn else [],
                usage=sum(map(usage_of, replies), Usage()),
                recorded=False,
            )
        turns.append(turn)
    return turns


def _record_of(task: BaseMessage) -> Turn | None:
    stored = task.response_metadata.get(_RECORD)
    if stored is None:
        return None
    result = Result.from_dict(stored)  # which ignores what a later release may add
    shared = {name: getattr(result, name) for name in ("status", "error", "error_code", "warnings", "usage", "output")}
    return Turn(**shared, partial_text=stored.get("partial_text", ""))
