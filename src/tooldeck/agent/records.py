"""A turn's record. What its messages do not say is kept with its task, the one message that every turn has."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from langchain_core.messages import AIMessage, BaseMessage

from tooldeck.agent.items import Item, TextItem, as_output, items_in, with_questions
from tooldeck.agent.meters import usage_of
from tooldeck.agent.result import ErrorCode, Result, Status, Usage
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.threads.messages import files_of, is_answer, is_task, note, record_of, with_note, words_of
from tooldeck.threads.store import Thread, damaged
from tooldeck.threads.transcript import StoredTranscript

if TYPE_CHECKING:
    from tooldeck.agent.run import Run

TurnStatus = Status | Literal["running", "unfinished"]

_OF_THE_RESULT = ("status", "error", "error_code", "warnings", "usage", "output")
_SHUT_DOWN = "The server shut down, so the run was stopped. Send the task again."


@dataclass(frozen=True, kw_only=True)
class TurnTask:
    """What was asked."""

    text: str
    files: list[dict[str, str]]  # each one's `name`, and an image's `mime_type` and base64 `data`
    template: str | None = None
    variables: dict[str, str] | None = None  # the template's
    added: str | None = None  # the words that came with the template


@dataclass(frozen=True, kw_only=True)
class Turn:
    """A task, all that was done for it, and how that ended."""

    task: TurnTask
    items: list[Item] = field(repr=False)
    status: TurnStatus
    stopped: bool = False  # by a request to stop it
    error: str | None = None
    error_code: ErrorCode | None = None
    warnings: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    output: Json = None  # the structured answer, as JSON data
    recorded: bool = True  # if not, as in 0.1 or after a kill, the status and usage are read off the messages

    def to_dict(self) -> JsonObject:
        """Plain JSON data."""
        task = {name: value for name, value in vars(self.task).items() if value is not None}
        items = [item.to_dict() for item in self.items]
        return {**vars(self), "task": task, "items": items, "usage": self.usage.to_dict()}


def begin(run: "Run", transcript: StoredTranscript) -> None:
    """Record what is known of the latest turn as it starts, or is taken up again."""
    filled = run.settings.filled
    if filled and not transcript.thread.title and sum(map(is_task, transcript.messages)) == 1:
        transcript.thread.title = filled.title
    if filled:
        transcript.record = {"task": filled.to_dict(), **transcript.record}
    transcript.record = {"status": "unfinished", **transcript.record, "recorded": False}
    keep_warnings(transcript, run.warnings)


def keep_warnings(transcript: StoredTranscript, warnings: Sequence[str]) -> None:
    """With those of the turn's earlier parts."""
    earlier = transcript.record.get("warnings", ())
    transcript.record = {**transcript.record, "warnings": list(dict.fromkeys([*earlier, *warnings]))}


def keep(run: "Run", transcript: StoredTranscript, result: Result, *, is_cancelled: bool = False) -> None:
    """Record how the latest turn ended, and keep what was streamed of a reply that never did."""
    keep_warnings(transcript, result.warnings)
    earlier = Result.from_dict({"status": "error", **transcript.record})
    # A run that takes a turn up from its messages does not know of a summary's calls, or a middleware's.
    usage = max(result.usage, earlier.usage, key=lambda usage: usage.model_calls)
    whole = replace(result, usage=usage, warnings=earlier.warnings).to_dict()
    ending = {name: whole[name] for name in _OF_THE_RESULT}
    ticket = run.settings.ticket
    is_stopped = is_cancelled and ticket is not None and ticket.is_stopped
    if is_cancelled:
        ending["status"] = "unfinished"
    if is_cancelled and ticket and not is_stopped:
        ending |= {"error": _SHUT_DOWN, "error_code": "unavailable"}
    transcript.record = {**transcript.record, **ending, "stopped": is_stopped, "recorded": True}
    if result.status in ("error", "limit") and result.error_code != "filtered":
        _keep_draft(run, transcript)


