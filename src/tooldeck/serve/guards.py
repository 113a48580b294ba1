"""What stands in front of every HTTP endpoint that can run tools. Plain ASGI, so it fits any framework."""

import hmac
import json
import os
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tooldeck import secrets
from tooldeck.errors import ConfigError
from tooldeck.net import is_loopback

MAX_BODY_BYTES = 4 * 1024 * 1024
MAX_BODY_BYTES_WITH_FILES = 32 * 1024 * 1024
_FIELDS_OF_FILES = (b'"files"', b'"image_url"', b'"file_data"')


class Refusal(Exception):
    """Ends a request with this status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def body(self, path: str) -> dict[str, object]:
        """OpenAI's clients expect an object where the rest of the API has text."""
        if not path.startswith("/v1/"):
            return {"error": str(self)}
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(self), "type": kind, "param": None, "code": None}}

    def response(self, path: str) -> Response:
        """In the shape that the clients of this path expect."""
        headers = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}.get(self.status, {})
        if self.status >= 500:  # OpenAI's clients would try again, and repeat the tool calls already made
            headers["x-should-retry"] = "false"
        return Response(json.dumps(self.body(path)), self.status, headers, "application/json")


def api_key_for(host: str) -> str | None:
    """TOOLDECK_API_KEY, if it is set. Raises ConfigError if `host` would expose the tools without one."""
    key = os.environ.get("TOOLDECK_API_KEY", "").strip()
    if not key and not is_loopback(host):
        raise ConfigError(
            f'Listening on "{host}" would let other machines run your tools. '
            "Set TOOLDECK_API_KEY to a long random secret, or use --host 127.0.0.1."
        )
    if not (key.isascii() and key.isprintable()):
        raise ConfigError("TOOLDECK_API_KEY travels in a header, so it can hold only printable ASCII characters.")
    secrets.remember(key)
    return key or None


class Guards:
    """Checks Host, Origin, the bearer token and the body's size. A path that `is_public` needs no token."""

    def __init__(
        self, app: ASGIApp, api_key: str | None, *, is_public: Callable[[str], bool] = lambda path: False
    ) -> None:
        self._app, self._api_key, self._is_public = app, api_key, is_public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":  # nothing here uses them, and they would go round the checks
            return await send({"type": "websocket.close"})
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            try:
                self._check_host(headers)
                if not (scope["method"] in ("GET", "HEAD") and self._is_public(scope["path"])):
                    _check_origin(headers)
                    self._check_token(headers)
                receive = await _read_body(headers, receive)
            except Refusal as refusal:
                return await refusal.response(scope["path"])(scope, receive, send)
        return await self._app(scope, receive, send)

    def _check_host(self, headers: Headers) -> None:
        """Another site can point its own name at 127.0.0.1. It cannot know the key, so with one any name will do."""
        if not (self._api_key or is_loopback(_host_name(headers.get("host", "")))):
            raise Refusal(403, "This server answers only as localhost. To use another name, set TOOLDECK_API_KEY.")

    def _check_token(self, headers: Headers) -> None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        given = token.strip() if scheme.lower() == "bearer" else ""
        if self._api_key and not hmac.compare_digest(given.encode(), self._api_key.encode()):
            raise Refusal(401, "The API key is missing or wrong. Send: Authorization: Bearer <TOOLDECK_API_KEY>")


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
        raise Refusal(403, "Requests from another site's page are refused. Call this API from a server.")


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
