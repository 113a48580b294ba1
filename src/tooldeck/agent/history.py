"""A conversation's messages as callers see them: tool calls with their results, and what was said."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from langchain_core import messages as langchain
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from tooldeck.agent.programs.journal import is_running
from tooldeck.agent.result import ToolCall
from tooldeck.jsontypes import JsonObject
from tooldeck.threads.messages import (
    answer_in,
    calls_with_results,
    files_of,
    is_task,
    note,
    open_calls,
    results_after,
    with_note,
    words_of,
)
from tooldeck.threads.store import SentCall

_UNKNOWN = (
    "Interrupted: this call was sent, but its outcome is unknown. It may or may not have had effects. "
    "It was not repeated."
)


@dataclass(frozen=True)
class Said:
    """A message for people."""

    role: Literal["user", "assistant"]
    content: str

    def to_dict(self) -> JsonObject:
        """Plain JSON data."""
        return {"role": self.role, "content": self.content}


@dataclass(frozen=True)
class Called:
    """A tool call for people. One that is not finished waits, is running or was interrupted."""

    call_id: str | None
    call: ToolCall
    finished: bool

    def to_dict(self) -> JsonObject:
        """Plain JSON data."""
        return {"role": "tool", "call_id": self.call_id, "call": self.call.to_dict(), "finished": self.finished}


def describe_call(call: langchain.ToolCall, result: ToolMessage) -> ToolCall:
    """A finished call."""
    noted = note(result)
    artifact = result.artifact if isinstance(result.artifact, dict) else {}
    return ToolCall(
        server=noted.get("server", ""),
        tool=noted.get("tool", call["name"]),
        arguments=noted.get("edited", call["args"]),
        result=str(result.text),
        is_error=result.status == "error",
        seconds=noted.get("seconds", 0),
        outcome_unknown=noted.get("outcome_unknown", False),
        effect=noted.get("effect"),
        attachments=artifact.get("attachments", []),
    )


def finished_calls(messages: Sequence[BaseMessage]) -> list[ToolCall]:
    """In the order that the model made them."""
    made = calls_with_results(messages)
    return [describe_call(call, result) for call, result in made if result and not is_running(result)]


def unknown_result(call: langchain.ToolCall, sent: SentCall) -> ToolMessage:
    """Of a call that was sent, and whose own result never came."""
    result = ToolMessage(_UNKNOWN, tool_call_id=call["id"], name=call["name"], status="error")
    return with_note(result, **sent, outcome_unknown=True, failure="interrupted")


def unknown_results(messages: Sequence[BaseMessage], sent: Mapping[str, SentCall]) -> list[ToolMessage]:
    """For the last reply's calls that were sent and have no result."""
    return [unknown_result(call, sent[call["id"] or ""]) for call in open_calls(messages) if call["id"] in sent]


def warning_of(tool: str) -> str:
    """For the person, about a call whose outcome is unknown."""
    return f'The outcome of a call of "{tool}" is unknown, and it was not repeated. Check whether it took effect.'


def as_shown(messages: Sequence[BaseMessage]) -> Iterator[Said | Called]:
    """What was said and done, without our corrections and the replies that caused them."""
    for position, message in enumerate(messages):
        if is_task(message):
            yield Said("user", _with_file_names(message))
        elif isinstance(message, AIMessage) and not note(message).get("rejected"):
            if answer_in(message):
                yield Said("assistant", answer_in(message))
            results = results_after(messages, position)
            for call in message.tool_calls:
                result = results.get(call["id"] or "")
                if result and is_running(result):
                    result = None
                # Only a result records the server, so until then the tool goes by the name that the model used.
                unfinished = ToolCall(server="", tool=call["name"], arguments=call["args"])
                yield Called(call["id"], describe_call(call, result) if result else unfinished, result is not None)


def seconds_spent(turn: Sequence[BaseMessage]) -> float:
    """Time at work, as the messages recorded it: not time paused, and parallel calls counted once."""
    total = 0.0
    for position, message in enumerate(turn):
        if isinstance(message, AIMessage):
            calls = [note(result).get("seconds", 0) for result in results_after(turn, position).values()]
            total += note(message).get("seconds", 0) + max(calls, default=0)
    return total


def _with_file_names(task: BaseMessage) -> str:
    return "\n".join([words_of(task), *(f"[File: {file['name']}]" for file in files_of(task))])
