"""The routes that run the agent. Each has a twin, ending in /stream, that sends the run's events."""

import re
from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Request, Response

from tooldeck.agent.result import Result
from tooldeck.jsontypes import JsonObject
from tooldeck.serve import bodies
from tooldeck.serve.orders import starter_for
from tooldeck.serve.runs import Format
from tooldeck.serve.service import Service, Shared

router = APIRouter(tags=["Runs"], responses=bodies.ERRORS)

EVENTS = {
    "description": "Server-sent events, each a JSON object with a `type`. The last is `result`.",
    "content": {"text/event-stream": {}},
}


class _WithContent(Format):
    def whole(self, result: Result) -> JsonObject:
        return {"content": result.answer, **result.to_dict()}


def _with_stream(path: str, result: type[bodies.RunResult]) -> Callable[[Callable[..., Awaitable[Response]]], None]:
    def register(route: Callable[..., Awaitable[Response]]) -> None:
        name = route.__name__
        router.post(path, response_model=result)(route)
        router.post(f"{path}/stream", name=f"{name}_stream", response_class=Response, responses={200: EVENTS})(route)

    return register


async def _respond(order: bodies.Order, request: Request, service: Service, form: Format) -> Response:
    service = service.saying(order.user, order.credentials)
    stream = request.scope["path"].endswith("/stream")
    return service.respond(await starter_for(order, service), form, stream=stream, questions=order.questions)


@_with_stream("/chat", bodies.ChatResult)
async def chat(body: bodies.ChatBody, request: Request, service: Shared) -> Response:
    """One turn of a conversation."""
    return await _respond(body, request, service, _WithContent())


@_with_stream("/run", bodies.RunResult)
async def run(body: bodies.TaskBody, request: Request, service: Shared) -> Response:
    """One task or template."""
    return await _respond(body, request, service, Format())


@_with_stream("/resume", bodies.ChatResult)
async def resume(body: bodies.ResumeBody, request: Request, service: Shared) -> Response:
    """Approve or deny the calls that a paused thread waits on, and go on with its run. Give its credentials again."""
    return await _respond(body, request, service, _WithContent())


@router.post("/questions/{question_id}", status_code=204)
async def answer_question(question_id: str, body: bodies.AnswerBody, service: Shared) -> None:
    """Answer a `question` event of a detached run, or of a stream that is still open."""
    run_id, _, own_id = question_id.rpartition(".")
    if re.fullmatch(bodies.RUN_ID, run_id):
        await service.detached.answer(service.store, run_id, own_id, body.answer)
    else:
        await service.questions.answer(service.requester.user, question_id, body.answer)
