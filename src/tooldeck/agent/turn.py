"""The one view of a turn, for pages, the command line and exports. It is read off the messages and the record."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, cast

from langchain_core.messages import AIMessage, BaseMessage

from tooldeck.agent.meters import usage_of
from tooldeck.agent.result import ErrorCode, Status, Usage
from tooldeck.agent.turn_items import CallItem, Item, TextItem, as_output, items_in, with_questions
from tooldeck.codes import message_of
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.threads.messages import files_of, is_answer, is_task, record_of, without_programs, words_of
from tooldeck.threads.notes import Thread, TurnRecord
from tooldeck.threads.store import damaged

TurnStatus = Status | Literal["running", "unfinished"]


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
    notices: list[JsonObject] = field(default_factory=list, repr=False)  # the warnings again, each with its code
    usage: Usage = field(default_factory=Usage)
    output: Json = None  # the structured answer, as JSON data
    recorded: bool = True  # if not, as in format 1 or after a kill, the status and usage are read off the messages

    def to_dict(self) -> JsonObject:
        """Return it as plain JSON data."""
        task = {name: value for name, value in vars(self.task).items() if value is not None}
        items = [item.to_dict() for item in self.items]
        return {**vars(self), "task": task, "items": items, "usage": self.usage.to_dict()}

    def lines(self) -> Iterator[tuple[str, str | CallItem]]:
        """Yield what was said and done, each with its role: "user", "assistant" or "tool"."""
        yield "user", "\n".join([self.task.text, *(f"[File: {file['name']}]" for file in self.task.files)])
        for item in self.items:
            if isinstance(item, CallItem):
                yield "tool", item
            elif isinstance(item, TextItem) and item.type != "reasoning":
                yield "assistant", item.text


def turns_in(thread: Thread, messages: Sequence[BaseMessage], *, is_running: bool = False) -> list[Turn]:
    """Return a turn for each message of the user's, in their order. Raises ConfigError for a damaged record."""
    starts = [position for position, message in enumerate(messages) if is_task(message)]
    turns = []
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=False):
        last_of = thread if end == len(messages) else None
        try:
            turns.append(turn_of(messages[start:end], record_of(messages[start]), last_of, is_running=is_running))
        except (LookupError, TypeError, AttributeError):
            raise damaged(thread.id) from None
    return turns


def turn_of(
    messages: Sequence[BaseMessage], record: TurnRecord | None, thread: Thread | None, *, is_running: bool
) -> Turn:
    """Make the turn of these messages, which begin with its task. Give the thread if this is its last turn."""
    known = record or TurnRecord(recorded=False)
    is_running = is_running and thread is not None and thread.status == "unfinished" and not known.recorded
    if not known.recorded:
        known = _read_off(messages, known, thread)
    done = list(items_in(messages, thread, is_running=is_running))
    turn = Turn(
        task=_task_of(messages[0], known),
        items=with_questions(done, known.questions, is_running=is_running),
        status="running" if is_running else cast("TurnStatus", known.status),
        stopped=known.stopped,
        error=known.error,
        error_code=cast("ErrorCode | None", known.error_code),
        warnings=list(known.warnings),
        notices=[message_of(text, known.meanings.get(text)) for text in known.warnings],
        usage=Usage.from_dict(known.usage),
        output=known.output,
        recorded=known.recorded,
    )
    return _with_its_answer(turn, has_record=record is not None)


def _read_off(messages: Sequence[BaseMessage], record: TurnRecord, thread: Thread | None) -> TurnRecord:
    """Work out the ending of a turn that has recorded none."""
    status = thread.status if thread else "ok" if is_answer(messages[-1]) else "unfinished"
    replies = (message for message in without_programs(messages) if isinstance(message, AIMessage))
    usage = thread.counters["usage"] if thread and thread.counters else sum(map(usage_of, replies), Usage()).to_dict()
    return replace(record, status=status, usage=usage, stopped=False, error=None, error_code=None, output=None)


def _task_of(task: BaseMessage, record: TurnRecord) -> TurnTask:
    blocks = [block for block in task.content[1:] if isinstance(block, dict)] if files_of(task) else []
    files: list[dict[str, str]] = []
    for block in blocks:  # each file has one of text, and an image follows its own
        if block["type"] == "image":
            files[-1] |= {"mime_type": block["mime_type"], "data": block["base64"]}
        elif len(files) < len(files_of(task)):
            files.append({"name": files_of(task)[len(files)]["name"]})
    asked = TurnTask(text=words_of(task), files=files)
    return replace(asked, **record.task) if record.task else asked


def _with_its_answer(turn: Turn, *, has_record: bool) -> Turn:
    """A structured answer is not text to be read as Markdown, and a refusal to give one is not a reply cut short."""
    last = turn.items[-1] if turn.items else None
    if not isinstance(last, TextItem) or last.type != "text":
        return turn
    if turn.error_code in ("no_answer", "check_failed"):
        return replace(turn, items=[*turn.items[:-1], replace(last, cut=False)])
    if turn.output is not None:
        return replace(turn, items=[*turn.items[:-1], as_output(turn.output)])
    if not has_record and turn.status == "ok":
        return replace(turn, items=[*turn.items[:-1], _answer_of_format_1(last)])
    return turn


def _answer_of_format_1(answer: TextItem) -> TextItem:
    """Show any JSON answer as structured, which format 1 did not note. It is indented if that loses nothing."""
    if not answer.text.startswith(("{", "[")):
        return answer
    try:
        value = json.loads(answer.text)
    except (ValueError, RecursionError):
        return answer
    is_lossless = json.dumps(value, ensure_ascii=False) == answer.text
    return as_output(value) if is_lossless else replace(answer, type="output")
