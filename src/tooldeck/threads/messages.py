"""Reads a conversation's messages. A turn is a task and all that was done for it."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage

from tooldeck.text import count_tokens
from tooldeck.threads import notes, thoughts
from tooldeck.threads.notes import FILES_KEY, NOTE_KEY, RECORD_KEY, FileRecord, Note, RanBy, TurnRecord

Message = TypeVar("Message", bound=BaseMessage)

_NO_NOTE = Note()
_NOTED_ON_TASKS = frozenset({"arguments"})


def note(message: BaseMessage) -> Note:
    """Return what tooldeck recorded about the message. A result always has a `state`."""
    stored = message.response_metadata.get(NOTE_KEY) or {}
    if "state" not in stored and isinstance(message, ToolMessage):
        stored = notes.upgraded_result(stored, message.content, is_error=message.status == "error")
    return Note.from_stored(stored) if stored else _NO_NOTE


def with_note(message: Message, facts: Note) -> Message:
    """Return a copy with more recorded about it. The original may be the user's own, such as a cached reply."""
    return _with_stored(message, {**(message.response_metadata.get(NOTE_KEY) or {}), **facts.to_stored()})


def with_remark(result: Message, remark: str) -> Message:
    """Return a copy with one more thing that the model is told after its text."""
    return with_note(result, Note(remarks=[*note(result).remarks, remark]))


def with_note_replaced(message: Message, facts: Note) -> Message:
    """Return a copy with only these facts recorded about it."""
    return _with_stored(message, facts.to_stored())


def _with_stored(message: Message, stored: dict[str, object]) -> Message:
    return message.model_copy(update={"response_metadata": {**message.response_metadata, NOTE_KEY: stored}})


def with_text_added(message: Message, text: str, separator: str = "\n") -> Message:
    """Return a copy that ends in the text."""
    own = message.content
    content = f"{own}{separator}{text}" if isinstance(own, str) else [*own, {"type": "text", "text": text}]
    return message.model_copy(update={"content": content})


def is_task(message: BaseMessage) -> bool:
    """Return whether the user said it, as against tooldeck."""
    return isinstance(message, HumanMessage) and _NOTED_ON_TASKS.issuperset(
        message.response_metadata.get(NOTE_KEY) or ()
    )


def record_of(task: BaseMessage) -> TurnRecord | None:
    """Return what was stored about the task's turn. Format 1 stored nothing."""
    stored = task.response_metadata.get(RECORD_KEY)
    return TurnRecord.from_stored(stored) if stored else None


def files_of(message: BaseMessage) -> list[FileRecord]:
    """Return the records of the files that came with a task."""
    return message.additional_kwargs.get(FILES_KEY) or []


def words_of(message: BaseMessage) -> str:
    """What the user said, without the files that came with it."""
    first = message.content[0] if files_of(message) else None
    return str(first["text"] if isinstance(first, dict) else message.text)


def long_texts(message: BaseMessage) -> dict[str, str | None]:
    """Return, by id, the texts of which the model has only a first page: each one whole, if the message has it."""
    texts = {file["result_id"]: file.get("whole") for file in files_of(message) if "result_id" in file}
    result_id = note(message).result_id
    return texts if result_id is None else {result_id: whole_of(message)}


def whole_of(result: BaseMessage) -> str | None:
    """Return the whole text of a result that was cut for the model, if the message has it."""
    noted = note(result)
    return noted.whole if noted.page is None else str(result.text)


def is_answer(message: BaseMessage) -> bool:
    """Return whether it is a reply that ends its turn."""
    if not isinstance(message, AIMessage) or message.tool_calls:
        return False
    return not (note(message).rejected or note(message).incomplete)


def without_programs(messages: Sequence[Message]) -> list[Message]:
    """Return the messages that the model wrote or is sent, without those of programs that ran in its place."""
    return [message for message in messages if note(message).program is None]


def ran_by(turn: Sequence[BaseMessage]) -> RanBy:
    """Return who did the turn's work."""
    return next(filter(None, (note(message).ran_by for message in reversed(turn))), "agent")


def without_corrections(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return the messages without what tooldeck said to the model, and the replies that it did not accept."""
    said = [message for message in messages if is_task(message) or not isinstance(message, HumanMessage)]
    return [message for message in said if not note(message).rejected]


def answer_in(message: BaseMessage) -> str:
    """Return a reply's text, without the model's thoughts."""
    return thoughts.split(message.text)[1]


def tokens_in(message: BaseMessage) -> int:
    """An estimate."""
    calls = message.tool_calls if isinstance(message, AIMessage) else ()
    return 4 + count_tokens(message.text) + sum(10 + count_tokens(str(call["args"])) for call in calls)


def last_task(messages: Sequence[BaseMessage]) -> int | None:
    """Return the position of the last task."""
    return next((position for position in reversed(range(len(messages))) if is_task(messages[position])), None)


def last_reply(messages: Sequence[BaseMessage]) -> int | None:
    """Return the position of the last reply."""
    latest_first = reversed(range(len(messages)))
    return next((position for position in latest_first if isinstance(messages[position], AIMessage)), None)


def current_turn(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """What has happened since the last task, or since the answer before."""
    for position in reversed(range(len(messages))):
        is_last = position == len(messages) - 1
        if is_task(messages[position]) or (is_answer(messages[position]) and not is_last):
            return messages[position + 1 :]
    return messages


def start_of_turn(messages: Sequence[BaseMessage]) -> int:
    """The position of the last task."""
    return last_task(messages) or 0


def calls_with_results(messages: Sequence[BaseMessage]) -> Iterator[tuple[ToolCall, ToolMessage | None]]:
    """Paired within each step, since some providers use the same ids in every one."""
    for position, message in enumerate(messages):
        if isinstance(message, AIMessage):
            results = results_after(messages, position)
            for call in message.tool_calls:
                result = results.get(call["id"] or "")
                yield as_it_ran(call, result), result


def as_it_ran(call: ToolCall, result: ToolMessage | None) -> ToolCall:
    """Return the call with the arguments that it was approved with, if those were not the model's."""
    edited = note(result).edited if result else None
    return call if edited is None else {**call, "args": edited}


def results_after(messages: Sequence[BaseMessage], position: int) -> dict[str, ToolMessage]:
    """The results of the reply at that position, by call id."""
    results = {}
    for later in range(position + 1, len(messages)):
        message = messages[later]
        if not isinstance(message, ToolMessage):
            break
        results[message.tool_call_id] = message
    return results


def results_of_last_reply(messages: Sequence[BaseMessage]) -> dict[str, ToolMessage]:
    """Return the results of the latest reply, by call id."""
    position = last_reply(messages)
    return {} if position is None else results_after(messages, position)


def open_calls(messages: Sequence[BaseMessage]) -> list[ToolCall]:
    """The calls that the conversation ends at, and that have no result."""
    for position in reversed(range(len(messages))):
        if not isinstance(messages[position], ToolMessage):
            return [call for call, result in calls_with_results(messages[position:]) if result is None]
    return []
