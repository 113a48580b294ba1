"""GraphRAG's chat client, made to suit more endpoints and to own up to failures."""

import json
import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import json_repair
import litellm
from graphrag.index.operations.summarize_descriptions.description_summary_extractor import SummarizeExtractor
from graphrag_llm.completion import register_completion
from graphrag_llm.completion.lite_llm_completion import LiteLLMCompletion
from graphrag_llm.config import ModelConfig
from graphrag_llm.types import LLMCompletionChunk, LLMCompletionResponse
from graphrag_llm.utils import create_completion_response
from pydantic import BaseModel, ValidationError

from tooldeck.jsontypes import JsonObject
from tooldeck.models import causes, failures
from tooldeck.models.endings import ending_of
from tooldeck.rag.index.cache import Cache, fingerprint
from tooldeck.rag.models import Endpoint, ProviderError
from tooldeck.rag.upstream.endpoints import TOKENIZER, model_config, provider_error

litellm.enable_json_schema_validation = False  # it would reject good JSON inside a code fence

_THOUGHTS = re.compile(r"^\s*<think>.*?</think>\s*", re.DOTALL)
_WHOLE_RECORDS = re.compile(r"\s*\(.*\)\s*(?=##)", re.DOTALL)  # of an extraction, up to its last separator
_SAMPLING = ("temperature", "top_p")  # DRIFT search always sets them, and reasoning models refuse them
_FORMATS = ("json_schema", "json_object", None)  # the strictest first
_BY_SCHEMA, _ANY_JSON, _PLAIN = range(len(_FORMATS))


@dataclass
class Calls:
    """The chat calls of one job. GraphRAG swallows their errors, and would go on to call the job a success."""

    cache: Cache | None = None
    on_call: Callable[[], None] = lambda: None
    made: int = 0
    unusable: int = 0  # filtered, cut short, not the JSON that was asked for, or refused as too long
    failure: ProviderError | None = None

    @contextmanager
    def raising_failure(self) -> Iterator[None]:
        """Raise the first failure inside, in place of whatever GraphRAG made of it."""
        token = _calls.set(self)
        try:
            yield
        except Exception:
            if not self.failure:
                raise
        finally:
            _calls.reset(token)
        if self.failure:
            raise self.failure from None


_calls: ContextVar[Calls] = ContextVar("calls")


@dataclass
class _Habits:
    """What an endpoint has been found to need."""

    format: int = _BY_SCHEMA  # the first of _FORMATS to try
    streams: bool = False
    refuses: set[str] = field(default_factory=set)


_habits: dict[tuple[str | None, str], _Habits] = {}


def chat_config(endpoint: Endpoint, file: Path) -> ModelConfig:
    """Return settings that make GraphRAG call the endpoint through `Chat`."""
    return model_config(endpoint, file, type="tooldeck", fix=endpoint.fix)


def reply_key(model: str, messages: list[JsonObject]) -> str:
    """Return a reply's key in the cache. A change here makes every user pay for their replies again."""
    return fingerprint(model, [(message["role"], message["content"]) for message in messages])


