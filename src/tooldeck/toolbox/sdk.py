"""Where the MCP SDK and the adapters are driven. Every use of their private names is here, under a contract test."""

import contextlib
import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from typing import Any, Protocol, Self

import anyio
from langchain_mcp_adapters.callbacks import Callbacks
from langchain_mcp_adapters.client import MultiServerMCPClient
from mcp import ClientSession, McpError, types
from mcp.shared.message import SessionMessage

from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox.diagnosis import Rejected, about_pages
from tooldeck.toolbox.listener import OnProgress


class Pipe(Protocol):
    """Carries whole JSON-RPC messages."""

    async def receive(self) -> JsonObject: ...
    async def send(self, line: bytes) -> None: ...


def new_client() -> MultiServerMCPClient:
    """Make a client for a config that did not come as one. Each session gives it a connection."""
    return MultiServerMCPClient()


@contextlib.asynccontextmanager
async def session_over_pipe(pipe: Pipe, options: Mapping[str, Any]) -> AsyncIterator[ClientSession]:
    """Return a session that has not been initialised."""
    streams: Any = _Streams(pipe)
    async with ClientSession(streams, streams, **options) as session:
        yield session


async def serve_over_pipe(server: Any, pipe: Pipe) -> None:
    """Be a FastMCP object's end of a session, until the pipe ends."""
    streams, core = _Streams(pipe), server._mcp_server
    # The fastmcp package has one lifespan for all sessions. The SDK's begins with each.
    async with getattr(server, "_lifespan_manager", contextlib.nullcontext)():
        await core.run(streams, streams, core.create_initialization_options())


def session_over_http(
    client: MultiServerMCPClient, name: str, connection: Any
) -> contextlib.AbstractAsyncContextManager[ClientSession]:
    """Open a session with a copy of the client, which may be the user's own. It is not yet initialised."""
    own = copy.copy(client)
    own.connections = {name: connection}
    own.callbacks = Callbacks()  # they would replace the session's, which pass things on to them
    return own.session(name, auto_initialize=False)


def is_reply(body: bytes, request_id: int | None) -> bool:
    """Whether a session would take it for the answer to that request."""
    try:
        message = types.JSONRPCMessage.model_validate_json(body).root
    except ValueError:
        return False
    return isinstance(message, types.JSONRPCResponse | types.JSONRPCError) and str(message.id) == str(request_id)


class Peer:
    """The other end of a session. Its messages stay plain JSON: the SDK's models refuse a reply for one odd field."""

    def __init__(
        self,
        session: ClientSession,
        start_task: Callable[[Coroutine[object, object, None]], object],
        on_reply: Callable[[int], None],
    ) -> None:
        self._session = session
        answer, deliver = session._received_request, session._handle_response

        # The SDK answers a server's request inside its read loop, so one open question would stall every call.
        async def start_answer(responder: Any) -> None:
            start_task(answer(responder))

        # It also drops, unseen, the reply to a request that nobody waits for.
        async def note_reply(message: Any) -> None:
            with contextlib.suppress(ValueError):
                on_reply(int(message.message.root.id))
            await deliver(message)

        session._received_request = start_answer  # type: ignore[method-assign]
        session._handle_response = note_reply  # type: ignore[method-assign]

    @property
    def next_request_id(self) -> int:
        """The id that `request` will use, if nothing is awaited before it."""
        return self._session._request_id

    async def initialize(self) -> JsonObject:
        """Initialise the session, and return the server's greeting."""
        return (await self._session.initialize()).model_dump(exclude_none=True)

    async def request(self, method: str, params: JsonObject, on_progress: OnProgress | None) -> JsonObject:
        """Send a request and return its result.

        Raises Rejected, BrokenPipeError if it was never sent, or ConnectionResetError if the server hung up.
        """
        request: Any = _RawRequest(method, params)
        try:
            reply = await self._session.send_request(request, types.Result, progress_callback=on_progress)
        except (anyio.ClosedResourceError, anyio.BrokenResourceError):
            raise BrokenPipeError from None
        except McpError as error:
            if error.error.message == "Connection closed":
                raise ConnectionResetError from None
            raise Rejected(f"it answered with an error: {error}{about_pages(error.error.data)}") from None
        return reply.model_extra or {}

    def cancel(self, request_id: int) -> Awaitable[None]:
        """Tell the server that nobody waits for that request now."""
        notice = types.CancelledNotification(params=types.CancelledNotificationParams(requestId=request_id))
        return self._session.send_notification(types.ClientNotification(notice))


class _RawRequest:
    """Stands in for the SDK's request models, which drop arguments that are null on purpose."""

    def __init__(self, method: str, params: JsonObject) -> None:
        self._data = {"method": method, "params": dict(params)} if params else {"method": method}

    def model_dump(self, **options: object) -> JsonObject:
        return self._data


class _Streams:
    """A pipe, in the shape of both of a session's streams."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        pass

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        while True:
            with contextlib.suppress(ValueError):
                return SessionMessage(types.JSONRPCMessage.model_validate(await self._pipe.receive()))

    async def send(self, message: SessionMessage) -> None:
        await self._pipe.send(message.message.model_dump_json(by_alias=True, exclude_none=True).encode() + b"\n")
