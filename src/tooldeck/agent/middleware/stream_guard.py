"""Watches a reply as it streams, for what LangChain's finished message no longer shows."""

import contextlib
import json
import re
from collections.abc import Iterator
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import ModelAPIError, ModelError
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, GenerationChunk, LLMResult
from langchain_core.runnables.config import merge_configs, var_child_runnable_config

from tooldeck.agent.failures import Stopped
from tooldeck.agent.middleware import reply_faults
from tooldeck.errors import describe
from tooldeck.models import failures, model_errors
from tooldeck.models.calls import StreamedCalls
from tooldeck.threads import thoughts

MOST_CHARACTERS = 2_000_000  # more than any model may write in one reply
_STRETCH = 50_000  # this many characters of one short passage over and over are a model that is stuck
_LONGEST_PASSAGE = 2_000
_ALWAYS_SAY_WHY_THEY_END = ("anthropic", "bedrock_converse", "google_genai")
_WHO = "The model's provider"
_NO_REPLY = re.compile(r"No generations? (found in stream|chunks)|null value for .choices|missing .choices")


class _Stream:
    """What one model call has streamed so far."""

    def __init__(self) -> None:
        self.calls = StreamedCalls()
        self._size = self._checked = 0
        self._latest: list[str] = []

    def add(self, chunk: AIMessageChunk) -> None:
        text = thoughts.beside_text(chunk) + chunk.text
        for part in chunk.tool_call_chunks:
            function = {"name": part["name"], "arguments": part["args"]}
            self.calls.add({"index": part["index"], "id": part["id"], "function": function})
            if chunk.chunk_position != "last":
                text += part["args"] or ""
        self._size += len(text)
        self._latest.append(text)
        if self._size - self._checked >= _STRETCH:
            stretch, self._latest, self._checked = "".join(self._latest)[-_STRETCH:], [], self._size
            is_stuck = stretch.find(stretch[:-_LONGEST_PASSAGE], 1) > 0
            if is_stuck or self._size > MOST_CHARACTERS:
                raise Stopped(reply_faults.ENDLESS.error, reply_faults.ENDLESS.code)


class StreamGuard(BaseCallbackHandler):
    """Stops a reply that has no end. Keeps the calls' raw text, since LangChain completes arguments that were cut."""

    run_inline = raise_error = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_custom_event = True

    def __init__(self) -> None:
        self._streams: dict[UUID, _Stream] = {}
        self._corrections: dict[str | None, dict[str, object]] = {}  # by the reply's id
        self._unfinished: set[str | None] = set()
        self._client_error: BaseException | None = None
        self._had_no_choices = False

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        """Attach the guard to every model call that is made inside."""
        token = var_child_runnable_config.set(merge_configs(var_child_runnable_config.get(), {"callbacks": [self]}))
        try:
            yield
        finally:
            var_child_runnable_config.reset(token)

    def as_it_came(self, reply: AIMessage) -> AIMessage:
        """The reply, with its calls and its ending as they really were."""
        if reply.id in self._unfinished and (reason := _reason_when_unsaid(reply)):
            return reply.model_copy(update={"response_metadata": reply.response_metadata | {"finish_reason": reason}})
        correction = self._corrections.get(reply.id)
        return reply.model_copy(update=correction) if correction else reply

    def as_model_error(self, error: Exception) -> ModelError | None:
        """Put any client's failure in our terms. Return None if the fault is not the provider's."""
        if isinstance(error, ModelError):
            return model_errors.explained(error, _WHO) or error
        if self._had_no_choices and isinstance(error, IndexError):
            return ModelAPIError("The model's provider sent a reply with nothing in it.")
        if error is not self._client_error and not failures.was_binding_tools(error):
            return None
        if isinstance(error, json.JSONDecodeError) or _NO_REPLY.search(str(error)):
            return ModelAPIError(f"The model's provider sent no reply that could be read: {describe(error)}")
        return model_errors.explained(error, _WHO)

    def on_llm_error(self, error: BaseException, **rest: object) -> None:
        self._client_error = error

    def on_llm_new_token(
        self, token: object, *, chunk: GenerationChunk | ChatGenerationChunk | None = None, run_id: UUID, **rest: object
    ) -> None:
        if isinstance(chunk, ChatGenerationChunk) and isinstance(chunk.message, AIMessageChunk):
            self._streams.setdefault(run_id, _Stream()).add(chunk.message)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **rest: object) -> None:
        stream = self._streams.pop(run_id, None)
        generation = next((generation for choices in response.generations for generation in choices), None)
        self._had_no_choices = generation is None
        if not (stream and isinstance(generation, ChatGeneration) and isinstance(generation.message, AIMessage)):
            return
        reply = generation.message
        if not reply_faults.finish_reason(reply):
            self._unfinished.add(reply.id)
        if not stream.calls:
            return
        valid, invalid, _ = stream.calls.gathered(has_finished=reply.id not in self._unfinished)
        as_read = [(call["name"], call["args"]) for call in reply.tool_calls]
        if as_read != [(call["name"], call["args"]) for call in valid] or len(invalid) != len(reply.invalid_tool_calls):
            self._corrections[reply.id] = {"tool_calls": valid, "invalid_tool_calls": invalid}


def _reason_when_unsaid(reply: AIMessage) -> str | None:
    """Return the ending of a stream that gave none, or None if that says nothing against the reply."""
    maker = reply.response_metadata.get("model_provider")
    is_from_responses_api = maker == "openai" and str(reply.response_metadata.get("id")).startswith("resp_")
    if maker in _ALWAYS_SAY_WHY_THEY_END or is_from_responses_api:
        return "stream aborted"
    # Some compatible hosts end with [DONE] alone, which other clients do not tell from a closed connection.
    is_answer = reply.text and not (reply.tool_calls or reply.invalid_tool_calls)
    return reply_faults.UNCONFIRMED if maker and is_answer else None
