"""Turns a Failure into the LangChain error that middleware expects, with advice on what to change."""

from dataclasses import replace

from langchain_core import exceptions as errors

from tooldeck.errors import describe
from tooldeck.models import causes, failures
from tooldeck.models.causes import Cause
from tooldeck.models.failures import Failure

MOST_CHARACTERS = 600  # of a provider's own words


class RequestFiltered(errors.ModelError):
    """A content filter or a safety system stopped the request, which must not be sent again or elsewhere."""


class CallRefused(errors.ModelError):
    """The provider could not read its own model's tool call."""


class SchemaRefused(errors.ModelInvalidRequestError):
    """The provider, or its client, does not take some tool's schema."""


_TRY_LATER = "Try again later, or set TOOLDECK_FALLBACK_MODEL."
_ERRORS: dict[Cause, tuple[type[errors.ModelError], str]] = {
    "bad_call": (CallRefused, ""),
    "filtered": (RequestFiltered, ""),
    "schema": (SchemaRefused, ""),
    "overflow": (errors.ContextOverflowError, "Shorten the task, or set TOOLDECK_CONTEXT_TOKENS lower."),
    "key": (errors.ModelAuthenticationError, "Check its key, in the environment or in a .env file."),
    "credit": (errors.ModelPermissionDeniedError, "Check the account's credit and limits."),
    "not_found": (errors.ModelNotFoundError, "Check the model (--model or TOOLDECK_MODEL)."),
    "rate_limit": (errors.ModelRateLimitError, "Wait, or send fewer tasks at once."),
    "connection": (errors.ModelConnectionError, "Check its address, the network and any proxy."),
    "outage": (errors.ModelAPIError, _TRY_LATER),
    "invalid": (errors.ModelInvalidRequestError, ""),
}


def error_for(failure: Failure, said: str, advice: str | None = None, response: object = None) -> errors.ModelError:
    """Make the error for a failure. `advice` replaces the usual advice for its cause."""
    kind, usual = _ERRORS[failure.cause]
    error = kind(f"{said} {advice or usual}".strip())
    vars(error).update(failure=failure, response=response)  # every SDK's errors have a response
    return error


def explained(error: Exception, who: str) -> errors.ModelError | None:
    """Put a client's exception in our words. Return None if it is not about a request.

    The original may hold a key, so the caller must not chain it.
    """
    if isinstance(error, errors.ModelError) and _is_ours(error):
        return error
    failure = failure_of(error)
    if failure is None:
        return None
    response = getattr(error, "response", None)
    if not hasattr(response, "status_code"):  # LangChain would call the async methods of aiohttp's
        response = None
    return error_for(failure, f"{who} failed: {in_one_line(describe(error))}", response=response)


def failure_of(error: Exception) -> Failure | None:
    """Return why a request failed, going by the response if there was one, and otherwise by the error's type."""
    if _is_ours(error):
        failure: Failure = vars(error)["failure"]
        return failure
    found = failures.of_error(error)
    if found and found.cause == "invalid" and isinstance(error, errors.ContextOverflowError):
        return replace(found, cause="overflow")  # its own package knows more of its provider's words
    if found or not isinstance(error, errors.ModelError):
        return found
    by_words = causes.cause_of(None, str(error))
    if by_words in ("bad_call", "filtered", "credit", "overflow"):
        return Failure(by_words)
    by_type = (cause for cause, (kind, _) in _ERRORS.items() if isinstance(error, kind))
    cause = next(by_type, "outage" if error.is_retryable else None)
    return Failure(cause) if cause else None


def in_one_line(words: str) -> str:
    """Make a provider's words one sentence of bounded length."""
    return " ".join(words.split())[:MOST_CHARACTERS].rstrip(".") + "."


def _is_ours(error: Exception) -> bool:
    return isinstance(getattr(error, "failure", None), Failure)
