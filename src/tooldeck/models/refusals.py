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
from tooldeck.models import failures, model_errors
from tooldeck.models.model_errors import MOST_CHARACTERS
from tooldeck.models.providers import Provider
from tooldeck.secrets import mask

_KEEP_ALIVE = re.compile(r"\A(\s|:.*|\ufeff)+")  # blank lines and comments


@contextlib.contextmanager
def explained(provider: Provider) -> Iterator[None]:
    """Turn the SDK's errors into LangChain's, in our words. The originals may hold a key, so they are not chained."""
    try:
        yield
    except openai.APIStatusError as error:
        raise _refusal(provider, error.status_code, error.response.text, error.response) from None
    except (openai.APIConnectionError, httpx.RequestError) as error:
        why = describe(error.__cause__ or error)
        raise model_errors.error_for(
            failures.Failure("connection"),
            f"The {provider.name} provider at {mask(provider.base_url)} did not answer ({why}).",
            f"Check {provider.url_setting or 'the model'}, the network and any proxy.",
        ) from None
    except openai.APIError as error:  # a failure in the middle of a stream
        raise failure(provider, error.body) from None
    except json.JSONDecodeError as error:
        raise _refusal(provider, 200, error.doc) from None


def reply_in(provider: Provider, status: int, body: str) -> JsonObject:
    """The reply in a whole response. Raises for a login page, or an error sent with the status 200."""
    reply = _KEEP_ALIVE.sub("", body)
    if not reply:
        raise no_reply(provider, "kept the line open, but sent no reply.")
    data = json.loads(reply)
    if isinstance(data, dict) and data.get("error"):
        raise failure(provider, data["error"])
    if not (isinstance(data, dict) and ("choices" in data or "output" in data)):
        raise _refusal(provider, status, reply)
    if not (data.get("choices") or "output" in data):
        raise no_reply(provider, f"sent a reply with nothing in it: {_message(reply)}")
    return data


def failure(provider: Provider, error: Json) -> errors.ModelError:
    """Make the exception for an error that came after the status 200. It may hold the status that it would have had."""
    details = error if isinstance(error, dict) else {}
    code = str(details.get("status_code") or details.get("code") or "")
    status = int(code) if code.isdecimal() and 400 <= int(code) < 600 else None
    return _refusal(provider, status, json.dumps({"error": error}, ensure_ascii=False))


def no_reply(provider: Provider, what_it_did: str) -> errors.ModelError:
    """Make the error for a host that refused nothing, but gave no whole reply."""
    return model_errors.error_for(failures.Failure("outage"), f"The {provider.name} provider {what_it_did}")


def _refusal(
    provider: Provider, status: int | None, body: str, response: httpx.Response | None = None
) -> errors.ModelError:
    found = failures.of_response(status, f"{_words(body)} {body}", response.headers if response else None)
    advice = {
        "key": f"Check {provider.key_setting or provider.url_setting}.",
        "credit": f"Check the credit and limits of the account behind {provider.key_setting}.",
        "not_found": f'Check the model "{provider.model}" (--model or TOOLDECK_MODEL) and {provider.url_setting}, '
        "which usually ends in /v1.",
    }
    how = f"answered HTTP {status}" if status else "failed"
    said = f"The {provider.name} provider {how}: {_message(body)}"
    return model_errors.error_for(found, said, advice.get(found.cause), response)


def _message(body: str) -> str:
    return model_errors.in_one_line(printable(_words(body)))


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
        return f"{words[: MOST_CHARACTERS - 100]} ({', '.join(named)})" if named else words
    return body
