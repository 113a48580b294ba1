"""Keeps what was noted about a reply's calls when the user's `after_model` hook replaces the reply with a new message.

That note says which calls the guard holds and which tools are out of reach, so without it they would simply run.
"""

from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.types import Command

from tooldeck.threads.messages import last_reply, note, with_note
from tooldeck.threads.notes import NOTE_KEY


def with_note_kept(update: object, messages: Sequence[BaseMessage]) -> object:
    """Return a hook's update, in which a new message with calls of the last reply has that reply's note."""
    if isinstance(update, Command):
        return replace(update, update=with_note_kept(update.update, messages))
    position = last_reply(messages)
    if position is None or not isinstance(update, dict) or "messages" not in update:
        return update
    reply, given = messages[position], update["messages"]

    def noted(message: object) -> object:
        if not isinstance(message, AIMessage) or NOTE_KEY in message.response_metadata:
            return message
        return with_note(message, note(reply)) if _call_ids(message) & _call_ids(reply) else message

    return {**update, "messages": list(map(noted, given)) if isinstance(given, list) else noted(given)}


def _call_ids(reply: BaseMessage) -> set[str | None]:
    return {call["id"] for call in reply.tool_calls} if isinstance(reply, AIMessage) else set()
