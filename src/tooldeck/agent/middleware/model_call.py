"""Gets a reply from some model: the chosen one, the same again after a passing failure, or the fallback."""

import asyncio
import contextlib
import email.utils
import logging
import random
import time

from langchain_core.exceptions import ContextOverflowError, ModelError, ModelRateLimitError
from langgraph.errors import GraphBubbleUp

from tooldeck.agent.failures import Stopped, classify
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, ModelRequest, ModelResponse
from tooldeck.errors import describe
from tooldeck.models import causes
from tooldeck.models.choice import ModelChoice

ATTEMPTS = 4
_ATTEMPTS_AT_RATE_LIMIT = 12  # their waits add up to more than the minute that most limits are counted over
_LONGEST_BACKOFF = 15
_LONGEST_RETRY_AFTER = 60
_NOTICED_WAIT = 5

log = logging.getLogger("tooldeck.traffic")


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Give the request its model, and retry or fall back if that fails."""
    fallback = run.settings.fallback
    if fallback and run.has_fallen_back:
        return await _with_retries(run, fallback, request, ask)
    try:
        return await _with_retries(run, run.settings.model, request, ask)
    except GraphBubbleUp:
        raise
    except Exception as error:
        if fallback is None or (isinstance(error, Stopped) and error.status == "limit"):
            raise
        run.warn(f"The fallback model {fallback.name} was used. {classify(error)}")
    return await _with_retries(run, fallback, request, ask)


async def around_request(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Raise an overflow for a request larger than a minute's allowance, which other clients call a rate limit."""
    try:
        return await ask(request)
    except ModelRateLimitError as error:
        if causes.is_too_large(str(error)):
            raise ContextOverflowError(describe(error)) from None
        raise


async def _with_retries(run: Run, model: ModelChoice, request: ModelRequest, ask: AskModel) -> ModelResponse:
    chat = (await run.connect(model)).chat
    request = request.override(model=chat)
    is_last_resort = run.settings.fallback in (None, model)
    attempt = 0
    while True:
        attempt += 1
        try:
            response = await ask(request)
        except ModelError as error:
            wait = _wait_after(error, attempt, is_last_resort=is_last_resort)
            left = run.budget.seconds_left
            if wait is None or (left is not None and wait >= left):
                raise
            if isinstance(error, ModelRateLimitError) and (_retry_after(error) is None or wait >= _NOTICED_WAIT):
                run.warn(f"The model {model.name} is at its provider's rate limit, so the run waited.")
            log.debug("model: retrying in %.1f s after: %s", wait, describe(error))
            await asyncio.sleep(wait)
        else:
            model.raise_script_failure()  # which the user's middleware may have caught
            for warning in getattr(chat, "warnings", ()):
                run.warn(warning)
            return response


def _wait_after(error: ModelError, attempt: int, *, is_last_resort: bool) -> float | None:
    """In seconds, or None to give up."""
    if not error.is_retryable or causes.is_out_of_credit(str(error)) or causes.is_filtered(str(error)):
        return None
    asked = _retry_after(error)
    if asked is not None:
        return asked if attempt < ATTEMPTS and asked <= _LONGEST_RETRY_AFTER else None
    is_worth_a_minute = isinstance(error, ModelRateLimitError) and is_last_resort
    if attempt >= (_ATTEMPTS_AT_RATE_LIMIT if is_worth_a_minute else ATTEMPTS):
        return None
    return min(0.25 * 2.0**attempt, _LONGEST_BACKOFF) * random.uniform(0.75, 1)


def _retry_after(error: ModelError) -> float | None:
    headers = getattr(getattr(error, "response", None), "headers", {})
    value = headers.get("retry-after", "")
    with contextlib.suppress(ValueError, KeyError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with contextlib.suppress(ValueError):
        return max(0, float(value))
    with contextlib.suppress(ValueError):
        return max(0, float(email.utils.parsedate_to_datetime(value).timestamp()) - time.time())
    return None