def turns_in(thread: Thread, messages: Sequence[BaseMessage], *, is_running: bool = False) -> list[Turn]:
    """One for each message of the user's, in their order. Raises ConfigError for a record that is damaged."""
    starts = [position for position, message in enumerate(messages) if is_task(message)]
    turns = []
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=False):
        last_of = thread if end == len(messages) else None
        try:
            turns.append(turn_of(messages[start:end], record_of(messages[start]), last_of, is_running=is_running))
        except (LookupError, TypeError, AttributeError):
            raise damaged(thread.id) from None
    return turns


def turn_of(messages: Sequence[BaseMessage], record: JsonObject, thread: Thread | None, *, is_running: bool) -> Turn:
    """The messages begin with the task. Give the thread if this is its last turn."""
    is_recorded = bool(record) and record.get("recorded", True)
    is_pause_over = record.get("status") == "paused" and is_answer(messages[-1])
    if is_pause_over or (thread and record.get("status") != thread.status):  # 0.1 has resumed it since
        is_recorded = False
    is_running = is_running and thread is not None and thread.status == "unfinished" and not is_recorded
    if is_recorded:
        result = Result.from_dict(record)  # which ignores what a later release may add
        ending = {name: getattr(result, name) for name in _OF_THE_RESULT} | {"stopped": record.get("stopped", False)}
    else:
        ending = _read_off(messages, thread) | {"warnings": list(record.get("warnings", ())), "recorded": False}
    if is_running:
        ending["status"] = "running"
    done = list(items_in(messages, thread, is_running=is_running))
    items = with_questions(done, record.get("questions", ()), is_running=is_running)
    return _with_its_answer(Turn(task=_task_of(messages[0], record), items=items, **ending), is_released=not record)


def _keep_draft(run: "Run", transcript: StoredTranscript) -> None:
    """As a reply, so that the model sees it in the next turn. A run that takes this turn up is not sent it."""
    draft = run.draft
    unheard = transcript.messages[draft.start_in(transcript.messages) :]
    has_ended = any(isinstance(message, AIMessage) and not note(message).get("rejected") for message in unheard)
    if (draft.text or draft.thoughts) and not has_ended:
        transcript.merge([with_note(AIMessage("".join(draft.text)), incomplete=True, thought="".join(draft.thoughts))])


def _read_off(messages: Sequence[BaseMessage], thread: Thread | None) -> JsonObject:
    status = "ok" if is_answer(messages[-1]) else "unfinished"
    replies = (message for message in messages if isinstance(message, AIMessage) and "program" not in note(message))
    return {"status": thread.status if thread else status, "usage": sum(map(usage_of, replies), Usage())}


def _task_of(task: BaseMessage, record: JsonObject) -> TurnTask:
    blocks = [block for block in task.content[1:] if isinstance(block, dict)] if files_of(task) else []
    files: list[dict[str, str]] = []
    for block in blocks:  # each file has one of text, and an image follows its own
        if block["type"] == "image":
            files[-1] |= {"mime_type": block["mime_type"], "data": block["base64"]}
        elif len(files) < len(files_of(task)):
            files.append({"name": files_of(task)[len(files)]["name"]})
    filled = {name: record.get("task", {}).get(name) for name in ("template", "variables", "added")}
    return TurnTask(text=words_of(task), files=files, **filled)


def _with_its_answer(turn: Turn, *, is_released: bool) -> Turn:
    """A structured answer is not text to be read as Markdown, and a refusal to give one is not a reply cut short."""
    last = turn.items[-1] if turn.items else None
    if not isinstance(last, TextItem) or last.type != "text":
        return turn
    if turn.error_code == "no_answer":
        return replace(turn, items=[*turn.items[:-1], replace(last, cut=False)])
    if turn.output is not None:
        return replace(turn, items=[*turn.items[:-1], as_output(turn.output)])
    if is_released and turn.status == "ok":
        return replace(turn, items=[*turn.items[:-1], _answer_of_0_1(last)])
    return turn


def _answer_of_0_1(answer: TextItem) -> TextItem:
    """It did not note that an answer was structured, so any JSON is shown as such, indented if that loses nothing."""
    if not answer.text.startswith(("{", "[")):
        return answer
    try:
        value = json.loads(answer.text)
    except (ValueError, RecursionError):
        return answer
    is_lossless = json.dumps(value, ensure_ascii=False) == answer.text
    return as_output(value) if is_lossless else replace(answer, type="output")
