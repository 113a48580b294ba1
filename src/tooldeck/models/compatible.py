"""langchain-openai's chat model, with the quirks of OpenAI, Azure and the hosts that speak their chat completions."""

import contextlib
import functools
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any, Self

from langchain_core.language_models import LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_openai.chat_models.base import BaseChatOpenAI
from pydantic import Field

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.models import images, replay, responses
from tooldeck.models.bridge import BridgedModel
from tooldeck.models.completion import Completion, as_last_chunk
from tooldeck.models.host import Host
from tooldeck.models.providers import Api, Provider


class ChatModel(BridgedModel, BaseChatOpenAI):
    """One model at one host."""

    provider: Provider = Field(exclude=True, repr=False)
    host: Host = Field(exclude=True, repr=False)

    @classmethod
    def at(cls, provider: Provider, settings: JsonObject, streaming: bool | None) -> Self:
        """`settings` go into every request. With `streaming` unset, it streams when someone listens."""
        host = Host(provider)
        chosen: JsonObject = {} if streaming is None else {"streaming": streaming}
        model = cls(
            provider=provider,
            host=host,
            model=provider.model,
            api_key=lambda: provider.api_key,
            base_url=provider.base_url,
            use_responses_api=False,
            openai_proxy=None,
            # With these given, the base class makes no clients of its own.
            root_async_client=host.client,
            async_client=host.client,
            client=host.client,
            **chosen,
        )
        return model.model_copy(update={"model_kwargs": settings})  # as they are: the constructor would sort them

    @property
    def warnings(self) -> list[str]:
        """The warnings about settings that the model has refused."""
        return self.host.learned_quirks.warnings

    async def close(self) -> None:
        """Close the connections. Call it on our loop."""
        await self.root_async_client.close()

    def bind_tools(
        self, tools: Sequence[JsonObject | type | Callable[..., object] | BaseTool], **options: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """An MCP tool has its definition ready."""
        specs = [getattr(tool, "openai_spec", tool) for tool in tools]
        if self.provider.name in ("ollama", "local") or ":11434/" in self.provider.base_url:
            specs = [_with_whole_description(spec) for spec in specs]
        return super().bind_tools(specs, **options)

    def _get_ls_params(self, stop: list[str] | None = None, **options: Any) -> LangSmithParams:
        """Name the real provider in traces, where the base class says "openai" for every host."""
        return super()._get_ls_params(stop, **options) | LangSmithParams(ls_provider=self.provider.operator)

    def _get_request_payload(self, input_: LanguageModelInput, **options: Any) -> JsonObject:
        messages = images.after_results(self._convert_input(input_).to_messages())
        payload = super()._get_request_payload(messages, **options)
        for message, sent in zip(messages, payload["messages"], strict=True):
            # Text-only models refuse content in blocks, so blocks go only where there is more than text.
            if message.type in ("ai", "tool"):
                sent["content"] = str(message.text)
            if isinstance(message, AIMessage):
                replay.for_chat_completions(message, sent, self.provider)
        if self.provider.name == "dashscope" and "tools" in payload:
            payload.setdefault("parallel_tool_calls", True)  # its default is false
        return _as_body(payload)

    def _pieces(
        self, messages: list[BaseMessage], stop: list[str] | None, options: JsonObject, *, stream: bool
    ) -> AsyncGenerator[JsonObject, None]:
        return self.host.pieces(functools.partial(self._payload, messages, {"stop": stop, **options}), stream=stream)

    def _payload(self, messages: list[BaseMessage], options: JsonObject, api: Api) -> JsonObject:
        if api == "chat":
            return self._get_request_payload(messages, **options)
        reasons = bool((self.profile or {}).get("reasoning_output"))
        return responses.request(self.provider, messages, _as_body(self._default_params | options), reasons=reasons)

    async def _complete(self, messages: list[BaseMessage], stop: list[str] | None, options: JsonObject) -> ChatResult:
        pieces = self._pieces(messages, stop, options, stream=False)
        completion, keepsakes = Completion(self.provider), replay.Keepsakes()
        async for piece in pieces:
            completion.add(piece)
            keepsakes.add(piece)
        return self._result_of(completion, keepsakes)

    async def _chunks(
        self, messages: list[BaseMessage], stop: list[str] | None, options: JsonObject
    ) -> AsyncGenerator[ChatGenerationChunk, None]:
        """Thoughts and text as they come. Calls come last and whole, or LangChain would complete any that were cut."""
        pieces = self._pieces(messages, stop, options, stream=True)
        completion, keepsakes = Completion(self.provider), replay.Keepsakes()
        has_thought = False
        async with contextlib.aclosing(pieces):
            async for piece in pieces:
                completion.add(piece)
                thought, text = keepsakes.add(piece), completion.take_text()
                if thought:
                    has_thought = True
                    chunk = AIMessageChunk(content="", additional_kwargs={"reasoning_content": thought})
                    yield ChatGenerationChunk(message=chunk)
                if text:
                    yield ChatGenerationChunk(message=AIMessageChunk(content=text))
        generation = self._result_of(completion, keepsakes).generations[0]
        if has_thought:
            generation.message.additional_kwargs.pop("reasoning_content", None)
        last = as_last_chunk(generation.message, completion.take_text())
        yield ChatGenerationChunk(message=last, generation_info=generation.generation_info)

    def _result_of(self, completion: Completion, keepsakes: replay.Keepsakes) -> ChatResult:
        result = self._create_chat_result(completion.without_calls() | {"usage": _counts(completion.usage)})
        generation = result.generations[0]
        generation.message = completion.add_calls_to(generation.message)
        generation.message.additional_kwargs |= keepsakes.extras
        generation.message.response_metadata["host"] = self.provider.host
        if self.provider.name == "azure" and keepsakes.model:  # a deployment's name says nothing of its price
            generation.message.response_metadata["deployed_model"] = keepsakes.model
        result.llm_output = {"model_name": self.model_name, "token_usage": completion.usage}
        return result


def _with_whole_description(spec: Json) -> Json:
    """Rejoin a long description, whose end goes with the parameters for OpenAI's sake, where Ollama drops it."""
    function = spec.get("function", {}) if isinstance(spec, dict) else {}
    parameters = dict(function.get("parameters", {}))
    if "description" not in parameters:
        return spec
    description = function.get("description", "") + parameters.pop("description")
    return {**spec, "function": {**function, "description": description, "parameters": parameters}}


def _as_body(payload: JsonObject) -> JsonObject:
    merged = payload | (payload.get("extra_body") or {})
    return {key: value for key, value in merged.items() if value is not None and key not in ("stream", "extra_body")}


def _counts(usage: JsonObject) -> JsonObject:
    """DeepSeek and Kimi have their own names for cached tokens. Gemini leaves its thoughts out of all but the total."""
    cached = usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
    if cached and not usage.get("prompt_tokens_details"):
        usage = usage | {"prompt_tokens_details": {"cached_tokens": cached}}
    read, written = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
    unseen = (usage.get("total_tokens") or 0) - read - written
    if read and unseen > 0:
        usage = usage | {
            "completion_tokens": written + unseen,
            "completion_tokens_details": {"reasoning_tokens": unseen},
        }
    return usage
