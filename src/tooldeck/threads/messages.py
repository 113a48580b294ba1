"""Reads a conversation's messages. A turn is a task and all that was done for it."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage

from tooldeck.jsontypes import JsonObject
from tooldeck.text import count_tokens
from tooldeck.threads import thoughts

Message = TypeVar("Message", bound=BaseMessage)

NOTE = "tooldeck"  # the key of what tooldeck records in a message's response_metadata
RECORD = "tooldeck_turn"  # in a task's response_metadata, but not in its note, which would mark it as not the user's
FILES = "files"  # in a task's additional_kwargs: a record of each file. They follow its text, which is the first block.


def note(message: BaseMessage) -> JsonObject:
    """What tooldeck recorded about the message."""
    return message.response_metadata.get(NOTE) or {}


def with_note(message: Message, **facts: object) -> Message:
    """A copy with more recorded about it. The original may be the user's own, such as a cached reply."""
    metadata = {**message.response_metadata, NOTE: {**note(message), **facts}}
    return message.model_copy(update={"response_metadata": metadata})


def is_task(message: BaseMessage) -> bool:
    """Said by the user, not a correction from tooldeck."""
    return isinstance(message, HumanMessage) and not note(message)


def record_of(task: BaseMessage) -> JsonObject:
    """What was stored about its turn. Empty for a turn of 0.1."""
    return task.response_metadata.get(RECORD) or {}


def files_of(message: BaseMessage) -> list[JsonObject]:
    """Those given with a task. Each has a `name`, and a `result_id` if only its first page is in the message."""
    return message.additional_kwargs.get(FILES) or []


def words_of(message: BaseMessage) -> str:
    """What the user said, without the files that came with it."""
    first = message.content[0] if files_of(message) else None
    return str(first["text"] if isinstance(first, dict) else message.text)


def kept_texts(message: BaseMessage) -> list[str]:
    """The ids under which the whole of a long result, or of a task's long files, can be read."""
    return [record["result_id"] for record in (note(message), *files_of(message)) if "result_id" in record]


def whole_of(result: BaseMessage) -> str | None:
    """Of a result that the model is sent only the first page of. None unless the message has it."""
    # A program's result is its own content, with the page noted beside it.
    return str(result.text) if "page" in note(result) else note(result).get("whole")


def is_answer(message: BaseMessage) -> bool:
    """A reply that ends its turn."""
    falls_short = note(message).get("rejected") or note(message).get("incomplete")
    return isinstance(message, AIMessage) and not message.tool_calls and not falls_short


def without_corrections(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Without what tooldeck said to the model, and the replies that it did not accept."""
    said = [message for message in messages if is_task(message) or not isinstance(message, HumanMessage)]
    return [message for message in said if not note(message).get("rejected")]


def answer_in(message: BaseMessage) -> str:
    """Its text, without the model's thoughts."""
    return thoughts.split(message.text)[1]


def tokens_in(message: BaseMessage) -> int:
    """An estimate."""
    calls = message.tool_calls if isinstance(message, AIMessage) else ()
    return 4 + count_tokens(message.text) + sum(10 + count_tokens(str(call["args"])) for call in calls)


def last_task(messages: Sequence[BaseMessage]) -> int | None:
    """Its position."""
    return next((position for position in reversed(range(len(messages))) if is_task(messages[position])), None)


def last_reply(messages: Sequence[BaseMessage]) -> int | None:
    """Its position."""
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
    """With the arguments that it was approved with, if those were not the model's."""
    return {**call, "args": note(result)["edited"]} if result and "edited" in note(result) else call


def results_after(messages: Sequence[BaseMessage], position: int) -> dict[str, ToolMessage]:
    """The results of the reply at that position, by call id."""
    results = {}
    for later in range(position + 1, len(messages)):
        message = messages[later]
        if not isinstance(message, ToolMessage):
            break
        results[message.tool_call_id] = message
    return results


def open_calls(messages: Sequence[BaseMessage]) -> list[ToolCall]:
    """The calls that the conversation ends at, and that have no result."""
    for position in reversed(range(len(messages))):
        if not isinstance(messages[position], ToolMessage):
            return [call for call, result in calls_with_results(messages[position:]) if result is None]
    return []
