"""Every failure as a status, a sentence and, where it has one, a code."""

import logging

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from tooldeck.agent.pause import NothingPending
from tooldeck.codes import Code, Coded, Meaning
from tooldeck.errors import ConfigError, describe
from tooldeck.jsontypes import JsonObject
from tooldeck.prompts.template import TaskTooLong
from tooldeck.serve.refusal import Refusal
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.store import NoSuchThread, ThreadBusy

log = logging.getLogger("tooldeck")

_STATUSES = {NoSuchThread: 404, NothingPending: 409, ThreadBusy: 409, StoreUnusable: 503, ConfigError: 400}
_CODES: dict[type[Exception], Code] = {
    NoSuchThread: "no_such_thread",
    NothingPending: "not_waiting",
    ThreadBusy: "thread_busy",
    StoreUnusable: "store_failed",
    TaskTooLong: "task_too_long",
}
HANDLED = (Refusal, RequestValidationError, HTTPException, *_STATUSES, Exception)


def refusal_for(error: BaseException) -> Refusal:
    """An error that nobody expected is also logged."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RequestValidationError):
        return Refusal(422, " ".join(map(_explain, error.errors()[:5])))
    if isinstance(error, HTTPException) and error.status_code == 400:
        return Refusal(400, "The body cannot be read. Send JSON in UTF-8.")
    if isinstance(error, HTTPException):
        return Refusal(error.status_code, f"{error.detail}. The routes are described at /docs.")
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return Refusal(status, Coded.of(describe(error), _meaning_of(error)))
    log.error("A request failed: %s: %s", type(error).__name__, describe(error))
    return Refusal(500, f"The server failed: {describe(error)}")


async def respond(request: Request, error: Exception) -> Response:
    """FastAPI's handler for every error."""
    response = refusal_for(error).response(request.scope["path"])
    response.headers.update(getattr(error, "headers", None) or {})
    return response


def _meaning_of(error: BaseException) -> Meaning | None:
    for kind, code in _CODES.items():
        if isinstance(error, kind):
            return {"code": code}
    return error.meaning if isinstance(error, ConfigError) else None


def _explain(problem: JsonObject) -> str:
    if problem["type"] == "json_invalid":
        return f"The body is not valid JSON: {problem['ctx']['error']}, at character {problem['loc'][-1]}."
    field = ".".join(str(part)[:80] for part in problem["loc"][1:])
    if not field:
        return "The body must be a JSON object, sent with Content-Type: application/json."
    if problem["type"] == "extra_forbidden":
        return f'There is no field "{field}"; /docs lists them.'
    return f'"{field}": {problem["msg"].removeprefix("Value error, ").rstrip(".")}.'
