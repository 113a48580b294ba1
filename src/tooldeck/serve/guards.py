"""What stands in front of every HTTP endpoint that can run tools. Plain ASGI, so it fits any framework."""

from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tooldeck.net import is_loopback
from tooldeck.serve.access import Access, Requester
from tooldeck.serve.refusal import Refusal

MAX_BODY_BYTES = 4 * 1024 * 1024
MAX_BODY_BYTES_WITH_FILES = 32 * 1024 * 1024
_FIELDS_OF_FILES = (b'"files"', b'"image_url"', b'"file_data"')
_REQUESTER = "tooldeck.requester"


class Guards:
    """Checks Host, Origin, the bearer token and the body's size. A path that `is_public` needs no token."""

    def __init__(self, app: ASGIApp, access: Access, *, is_public: Callable[[str], bool] = lambda path: False) -> None:
        self._app, self._access, self._is_public = app, access, is_public
        self._guard_with_cors = CORSMiddleware(
            self._guard,
            allow_origins=["*"],
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["x-should-retry"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guard = self._guard_with_cors if self._takes_any_origin(scope) else self._guard
        await guard(scope, receive, send)

    def _takes_any_origin(self, scope: Scope) -> bool:
        """Return whether another site's page may send this request, as chat pages do to /v1.

        That is safe only if the page itself has the token. A proxy that adds the token to every request adds it to
        the browser's preflight too, which otherwise never has one. A POST that is not JSON has no preflight.
        """
        if not (self._access.needs_token and scope["type"] == "http" and scope["path"].startswith("/v1/")):
            return False
        headers = Headers(scope=scope)
        if scope["method"] == "OPTIONS":
            return "authorization" not in headers
        is_json = headers.get("content-type", "").partition(";")[0].strip().lower() == "application/json"
        return is_json or scope["method"] == "GET"

    async def _guard(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":  # nothing here uses them, and they would go round the checks
            return await send({"type": "websocket.close"})
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            try:
                self._check_host(headers)
                if not (scope["method"] in ("GET", "HEAD") and self._is_public(scope["path"])):
                    send = _uncached(send)
                    if not self._takes_any_origin(scope):
                        _check_origin(headers)
                    scope = {**scope, _REQUESTER: await self._access.identify(headers)}
                receive = await _read_body(headers, receive)
            except Refusal as refusal:
                return await refusal.response(scope["path"])(scope, receive, send)
        return await self._app(scope, receive, send)

    def _check_host(self, headers: Headers) -> None:
        """Another site can point its own name at 127.0.0.1. It has no token, so with one any name will do."""
        if not (self._access.needs_token or is_loopback(_host_name(headers.get("host", "")))):
            raise Refusal(403, "This server answers only as localhost. To use another name, set TOOLDECK_API_KEY.")


def requester_of(scope: Scope) -> Requester:
    """Whom the guards found a request to be for."""
    requester: Requester = scope[_REQUESTER]
    return requester


def _uncached(send: Send) -> Send:
    """Return a `send` whose response no browser or proxy keeps, since the next person there may be another user."""

    async def send_uncached(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {"headers": [], **message}
            MutableHeaders(scope=message)["cache-control"] = "no-store"
        await send(message)

    return send_uncached


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def _check_origin(headers: Headers) -> None:
    # The browser's own verdict comes first, since it holds behind a proxy that rewrites Host.
    site = headers.get("sec-fetch-site")
    if site:
        is_ours = site in ("same-origin", "none")
    else:
        origin = headers.get("origin")
        is_ours = origin is None or origin.partition("://")[2].lower() == headers.get("host", "?").lower()
    if not is_ours:
        advice = "Call this API from a server, or set TOOLDECK_API_KEY and use /v1."
        raise Refusal(403, f"Requests from another site's page are refused. {advice}")


async def _read_body(headers: Headers, receive: Receive) -> Receive:
    """Reads it whole, since a chunked body does not state its size. The result gives it again."""
    limits = f"{MAX_BODY_BYTES // 1024**2} MB, or {MAX_BODY_BYTES_WITH_FILES // 1024**2} MB with files"
    too_large = Refusal(413, f"A request is limited to {limits}.")
    if int(headers.get("content-length", 0)) > MAX_BODY_BYTES_WITH_FILES:
        raise too_large
    body = bytearray()
    message = await receive()
    while message["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES_WITH_FILES:
            raise too_large
        if not message.get("more_body"):
            message = {"type": "http.request", "body": bytes(body)}
            break
        message = await receive()
    if len(body) > MAX_BODY_BYTES and not any(name in body for name in _FIELDS_OF_FILES):
        raise too_large
    unread = [message]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
