"""The HTTP transports. The SDK speaks them; this watches the traffic, since the SDK only logs most failures."""

import asyncio
import contextlib
import contextvars
import json
import logging
from collections.abc import AsyncGenerator, Generator
from typing import Any, cast

import httpx

from tooldeck import loop, net
from tooldeck.config.entry import ServerEntry
from tooldeck.jsontypes import JsonObject
from tooldeck.secrets import mask
from tooldeck.toolbox import revisions
from tooldeck.toolbox.diagnosis import HttpRefusal, Rejected, ServerError, explain
from tooldeck.toolbox.oauth.signing import auth_for
from tooldeck.toolbox.sdk import installed as sdk
from tooldeck.toolbox.sdk.common import Peer, SessionSetup
from tooldeck.toolbox.transports import messages
from tooldeck.toolbox.transports.events import EventStream
from tooldeck.toolbox.transports.interface import Watcher

# Calls have deadlines of their own, and an idle event stream is no fault.
_TIMEOUT = httpx.Timeout(30, read=None, pool=None)
_BODY_BYTES, _BODY_SECONDS = 2000, 2  # of a refusal
_A_PAGE = 'it answered with a web page. Check that "url" is the MCP endpoint, often /mcp or /sse.'
_NO_STREAM = "it accepted the call with HTTP 202, but offers no event stream on which the reply could come."
_RESUME_ATTEMPTS = 2  # as many as the SDK makes
_PINGS = ("ping", revisions.DISCOVER)
# These log whole URLs, keys included, and tracebacks of failures that we report in our own words.
_TALKATIVE = ("httpx", "httpx2", "mcp.client.sse", "mcp.client.streamable_http")

_is_our_traffic = contextvars.ContextVar("is_our_traffic", default=False)
log = logging.getLogger("tooldeck.traffic")


