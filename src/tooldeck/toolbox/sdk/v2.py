"""Drives mcp 2, which also speaks revision 2026-07-28. The adapters cannot be imported beside it."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Self

import anyio
import httpx
import httpx2
from mcp import ClientSession, MCPError, types
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.client.session import ClientRequestContext
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared import inbound
from mcp.shared._error_metadata import ErrorMetadata
from mcp.shared.dispatcher import CallOptions, DispatchContext
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp.shared.message import SessionMessage

from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox import revisions
from tooldeck.toolbox.diagnosis import ErrorReply, ServerError
from tooldeck.toolbox.listener import OnProgress
from tooldeck.toolbox.sdk.common import (
    CallTool,
    Incoming,
    ListTools,
    Peer,
    Pipe,
    PipeStreams,
    SessionSetup,
    as_json,
    serve_streams,
)

log = logging.getLogger("tooldeck")

AuthRequest, AuthResponse = httpx2.Request, httpx2.Response


class OAuthProvider(OAuthClientProvider):
    """Renews the tokens that were stored under mcp 1 too, which name no issuer. Their login's file binds them."""

    def _may_refresh(self) -> bool:
        return self.context.can_refresh_token()


def authorization_answer(query: dict[str, str]) -> AuthorizationCodeResult:
    """Return the browser's answer in the form that the OAuth provider takes."""
    return AuthorizationCodeResult(code=query.get("code", ""), state=query.get("state"), iss=query.get("iss"))


def callbacks_of(client: None, server: str) -> tuple[None, None]:
    """Return no callbacks, since the user can have no MultiServerMCPClient."""
    return None, None


def notification_in(message: object) -> types.Notification[Any, Any] | None:
    """Return the notification that a session's message handler was given, or None for anything else."""
    return message if isinstance(message, types.Notification) else None


def connect_over_pipe(pipe: Pipe, setup: SessionSetup) -> contextlib.AbstractAsyncContextManager[Peer]:
    """Open a session, without greeting the server."""
    streams = PipeStreams(pipe, _parse)
    return _connect(_Streams(streams, streams, setup.on_reply), setup)


@contextlib.asynccontextmanager
async def connect_over_http(name: str, connection: Mapping[str, Any], setup: SessionSetup) -> AsyncIterator[Peer]:
    """Open a session, without greeting the server. `connection` is in the adapters' form."""
    url, ours = connection["url"], connection["httpx_client_factory"](connection["headers"], None, connection["auth"])
    theirs = httpx2.AsyncClient(transport=_ThroughHttpx(ours), trust_env=False)
    theirs.headers.clear()  # or its defaults would replace the entry's
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(ours)
        if connection["transport"] == "sse":
            opening = sse_client(url, httpx_client_factory=lambda *_, **__: theirs, max_sse_event_size=None)
        else:
            await stack.enter_async_context(theirs)
            ends = connection.get("terminate_on_close", True)
            opening = streamable_http_client(url, http_client=theirs, terminate_on_close=ends, max_sse_event_size=None)
        incoming, outgoing = await stack.enter_async_context(opening)
        yield await stack.enter_async_context(_connect(_Streams(incoming, outgoing, setup.on_reply), setup))


async def serve_over_pipe(server: object, pipe: Pipe) -> None:
    """Be a server object's end of a session, until the pipe ends."""
    await serve_streams(server, PipeStreams(pipe, _parse))


