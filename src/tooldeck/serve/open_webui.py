"""Tells the requests that Open WebUI makes for itself, such as for a chat's title, from what a person asks.

They quote the conversation, so an agent with tools would do its tasks again.
"""

from collections.abc import Mapping, Sequence

_QUOTED_CHAT = ("<chat_history>", "### Messages Being Compacted:")


def is_chore(headers: Mapping[str, str], instructions: str, said: Sequence[str]) -> bool:
    """Return whether Open WebUI asks for a title or the like, going by a header or else by its default prompts."""
    named = headers.get("x-openwebui-task", "")
    if named and named != "{{TASK}}":  # a version that does not know the placeholder sends it unfilled
        return True
    if len(said) > 1:  # none is part of a conversation
        return False
    text = said[0].strip()
    # A question about documents has the same heading, and then the documents, which may hold anything.
    prompt = text.partition("<context>")[0]
    is_about_the_chat = text.startswith("### Task:") and any(mark in prompt for mark in _QUOTED_CHAT)
    is_reviewing_memories = instructions.startswith("You are Open WebUI's private ")
    is_choosing_tools = instructions.startswith("Available Tools:") and '"tool_calls"' in instructions
    is_for_an_emoji = text.startswith("Your task is to reflect the speaker's likely facial expression")
    is_merging_answers = text.startswith("You have been provided with a set of responses from various models")
    return is_about_the_chat or is_reviewing_memories or is_choosing_tools or is_for_an_emoji or is_merging_answers