class Chat(LiteLLMCompletion):
    """Caches replies, learns what its endpoint refuses, and tells `Calls` of every failure."""

    def __init__(self, *, model_config: ModelConfig, fix: str, **arguments: Any) -> None:
        arguments.update(cache=None, tokenizer=TOKENIZER)
        super().__init__(model_config=model_config, **arguments)
        self._name, self._fix = model_config.model, fix
        self._habits = _habits.setdefault((model_config.api_base, self._name), _Habits())

    async def completion_async(self, /, **request: Any) -> Any:
        """Return the reply, or its chunks if a stream is asked for. One that cannot be used is empty."""
        calls = _calls.get()
        if isinstance(request["messages"], str):
            request["messages"] = [{"role": "user", "content": request["messages"]}]
        schema: type[BaseModel] | None = request.pop("response_format", None)
        wants_json = request.pop("response_format_json_object", False) or schema is not None
        if request.pop("stream", False):
            return self._chunks(calls, request, wants_json)

        key = reply_key(self._name, request["messages"])
        stored = calls.cache.get(key) if calls.cache else None
        if stored is not None:
            text, is_whole = stored.decode(), True
        else:
            text, is_whole = await self._reply(calls, request, wants_json, schema)
        if not is_whole:
            calls.unusable += 1
        elif calls.cache and stored is None:
            calls.cache.put({key: text.encode(errors="replace")})
        response = create_completion_response(text)
        if schema and text:
            response.formatted_response = schema.model_validate_json(text)
        return response

    async def _reply(
        self, calls: Calls, request: JsonObject, wants_json: bool, schema: type[BaseModel] | None
    ) -> tuple[str, bool]:
        """Return what can be used of the reply, and whether that is all of it.

        One that misses its schema gets a second try, with the schema spelt out.
        """
        for first_format in (_BY_SCHEMA, _ANY_JSON) if schema else (_ANY_JSON,):
            with self._counted(calls):
                try:
                    text, reason = await _read(
                        await self._send(request, first_format if wants_json else _PLAIN, schema)
                    )
                except Exception as error:
                    if _cause_of(error) in ("filtered", "overflow"):  # the fault of this text, and not of the others
                        return "", False
                    raise
            text = _THOUGHTS.sub("", text)
            if ending_of(reason) != "whole":
                records = _WHOLE_RECORDS.match(text) if ending_of(reason) == "cut" and not wants_json else None
                return records[0] if records else "", False
            usable = _as_json(text, schema) if wants_json else text
            if usable:
                return usable, True
        return "", not wants_json

    async def _chunks(self, calls: Calls, request: JsonObject, wants_json: bool) -> AsyncIterator[LLMCompletionChunk]:
        first_format = _ANY_JSON if wants_json else _PLAIN
        reason = ""
        with self._counted(calls):
            async for chunk in await self._send(request | {"stream": True}, first_format, None):
                if chunk.choices:  # Azure sends some without
                    reason += _finish_reason(chunk.choices[0])
                    yield chunk
        if ending_of(reason) != "whole":
            calls.failure = ProviderError(
                f'The answer of {self._name} is incomplete: its finish reason was "{reason}". '
                "Try again, or use another model."
            )
            raise calls.failure

    async def _send(self, request: JsonObject, first_format: int, schema: type[BaseModel] | None) -> Any:
        """Send the request, changed after each refusal that names a quirk. Only changes that worked are kept."""
        habits = self._habits
        place, streams, refused = max(first_format, habits.format), habits.streams, set(habits.refuses)
        while True:
            extra = _format_request(request["messages"], _FORMATS[place], schema)
            if streams:
                extra["stream"] = True
            try:
                reply = await cast(Any, self._completion_async)(
                    **request | extra | dict.fromkeys(refused), metrics=None
                )
            except Exception as error:
                if _cause_of(error) not in ("invalid", "schema"):
                    raise
                if setting := causes.refused_setting(str(error), set(_SAMPLING) - refused):
                    refused.add(setting)
                elif not streams and causes.wants_streaming(str(error)):
                    streams = True
                elif _FORMATS[place]:
                    place += 1
                else:
                    raise
            else:
                habits.streams = streams
                habits.refuses |= refused
                habits.format = place if place > first_format else habits.format
                return reply

    @contextmanager
    def _counted(self, calls: Calls) -> Iterator[None]:
        if calls.failure:  # the job is lost, so spend nothing more on it
            raise calls.failure
        try:
            yield
        except Exception as error:
            calls.failure = calls.failure or provider_error(error, self._name, self._fix)
            raise calls.failure from None
        calls.made += 1
        calls.on_call()


def _format_request(messages: list[JsonObject], kind: str | None, schema: type[BaseModel] | None) -> JsonObject:
    if kind == "json_schema":
        return {"response_format": schema}
    request: JsonObject = {"response_format": {"type": kind}} if kind else {}
    if schema:
        shape = f"Reply with one JSON object that follows this schema:\n{json.dumps(schema.model_json_schema())}"
        request["messages"] = [{"role": "system", "content": shape}, *messages]
    return request


def _cause_of(error: Exception) -> causes.Cause | None:
    failure = failures.of_error(error)
    return failure.cause if failure else None


async def _read(reply: LLMCompletionResponse[BaseModel] | AsyncIterator[LLMCompletionChunk]) -> tuple[str, str]:
    """Return a reply's text and its finish reason."""
    if isinstance(reply, LLMCompletionResponse):
        return reply.content or "", "".join(map(_finish_reason, reply.choices))
    choices = [chunk.choices[0] async for chunk in reply if chunk.choices]
    return "".join(choice.delta.content or "" for choice in choices), "".join(map(_finish_reason, choices))


def _finish_reason(choice: object) -> str:
    """Return a choice's finish reason.

    LiteLLM turns one that it does not know into "stop", and keeps it beside that.
    """
    own = (getattr(choice, "provider_specific_fields", None) or {}).get("native_finish_reason")
    mapped = getattr(choice, "finish_reason", None) or ""
    return str(own if own and mapped == "stop" else mapped)


def _as_json(text: str, schema: type[BaseModel] | None) -> str | None:
    """Return the object in a reply, without the prose or code fence around it."""
    data = json_repair.loads(text[text.find("{") :]) if "{" in text else None
    data = data[0] if isinstance(data, list) and data else data
    if not isinstance(data, dict):
        return None
    try:
        return schema.model_validate(data).model_dump_json() if schema else json.dumps(data, ensure_ascii=False)
    except ValidationError:
        return None


_summarise = SummarizeExtractor._summarize_descriptions_with_llm  # noqa: SLF001


async def _summary_or_descriptions(
    extractor: SummarizeExtractor, name: str | tuple[str, str] | list[str], descriptions: list[str]
) -> str:
    """Keep an entity's descriptions when the model gives no summary of them. GraphRAG would leave it with none."""
    return await _summarise(extractor, name, descriptions) or " ".join(descriptions)


register_completion("tooldeck", Chat)
SummarizeExtractor._summarize_descriptions_with_llm = _summary_or_descriptions  # type: ignore[assignment]  # noqa: SLF001
