"""`tooldeck run --url`: hands the task to a running server. Only the standard library, so that it starts at once."""

import json
import os
import re
from urllib.parse import SplitResult, urlsplit

from tooldeck.agent.result import ErrorCode, Result, error_code_for
from tooldeck.cli.options import EXIT_CODES, AgentFlags, as_typed
from tooldeck.errors import ConfigError, describe
from tooldeck.jsontypes import JsonObject
from tooldeck.net import is_loopback
from tooldeck.secrets import mask

_SENT_FLAGS = ("only", "read_only", "max_steps", "timeout", "max_total_tokens", "code", "program")
_GRACE = 30  # seconds past --timeout, after which the server counts as hung
_MISTAKES = (400, 401, 403, 404, 413, 422)  # the caller's, as against the server's own trouble


def refuse_flags(flags: AgentFlags, **others: object) -> None:
    """Raise ConfigError for the flags that a request cannot carry."""
    refused = [name for name, value in others.items() if value]
    refused += [name for name in flags.given() if name not in _SENT_FLAGS]
    if refused:
        raise ConfigError(f"{as_typed(refused)} cannot be used with --url: the server's own settings apply there.")


def run(url: str, request: JsonObject) -> Result:
    """The server's Result. Raises ConfigError for the caller's own mistakes."""
    from http.client import HTTPException

    address = _address(url)
    if request.get("files"):
        from tooldeck.media.attached import as_uploads

        request = request | {"files": as_uploads(request["files"])}
    try:
        status, body = _post(address, {name: value for name, value in request.items() if value is not None})
    except (OSError, HTTPException) as error:
        cause = describe(error.__context__ or error)  # urllib wraps the real one
        why = f"No answer from {address.geturl()}: {cause}. Check that `tooldeck serve` is running there."
        return _failed(why, "unavailable")
    try:
        data = json.loads(body)
        if status == 200 and data["status"] in EXIT_CODES:
            return Result.from_dict(data)
        why = str(data["error"])
    except (ValueError, TypeError, KeyError, AttributeError):
        why = f"{address.geturl()} answered {status}, but not as `tooldeck serve` does. Check --url."
        return _failed(why, "unavailable" if status >= 500 else "bad_setup")
    if status == 401:
        raise ConfigError(f"{address.geturl()} refused the key. Set TOOLDECK_API_KEY to the server's.")
    if status in _MISTAKES:
        raise ConfigError(why)
    return _failed(why, error_code_for(status))


def how_to_resume(url: str, result: Result, user: str | None) -> list[str]:
    """What to do about a run that paused on the server."""
    page = _address(url).geturl()
    owner = {} if user is None else {"user": user}
    body = json.dumps({"thread_id": result.thread_id, "approve": True, **owner}, ensure_ascii=False)
    post = f"POST {body} to {page}/resume"
    return [f"To decide, {post}" if owner else f"Decide on the page at {page}/, or {post}"]


def _address(url: str) -> SplitResult:
    try:
        parts = urlsplit((url if "://" in url else f"http://{url}").strip().rstrip("/"))
        is_plain = re.fullmatch("[!-~]+", parts.geturl()) and not (parts.username or parts.query or parts.fragment)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and is_plain:
            return parts
    except ValueError:
        pass
    raise ConfigError("--url must look like http://127.0.0.1:8000. A key goes in TOOLDECK_API_KEY.")


def _post(address: SplitResult, body: JsonObject) -> tuple[int, bytes]:
    from urllib import request

    headers = {"Content-Type": "application/json"}
    key = os.environ.get("TOOLDECK_API_KEY", "").strip()
    if key:
        if not (key.isascii() and key.isprintable()):
            raise ConfigError("TOOLDECK_API_KEY may hold only ASCII characters. Copy it again.")
        headers["Authorization"] = f"Bearer {key}"
    # Put together by hand so that it follows no redirect, which would carry the key elsewhere.
    opener = request.OpenerDirector()
    opener.add_handler(request.HTTPSHandler() if address.scheme == "https" else request.HTTPHandler())
    if not is_loopback(address.hostname):
        opener.add_handler(request.ProxyHandler())
    patience = body["timeout"] + _GRACE if 0 < body.get("timeout", 0) < 1e6 else None
    post = request.Request(f"{address.geturl()}/run", json.dumps(body).encode(), headers)
    with opener.open(post, timeout=patience) as response:
        return response.status, response.read()


def _failed(why: str, code: ErrorCode) -> Result:
    return Result(status="error", error=mask(why), error_code=code)
