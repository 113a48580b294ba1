"""What only Claude needs: cache markers, and thoughts that match the conversation they came from."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from tooldeck.jsontypes import Json, JsonObject

_THOUGHTS = ("thinking", "redacted_thinking", "reasoning_content", "reasoning")
_MARKS_CACHES = ("ChatAnthropic", "ChatBedrockConverse")  # by name, since importing either takes seconds
_TOO_OLD_TO_CACHE = ("claude-v2", "claude-instant", "anthropic.claude-3-")


def is_claude(chat: BaseChatModel) -> bool:
    """Whether it is Claude, through Anthropic's API or Bedrock's."""
    chat = unwrapped(chat)
    return any(kind.__name__ in _MARKS_CACHES for kind in type(chat).__mro__) and "claude" in _name(chat)


def unwrapped(chat: BaseChatModel) -> BaseChatModel:
    """Return the provider's own object if this is a PackagedModel, and otherwise the model itself."""
    inner = vars(chat).get("inner")  # Pydantic is slow to say that an attribute is missing
    return inner if isinstance(inner, BaseChatModel) else chat


def cache_settings(chat: BaseChatModel) -> JsonObject:
    """Return the settings with which Claude reads each request from the last one's cache. It caches nothing unasked."""
    if not is_claude(chat) or any(old in _name(chat) for old in _TOO_OLD_TO_CACHE):
        return {}
    is_chosen = "cache_control" in (getattr(chat, "model_kwargs", None) or {})
    return {} if is_chosen else {"cache_control": {"type": "ephemeral"}}


def with_system_marked(chat: BaseChatModel, messages: list[BaseMessage]) -> list[BaseMessage]:
    """Mark the end of the system prompt too, so that another task reads it and the tools from the cache.

    Bedrock's package does that by itself. Content in blocks is the user's own, and may have its own marks.
    """
    settings = cache_settings(chat) if type(chat).__name__ == "ChatAnthropic" else {}
    first = messages[0] if messages else None
    if not (settings and isinstance(first, SystemMessage) and isinstance(first.content, str) and first.content):
        return messages
    blocks = (block for message in messages if isinstance(message.content, list) for block in message.content)
    if any(isinstance(block, dict) and "cache_control" in block for block in blocks):
        return messages
    return [SystemMessage([{"type": "text", "text": first.content, **settings}]), *messages[1:]]


def binds_thoughts(chat: BaseChatModel) -> bool:
    """Whether its thoughts may be tied to all that came before them. Models that take a budget for them are older."""
    return is_claude(chat) and (getattr(unwrapped(chat), "thinking", None) or {}).get("type") != "enabled"


def has_thoughts(message: BaseMessage) -> bool:
    """Whether it has blocks of thought, which are signed."""
    return (
        isinstance(message, AIMessage) and isinstance(message.content, list) and any(map(is_thought, message.content))
    )


def is_thought(block: Json) -> bool:
    """Return whether a block is a thought, in Anthropic's, Bedrock's or LangChain's form."""
    return isinstance(block, dict) and block.get("type") in _THOUGHTS


def _name(chat: BaseChatModel) -> str:
    return str(getattr(chat, "model", None) or getattr(chat, "model_id", "")).lower()
