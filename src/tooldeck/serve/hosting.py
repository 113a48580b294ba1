"""Puts an ASGI app on a socket, for the web server and the MCP server alike."""

import os
import socket

import uvicorn
from starlette.types import ASGIApp

from tooldeck.errors import ConfigError


class Hosting(uvicorn.Server):
    """A uvicorn that leaves the process's logging alone."""

    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than a load balancer's, so that it is the one to hang up
        )
        config.load()
        super().__init__(config)

    def drop_connections(self) -> None:
        """Hang up on every client, whatever it has yet to read."""
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def listen(host: str, port: int) -> socket.socket:
    """An open socket. Raises ConfigError if the address cannot be had."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise ConfigError(f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host.") from None
    # asyncio leaves Nagle's algorithm on for such a socket, which holds each reply's body back for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    """Return the listener's URL, with the port that it really has."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
