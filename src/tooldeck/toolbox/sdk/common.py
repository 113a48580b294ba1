"""What the rest of tooldeck sees of either major of the SDK. Messages cross this line as plain JSON."""

import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self

from mcp.shared.message import SessionMessage
from pydantic import BaseModel

from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox.listener import OnProgress

if TYPE_CHECKING:
    from langchain_mcp_adapters.client import MultiServerMCPClient
    from mcp.server.session import ServerSession
    from starlette.requests import Request


class Pipe(Protocol):
    """Carries whole JSON-RPC messages."""

    async def receive(self) -> JsonObject: ...
    async def send(self, line: bytes) -> None: ...


@dataclass(frozen=True)
class SessionSetup:
    """What a session is opened with, over any transport."""

    client: "MultiServerMCPClient | None"  # the user's own
    options: Mapping[str, Any]  # the arguments of the SDK's ClientSession
    start_task: Callable[[Coroutine[object, object, None]], object]
    on_reply: Callable[[int], None]  # hears the id of every reply, even one that nobody waits for


class Peer(Protocol):
    """The other end of a session. Its results stay plain JSON: the SDK's models refuse a reply for one odd field."""

    @property
    def next_request_id(self) -> int:
        """The id that `request` will use, if nothing is awaited before it."""

    async def greet(self, revision: str) -> JsonObject:
        """Begin the session, and return the server's greeting. With no revision, the server chooses an earlier one."""

    async def request(self, method: str, params: JsonObject, on_progress: OnProgress | None) -> JsonObject:
        """Send a request and return its result.

        Raises ErrorReply, BrokenPipeError if it was never sent, or ConnectionResetError if the server hung up.
        """

    async def cancel(self, request_id: int) -> None:
        """Tell the server that nobody waits for that request now."""


@dataclass(frozen=True)
class Incoming:
    """A request to a server of ours."""

    id: int | str
    session: "ServerSession"
    http: "Request | None"
    progress_token: int | str | None
    can_be_asked: bool  # whether a question can be sent to its client while it runs


ListTools = Callable[[Incoming], Awaitable[JsonObject]]
CallTool = Callable[[Incoming, str, JsonObject], Awaitable[JsonObject]]


def as_json(model: BaseModel) -> JsonObject:
    """Return one of the SDK's models as it is sent. The majors spell their attributes differently."""
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


class PipeStreams:
    """A pipe, in the shape of both of a session's streams. `parse` makes the SDK's model of a message."""

    def __init__(self, pipe: Pipe, parse: Callable[[JsonObject], Any]) -> None:
        self._pipe, self._parse = pipe, parse

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        pass

    async def aclose(self) -> None:
        """Do nothing, since the pipe's owner ends it."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        while True:
            with contextlib.suppress(ValueError):
                return SessionMessage(self._parse(await self._pipe.receive()))

    async def send(self, message: SessionMessage) -> None:
        """Write one message."""
        await self._pipe.send(message.message.model_dump_json(by_alias=True, exclude_none=True).encode() + b"\n")


async def serve_streams(server: Any, streams: Any) -> None:
    """Be a server object's end of a session, until its streams end. It is the SDK's own, or the fastmcp package's."""
    core = getattr(server, "_lowlevel_server", None) or server._mcp_server
    # The fastmcp package has one lifespan for all sessions. The SDK's begins with each.
    async with getattr(server, "_lifespan_manager", contextlib.nullcontext)():
        await core.run(streams, streams, core.create_initialization_options())
