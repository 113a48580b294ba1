"""Drives mcp 1. Remote sessions are opened by the adapters' MultiServerMCPClient."""

import contextlib
import copy
from collections.abc import AsyncIterator
from typing import Any

import anyio
import httpx
from langchain_mcp_adapters.callbacks import CallbackContext, Callbacks
from langchain_mcp_adapters.client import MultiServerMCPClient
from mcp import ClientSession, McpError, types
from mcp.client.auth import OAuthClientProvider
from mcp.client.session import ElicitationFnT, LoggingFnT
from mcp.server.lowlevel import Server
from pydantic import RootModel

from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox.diagnosis import ErrorReply
from tooldeck.toolbox.listener import OnProgress
from tooldeck.toolbox.sdk.common import (
    CallTool,
    Incoming,
    ListTools,
    Peer,
    Pipe,
    PipeStreams,
    SessionSetup,
    serve_streams,
)

# The OAuth provider, and the types of the HTTP messages that it gives and takes.
OAuthProvider = OAuthClientProvider
AuthRequest, AuthResponse = httpx.Request, httpx.Response


def authorization_answer(query: dict[str, str]) -> tuple[str, str | None]:
    """Return the browser's answer in the form that the OAuth provider takes."""
    return query.get("code", ""), query.get("state")


def callbacks_of(client: MultiServerMCPClient | None, server: str) -> tuple[LoggingFnT | None, ElicitationFnT | None]:
    """Return the callbacks of the user's own client for a server's logs and for its questions."""
    given = (client.callbacks if client else Callbacks()).to_mcp_format(context=CallbackContext(server))
    return given.logging_callback, given.elicitation_callback


def notification_in(message: object) -> types.Notification[Any, Any] | None:
    """Return the notification that a session's message handler was given, or None for anything else."""
    return message.root if isinstance(message, types.ServerNotification) else None


@contextlib.asynccontextmanager
async def connect_over_pipe(pipe: Pipe, setup: SessionSetup) -> AsyncIterator[Peer]:
    """Open a session, without greeting the server."""
    streams: Any = PipeStreams(pipe, types.JSONRPCMessage.model_validate)
    async with ClientSession(streams, streams, **setup.options) as session:
        yield _Peer(session, setup)


@contextlib.asynccontextmanager
async def connect_over_http(name: str, connection: Any, setup: SessionSetup) -> AsyncIterator[Peer]:
    """Open a session with a copy of the client, which may be the user's own, without greeting the server."""
    own = copy.copy(setup.client or MultiServerMCPClient())
    own.connections = {name: connection | {"session_kwargs": setup.options}}
    own.callbacks = Callbacks()  # they would replace the session's, which pass things on to them
    async with own.session(name, auto_initialize=False) as session:
        yield _Peer(session, setup)


async def serve_over_pipe(server: object, pipe: Pipe) -> None:
    """Be a server object's end of a session, until the pipe ends."""
    await serve_streams(server, PipeStreams(pipe, types.JSONRPCMessage.model_validate))


def new_server(name: str, version: str, list_tools: ListTools, call_tool: CallTool) -> Server:
    """Make a server that has only tools. It leaves the checking of their arguments to `call_tool`."""
    server = Server(name, version)

    def incoming() -> Incoming:
        request = server.request_context
        token = request.meta.progressToken if request.meta else None
        return Incoming(request.request_id, request.session, request.request, token, can_be_asked=True)

    async def on_list() -> list[types.Tool]:
        return types.ListToolsResult.model_validate(await list_tools(incoming())).tools

    async def on_call(tool: str, arguments: JsonObject) -> types.CallToolResult:
        return types.CallToolResult.model_validate(await call_tool(incoming(), tool, arguments))

    server.list_tools()(on_list)  # type: ignore[no-untyped-call]
    server.call_tool(validate_input=False)(on_call)
    return server


def declines_discovery(params: object) -> bool:
    """Return whether a server of ours refuses a `server/discover`, so that its client sends `initialize` instead."""
    return True


class _Peer:
    def __init__(self, session: ClientSession, setup: SessionSetup) -> None:
        self._session = session
        answer, deliver = session._received_request, session._handle_response

        # The SDK answers a server's request inside its read loop, so one open question would stall every call.
        async def start_answer(responder: Any) -> None:
            setup.start_task(answer(responder))

        # It also drops, unseen, the reply to a request that nobody waits for.
        async def note_reply(message: Any) -> None:
            with contextlib.suppress(ValueError):
                setup.on_reply(int(message.message.root.id))
            await deliver(message)

        session._received_request = start_answer  # type: ignore[method-assign]
        session._handle_response = note_reply  # type: ignore[method-assign]

    @property
    def next_request_id(self) -> int:
        return self._session._request_id

    async def greet(self, revision: str) -> JsonObject:
        return (await self._session.initialize()).model_dump(exclude_none=True)

    async def request(self, method: str, params: JsonObject, on_progress: OnProgress | None) -> JsonObject:
        request: Any = _RawRequest(method, params)
        try:
            reply = await self._session.send_request(request, _RawResult, progress_callback=on_progress)
        except (anyio.ClosedResourceError, anyio.BrokenResourceError):
            raise BrokenPipeError from None
        except McpError as error:
            if error.error.message == "Connection closed":
                raise ConnectionResetError from None
            raise ErrorReply.of(error.error.message, error.error.data) from None
        return reply.root

    async def cancel(self, request_id: int) -> None:
        notice = types.CancelledNotification(params=types.CancelledNotificationParams(requestId=request_id))
        await self._session.send_notification(types.ClientNotification(notice))


class _RawResult(RootModel[dict[str, Any]]):
    """Stands in for the SDK's result models, which refuse a `_meta` that is not an object."""


class _RawRequest:
    """Stands in for the SDK's request models, which drop arguments that are null on purpose."""

    def __init__(self, method: str, params: JsonObject) -> None:
        params = dict(params)
        if "_meta" in params:  # the SDK writes its progress token into it
            params["_meta"] = dict(params["_meta"])
        self._data = {"method": method, "params": params} if params else {"method": method}

    def model_dump(self, **options: object) -> JsonObject:
        return self._data
