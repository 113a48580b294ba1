"""Images in messages: which blocks they are, what they cost, and where a provider takes a tool's."""

import itertools
from collections.abc import Sequence
from typing import TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.models import claude

Message = TypeVar("Message", bound=BaseMessage)

_IMAGE_TYPES = ("image", "image_url", "input_image")  # LangChain's and Anthropic's, and OpenAI's two
_PIXELS_PER_TOKEN = 750  # Claude's figure. Qwen's is near it, and OpenAI and Gemini charge less.
_LEAST_TOKENS, _USUAL_TOKENS = 85, 1600
_FROM_TOOLS = "These images are from the tool results above, not from the user. Go on with the task."


def is_image(block: Json) -> bool:
    """Return whether a block is an image, in any provider's form."""
    return isinstance(block, dict) and block.get("type") in _IMAGE_TYPES


def images_in(message: BaseMessage) -> list[JsonObject]:
    """Return the images that the user or a tool gave in a message."""
    if isinstance(message.content, str) or not isinstance(message, HumanMessage | ToolMessage):
        return []
    return [block for block in message.content if isinstance(block, dict) and is_image(block)]


def tokens_of(image: JsonObject) -> int:
    """An estimate. Only the images that tooldeck has read say how large they are."""
    pixels = (image.get("extras") or {}).get("pixels")
    return max(_LEAST_TOKENS, pixels // _PIXELS_PER_TOKEN) if pixels else _USUAL_TOKENS


def tokens_in(message: BaseMessage) -> int:
    """Return the tokens of a message's images alone."""
    return sum(map(tokens_of, images_in(message)))


def without_first(message: Message, count: int, notice: str) -> Message:
    """Return the message with a notice in place of each of its first `count` images."""
    blocks = list(message.content)
    for position in [position for position, block in enumerate(blocks) if is_image(block)][:count]:
        blocks[position] = {"type": "text", "text": notice}
    return message.model_copy(update={"content": blocks})


def as_text_if_possible(message: Message) -> Message:
    """Text-only models refuse content in blocks. One with a setting, such as a cache marker, stays a block."""
    is_text = all(isinstance(block, dict) and block.keys() == {"type", "text"} for block in message.content)
    return message.model_copy(update={"content": str(message.text)}) if is_text else message


def takes_images_in_results(chat: BaseChatModel) -> bool:
    """Claude does, and so does the Responses API. Our own client moves them itself for chat completions."""
    is_ours = type(chat).__module__ == "tooldeck.models.compatible"  # by name, since importing it takes a second
    return is_ours or claude.is_claude(chat) or getattr(chat, "use_responses_api", None) is True


def after_results(messages: Sequence[Message], *, in_turn: bool = False) -> list[Message | HumanMessage | AIMessage]:
    """Move each step's images to a user message after its results, the only place that most APIs take them.

    `in_turn` puts a reply between the two, for the hosts that refuse anything else after a result.
    """
    sent: list[Message | HumanMessage | AIMessage] = []
    for are_results, group in itertools.groupby(messages, lambda message: isinstance(message, ToolMessage)):
        moved: list[str | JsonObject] = []
        for message in group:
            shown = images_in(message) if are_results else []
            if shown and isinstance(message, ToolMessage):
                label = f"From {message.name or 'the tool'} (call {message.tool_call_id}):"
                moved += [{"type": "text", "text": label}, *shown]
            sent.append(message.model_copy(update={"content": str(message.text)}) if shown else message)
        if moved:
            if in_turn:
                sent.append(AIMessage("Show me the images."))
            sent.append(HumanMessage([{"type": "text", "text": _FROM_TOOLS}, *moved]))
    return sent