class Http:
    """A Transport over streamable HTTP or SSE, whichever the entry names."""

    remark = ""
    _watcher: Watcher

    def __init__(self, entry: ServerEntry) -> None:
        self._entry = entry
        self._has_session = False
        self.is_stateless = entry.transport != "sse"  # until it names a session
        self._refused: set[int | None] = set()
        self._offers_stream: bool | None = None  # the session's own; None until the server has said
        self._accepted: set[int] = set()  # the requests whose replies can come only on that stream, until then
        # The requests whose streams the SDK will resume, by their last event's id, with the attempts that are left.
        self._resumable: dict[str, tuple[int, int]] = {}

    async def start(self, watcher: Watcher) -> None:
        """Do nothing, since nothing is sent until there is a session."""
        self._watcher = watcher
        divert_library_logs()

    def connect(self, setup: SessionSetup) -> contextlib.AbstractAsyncContextManager[Peer]:
        """Open a session, on an HTTP client that is watched."""
        entry = self._entry
        connection = {
            **entry.connection,
            "transport": entry.transport,
            "url": entry.url,
            "headers": entry.headers,
            "auth": self._auth(),
            "httpx_client_factory": self._new_client,
        }
        if entry.transport == "sse":
            connection.pop("terminate_on_close", None)
        return sdk.connect_over_http(entry.name, connection, setup)

    async def stop(self, *, gently: bool) -> None:
        """Do nothing, since leaving the session has closed its client."""

    def never_ran(self, request_id: int) -> bool:
        """Return whether the server had forgotten the session, and so did not run the request."""
        return request_id in self._refused

    def with_evidence(self, cause: str) -> str:
        """Return the cause as it is, since it has all that is known."""
        return cause

    def _auth(self) -> object:
        given = self._entry.connection.get("auth")
        if given is None:  # a factory may bring auth of its own
            return None if "httpx_client_factory" in self._entry.connection else auth_for(self._entry)
        if callable(given):
            given = httpx.FunctionAuth(given)
        is_sync = isinstance(given, httpx.Auth) and type(given).async_auth_flow is httpx.Auth.async_auth_flow
        return _AuthInThreads(cast("httpx.Auth", given)) if is_sync else given

    def _new_client(
        self, headers: dict[str, str] | None = None, timeout: object = None, auth: httpx.Auth | None = None
    ) -> httpx.AsyncClient:
        factory = self._entry.connection.get("httpx_client_factory")
        if callable(factory):
            client: httpx.AsyncClient = factory(headers=headers, timeout=_TIMEOUT, auth=auth)
        else:
            client = net.new_client(self._entry.url, _TIMEOUT, headers, auth)
        send = client.send

        # Unlike an event hook, this sees only a request's last response, after auth has renewed a token or failed to.
        async def watched_send(request: httpx.Request, **options: Any) -> httpx.Response:
            try:
                response = await send(request, **options)
            except httpx.TransportError as error:
                if self._has_session and request.method == "POST":
                    return self._after_break(request, error)
                self._after_failed_resume(request, explain(self._entry, error))
                raise
            except Exception as error:  # from auth
                if self._has_session and request.method == "POST":
                    return self._fail_alone(request, error)
                self._watcher.lose(error)
                raise
            return await self._inspect(response)

        client.send = watched_send  # type: ignore[method-assign]
        return client

    async def _inspect(self, response: httpx.Response) -> httpx.Response:
        """Return the response for the SDK to see."""
        request = response.request
        if response.is_error and request.method == "POST":
            return self._after_refusal(request, await _refusal_in(response))
        if request.method == "GET":
            return self._after_get(request, response)
        request_id = _request_id(_message_in(request))
        is_followable = response.status_code in (307, 308) and response.has_redirect_location
        if request_id is not None and self._has_session and response.is_redirect and not is_followable:
            # A 303 may follow a call that ran, and mcp 2 would report it as the server's refusal.
            await response.aclose()
            return self._after_nonsense(request, f"it answered HTTP {response.status_code}, a redirect, and no reply.")
        if request_id is None or not response.is_success:
            return response
        if "mcp-session-id" in response.headers:
            self.is_stateless = False
        if self._entry.transport == "sse":  # whose replies come on its one stream
            if response.status_code == 200 and _is_page(response):
                await response.aclose()
                return self._after_nonsense(request, _A_PAGE)
            self._has_session = True
            return response
        if _is_stream(response):
            self._has_session = True
            return self._watched(response, request_id)
        if response.status_code == 202 and "mcp-session-id" in request.headers:
            self._accepted.add(request_id)
            self._settle_accepted()
            return response
        return await self._read_whole(request, response)

    def _after_get(self, request: httpx.Request, response: httpx.Response) -> httpx.Response:
        if "last-event-id" not in request.headers and response.status_code in (200, 404, 405):
            self._offers_stream = response.is_success and _is_stream(response)
            self._settle_accepted()
        if response.is_success and _is_stream(response):
            resumed = self._resumable.get(request.headers.get("last-event-id", ""))
            return self._watched(response, resumed[0] if resumed else None)
        if not response.is_redirect:
            self._after_failed_resume(request, f"it answered HTTP {response.status_code}.")
        return response

    def _settle_accepted(self) -> None:
        """Fail the requests that got HTTP 202 if the session has no stream, and forget them once that is known."""
        while self._accepted and self._offers_stream is not None:
            request_id = self._accepted.pop()
            if not self._offers_stream:
                self._watcher.refuse(request_id, ServerError(_NO_STREAM))

    def _watched(self, response: httpx.Response, request_id: int | None) -> httpx.Response:
        resumed_from = response.request.headers.get("last-event-id", "")
        self._resumable.pop(resumed_from, None)
        events = EventStream(response, request_id, self._after_early_end)
        events.last_event_id = resumed_from
        return _with_body(response, "text/event-stream", events)

    def _after_early_end(self, events: EventStream, error: httpx.RequestError | None) -> None:
        """Handle a request's stream that ended before its reply. The request was accepted, so it may have run."""
        assert events.request_id is not None
        if error:
            self._watcher.doubt()
        if events.last_event_id and self._entry.protocol != revisions.MODERN:
            self._resumable[events.last_event_id] = events.request_id, _RESUME_ATTEMPTS
            return
        cause = f"it ended its event stream with no reply.{_quoted(events.unread)}"
        self._watcher.refuse(events.request_id, ServerError(explain(self._entry, error) if error else cause))

    def _after_failed_resume(self, request: httpx.Request, cause: str) -> None:
        event_id = request.headers.get("last-event-id", "")
        if event_id not in self._resumable:
            return
        request_id, attempts = self._resumable.pop(event_id)
        if attempts > 1:
            self._resumable[event_id] = request_id, attempts - 1
        else:
            failure = ServerError(f"it ended its event stream with no reply, and when asked for the rest, {cause}")
            self._watcher.refuse(request_id, failure)

    async def _read_whole(self, request: httpx.Request, response: httpx.Response) -> httpx.Response:
        """Read a reply before the SDK does.

        The SDK only logs a reply that it cannot read, and its call would wait until its deadline.
        """
        try:
            body = await response.aread()
        except httpx.TransportError as error:
            await response.aclose()
            if not self._has_session:
                raise
            return self._after_break(request, error)
        except httpx.DecodingError:
            await response.aclose()
            return self._after_nonsense(request, "its reply is not compressed in the way that it claims.")
        message, line = messages.read_for_sdk(body)
        if not messages.is_reply(message, _request_id(_message_in(request))):
            return self._after_nonsense(request, _A_PAGE if _is_page(response) else _about_unreadable(response))
        self._has_session = True
        return _with_body(response, "application/json", httpx.ByteStream(line))  # many servers leave a default type

    def _after_nonsense(self, request: httpx.Request, cause: str) -> httpx.Response:
        """Handle a reply that cannot be read. The request was accepted, so it may have run."""
        if not self._has_session:
            self._watcher.lose(ServerError(cause))
        return self._fail_alone(request, ServerError(cause))

    def _after_break(self, request: httpx.Request, error: httpx.TransportError) -> httpx.Response:
        """Handle one broken connection. A ping tells whether the server has failed too."""
        if _message_in(request).get("method") in (*_PINGS, "notifications/initialized"):
            self._watcher.lose(error)
        else:
            self._watcher.doubt()
        was_sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
        failure = ServerError if was_sent else Rejected
        return self._fail_alone(request, failure(explain(self._entry, error)))

    def _after_refusal(self, request: httpx.Request, refusal: HttpRefusal) -> httpx.Response:
        message = _message_in(request)
        names_session = "mcp-session-id" in request.headers or self._entry.transport == "sse"
        if not self._has_session:
            self._watcher.lose(refusal)
        elif names_session and refusal.status == 404:
            self._refused.add(_request_id(message))
            self._watcher.lose(refusal)
        elif names_session and refusal.status == 400:
            # Some servers say this of a session that they forgot. If so, they say it to a ping too.
            if message.get("method") == "ping":
                self._watcher.lose(refusal)
            elif _request_id(message) is not None:
                self._watcher.doubt()
        return self._fail_alone(request, refusal)

    def _fail_alone(self, request: httpx.Request, cause: Exception) -> httpx.Response:
        """Fail one request, and keep the session.

        The SDK ends its session at any HTTP error, so it is told that the message was accepted.
        """
        request_id = _request_id(_message_in(request))
        if request_id is not None:
            self._watcher.refuse(request_id, cause)
        return httpx.Response(202, request=request)


