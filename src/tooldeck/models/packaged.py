"""A model from its provider's own LangChain package, with its connections kept on our loop."""

from collections.abc import AsyncGenerator, Callable, Sequence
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
from tooldeck.models import causes, claude, model_errors
from tooldeck.models.bridge import BridgedModel
from tooldeck.models.failures import Failure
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


class PackagedModel(BridgedModel):
    """Any thread or loop may call it, whereas the packages' clients belong to the first loop that uses them."""

    provider: str
    inner: BaseChatModel = Field(exclude=True, repr=False)
    warnings: list[str] = Field(default_factory=list, exclude=True)

    @classmethod
    def at(cls, provider: Provider, settings: JsonObject, streaming: bool | None) -> Self:
        """Make the model from its provider's package. Raises ConfigError."""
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
        """Close the connections, on our loop. The packages have no common way to do this."""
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
        """Bind the tools in the form that the package gives them."""
        bound = self.inner.bind_tools([getattr(tool, "openai_spec", tool) for tool in tools], **options)
        assert isinstance(bound, RunnableBinding)
        return self.bind(**bound.kwargs)

    @property
    def _llm_type(self) -> str:
        return self.inner._llm_type

    def _get_ls_params(self, stop: list[str] | None = None, **options: Any) -> LangSmithParams:
        return self.inner._get_ls_params(stop, **options)

    async def _complete(self, messages: list[BaseMessage], stop: list[str] | None, options: JsonObject) -> ChatResult:
        messages = self._marked(messages, options)
        refused: list[str] = []
        while True:
            try:
                result = await self._without(refused)._agenerate(messages, stop, **self._for_package(options))
            except Exception as error:
                refused.append(self._setting_refused_by(error, refused))
            else:
                self._leave_out(refused)
                return result

    async def _chunks(
        self, messages: list[BaseMessage], stop: list[str] | None, options: JsonObject
    ) -> AsyncGenerator[ChatGenerationChunk, None]:
        messages = self._marked(messages, options)
        refused: list[str] = []
        while True:
            try:
                async for chunk in self._without(refused)._astream(messages, stop, **self._for_package(options)):
                    yield chunk
            except Exception as error:
                refused.append(self._setting_refused_by(error, refused))
            else:
                self._leave_out(refused)
                return

    def _marked(self, messages: list[BaseMessage], options: JsonObject) -> list[BaseMessage]:
        """Mark the system prompt, unless a middleware chose another lifetime, which may not follow a shorter one."""
        is_chosen = "ttl" in (options.get("cache_control") or {})
        return messages if is_chosen else claude.with_system_marked(self.inner, messages)

    def _for_package(self, options: JsonObject) -> JsonObject:
        options = claude.cache_settings(self.inner) | options
        if self.provider == "google_genai" and "max_tokens" in options:
            options["max_output_tokens"] = options.pop("max_tokens")
        return options

    def _without(self, settings: list[str]) -> BaseChatModel:
        """Return the model to try. It is a copy, since a setting is left out for good only once that has helped."""
        return self.inner.model_copy(update=dict.fromkeys(settings)) if settings else self.inner

    def _setting_refused_by(self, error: Exception, already: list[str]) -> str:
        """Return a setting that was refused and can be left out. Any other failure is raised in our words."""
        who = f"The {self.provider} provider"
        explained = model_errors.explained(error, who)
        if explained is None:
            said = f"{who} failed: {model_errors.in_one_line(describe(error))}"
            if isinstance(error, ConnectionError | TimeoutError):  # aiohttp raises Python's own
                raise model_errors.error_for(Failure("connection"), said) from None
            raise errors.ModelError(said) from None
        sent = {name for name in causes.CHOSEN_SETTINGS if getattr(self.inner, name, None) is not None}
        setting = causes.refused_setting(str(error), sent.difference(already))
        if not (setting and isinstance(explained, errors.ModelInvalidRequestError)) or causes.quotes_a_tool(str(error)):
            raise explained from None
        return setting

    def _leave_out(self, names: Sequence[str]) -> None:
        for name in names:
            if getattr(self.inner, name, None) is not None:
                self.warnings.append(left_out(name, getattr(self.inner, name)))
                setattr(self.inner, name, None)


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
