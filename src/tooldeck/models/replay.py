"""What an OpenAI-style host wants back of its own replies: thoughts, in the field they came in, and signatures."""

from langchain_core.messages import AIMessage, BaseMessage

from tooldeck.jsontypes import JsonObject
from tooldeck.models.completion import THOUGHT_FIELDS, delta_in
from tooldeck.models.providers import Provider

_FIELDS = (*THOUGHT_FIELDS, "reasoning_details")
# Google's documented stand-in for a call that another model made.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class Keepsakes:
    """Gathered from one reply's pieces, for its message."""

    def __init__(self) -> None:
        self.extras: JsonObject = {}
        self.model = ""  # as the host names it

    def add(self, piece: JsonObject) -> str:
        """Take in the next piece. Returns the thought in it."""
        self.model = piece.get("model") or self.model
        delta = delta_in(piece)
        self.extras |= {key: delta[key] for key in ("reasoning_items", "phase", "commentary") if delta.get(key)}
        details = delta.get("reasoning_details") or ()
        for detail in details:
            self._add_detail(detail)
        field = next((field for field in THOUGHT_FIELDS if delta.get(field) and isinstance(delta[field], str)), None)
        thought: str = delta[field] if field else "".join(detail.get("text") or "" for detail in details)
        if thought and field != "reasoning_content":
            self.extras["reasoning_field"] = field or "reasoning_details"  # MiniMax has only the details
        return thought

    def _add_detail(self, detail: JsonObject) -> None:
        """OpenRouter streams a signed thought in pieces, and wants it back whole."""
        details = self.extras.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        is_continued = all(last.get(key) == detail.get(key) for key in ("type", "index")) and "data" not in detail
        if not (details and is_continued):
            details.append(dict(detail))
            return
        for key, value in detail.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value


def for_chat_completions(message: AIMessage, sent: JsonObject, provider: Provider) -> None:
    """Add them to `sent`, the message as it will go."""
    extras = _own_extras(message, provider)
    if "reasoning_content" in extras or provider.name == "deepseek":
        field = "reasoning_content" if provider.name == "deepseek" else extras.get("reasoning_field")
        sent[field or "reasoning_content"] = extras.get("reasoning_content", "")
    if "reasoning_details" in extras:
        sent["reasoning_details"] = extras["reasoning_details"]
    signatures = extras.get("extra_content", {})
    for call in sent.get("tool_calls", ()):
        if call["id"] in signatures:
            call["extra_content"] = signatures[call["id"]]
        elif provider.name == "gemini" and not signatures:
            call["extra_content"] = _NO_SIGNATURE


def for_responses(message: BaseMessage, provider: Provider) -> BaseMessage:
    """The message in the blocks that langchain-openai turns into the Responses API's items."""
    if not isinstance(message, AIMessage):
        return message
    extras = _own_extras(message, provider)
    blocks = list(extras.get("reasoning_items", ())) if message.text or message.tool_calls else []
    if extras.get("commentary"):
        blocks.append({"type": "text", "text": extras["commentary"], "phase": "commentary"})
    if message.text:
        blocks.append({"type": "text", "text": str(message.text), "phase": extras.get("phase")})
    return AIMessage(blocks, tool_calls=message.tool_calls)


def without_thought_fields(sent: JsonObject) -> JsonObject:
    """Drop a message's thoughts, for a host that gives thoughts, but refuses to be sent them."""
    return {key: value for key, value in sent.items() if key not in _FIELDS}


def with_thought_field(sent: JsonObject) -> JsonObject:
    """Add a thought to a call that has none, such as another model's, for a host that refuses empty ones."""
    if sent.get("tool_calls") and not sent.get("reasoning_content"):
        return sent | {"reasoning_content": " "}
    return sent


def _own_extras(message: AIMessage, provider: Provider) -> JsonObject:
    """Return a reply's extra fields, which go back only to the provider that made them."""
    made = message.response_metadata
    maker = made.get("provider") or made.get("model_provider") or provider.name
    is_own = maker == provider.name and made.get("host", provider.host) == provider.host
    return message.additional_kwargs if is_own else {}
