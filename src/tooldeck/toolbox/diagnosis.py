"""Puts a server's failure into words: the cause, then the fix."""

import contextlib
import email.utils
import re
import shlex
import time
from typing import Self
from urllib.parse import urlsplit

from tooldeck.config.entry import ServerEntry
from tooldeck.errors import describe, root_cause
from tooldeck.extras import has_extra
from tooldeck.secrets import mask
from tooldeck.toolbox import revisions

_STDERR_HINTS = (
    (r"No module named '([\w.]+)'", r'Install the package that provides \1, or set "command" to its own Python.'),
    (r"can't open file|Cannot find module", 'Check the path in "args"; it is relative to the config\'s folder.'),
    (r"npm (?:error|ERR!) (?:code E404|404)", 'Check the package\'s name in "args".'),
    (r"\b([A-Z][A-Z0-9_]*_(?:KEY|TOKEN|SECRET))\b", r'Set \1 in its "env".'),
    (
        r"(?i)running on http|listening on|EADDRINUSE",
        'It serves HTTP, not stdio: start it yourself and give its "url".',
    ),
)
# How a server fails when its Python has the other major of the SDK.
_WRITTEN_FOR_MCP_1 = re.compile(
    r"No module named 'mcp\.server\.fastmcp|cannot import name '(?:McpError|FastMCP)' from 'mcp"
    r"|'Server' object has no attribute '(?:list|call|read|get)_(?:tool|resource|prompt)"
)
_WRITTEN_FOR_MCP_2 = re.compile(
    r"No module named '(?:mcp\.server\.mcpserver|mcp_types)|cannot import name '(?:MCPServer|MCPError)' from 'mcp"
    r"|unexpected keyword argument 'on_(?:list_tools|call_tool)'"
)
_OWN_PYTHON = 'start it in an environment of its own, as with `uv run --no-project --with "{}" SCRIPT`'
# How the SDKs' servers say that they have no way to ask.
_CANNOT_ASK = re.compile(r"back-channel|cannot request input|input.?required", re.IGNORECASE)
_REVISION_REFUSED = re.compile(
    r"unsupported.?protocol.?version|protocol version.{0,40}not supported|-32022", re.IGNORECASE
)
_DATE = re.compile(r"\b20\d\d-\d\d-\d\d\b(?![T ]\d)")


class ServerError(Exception):
    """A request failed. The message completes "Server NAME: ..."."""


class NotDelivered(ServerError):
    """The server certainly did not run the request, so it is safe to send again."""


class Rejected(ServerError):
    """The request was refused, and the session goes on."""


class ErrorReply(Rejected):
    """The error is the server's own JSON-RPC reply to the request, and not a gateway's or ours."""

    @classmethod
    def of(cls, message: str, data: object) -> Self:
        """Make one from the error's fields."""
        return cls(f"it answered with an error: {message}{about_pages(data)}")


class HttpRefusal(Exception):
    """An HTTP error in answer to one request, with the start of its body."""

    def __init__(self, status: int, body: str, retry_after: str) -> None:
        super().__init__(f"HTTP {status}")
        self.status, self.body, self.seconds_to_wait = status, body, _seconds_in(retry_after)


def http_status(error: BaseException | str) -> int | None:
    """Return the status that the server answered, if that is what failed."""
    if isinstance(error, HttpRefusal):
        return error.status
    response = None if isinstance(error, str) else getattr(root_cause(error), "response", None)
    return getattr(response, "status_code", None)


def explain(entry: ServerEntry, error: BaseException | str) -> str:
    """Say why a session ended or never began, in words that complete "Server NAME: ..."."""
    if isinstance(error, str):
        return error
    if isinstance(error, HttpRefusal):
        return _about_revision(entry, error) or _explain_failure(entry, error) + _details_of(error)
    return _about_revision(entry, error) or _explain_failure(entry, error)


def is_refusal(error: BaseException | str) -> bool:
    """Return whether a server understood its greeting and refused it, as one of another revision would."""
    if isinstance(error, str):
        return False
    if isinstance(error, HttpRefusal):
        return error.status == 400 or (error.status == 404 and "-32601" in error.body)
    cause = root_cause(error)
    return isinstance(cause, ErrorReply) or hasattr(cause, "error")  # which the SDK's own exception has


def about_asking(failure: str) -> str:
    """Return the fix if a call failed because its server, which keeps no session, could not ask its question."""
    if not _CANNOT_ASK.search(failure):
        return ""
    return f"\nThis server can ask questions only in MCP revision {revisions.MODERN}. {revisions.how_to_get_modern()}"


def explain_refusal(entry: ServerEntry, refusal: HttpRefusal) -> str:
    """Say why one request failed, in a session that goes on."""
    if refusal.status in (401, 403):
        return _explain_failure(entry, refusal) + _details_of(refusal)
    return f"it answered HTTP {refusal.status}.{_details_of(refusal)}"


