"""A person's login: the visit to the authorisation page, and the loopback address that they come back to."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from urllib.parse import parse_qsl, urlsplit

import httpx
from mcp.client.auth import OAuthRegistrationError

from tooldeck.config.entry import ServerEntry
from tooldeck.errors import ConfigError, describe
from tooldeck.net import new_client
from tooldeck.toolbox import diagnosis, revisions
from tooldeck.toolbox.oauth import grants
from tooldeck.toolbox.oauth.signing import scope_for
from tooldeck.toolbox.oauth.store import Login, LoginFile, Machine
from tooldeck.version import __version__

_WAIT_MINUTES = 10
_HELLO = {
    "jsonrpc": "2.0",
    "id": 0,
    "method": "initialize",
    "params": {
        "protocolVersion": revisions.HANDSHAKE,
        "capabilities": {},
        "clientInfo": {"name": "tooldeck", "version": __version__},
    },
}


async def log_in(
    entry: ServerEntry, show: Callable[[str], None], *, redirect_uri: str | None = None, machine: Machine | None = None
) -> None:
    """Log in to a server, and store the login.

    `show` is given the page to open, and must not block. A failure raises ConfigError and keeps the old login.
    """
    if entry.transport == "stdio":
        raise ConfigError(f'"{entry.name}" is a local program, so it has no login. Give it keys through its "env".')
    if entry.has_own_key:
        raise ConfigError(f'"{entry.name}" has its own Authorization in "headers" or "url". Remove that to use OAuth.')
    file = LoginFile(entry)
    old, refusal = file.read(), await _refusal(entry)
    # A run may have met a demand that a stranger does not, but the fresh refusal knows best where to log in.
    challenge, scope = refusal or old.challenge, scope_for(entry, old, old.challenge or refusal or "")
    try:
        if machine:
            login = await grants.by_machine(entry, challenge, scope, machine)
        else:
            login = await _visit(entry, challenge, scope, show, redirect_uri)
    except OAuthRegistrationError as error:
        if refusal is None and not challenge:
            raise ConfigError(f'"{entry.name}" does not ask for a login, and offers none.') from None
        raise ConfigError(
            f'"{entry.name}" did not register tooldeck as an OAuth client ({describe(error)[:200]}). Register an app '
            'with its provider and set "oauth": {"client_id": "..."}, or if it takes a key, put that in "headers".'
        ) from None
    except Exception as error:
        raise ConfigError(f'The login to "{entry.name}" failed: {describe(error)[:500]}') from None
    async with file.locked():
        file.write(login)


async def _refusal(entry: ServerEntry) -> str | None:
    """Return the WWW-Authenticate with which the server turns a stranger away, or None if it does not."""
    headers = {**entry.headers, "accept": "application/json, text/event-stream"}
    method, body = ("GET", None) if entry.transport == "sse" else ("POST", _HELLO)
    try:
        async with (
            new_client(entry.url, entry.startup_timeout) as client,
            client.stream(method, entry.url, headers=headers, json=body) as response,
        ):
            return response.headers.get("www-authenticate", "") if response.status_code == 401 else None
    except httpx.HTTPError as error:
        raise ConfigError(f'Server "{entry.name}": {diagnosis.explain(entry, error)}') from None


async def _visit(
    entry: ServerEntry, challenge: str, scope: str, show: Callable[[str], None], chosen: str | None
) -> Login:
    listener = _listen(chosen or "http://127.0.0.1:0")
    back = _WayBack(show)
    server = await asyncio.start_server(back.receive, sock=listener)
    try:
        redirect_uri = chosen or f"http://127.0.0.1:{listener.getsockname()[1]}/callback"
        return await grants.by_person(entry, challenge, scope, redirect_uri, back.visit)
    finally:
        server.close()


def _listen(redirect_uri: str) -> socket.socket:
    parts = urlsplit(redirect_uri)
    if parts.scheme != "http" or parts.hostname not in ("localhost", "127.0.0.1") or parts.port is None:
        raise ConfigError("--redirect-uri must be on this machine, such as http://localhost:7777/callback.")
    try:
        return socket.create_server(("127.0.0.1", parts.port))
    except OSError:
        raise ConfigError(f"port {parts.port} of --redirect-uri is taken. Free it, or choose another.") from None


class _WayBack:
    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._state: str | None = None
        self._query: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    async def visit(self, url: str) -> dict[str, str]:
        # mcp 1 appends "?..." even to an endpoint that has a query already.
        page, _, added = url.rpartition("?")
        self._state = dict(parse_qsl(added))["state"]
        self._show(f"{page}{'&' if '?' in page else '?'}{added}")
        try:
            query = await asyncio.wait_for(self._query, _WAIT_MINUTES * 60)
        except TimeoutError:
            raise ConfigError(f"nobody finished it within {_WAIT_MINUTES} minutes.") from None
        return query

    async def receive(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Take the browser's redirect.

        Any page can send the browser here, so a request without this login's state changes nothing.
        """
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, LookupError, asyncio.LimitOverrunError):
            target = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split()[1]
            query = dict(parse_qsl(target.partition("?")[2]))
            status, text = "404 Not Found", "This is not the login that tooldeck is waiting for."
            if self._state and query.get("state") == self._state and not self._query.done():
                status, text = "200 OK", "You can close this tab and return to the terminal."
                self._query.set_result(query)
            head = f"HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {len(text)}\r\nconnection: close"
            writer.write(f"{head}\r\n\r\n{text}".encode())
