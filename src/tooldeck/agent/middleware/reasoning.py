"""Sends a model only those signed thoughts that it will accept: its own, from the conversation as it still stands.

Claude ties each thought to the system prompt, the tools and the messages before it. A tool search, a trimmed history or
a new day changes those. So a reply is noted with a digest of what came before it, and its thoughts go back while that
holds.
"""

import hashlib
import json

from langchain_core.exceptions import ModelInvalidRequestError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage

from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, ModelRequest, ModelResponse
from tooldeck.models import causes, claude
from tooldeck.threads.messages import note, with_note
from tooldeck.threads.notes import Note

# The `model_provider` that each package writes on its replies.
_MAKERS = {
    "langchain_anthropic": ("anthropic",),
    "langchain_aws": ("bedrock", "bedrock_converse", "anthropic"),
    "langchain_google_genai": ("google_genai",),
    "langchain_openai": ("openai",),
}


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Send the thoughts that still hold. If they are refused, as after a middleware's edit, leave all out."""
    if not run.resources.wraps_model_calls:  # middleware might hand these settings to another kind of model
        request = request.override(model_settings=claude.cache_settings(request.model) | request.model_settings)
    messages = [_readable_by(request.model, message) for message in request.messages]
    try:
        return await _ask(request.override(messages=messages), ask)
    except ModelInvalidRequestError as error:
        if not causes.is_about_thoughts(str(error)):
            raise
        thoughtless = [_without_thoughts(message) for message in messages]
        if thoughtless == messages:
            raise
    return await _ask(request.override(messages=thoughtless), ask)


async def _ask(request: ModelRequest, ask: AskModel) -> ModelResponse:
    if not claude.binds_thoughts(request.model):
        return await ask(request)
    messages, digest = _still_bound(request)
    response = await ask(request.override(messages=messages))
    noted = [with_note(made, Note(follows=digest)) if claude.has_thoughts(made) else made for made in response.result]
    return ModelResponse(noted, response.structured_response)


def _still_bound(request: ModelRequest) -> tuple[list[AnyMessage], str]:
    """The messages without the thoughts that no longer hold, and the digest of the whole request."""
    tools = [getattr(tool, "openai_spec", None) or getattr(tool, "name", tool) for tool in request.tools]
    digest = hashlib.sha256(_encoded([request.system_prompt, tools]))
    messages = []
    for message in request.messages:
        so_far = digest.hexdigest()
        sent = message if note(message).follows in (None, so_far) else _without_thoughts(message)
        digest.update(_encoded([sent.type, sent.content, getattr(sent, "tool_calls", None)]))
        messages.append(sent)
    return messages, digest.hexdigest()


def _encoded(data: object) -> bytes:
    return json.dumps(data, sort_keys=True, default=str).encode()


def _readable_by(chat: BaseChatModel, message: AnyMessage) -> AnyMessage:
    """Keep only the text and the calls of another provider's reply."""
    if not isinstance(message, AIMessage) or isinstance(message.content, str):
        return message
    maker = message.response_metadata.get("model_provider")
    packages = (kind.__module__.partition(".")[0] for kind in type(claude.unwrapped(chat)).__mro__)
    own = next((_MAKERS[package] for package in packages if package in _MAKERS), None)
    if maker is None or own is None or maker in own:
        return message
    return message.model_copy(update={"content": str(message.text), "additional_kwargs": {}})


def _without_thoughts(message: AnyMessage) -> AnyMessage:
    changes: dict[str, object] = {}
    if claude.has_thoughts(message):
        changes["content"] = [block for block in message.content if not claude.is_thought(block)]
    if "reasoning_items" in message.additional_kwargs:
        changes["additional_kwargs"] = {**message.additional_kwargs, "reasoning_items": []}
    return message.model_copy(update=changes) if changes else message
