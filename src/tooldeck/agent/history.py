"""A conversation's tool calls as callers see them."""

from collections.abc import Mapping, Sequence

from langchain_core import messages as langchain
from langchain_core.messages import BaseMessage, ToolMessage

from tooldeck.agent.ledger import unknown_results
from tooldeck.agent.result import ToolCall
from tooldeck.threads.messages import as_it_ran, calls_with_results, note
from tooldeck.threads.notes import SentCall


def describe_call(call: langchain.ToolCall, result: ToolMessage) -> ToolCall:
    """Describe a call that has ended."""
    noted = note(result)
    artifact = result.artifact if isinstance(result.artifact, dict) else {}
    return ToolCall(
        server=noted.server,
        tool=noted.tool or call["name"],
        arguments={name: it for name, it in as_it_ran(call, result)["args"].items() if name not in noted.dropped},
        result=str(result.text),
        is_error=result.status == "error",
        seconds=noted.seconds,
        outcome_unknown=noted.state == "unknown",
        effect=noted.effect,
        attachments=artifact.get("attachments", []),
    )


def finished_calls(messages: Sequence[BaseMessage], sent: Mapping[str, SentCall] | None = None) -> list[ToolCall]:
    """List the calls that have ended, in the order made. One that was `sent` and has no result is listed as unknown."""
    made = calls_with_results([*messages, *unknown_results(messages, sent or {})])
    return [describe_call(call, result) for call, result in made if result and not note(result).running]
