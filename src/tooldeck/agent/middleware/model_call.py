"""Gets a reply from some model: the chosen one, the same again after a passing failure, or the fallback."""

import asyncio
import logging

from langchain_core.exceptions import ModelError
from langgraph.errors import GraphBubbleUp

from tooldeck.agent.failures import Stopped, classify
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, ModelRequest, ModelResponse
from tooldeck.codes import coded
from tooldeck.errors import describe
from tooldeck.models.choice import ModelChoice
from tooldeck.models.failures import ATTEMPTS
from tooldeck.models.model_errors import RequestFiltered, failure_of

_NOTICED_WAIT = 5

log = logging.getLogger("tooldeck.traffic")


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Give the request its model, and retry or fall back if that fails."""
    fallback = run.settings.fallback
    if fallback and run.has_fallen_back:
        return await _with_retries(run, fallback, request, ask)
    try:
        return await _with_retries(run, run.settings.model, request, ask)
    except (GraphBubbleUp, RequestFiltered):  # a provider's safety stop is not to be got round
        raise
    except Exception as error:
        if fallback is None or (isinstance(error, Stopped) and error.status == "limit"):
            raise
        warning = f"The fallback model {fallback.name} was used. {classify(error)}"
        run.warn(coded("fallback_used", warning, subject=fallback.name))
    return await _with_retries(run, fallback, request, ask)


async def _with_retries(run: Run, model: ModelChoice, request: ModelRequest, ask: AskModel) -> ModelResponse:
    chat = (await run.connect(model)).chat
    request = request.override(model=chat)
    most_attempts = (
        None if run.settings.fallback in (None, model) else ATTEMPTS
    )  # a fallback is better than a long wait
    attempt = 0
    while True:
        attempt += 1
        try:
            response = await ask(request)
        except ModelError as error:
            failure = failure_of(error)
            if failure is None:
                raise
            wait = failure.wait(attempt, most_attempts)
            left = run.budget.seconds_left
            if wait is None or (left is not None and wait >= left):
                raise
            if failure.cause == "rate_limit" and (failure.retry_after is None or wait >= _NOTICED_WAIT):
                warning = f"The model {model.name} is at its provider's rate limit, so the run waited."
                run.warn(coded("rate_limited", warning, subject=model.name))
            log.debug("model: retrying in %.1f s after: %s", wait, describe(error))
            await asyncio.sleep(wait)
        else:
            model.raise_script_failure()  # which the user's middleware may have caught
            for warning in getattr(chat, "warnings", ()):
                run.warn(coded("setting_left_out", warning))
            return response
