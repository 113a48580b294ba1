"""A model from its provider's own LangChain package, with its connections kept on our loop."""

import contextlib
import re
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from typing import Any, Self

from langchain.chat_models import init_chat_model
from langchain_core import exceptions as errors
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableBinding
from langchain_core.tools import BaseTool
from pydantic import Field

from tooldeck.errors import ConfigError, describe
from tooldeck.jsontypes import JsonObject
from tooldeck.models import causes, claude
from tooldeck.models.bridge import BridgedModel
from tooldeck.models.learned_quirks import left_out
from tooldeck.models.providers import Provider

_SAMPLING = ("temperature", "top_p")
_COMMON = (*_SAMPLING, "max_tokens", "reasoning_effort")
# The run retries, within its own time limit. Google counts the first try.
_CLIENT_SETTINGS: dict[str, JsonObject] = {
    "anthropic": {"max_retries": 0, "timeout": 600},
    "bedrock_converse": {"max_retries": 0, "timeout": 600},
    "google_genai": {"max_retries": 1, "timeout": 600, "include_thoughts": True},
}
_CHECK_KEY = "Check its key, in the environment or in a .env file."
# The first that fits.
_ADVICE: dict[type[errors.ModelError], str] = {
    errors.ContextOverflowError: causes.SHORTEN,
    errors.ModelAuthenticationError: _CHECK_KEY,
    errors.ModelPermissionDeniedError: _CHECK_KEY,
    errors.ModelNotFoundError: "Check the model (--model or TOOLDECK_MODEL).",
    errors.ModelRateLimitError: causes.SLOW_DOWN,
    errors.ModelConnectionError: "Check its address, the network and any proxy.",
    errors.ModelTimeoutError: causes.TRY_LATER,
    errors.ModelAPIError: causes.TRY_LATER,
    errors.ModelInvalidRequestError: "",
}


class PackagedModel(BridgedModel):
    """Any thread or loop may call it, whereas the packages' clients belong to the first loop that uses them."""

    provider: str
    inner: BaseChatModel = Field(exclude=True, repr=False)
    warnings: list[str] = Field(default_factory=list, exclude=True)

    @classmethod
    def at(cls, provider: Provider, settings: JsonObject, streaming: bool | None) -> Self:
        """Raises ConfigError."""
        try:
            inner = init_chat_model(provider.model, model_provider=provider.name, **_arguments(provider, settings))
        except Exception as error:  # a package to install, or a key to set
            raise ConfigError(f"The {provider.name} provider cannot be used: {describe(error)}") from None
        disabled = True if streaming is False else inner.disable_streaming
        model = cls(provider=provider.name, inner=inner, profile=inner.profile, disable_streaming=disabled)
        if (inner.profile or {}).get("temperature") is False:
            model._leave_out(_SAMPLING)
        return model

    async def close(self) -> None:
        """On our loop. The packages have no common way to do this."""
        made = vars(self.inner)
        if "_async_client" in made:  # Anthropic
            await made["_async_client"].close()
        client: Any = made.get("client")
        if hasattr(client, "aio"):  # Google
            await client.aio.aclose()
        if hasattr(client, "aio") or hasattr(client, "converse"):
            client.close()

    def bind_tools(
        self, tools: Sequence[JsonObject | type | Callable[..., object] | BaseTool], **options: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """In the form that the package gives them."""
        bound = self.inner.bind_tools([getattr(tool, "openai_spec", tool) for tool in tools], **options)
        assert isinstance(bound, RunnableBinding)
        return self.bind(**bound.kwargs)

    @property
    def _llm_type(self) -> str:
        return self.inner._llm_type

    def _get_ls_params(self, stop: list[str] | None = None, **options: Any) -> LangSmithParams:
        return self.inner._get_ls_params(stop, **options)

    async def _complete(self, messages: list[BaseMessage], stop: list[str] | None, options: JsonObject) -> ChatResult:
        while True:
            with self._learning():
                return await self.inner._agenerate(messages, stop, **self._for_package(options))

    async def _chunks(
        self, messages: list[BaseMessage], stop: list[str] | None, options: JsonObject
    ) -> AsyncGenerator[ChatGenerationChunk, None]:
        while True:
            with self._learning():
                async for chunk in self.inner._astream(messages, stop, **self._for_package(options)):
                    yield chunk
                return

    def _for_package(self, options: JsonObject) -> JsonObject:
        options = claude.cache_settings(self.inner) | options
        if self.provider == "google_genai" and "max_tokens" in options:
            options["max_output_tokens"] = options.pop("max_tokens")
        return options

    @contextlib.contextmanager
    def _learning(self) -> Iterator[None]:
        """Swallows the refusal of a setting that can be left out. Other failures are put in our words."""
        sent = [name for name in _SAMPLING if getattr(self.inner, name, None) is not None]
        try:
            yield
        except Exception as error:
            refused = [name for name in sent if re.search(rf"\b{name}\b", str(error))]
            if not (refused and isinstance(error, errors.ModelInvalidRequestError)):
                raise _explained(error, self.provider) from None
            self._leave_out(refused)

    def _leave_out(self, names: Sequence[str]) -> None:
        for name in names:
            if getattr(self.inner, name, None) is not None:
                self.warnings.append(left_out(name, getattr(self.inner, name)))
                setattr(self.inner, name, None)


def _explained(error: Exception, provider: str) -> errors.ModelError:
    """The original may hold a key, so it is not chained."""
    kind = next((kind for kind in _ADVICE if isinstance(error, kind)), errors.ModelError)
    response = getattr(error, "response", None)
    if kind is errors.ModelError and getattr(response, "status_code", None) == 200:  # in the middle of a stream
        kind = errors.ModelAPIError
    said = " ".join(describe(error).split())[:600].rstrip(".")
    explained = kind(f"The {provider} provider failed: {said}. {_ADVICE.get(kind, '')}".strip())
    explained.response = response  # type: ignore[attr-defined]  # for Retry-After
    return explained


def _arguments(provider: Provider, settings: JsonObject) -> JsonObject:
    """Each package has its own place for the fields that it does not know."""
    common = {key: value for key, value in settings.items() if key in _COMMON}
    extra = {key: value for key, value in settings.items() if key not in _COMMON}
    if provider.name == "anthropic":
        thinking = extra.pop("thinking", None)
        extra = {"thinking": thinking, "model_kwargs": {"extra_body": extra} if extra else {}}
    elif provider.name == "bedrock_converse" and extra:
        extra = {"additional_model_request_fields": extra}
    return _CLIENT_SETTINGS.get(provider.name, {}) | common | extra
