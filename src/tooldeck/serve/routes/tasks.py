"""The routes that run the agent. Each has a twin, ending in /stream, that sends the run's events."""

import re
from collections.abc import Awaitable, Callable
from typing import cast

from fastapi import APIRouter, Request, Response

from tooldeck import loop
from tooldeck.agent.options import ResumeOptions, RunOptions, code_allowed
from tooldeck.agent.result import Result
from tooldeck.jsontypes import JsonObject
from tooldeck.serve import bodies
from tooldeck.serve.refusal import Refusal
from tooldeck.serve.runs import Format
from tooldeck.serve.service import Service, Shared
from tooldeck.serve.uploads import contents_of
from tooldeck.threads.store import new_id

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


def _delivery(request: Request, questions: bool) -> dict[str, bool]:
    return {"stream": request.scope["path"].endswith("/stream"), "questions": questions}


async def _files_in(body: bodies.Chat | bodies.Task) -> list[tuple[str, bytes]] | None:
    return await loop.in_thread(contents_of, body.files) if body.files else None


def _code(asked: bool | None, *own: bool | None) -> bool | None:
    """A client may turn it off, but not on."""
    if asked and not code_allowed(*own):
        raise Refusal(400, "This server does not allow code. Leave that out, or start the server with --code.")
    return asked


def _options_in(body: bodies.RunBody, service: Service) -> RunOptions:
    """Those that a resume takes too."""
    limits = service.agent.settings
    for name, asked, most in (
        ("max_steps", body.max_steps, limits.max_steps),
        ("timeout", body.timeout, limits.timeout),
        ("max_total_tokens", body.max_total_tokens, limits.max_total_tokens),
    ):
        if asked and most and asked > most:
            raise Refusal(400, f"This server allows a {name} of at most {most:.12g}. Ask for no more than that.")
    return {
        "max_steps": body.max_steps,
        "timeout": body.timeout,
        "max_total_tokens": body.max_total_tokens,
        "only": body.only,
        "read_only": body.read_only,
    }


async def options_of_chat(body: bodies.Chat, service: Service) -> RunOptions:
    """Raises Refusal or ConfigError."""
    options: RunOptions = {**_options_in(body, service), "thread_id": body.thread_id or new_id()}
    options["files"], options["code"] = await _files_in(body), _code(body.code, service.agent.settings.code)
    return options


async def options_of_run(body: bodies.Task, service: Service) -> RunOptions:
    """Raises Refusal or ConfigError."""
    options: RunOptions = {
        **_options_in(body, service),
        "variables": body.variables,
        "program": body.program,
        "files": await _files_in(body),
        "output_type": body.output_schema,
        "thread_id": body.thread_id,
    }
    template = None
    if body.template:
        await service.check_servers(options)
        library = service.agent.templates_for({**options, **service.requester.options})
        template = await library.listed(body.template)
        options["template"] = template.name
    options["code"] = _code(body.code, service.agent.settings.code, template.code if template else None)
    return options


def options_of_resume(body: bodies.Decision, service: Service) -> ResumeOptions:
    """Raises Refusal."""
    return cast("ResumeOptions", {**_options_in(body, service), "code": _code(body.code, service.agent.settings.code)})


@_with_stream("/chat", bodies.ChatResult)
async def chat(body: bodies.Chat, request: Request, service: Shared) -> Response:
    """One turn of a conversation."""
    service = service.saying(body.user, body.credentials)
    options = await options_of_chat(body, service)
    return service.run(body.message, options, _WithContent(), **_delivery(request, body.questions))


@_with_stream("/run", bodies.RunResult)
async def run(body: bodies.Task, request: Request, service: Shared) -> Response:
    """One task or template."""
    service = service.saying(body.user, body.credentials)
    options = await options_of_run(body, service)
    return service.run(body.task, options, Format(), **_delivery(request, body.questions))


@_with_stream("/resume", bodies.ChatResult)
async def resume(body: bodies.Decision, request: Request, service: Shared) -> Response:
    """Approve or deny the calls that a paused thread waits on, and go on with its run. Give its credentials again."""
    service = service.saying(body.user, body.credentials)
    return service.resume(
        body.thread_id,
        body.decisions,
        body.reason,
        body.output_schema,
        options_of_resume(body, service),
        _WithContent(),
        **_delivery(request, body.questions),
    )


@router.post("/questions/{question_id}", status_code=204)
async def answer_question(question_id: str, body: bodies.Answer, service: Shared) -> None:
    """Answer a `question` event of a detached run, or of a stream that is still open."""
    run_id, _, own_id = question_id.rpartition(".")
    if re.fullmatch(bodies.RUN_ID, run_id):
        await service.detached.answer(service.store, run_id, own_id, body.answer)
    else:
        await service.questions.answer(service.requester.user, question_id, body.answer)