def _is_stream(response: httpx.Response) -> bool:
    kind: str = response.headers.get("content-type", "")
    return kind.lower().startswith("text/event-stream")


def _with_body(response: httpx.Response, kind: str, body: httpx.AsyncByteStream) -> httpx.Response:
    """Return a success with the response's headers, and a body that is already decoded."""
    headers = response.headers.copy()
    headers["content-type"] = kind
    for name in ("content-encoding", "content-length"):
        headers.pop(name, None)
    return httpx.Response(200, headers=headers, stream=body, request=response.request)


def _is_page(response: httpx.Response) -> bool:
    return "html" in response.headers.get("content-type", "")


def _about_unreadable(response: httpx.Response) -> str:
    said = _quoted(response.content)
    return f"its HTTP {response.status_code} holds no MCP reply, or one nested too deeply to read.{said}"


def _quoted(body: bytes) -> str:
    text = " ".join(mask(body[:_BODY_BYTES].decode(errors="replace")).split())
    return f" It said: {text[:500]}" if text else ""


async def _refusal_in(response: httpx.Response) -> HttpRefusal:
    body = b""
    with contextlib.suppress(TimeoutError, httpx.HTTPError):
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) >= _BODY_BYTES:
                    break
    await response.aclose()
    text = "" if _is_page(response) else " ".join(body[:_BODY_BYTES].decode(errors="replace").split())
    return HttpRefusal(response.status_code, text, response.headers.get("retry-after", ""))


def divert_library_logs() -> None:
    """Send the libraries' records about this task's traffic to our debug log, masked. The host's own are untouched."""
    _is_our_traffic.set(True)
    for name in _TALKATIVE:
        logging.getLogger(name).addFilter(_divert_if_ours)


def _divert_if_ours(record: logging.LogRecord) -> bool:
    if not _is_our_traffic.get():
        return True
    log.debug("%s: %s", record.name, mask(record.getMessage())[:2000])
    return False


class _AuthInThreads(httpx.Auth):
    """Runs a user's sync auth in threads.

    It may fetch a token, which would hold up every connection if it ran on the loop.
    """

    def __init__(self, auth: httpx.Auth) -> None:
        self._auth = auth

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        if self._auth.requires_request_body:
            await request.aread()
        flow = self._auth.auth_flow(request)
        signed = await loop.in_thread(_advance, flow, None)
        while signed is not None:
            response = yield signed
            if self._auth.requires_response_body:
                await response.aread()
            signed = await loop.in_thread(_advance, flow, response)


def _advance(flow: Generator[httpx.Request, Any, None], response: httpx.Response | None) -> httpx.Request | None:
    try:
        return flow.send(response)
    except StopIteration:
        return None


def _request_id(message: JsonObject) -> int | None:
    return message.get("id") if "method" in message else None


def _message_in(request: httpx.Request) -> JsonObject:
    with contextlib.suppress(ValueError, httpx.RequestNotRead):
        return dict(json.loads(request.content))
    return {}
