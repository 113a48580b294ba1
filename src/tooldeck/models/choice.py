"""A chosen model: checked at once, and imported, started and connected only when needed."""

import contextlib
import functools
import os
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from tooldeck import loop
from tooldeck.errors import ConfigError
from tooldeck.extras import require_extra
from tooldeck.jsontypes import JsonObject
from tooldeck.lifetime import Resource
from tooldeck.models.prices import own_prices
from tooldeck.models.providers import Provider, choose_provider

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

HOSTED_CONTEXT = 128_000  # a smaller one shows itself by refusing a request
_OLLAMA_CONTEXT = 4_096  # its default, past which it cuts the prompt silently
_EXTRAS = {
    "local": ("local", "The local model"),
    "anthropic": ("anthropic", "Anthropic's API"),
    "bedrock_converse": ("bedrock", "Bedrock"),
    "google_genai": ("gemini", "Gemini's own API"),
}


@dataclass(frozen=True)
class Connected:
    """A model that is ready to be called."""

    chat: "BaseChatModel"
    context_tokens: int
    held: contextlib.AsyncExitStack = field(default_factory=contextlib.AsyncExitStack)

    async def close(self) -> None:
        """End its connections, and a local model's process."""
        await self.held.aclose()


class ModelChoice:
    """A model's name, or the user's own model object. Raises ConfigError for a mistake in either."""

    def __init__(
        self,
        model: "str | BaseChatModel | None",
        settings: JsonObject,
        streaming: bool | None,
        *,
        required: bool = True,
    ) -> None:
        """Choose a model. Unless one is `required`, a missing model or key is an error only on connecting."""
        settings = {key: value for key, value in settings.items() if value is not None}
        max_tokens = settings.get("max_tokens", getattr(model, "max_tokens", None))
        self.max_tokens = max_tokens if isinstance(max_tokens, int) else None  # of one reply
        own_prices()  # a mistake in them is told now, rather than after a call has been paid for
        missing = _why_unusable(model) if not required and isinstance(model, str | None) else None
        if missing:
            self.name, connect = str(model or "no model"), functools.partial(_refuse, missing)
        elif model is None or isinstance(model, str):
            provider = choose_provider(model)
            if provider.name in _EXTRAS:
                require_extra(*_EXTRAS[provider.name])
            self.name = f"{provider.name}:{provider.model}".rstrip(":")
            connect = functools.partial(_connect, provider, settings, streaming)
        elif not hasattr(model, "bind_tools"):
            raise ConfigError(f"model must be a name or a LangChain chat model, not {type(model).__name__}.")
        elif settings or streaming is not None:
            raise ConfigError(
                "Set temperature, top_p, max_tokens, reasoning_effort and streaming on the model object itself."
            )
        else:
            self.name = type(model).__name__
            connect = functools.partial(_adopt, model)
        # Where a ScriptedModel fails its test.
        self.raise_script_failure = getattr(model, "raise_failure", lambda: None)
        self.is_scripted = hasattr(model, "raise_failure")
        self.on_agent_exit = getattr(model, "on_agent_exit", lambda: None)
        self.thinks_unopened = False  # its last streamed reply began with thoughts that had no opening tag
        self.sees_images = _vision_setting()  # None until it is known; then the model's profile decides
        self.schema_forms: dict[str, int] = {}  # by tool, for those that it takes only in a plainer form
        self._chat_id: int | None = None
        self._connected = Resource(connect, Connected.close)

    async def connect(self) -> Connected:
        """The first call may download and start a local model. Raises ConfigError."""
        connected = await self._connected.aget()
        self._chat_id = id(connected.chat)
        return connected

    def is_connected_as(self, chat: "BaseChatModel") -> bool:
        """Return whether that is the chat model which `connect` last gave."""
        return id(chat) == self._chat_id

    def close(self) -> Future[None]:
        """Start closing it. It connects again if it is used."""
        return self._connected.close()


def _vision_setting() -> bool | None:
    setting = os.environ.get("TOOLDECK_VISION", "").strip().lower()
    if setting not in ("", "on", "off"):
        raise ConfigError('TOOLDECK_VISION must be "on" or "off".')
    return setting == "on" if setting else None


def _why_unusable(model: str | None) -> str | None:
    try:
        choose_provider(model)
    except ConfigError as error:
        return str(error)
    return None


def _refuse(why: str) -> Connected:
    raise ConfigError(why)


def _connect(provider: Provider, settings: JsonObject, streaming: bool | None) -> Connected:
    if provider.has_own_package:
        return _from_own_package(provider, settings, streaming)
    loop.load("tooldeck.models.compatible")
    from tooldeck.models.compatible import ChatModel

    held = contextlib.AsyncExitStack()
    context_tokens = _OLLAMA_CONTEXT if provider.name == "ollama" else HOSTED_CONTEXT
    if provider.name == "local":
        from tooldeck.models.local import start_local_model

        local = start_local_model(provider.model)
        held.push_async_callback(loop.in_thread, local.close)
        provider = replace(provider, model=local.name, base_url=local.base_url, api_key=local.api_key)
        context_tokens = local.context_tokens
    chat = ChatModel.at(provider, settings, streaming)
    held.push_async_callback(chat.close)
    return Connected(chat, context_tokens, held)


def _from_own_package(provider: Provider, settings: JsonObject, streaming: bool | None) -> Connected:
    loop.load("tooldeck.models.packaged")
    from tooldeck.models.packaged import PackagedModel

    chat = PackagedModel.at(provider, settings, streaming)
    connected = _adopt(chat)
    connected.held.push_async_callback(chat.close)
    return connected


def _adopt(chat: "BaseChatModel") -> Connected:
    profile = getattr(chat, "profile", None) or {}
    return Connected(chat, int(profile.get("max_input_tokens") or HOSTED_CONTEXT))
