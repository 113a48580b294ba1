"""Serves an MCP server over stdio or HTTP, on the background loop."""

import contextlib
import json
import os
import socket
from collections.abc import AsyncIterator
from typing import BinaryIO

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from tooldeck import loop
from tooldeck.serve.access import Access
from tooldeck.serve.guards import Guards, requester_of
from tooldeck.serve.hosting import Hosting
from tooldeck.serve.refusal import Refusal
from tooldeck.toolbox import revisions
from tooldeck.toolbox.sdk import installed as sdk

PATH = "/mcp"
_METADATA = "/.well-known/oauth-protected-resource"


class StdioFront:
    """Takes over stdin and stdout, so that whatever else prints lands on stderr and not among the messages."""

    def __init__(self) -> None:
        self._input: BinaryIO = os.fdopen(os.dup(0), "rb")
        self._output: BinaryIO = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)

    async def serve(self, server: Server) -> None:
        """Until stdin closes."""
        # The SDK asks for files, but only reads lines from one, and writes to and flushes the other.
        async with stdio_server(self._lines(), self) as (incoming, outgoing):  # type: ignore[arg-type]
            await server.run(incoming, outgoing, server.create_initialization_options())

    async def _lines(self) -> AsyncIterator[str]:
        # The SDK's own reader cannot be cancelled, so Ctrl-C and SIGTERM would wait for another line.
        while line := await loop.in_thread(self._input.readline):
            text = line.decode("utf-8-sig", "replace")
            if refusal := _refusal_of_discovery(text):
                await self.write(refusal)
            elif text.strip():
                yield text

    async def write(self, text: str) -> None:
        """Send a message."""
        await loop.in_thread(self._send, text.encode())

    async def flush(self) -> None:
        """`write` has."""

    def _send(self, data: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # the client has gone, and stdin is about to say so
            self._output.write(data)
            self._output.flush()


def _refusal_of_discovery(line: str) -> str:
    """Return the reply to a `server/discover` that is declined, or nothing.

    The SDK must not see one. mcp 1 logs a page of errors, and mcp 2 would refuse the `initialize` that follows.
    """
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        message = json.loads(line)
        if message["method"] == revisions.DISCOVER and sdk.declines_discovery(message.get("params")):
            error = {"code": -32601, "message": "Method not found"}
            return json.dumps({"jsonrpc": "2.0", "id": message["id"], "error": error}) + "\n"
    return ""


class HttpFront:
    """Streamable HTTP, behind the guards."""

    def __init__(self, server: Server, access: Access) -> None:
        self._sessions = StreamableHTTPSessionManager(server)
        self._issuer = access.issuer
        self._host = Hosting(Guards(self._route, access, is_public=self._is_metadata))

    async def serve(self, listener: socket.socket) -> None:
        """Until `stop`."""
        async with self._sessions.run():
            await self._host.serve([listener])

    async def stop(self) -> None:
        """Runs are cancelled. Clients hold a stream open for as long as they live, so there is no end to wait for."""
        self._host.should_exit = True
        self._host.drop_connections()

    def _is_metadata(self, path: str) -> bool:
        return self._issuer is not None and path in (_METADATA, _METADATA + PATH)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].rstrip("/") == PATH:
            # Told whose a request is, the SDK keeps each session for the user who opened it.
            bearer = AccessToken(token="", client_id="", scopes=[], subject=requester_of(scope).user)
            await self._sessions.handle_request({**scope, "user": AuthenticatedUser(bearer)}, receive, send)
        elif self._issuer and self._is_metadata(scope["path"]):
            # By RFC 9728, this tells a client with no token where to log in.
            request = Request(scope)
            scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else request.url.scheme
            resource = f"{scheme}://{request.url.netloc}{PATH}"
            metadata = {"resource": resource, "authorization_servers": [self._issuer.name]}
            await JSONResponse(metadata)(scope, receive, send)
        else:
            await Refusal(404, f"The MCP endpoint is {PATH}.").response(PATH)(scope, receive, send)
