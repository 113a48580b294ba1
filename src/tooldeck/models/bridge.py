"""LangChain's four ways of calling a model, for one whose connections live on our loop."""

import abc
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult

from tooldeck import loop
from tooldeck.jsontypes import JsonObject


class BridgedModel(BaseChatModel):
    """Any thread or loop may call it."""

    @abc.abstractmethod
    async def _complete(self, messages: list[BaseMessage], stop: list[str] | None, options: JsonObject) -> ChatResult:
        """The whole reply. Runs on our loop."""

    @abc.abstractmethod
    def _chunks(
        self, messages: list[BaseMessage], stop: list[str] | None, options: JsonObject
    ) -> AsyncGenerator[ChatGenerationChunk, None]:
        """The reply as it comes. Runs on our loop."""

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: object = None, **options: Any
    ) -> ChatResult:
        return loop.run(loop.call(self._complete(messages, stop, options)))  # so that no timer holds on to the run

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: object = None, **options: Any
    ) -> ChatResult:
        return await loop.call(self._complete(messages, stop, options))

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: object = None, **options: Any
    ) -> Iterator[ChatGenerationChunk]:
        return loop.iterate(loop.aiterate(self._chunks(messages, stop, options)))

    def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: object = None, **options: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        return loop.aiterate(self._chunks(messages, stop, options))
