"""Sends requests to one OpenAI-style host, in the API and the form that it turns out to take, and reads its replies."""

import contextlib
import json
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any

import httpx
import openai
from langchain_core import exceptions as errors

from tooldeck import net
from tooldeck.errors import printable
from tooldeck.jsontypes import JsonObject
from tooldeck.models import prompt_caching, refusals, responses
from tooldeck.models.completion import choice_in, finish_reason_in
from tooldeck.models.learned_quirks import LearnedQuirks
from tooldeck.models.providers import Api, Provider

MOST_BYTES = 64_000_000  # of one reply; 128,000 tokens take about half of that when streamed
MOST_CHARACTERS = 2_000_000  # of its streamed text

_TIMEOUT = httpx.Timeout(600, connect=15, pool=None)
_NOT_SERVED = re.compile(r"responses|not ?supported|unsupported|api.version|unknown parameter", re.IGNORECASE)

log = logging.getLogger("tooldeck.traffic")


class _Endless(Exception):
    """A reply passed MOST_BYTES or MOST_CHARACTERS."""


class Host:
    """Used on our loop."""

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.client = _client_for(provider)
        self.learned_quirks = LearnedQuirks()
        self._apis = provider.apis  # those still to be tried, the likeliest first

    async def pieces(
        self, payload_for: Callable[[Api], JsonObject], *, stream: bool
    ) -> AsyncGenerator[JsonObject, None]:
        """The reply, as the pieces of a chat completion. A whole reply is one piece."""
        with refusals.explained(self.provider):
            api, response = await self._open(payload_for, stream=stream)
            reader = responses.Reader(self.provider)
            has_finished, characters = False, 0
            events = _Events(cast_to=object, response=response, client=self.client)
            async with contextlib.aclosing(response):
                try:
                    async for event in self._read(response, events):
                        _log("model <- %s", event)
                        piece = reader.piece_of(event) if api == "responses" else event
                        choice = choice_in(piece)
                        if choice.get("error"):  # OpenRouter puts it beside the part of the reply that came before
                            raise refusals.failure(self.provider, choice["error"])
                        has_finished = has_finished or bool(finish_reason_in(piece))
                        yield piece
                        characters += len((choice.get("delta") or {}).get("content") or "")
                        if characters > MOST_CHARACTERS:
                            raise _Endless
                except _Endless:
                    yield {"choices": [{"delta": {}, "finish_reason": "length"}]}
                    return
            if _is_streamed(response) and not (has_finished or (events.is_done and api == "chat")):
                raise refusals.no_reply(self.provider, "sent a reply that was cut off.")

    async def _read(self, response: httpx.Response, events: "_Events") -> AsyncIterator[JsonObject]:
        """Hosts do not always answer in the form that was asked for."""
        if _is_streamed(response):
            async for event in events:
                yield event
        else:
            body = b"".join([part async for part in _limited(response)])
            yield refusals.reply_in(self.provider, response.status_code, body.decode(errors="replace"))

    async def _open(self, payload_for: Callable[[Api], JsonObject], *, stream: bool) -> tuple[Api, httpx.Response]:
        """The first API that answers is the one used from then on."""
        *preferred, last = self._apis
        for api in preferred:
            try:
                return await self._settle_on(api, payload_for(api), stream=stream)
            except errors.ModelError as error:
                if not self._may_lack_api(error):
                    raise
        return await self._settle_on(last, payload_for(last), stream=stream)

    async def _settle_on(self, api: Api, payload: JsonObject, *, stream: bool) -> tuple[Api, httpx.Response]:
        """Send the request, changed after each refusal that names a quirk. Only changes that worked are kept."""
        trial = self.learned_quirks.copy()
        while True:
            body = trial.apply(payload, stream=stream)
            if not trial.refuses_cache_marks:
                body = prompt_caching.marked(body, self.provider)
            try:
                response = await self._post(api, body)
            except errors.ModelInvalidRequestError as error:
                if not trial.learn(str(error), body):
                    raise
            else:
                self.learned_quirks.adopt(trial)
                self._apis = (api,)
                return api, response

    def _may_lack_api(self, error: errors.ModelError) -> bool:
        if isinstance(error, errors.ModelAuthenticationError):
            return self.provider.name == "azure"  # a role, or a gateway, may allow only chat completions
        if isinstance(error, errors.ModelInvalidRequestError):
            return bool(_NOT_SERVED.search(str(error)))
        return isinstance(error, errors.ModelNotFoundError)

    async def _post(self, api: Api, body: JsonObject) -> httpx.Response:
        """The SDK's plain `post`: its typed methods would walk every message and tool, and refuse unknown fields."""
        url = "/chat/completions"
        if api == "responses":
            url, body = self.provider.responses_url, responses.as_sent(body)
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        history = body.get("messages") or body.get("input") or [{}]
        _log(f"model -> {len(content)} bytes, {len(body.get('tools', ()))} tools, ending %s", history[-1])
        with refusals.explained(self.provider):
            return await self.client.post(url, content=content, cast_to=httpx.Response, stream=True)


class _Events(openai.AsyncStream[Any]):
    """Notes the closing [DONE], which is all that some hosts give to say that a reply is whole."""

    is_done = False

    async def _iter_events(self) -> AsyncIterator[Any]:
        async for event in self._decoder.aiter_bytes(_limited(self.response)):
            if event.data.startswith("[DONE]"):
                self.is_done = True  # and reads on, so that the connection can be used again
            elif event.data.strip() and not self.is_done:
                yield event


def _is_streamed(response: httpx.Response) -> bool:
    return "event-stream" in response.headers.get("content-type", "")


async def _limited(response: httpx.Response) -> AsyncIterator[bytes]:
    size = 0
    async for part in response.aiter_bytes():
        size += len(part)
        if size > MOST_BYTES:
            raise _Endless
        yield part


def _client_for(provider: Provider) -> openai.AsyncOpenAI:
    headers: JsonObject = {"OpenAI-Organization": openai.omit, "OpenAI-Project": openai.omit, **provider.headers}
    return openai.AsyncOpenAI(
        api_key=provider.api_key,
        base_url=provider.base_url,
        default_headers=headers,
        default_query={"api-version": provider.api_version} if provider.api_version else None,
        http_client=net.new_client(provider.base_url, _TIMEOUT),
        timeout=_TIMEOUT,
        max_retries=0,  # the run retries, within its own time limit
    )


def _log(line: str, data: JsonObject) -> None:
    if log.isEnabledFor(logging.DEBUG):
        log.debug(line, printable(json.dumps(data, ensure_ascii=False))[:2000])