def _details_of(refusal: HttpRefusal) -> str:
    said = f" It said: {mask(refusal.body)[:500]}" if refusal.body else ""
    wait = f" It asks for a wait of {refusal.seconds_to_wait:.0f} s (Retry-After)." if refusal.seconds_to_wait else ""
    return wait + said


def _seconds_in(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    with contextlib.suppress(ValueError):
        return max(0, email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0


def _about_revision(entry: ServerEntry, error: BaseException) -> str:
    cause = root_cause(error)
    # The repr of a JSON-RPC error has its code and its data.
    said = error.body if isinstance(error, HttpRefusal) else repr(getattr(cause, "error", cause))
    is_modern = entry.protocol == revisions.MODERN
    newer = [date for date in _DATE.findall(said) if date >= revisions.MODERN]
    if newer and re.search("version|revision|supported", said, re.IGNORECASE):
        if min(newer) > revisions.MODERN:
            fix = "Use a release of the server that also accepts an earlier revision."
            return f"it speaks only MCP revision {min(newer)}, which tooldeck does not speak yet. {fix}"
        if not is_modern:
            return f"it speaks only MCP revision {revisions.MODERN}. {revisions.how_to_get_modern()}"
    if not is_modern and (_REVISION_REFUSED.search(said) or "-32601" in said):
        cause_in_words = f'it refused "initialize", as servers do that speak only MCP revision {revisions.MODERN}.'
        return f"{cause_in_words} {revisions.how_to_get_modern()}"
    return ""


def _explain_failure(entry: ServerEntry, error: BaseException) -> str:
    status, kind = http_status(error), type(root_cause(error)).__name__
    if status in (401, 403):
        or_login = "" if entry.has_own_key else f", or if it uses OAuth run `{login_command(entry)}`"
        return f'it answered HTTP {status}. Check the key in its "url" or "headers"{or_login}.'
    if status in (400, 404, 405, 406, 415) or kind == "SSEError":
        other = "http" if entry.transport == "sse" else "sse"
        advice = "" if entry.transport_is_guess else f', and whether the transport should be "type": "{other}"'
        answer = f"HTTP {status}" if status else "with no event stream"
        return f'it answered {answer}. Check the path in "url"{advice}.'
    if status:
        return f"it answered HTTP {status}. Check its own log, or try again later."
    if kind in ("ConnectError", "ConnectTimeout"):
        host = urlsplit(entry.url).netloc.rpartition("@")[2]
        return f'{host} cannot be reached ({describe(error)}). Check that it is running, the "url", and any proxy.'
    if kind in ("ReadError", "WriteError", "RemoteProtocolError"):
        return "it closed the connection."
    return describe(error)


def add_evidence(cause: str, stderr: str, stray_output: str) -> str:
    """Add what a process printed, and the likely fix."""
    parts = [cause, _hint_in(stderr[-4000:]), about_stray_output(stray_output)]
    ending = "".join(f"\n    {line[-300:]}" for line in stderr.strip().splitlines()[-5:])
    return " ".join(filter(None, parts)) + (f"\n  Its stderr ends:{ending}" if ending else "")


def about_stray_output(text: str) -> str:
    """Return a sentence about text on stdout that was no message, or nothing."""
    if not text:
        return ""
    return f"It prints on stdout ({text!r}), which is for MCP messages only; have it print to stderr."


def about_pages(details: object) -> str:
    """Describe the error by which a server sends the user to a page before it will run a call."""
    asked = details.get("elicitations") if isinstance(details, dict) else None
    if not isinstance(asked, list):
        return ""
    urls = [str(page["url"]) for page in asked if isinstance(page, dict) and "url" in page]
    return f"\nAsk the user to visit {' and '.join(urls)} and then call it again." if urls else ""


def _hint_in(stderr: str) -> str:
    if _WRITTEN_FOR_MCP_1.search(stderr):
        return f"It was written for mcp 1, and its Python has mcp 2. Port it, or {_OWN_PYTHON.format('mcp<2')}."
    if _WRITTEN_FOR_MCP_2.search(stderr):
        fix = "Upgrade mcp there" if has_extra("mcp2") else 'Install tooldeck\'s "mcp2" extra'
        return f"It was written for mcp 2, and its Python has mcp 1. {fix}, or {_OWN_PYTHON.format('mcp>=2')}."
    for pattern, hint in _STDERR_HINTS:
        found = re.search(pattern, stderr)
        if found:
            return found.expand(hint)
    return ""


def login_command(entry: ServerEntry) -> str:
    """Return the command that logs in to this server, for the user whose session it is."""
    return shlex.join(["tooldeck", "login", entry.name, *(["--user", entry.user] if entry.user else [])])
