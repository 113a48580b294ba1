"""Puts a server's failure into words: the cause, then the fix."""

import contextlib
import email.utils
import re
import shlex
import time
from urllib.parse import urlsplit

from tooldeck.config.entry import ServerEntry
from tooldeck.errors import describe, root_cause
from tooldeck.secrets import mask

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
_NEXT_REVISION = "2026-07-28"  # the first with no `initialize`
_REVISION_REFUSED = re.compile(
    r"unsupported.?protocol.?version|protocol version.{0,40}not supported|-32022", re.IGNORECASE
)
_DATE = re.compile(r"\b20\d\d-\d\d-\d\d\b(?![T ]\d)")


class ServerError(Exception):
    """A request failed. The message completes "Server NAME: ..."."""


class NotDelivered(ServerError):
    """The server certainly did not run the request, so it is safe to send again."""


class Rejected(ServerError):
    """The server is alive, and answered with a JSON-RPC error."""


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
        return _about_revision(error.body) or _explain_failure(entry, error) + _details_of(error)
    # The repr of a JSON-RPC error has its code and its data.
    said = repr(getattr(root_cause(error), "error", root_cause(error)))
    return _about_revision(said) or _explain_failure(entry, error)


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


def _about_revision(said: str) -> str:
    newer = [date for date in _DATE.findall(said) if date >= _NEXT_REVISION]
    fix = "Use a release of the server that also accepts an earlier revision."
    if newer and re.search("version|revision|supported", said, re.IGNORECASE):
        return f"it speaks only MCP revision {min(newer)}, which tooldeck does not speak yet. {fix}"
    if _REVISION_REFUSED.search(said) or "-32601" in said:
        return f'it refused "initialize", as servers do that speak only MCP revision {_NEXT_REVISION} or later. {fix}'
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
    for pattern, hint in _STDERR_HINTS:
        found = re.search(pattern, stderr)
        if found:
            return found.expand(hint)
    return ""


def login_command(entry: ServerEntry) -> str:
    """Return the command that logs in to this server, for the user whose session it is."""
    return shlex.join(["tooldeck", "login", entry.name, *(["--user", entry.user] if entry.user else [])])
