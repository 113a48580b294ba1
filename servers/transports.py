"""What the servers here share: their command line, and the names that they need from either major of the MCP SDK."""

import argparse
import contextlib
import functools
import inspect
import ipaddress
import logging
import socket
import sys
import threading
from collections.abc import Callable
from importlib import metadata
from typing import TYPE_CHECKING, Any

import anyio
import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette

__all__ = ["Context", "FastMCP", "ToolError", "serve"]

if TYPE_CHECKING or metadata.version("mcp").startswith("1."):
    from mcp.server.fastmcp import Context as _Context
    from mcp.server.fastmcp import FastMCP
    from mcp.server.fastmcp.exceptions import ToolError

    Context = _Context[Any, Any, Any]

    def _app_of(mcp: FastMCP[Any], security: TransportSecuritySettings, *, sse: bool) -> Starlette:
        mcp.settings.transport_security = security
        return mcp.sse_app() if sse else mcp.streamable_http_app()

else:
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError

    _one_at_a_time = threading.Lock()

    class FastMCP(MCPServer):
        """mcp 2's server, made to run tools as mcp 1's does."""

        def add_tool(self, fn: Callable[..., object], *args: Any, **options: Any) -> None:
            """Add a tool. Plain functions take turns, where mcp 2 would run them in several threads at once."""

            @functools.wraps(fn)
            def in_turn(**arguments: object) -> object:
                with _one_at_a_time:
                    return fn(**arguments)

            super().add_tool(fn if inspect.iscoroutinefunction(fn) else in_turn, *args, **options)

        async def call_tool(self, *args: Any, **options: Any) -> Any:
            """Call a tool. The model is told the cause of any failure, where mcp 2 tells only a ToolError's."""
            try:
                return await super().call_tool(*args, **options)
            except UnexpectedToolError as error:
                raise ToolError(f"{error}: {error.__cause__}") from None

    def _app_of(mcp: FastMCP, security: TransportSecuritySettings, *, sse: bool) -> Starlette:
        return (mcp.sse_app if sse else mcp.streamable_http_app)(transport_security=security)


def serve(mcp: "FastMCP[Any]", parser: argparse.ArgumentParser | None = None) -> None:
    """Run a server over the transport that the command line names. `parser` may bring further options."""
    parser = parser or argparse.ArgumentParser(description=f"The {mcp.name} MCP server.")
    transports = ["stdio", "sse", "streamable-http", "streamable_http", "http"]
    parser.add_argument("--transport", choices=transports, default="stdio", metavar="{stdio,sse,streamable-http}")
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1, this machine only")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 picks a free one")
    options = parser.parse_args()
    with contextlib.suppress(KeyboardInterrupt):
        if options.transport == "stdio":
            mcp.run()
            return
        family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
        try:
            listener = socket.create_server((options.host, options.port), family=family)
        except (OSError, OverflowError) as error:
            parser.error(f"cannot listen on {options.host}:{options.port}: {error}. Try another --port or --host.")
        _serve_http(mcp, listener, sse=options.transport == "sse")


def _serve_http(mcp: "FastMCP[Any]", listener: socket.socket, *, sse: bool) -> None:
    # Connections inherit this; without it every reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address, port = listener.getsockname()[:2]
    host = f"[{address}]" if ":" in address else address
    is_local = ipaddress.ip_address(address).is_loopback
    if not is_local:
        print("Warning: there is no password, so whoever reaches this port can call the tools.", file=sys.stderr)
    local_hosts = ["127.0.0.1:*", "localhost:*", "[::1]:*"]
    security = TransportSecuritySettings(
        enable_dns_rebinding_protection=is_local,
        allowed_hosts=[*local_hosts, f"{host}:*"],
        allowed_origins=[f"http://{name}" for name in local_hosts],
    )
    logging.getLogger("mcp.server.streamable_http").addFilter(_is_not_a_goodbye)
    app, path = _app_of(mcp, security, sse=sse), "/sse" if sse else "/mcp"
    print(f"{mcp.name} is listening on http://{host}:{port}{path}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)).run([listener])


def _is_not_a_goodbye(record: logging.LogRecord) -> bool:
    """Return whether to keep a log record. The SDK logs a traceback when a client merely ends its session."""
    return not (record.exc_info and isinstance(record.exc_info[1], anyio.ClosedResourceError))
