"""Puts a provider's refusal into one line that names the setting to change."""

import contextlib
import json
import re
from collections.abc import Iterator

import httpx
import openai
from langchain_core import exceptions as errors

from tooldeck.errors import describe, printable
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.models import causes
from tooldeck.models.providers import Provider
from tooldeck.secrets import mask

_MOST_CHARACTERS = 600
_KEEP_ALIVE = re.compile(r"\A(\s|:.*|\ufeff)+")  # blank lines and comments


@contextlib.contextmanager
def explained(provider: Provider) -> Iterator[None]:
    """Turn the SDK's errors into LangChain's, in our words. The originals may hold a key, so they are not chained."""
    try:
        yield
    except openai.APIStatusError as error:
        refusal = _refusal(provider, error.status_code, error.response.text)
        refusal.response = error.response  # type: ignore[attr-defined]  # as every SDK's errors have, for Retry-After
        raise refusal from None
    except (openai.APIConnectionError, httpx.RequestError) as error:
        raise errors.ModelConnectionError(
            f"The {provider.name} provider at {mask(provider.base_url)} did not answer "
            f"({describe(error.__cause__ or error)}). "
            f"Check {provider.url_setting or 'the model'}, the network and any proxy."
        ) from None
    except openai.APIError as error:  # a failure in the middle of a stream
        raise failure(provider, error.body) from None
    except json.JSONDecodeError as error:
        raise _refusal(provider, 200, error.doc) from None


def reply_in(provider: Provider, status: int, body: str) -> JsonObject:
    """The reply in a whole response. Raises for a login page, or an error sent with the status 200."""
    reply = _KEEP_ALIVE.sub("", body)
    if not reply:
        raise errors.ModelConnectionError(f"The {provider.name} provider kept the line open, but sent no reply.")
    data = json.loads(reply)
    if isinstance(data, dict) and data.get("error"):
        raise failure(provider, data["error"])
    if not (isinstance(data, dict) and ("choices" in data or "output" in data)):
        raise _refusal(provider, status, reply)
    if not (data.get("choices") or "output" in data):
        raise errors.ModelAPIError(f"The {provider.name} provider sent a reply with nothing in it: {_message(reply)}")
    return data


def failure(provider: Provider, error: Json) -> errors.ModelError:
    """For an error that came after the status 200. It may hold the status that it would have had."""
    details = error if isinstance(error, dict) else {}
    code = str(details.get("status_code") or details.get("code") or "")
    status = 500
    if code.isdecimal() and 400 <= int(code) < 600:
        status = int(code)
    elif "rate_limit" in code:
        status = 429
    elif code.startswith("invalid") or details.get("type") == "invalid_request_error" or causes.is_filtered(str(error)):
        status = 400
    return _refusal(provider, status, json.dumps({"error": error}))


def _refusal(provider: Provider, status: int, body: str) -> errors.ModelError:
    said = f"The {provider.name} provider answered HTTP {status}: {_message(body)}"
    if status in (401, 403):
        return errors.ModelAuthenticationError(f"{said} Check {provider.key_setting or provider.url_setting}.")
    if status == 402 or causes.is_out_of_credit(body):
        return errors.ModelPermissionDeniedError(
            f"{said} Check the credit of the account behind {provider.key_setting}."
        )
    if status == 429 and not causes.is_too_large(body):
        return errors.ModelRateLimitError(f"{said} {causes.SLOW_DOWN}")
    if status in (413, 429) or causes.is_overflow(body):
        return errors.ContextOverflowError(f"{said} {causes.SHORTEN}")
    if status in (404, 405) or status < 400:
        advice = f'Check the model "{provider.model}" (--model or TOOLDECK_MODEL) and {provider.url_setting}'
        return errors.ModelNotFoundError(f"{said} {advice}, which usually ends in /v1.")
    if status >= 500 or status in (408, 409):
        return errors.ModelAPIError(f"{said} {causes.TRY_LATER}")
    return errors.ModelInvalidRequestError(said)


def _message(body: str) -> str:
    return " ".join(printable(_words(body)).split())[:_MOST_CHARACTERS].rstrip(".") + "."


def _words(body: str) -> str:
    """The host's message, its code and the field at fault, and the cause that OpenRouter passes on from upstream."""
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        data = json.loads(body)
        data = data[0] if isinstance(data, list) else data  # Gemini wraps its error in a list
        error = data.get("error") or data
        if isinstance(error, str):
            return error
        words = str(error["message"]).rstrip(".")
        cause = (error.get("metadata") or {}).get("raw")
        if cause:
            words += f": {_words(cause if isinstance(cause, str) else json.dumps(cause))}"
        named = [f"{key}: {error[key]}" for key in ("code", "param") if isinstance(error.get(key), str) and error[key]]
        return f"{words[: _MOST_CHARACTERS - 100]} ({', '.join(named)})" if named else words
    return body