def new_server(name: str, version: str, list_tools: ListTools, call_tool: CallTool) -> Server:
    """Make a server that has only tools. It leaves the checking of their arguments to `call_tool`."""

    def incoming(request: ServerRequestContext[Any]) -> Incoming:
        assert request.request_id is not None
        token = (request.meta or {}).get("progress_token")
        return Incoming(request.request_id, request.session, request.request, token, request.session.can_send_request)

    async def on_list(request: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate(await list_tools(incoming(request)))

    async def on_call(request: ServerRequestContext[Any], params: types.CallToolRequestParams) -> types.CallToolResult:
        result = await call_tool(incoming(request), params.name, params.arguments or {})
        return types.CallToolResult.model_validate(result)

    async def screen_discovery(ctx: ServerRequestContext[Any], call_next: CallNext) -> HandlerResult:
        if ctx.method == revisions.DISCOVER and declines_discovery(ctx.params):
            raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
        return await call_next(ctx)

    server = Server(name, version=version, on_list_tools=on_list, on_call_tool=on_call)
    server.middleware.append(screen_discovery)
    return server


def declines_discovery(params: object) -> bool:
    """Return whether a server of ours refuses a `server/discover`, so that its client sends `initialize` instead.

    It refuses a client that takes questions, since only the earlier revisions can ask one in the middle of a run.
    """
    match params:
        case {"_meta": {types.CLIENT_CAPABILITIES_META_KEY: {"elicitation": dict()}}}:
            return True
    return False


def _parse(message: JsonObject) -> types.JSONRPCMessage:
    return types.jsonrpc_message_adapter.validate_python(message, by_name=False)


@contextlib.asynccontextmanager
async def _connect(streams: Any, setup: SessionSetup) -> AsyncIterator[Peer]:
    dispatcher: JSONRPCDispatcher = JSONRPCDispatcher(streams, streams)
    options: dict[str, Any] = {"log_level": "debug", **setup.options}  # the new revision sends no logs unasked
    async with _TolerantSession(dispatcher=dispatcher, **options) as session:
        yield _Peer(session, dispatcher, streams)


class _TolerantSession(ClientSession):
    """Takes the questions that mcp 1 takes. The SDK's own refuses a form that strays from the published schema."""

    async def _on_request(
        self, dctx: DispatchContext[Any], method: str, params: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        if method != "elicitation/create" or dctx.request_id is None:
            return await super()._on_request(dctx, method, params)
        question = types.ElicitRequest.model_validate({"method": method, "params": params})
        context = ClientRequestContext(session=self, request_id=dctx.request_id)
        answer = await self.dispatch_input_request(context, question)
        if isinstance(answer, types.ErrorData):
            raise MCPError.from_error_data(answer)
        return as_json(answer)


class _Peer:
    """Sends requests through the SDK's dispatcher, since its session refuses a whole result for one odd field."""

    def __init__(self, session: ClientSession, dispatcher: JSONRPCDispatcher, streams: "_Streams") -> None:
        self._session, self._dispatcher, self._streams = session, dispatcher, streams
        self.next_request_id = 2  # the SDK gives `initialize` the first
        self._is_modern = False
        self._mirrored: dict[str, dict[tuple[str, ...], str]] = {}  # each tool's arguments that are headers too

    async def greet(self, revision: str) -> JsonObject:
        if revision != revisions.MODERN:
            return as_json(await self._session.initialize())
        # The SDK's own `discover` gives up after 10 s, whatever the entry's startupTimeout.
        self._is_modern = True
        self._session._extensions = {revisions.TASKS: {}}
        self._session.adopt(
            types.DiscoverResult(supported_versions=[revision], capabilities=types.ServerCapabilities())
        )
        greeting = await self.request(revisions.DISCOVER, {}, None)
        if revision not in (greeting.get("supportedVersions") or ()):
            raise ServerError(f"it does not list MCP revision {revision} among those that it speaks.")
        return greeting

    async def request(self, method: str, params: JsonObject, on_progress: OnProgress | None) -> JsonObject:
        options: CallOptions = {"request_id": self.next_request_id, "cancel_on_abandon": False}
        self.next_request_id += 1
        if self._streams.has_ended:
            raise BrokenPipeError
        if on_progress:
            options["on_progress"] = on_progress
        stamped = self._stamped(method, params, options)
        try:
            result = await self._dispatcher.send_raw_request(method, stamped, options)
        except MCPError as error:
            if error.error.message == "Connection closed":
                raise ConnectionResetError from None
            raise ErrorReply.of(error.error.message, error.error.data) from None
        if self._is_modern and method == "tools/list" and isinstance(result.get("tools"), list):
            result["tools"] = [tool for tool in result["tools"] if self._learn_headers_of(tool)]
        return result

    async def cancel(self, request_id: int) -> None:
        method, options = "notifications/cancelled", CallOptions()
        await self._dispatcher.notify(method, self._stamped(method, {"requestId": request_id}, options), options)

    def _stamped(self, method: str, params: JsonObject, options: CallOptions) -> JsonObject:
        """Return the params with what the revision adds to `_meta`, and put its headers in the options."""
        stamped = {**params, "_meta": dict(params.get("_meta") or {})}
        self._session._stamp({"method": method, "params": stamped}, options)
        name = params.get(inbound.NAME_BEARING_METHODS.get(method, "taskId"))
        if self._is_modern and isinstance(name, str):
            options["headers"][inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
            if method == "tools/call":
                mirrored = self._mirrored.get(name, {})
                options["headers"] |= inbound.mcp_param_headers(mirrored, params.get("arguments") or {})
        return {key: value for key, value in stamped.items() if key != "_meta" or value}

    def _learn_headers_of(self, tool: object) -> bool:
        """Note which of a tool's arguments go into headers. Return False if the revision forbids using the tool."""
        if not (isinstance(tool, dict) and isinstance(tool.get("name"), str)):
            return False
        problem = inbound.find_invalid_x_mcp_header(tool.get("inputSchema"))
        if problem:
            log.warning('The tool "%s" was left out: %s.', tool["name"], problem)
            return False
        self._mirrored[tool["name"]] = inbound.x_mcp_header_map(tool.get("inputSchema"))
        return True


class _Streams:
    """Stands between a transport's two streams and the dispatcher, to keep what is known of each request true."""

    def __init__(self, incoming: Any, outgoing: Any, on_reply: Callable[[int], None]) -> None:
        self._incoming, self._outgoing, self._on_reply = incoming, outgoing, on_reply
        self._context = contextvars.copy_context()
        self.has_ended = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self.has_ended = True

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        while True:
            item = await anext(self._incoming)
            # The SDK makes up an error for a reply that never came. Our transport reports that, with its true cause.
            if isinstance(item, SessionMessage) and not isinstance(item.metadata, ErrorMetadata):
                break
        if isinstance(item.message, types.JSONRPCResponse | types.JSONRPCError) and item.message.id is not None:
            with contextlib.suppress(ValueError):
                self._on_reply(int(item.message.id))
        return item

    async def send(self, message: SessionMessage) -> None:
        if isinstance(self._outgoing, PipeStreams):
            await self._outgoing.send(message)
            return
        try:
            # An HTTP request runs in its sender's context, and only the session's keeps addresses out of the logs.
            await asyncio.create_task(self._outgoing.send(message), context=self._context.copy())
        except (anyio.ClosedResourceError, anyio.BrokenResourceError):
            raise BrokenPipeError from None


class _ThroughHttpx(httpx2.AsyncBaseTransport):
    """Sends the SDK's httpx2 requests with our httpx client, which has the auth, the proxies and the watching."""

    def __init__(self, client: httpx.AsyncClient) -> None:
        self._client = client

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        headers = [(name, value) for name, value in request.headers.raw if name.lower() != b"host"]
        ours = self._client.build_request(
            request.method, str(request.url), headers=headers, content=await request.aread()
        )
        response = await self._client.send(ours, stream=True, follow_redirects=False)
        if response.status_code == httpx.codes.ACCEPTED:
            # The SDK would fail the request with an error that looks like the server's. An empty stream gets one that
            # `_Streams` can tell apart.
            await response.aclose()
            return httpx2.Response(200, headers={"content-type": "text/event-stream"})
        headers = [(name, value) for name, value in response.headers.raw if name.lower() != b"content-encoding"]
        return httpx2.Response(response.status_code, headers=headers, stream=_Body(response))


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: httpx.Response) -> None:
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._response.aiter_bytes()

    async def aclose(self) -> None:
        await self._response.aclose()
