"""Turns what a request asks for into a run, whether that is sent whole, streamed or detached."""

from typing import cast

from tooldeck import loop
from tooldeck.agent.handle import RunHandle
from tooldeck.agent.options import Emit, ResumeOptions, RunOptions, code_allowed
from tooldeck.agent.result import Result
from tooldeck.serve import bodies
from tooldeck.serve.refusal import Refusal
from tooldeck.serve.service import Service, Starter
from tooldeck.serve.uploads import contents_of
from tooldeck.threads.store import new_id
from tooldeck.toolbox.listener import Elicit


async def starter_for(order: bodies.Order, service: Service) -> Starter:
    """Return what starts the run that a request asks for. Raises Refusal or ConfigError."""
    if isinstance(order, bodies.ChatBody):
        return starter_for_task(order.message, await _options_of_chat(order, service), service)
    if isinstance(order, bodies.TaskBody):
        return starter_for_task(order.task, await _options_of_run(order, service), service)
    return _starter_for_decision(order, service)


def starter_for_task(task: str | None, options: RunOptions, service: Service) -> Starter:
    """Return what starts a task on behalf of the requester."""

    async def start(emit: Emit | None, elicit: Elicit | None, handle: RunHandle | None) -> Result:
        await service.check_servers(options)
        return await service.agent.start(task, {**options, **service.requester.options, "elicit": elicit}, emit, handle)

    return start


def limits_in(body: bodies.Limits, service: Service) -> RunOptions:
    """Return the options that narrow a run that has no template. Raises Refusal for one that would widen it."""
    return {**_options_in(body, service), "code": _code(body.code, service.agent.settings.code)}


def _starter_for_decision(order: bodies.ResumeBody, service: Service) -> Starter:
    options = cast("ResumeOptions", {**limits_in(order, service), **service.requester.options})
    decided = (order.thread_id, order.decisions, order.reason, order.output_schema)

    async def resume(emit: Emit | None, elicit: Elicit | None, handle: RunHandle | None) -> Result:
        await service.check_servers(options)
        # A client that lost a reply sends its request again, and that must not decide the calls that came next.
        has_no_ids = isinstance(order.approve, bool)
        given: ResumeOptions = {**options, "elicit": elicit}
        return await service.agent.start_resume(*decided, given, emit, handle, first_pause_only=has_no_ids)

    return resume


async def _options_of_chat(body: bodies.ChatBody, service: Service) -> RunOptions:
    return {**limits_in(body, service), "thread_id": body.thread_id or new_id(), "files": await _files_in(body)}


async def _options_of_run(body: bodies.TaskBody, service: Service) -> RunOptions:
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


async def _files_in(body: bodies.ChatBody | bodies.TaskBody) -> list[tuple[str, bytes]] | None:
    return await loop.in_thread(contents_of, body.files) if body.files else None


def _code(asked: bool | None, *own: bool | None) -> bool | None:
    """Return the request's choice of `code`. Raises Refusal if it would turn that on."""
    if asked and not code_allowed(*own):
        raise Refusal(400, 'A request can turn "code" off, but not on. Leave it out, or start the server with --code.')
    return asked


def _options_in(body: bodies.Limits, service: Service) -> RunOptions:
    """Return the options that a resume takes too."""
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
