"""Reads any client's exception into one form, and decides whether and when to send the request again."""

import contextlib
import email.utils
import random
import re
import time
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tooldeck.models import causes
from tooldeck.models.causes import Cause

ATTEMPTS = 4
_ATTEMPTS_AT_RATE_LIMIT = 12  # their waits add up to more than the minute that most limits are counted over
_LONGEST_BACKOFF = 15
_LONGEST_RETRY_AFTER = 60
_PASSING: tuple[Cause, ...] = ("rate_limit", "outage", "connection")
# By name, since each client has its own HTTP library: httpx, httpx2, aiohttp, urllib3 or botocore.
_CONNECTION_ERRORS = {
    *("ConnectionError", "TimeoutError", "TransportError", "APIConnectionError", "ClientConnectionError"),
    *("ClientPayloadError", "HTTPClientError", "ProtocolError", "ReadTimeoutError", "IncompleteReadError"),
}
_RETRY_DELAY = re.compile(r"retryDelay\W+(\d+(?:\.\d+)?)s")  # Google says it in the body


@dataclass(frozen=True)
class Failure:
    """Why a request to a model failed."""

    cause: Cause
    status: int | None = None
    retry_after: float | None = None  # the seconds that the provider asked for

    def wait(self, attempt: int, most_attempts: int | None = None) -> float | None:
        """Return the seconds to wait after that attempt, counted from 1, or None to give up."""
        if self.cause not in _PASSING or attempt == most_attempts:
            return None
        if self.retry_after is not None:
            return self.retry_after if attempt < ATTEMPTS and self.retry_after <= _LONGEST_RETRY_AFTER else None
        if attempt >= (_ATTEMPTS_AT_RATE_LIMIT if self.cause == "rate_limit" else ATTEMPTS):
            return None
        return min(0.25 * 2.0**attempt, _LONGEST_BACKOFF) * random.uniform(0.75, 1)


def of_response(status: int | None, complaint: str, headers: Mapping[str, str] | None = None) -> Failure:
    """Read a provider's refusal. One that came in the middle of a reply has no status."""
    return Failure(causes.cause_of(status, complaint), status, _retry_after(headers or {}, complaint))


def of_error(error: BaseException) -> Failure | None:
    """Read a client's exception. Return None if nothing in it shows that a request failed."""
    chain = list(_chain(error))
    status = next(filter(None, map(_status_of, chain)), None)
    # LiteLLM calls a refused connection a 500.
    if status in (None, 200, 500) and any(map(_is_connection_error, chain)):
        return Failure("connection")
    if status is None and _was_converting_a_schema(error):
        return Failure("schema")
    bodies = [body for link in chain if isinstance(body := getattr(link, "body", None), dict)]
    bodies += [body for body in error.args if isinstance(body, dict)]
    if status is None and not bodies and not isinstance(getattr(error, "response", None), dict):
        return None
    complaint = " ".join(map(str, [error, *bodies]))
    headers = next(filter(None, map(_headers_of, chain)), None)
    return of_response(status if status and status >= 400 else None, complaint, headers)


def was_binding_tools(error: BaseException) -> bool:
    """Return whether a client raised it while it was being given its tools, before any call had begun."""
    return "bind_tools" in _functions_behind(error)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and those that it wraps, which often hold the response."""
    for _ in range(5):
        if error is None:
            return
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _status_of(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    given = [getattr(error, "status_code", None), getattr(error, "code", None), getattr(response, "status_code", None)]
    if isinstance(response, dict):  # botocore's
        given.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return next((status for status in given if isinstance(status, int) and 200 <= status < 600), None)


def _headers_of(error: BaseException) -> Mapping[str, str] | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        headers = response.get("ResponseMetadata", {}).get("HTTPHeaders")
    else:
        headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", None)
    return headers if isinstance(headers, Mapping) else None


def _is_connection_error(error: BaseException) -> bool:
    """Python's own ConnectionError does not count, since any code in a user's model object may have raised it."""
    return any(kind.__name__ in _CONNECTION_ERRORS and kind.__module__ != "builtins" for kind in type(error).__mro__)


def _was_converting_a_schema(error: BaseException) -> bool:
    """Google's client converts each schema before it sends anything, and raises whatever that runs into."""
    is_about_data = isinstance(error, ValueError | TypeError | LookupError | AttributeError)
    return is_about_data and any("schema" in name or name == "bind_tools" for name in _functions_behind(error))


def _functions_behind(error: BaseException) -> list[str]:
    return [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]


def _retry_after(headers: Mapping[str, str], complaint: str) -> float | None:
    value = headers.get("retry-after", "")
    with contextlib.suppress(ValueError, KeyError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with contextlib.suppress(ValueError):
        return max(0, float(value))
    with contextlib.suppress(ValueError):
        return max(0, float(email.utils.parsedate_to_datetime(value).timestamp()) - time.time())
    delay = _RETRY_DELAY.search(complaint)
    return float(delay[1]) + 1 if delay else None  # it is rounded down
