"""The pieces of middleware in their order, outermost first, with the reason for each position.

The user's own middleware comes after the last piece, and then the model or the tool. When tools are
listed or searched for, `users_middleware` moves the last four pieces of a model call behind it.
"""

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from langchain.agents.middleware import ToolCallRequest

from tooldeck.agent.middleware import (
    approval,
    at_most_once,
    call_ids,
    call_order,
    context_window,
    guard,
    json_results,
    limits,
    listed_tools,
    loop_detection,
    model_call,
    persistence,
    reasoning,
    repair,
    schema_fallback,
    server_events,
    skills,
    tool_definitions,
    tool_selection,
    users_middleware,
    validation,
    verification,
    vision,
)
from tooldeck.agent.programs import hooks as programs
from tooldeck.agent.programs import recording, run_code
from tooldeck.agent.run import Run
from tooldeck.agent.steps import (
    AroundModel,
    AroundTool,
    AskModel,
    Call,
    CallTool,
    ModelRequest,
    ModelResponse,
    ToolResponse,
)

Given = TypeVar("Given")
Got = TypeVar("Got")

# `model_step` puts three more before these: persistence, to store whatever replies and catch whatever fails; the guard,
# to see the calls of the model and of its code alike; and programs, which may reply so that the model is not asked.
AROUND_MODEL: tuple[AroundModel, ...] = (
    verification.around_model,  # only a valid reply can be an answer to check
    validation.around_model,  # it asks again after a bad reply, and each try must pass through all the rest
    call_ids.around_model,  # inside validation, which gives results to some calls by their ids
    limits.around_model,  # each try is a step, but the retries of a provider's failure, further in, are not
    loop_detection.around_model,  # before any work is spent on the request
    tool_selection.around_model,  # it sets the tools and the system prompt, which the next four read or add to
    skills.around_model,  # it adds a tool, and a list to the system prompt
    run_code.around_model,  # it describes the tools that were selected
    at_most_once.around_model,  # it adds to the system prompt
    tool_definitions.around_model,  # it must see the tools exactly as the model does
    server_events.around_model,  # its remarks take room, so they are added before the context is fitted
    approval.around_model,  # and so do the remarks on edited calls
    model_call.around_model,  # it supplies the model; all that follows depends on which one that is
    vision.around_model,  # it adds the images that this model can see, which take room too
    context_window.around_model,  # once all is added, it fits the messages to the context
    vision.around_request,  # it moves images into messages of their own, which must not be taken for turns
)
_NEXT_TO_MODEL: tuple[AroundModel, ...] = (
    listed_tools.around_model,  # every piece before it knows a call only by the tool that it is for
    schema_fallback.around_model,  # signed thoughts are bound to the tools as they are finally declared
    reasoning.around_model,  # signed thoughts hold only for the request as it is finally sent
    repair.around_model,  # next to the model, to see its stream and its reply as they came
)
AROUND_TOOL: tuple[AroundTool, ...] = (
    call_order.around_tool,  # the next call must not start until this one's result is stored, however it ends
    persistence.around_tool,  # whatever happens further in, the call gets a stored result
    loop_detection.around_tool,  # it compares results in the form in which they are stored
    context_window.around_tool,  # it cuts a long result only after programs and recordings have had the whole
    limits.around_tool,  # finding the tool may start its server, which counts against the time
    run_code.around_tool,  # it supplies its own tool, so that no server is searched for that
    json_results.around_tool,  # a result is judged large, and is cut, by its size without indentation
    tool_selection.around_tool,  # it finds the tool, which all the rest need
    tool_definitions.around_tool,  # nobody is asked to approve a guess
    repair.around_tool,  # what is compared, shown and written down must be what is sent
    verification.around_tool,  # it refuses a repeat before anyone is asked
    programs.around_tool,  # like the next two, it notes something of a result while that is whole
    guard.around_tool,
    recording.around_tool,
    at_most_once.before_approval,  # nobody is asked about a call that may have run
    approval.around_tool,  # it may change the arguments
    at_most_once.before_sending,  # so the call is written down only now, as it will be sent
    server_events.around_tool,  # it listens for just as long as the call is out
)
# A program's question has no tools. Its calls are neither cut nor the model's repeats.
_NOT_FOR_QUESTIONS = (
    verification.around_model,
    tool_selection.around_model,
    skills.around_model,
    run_code.around_model,
)
_NOT_FOR_PROGRAMS_CALLS = (loop_detection.around_tool, context_window.around_tool, json_results.around_tool)
_AROUND_QUESTION = tuple(piece for piece in AROUND_MODEL if piece not in _NOT_FOR_QUESTIONS)
_AROUND_PROGRAMS_CALL = tuple(piece for piece in AROUND_TOOL if piece not in _NOT_FOR_PROGRAMS_CALLS)


async def model_step(run: Run, request: ModelRequest, handler: AskModel) -> ModelResponse:
    """Take a request through the pieces to `handler`, which is the user's middleware and the model."""

    plainly = users_middleware.without_list(handler) if run.resources.wraps_model_calls else handler

    def ask_as(asker: Run, question: ModelRequest) -> Awaitable[ModelResponse]:
        return _through([*_AROUND_QUESTION, *_NEXT_TO_MODEL], asker, plainly)(question)

    program: AroundModel = functools.partial(programs.around_model, ask_as=ask_as)
    ask_aside = _through([model_call.around_model, repair.around_model], run, plainly)
    guarded: AroundModel = functools.partial(guard.around_model, ask_aside=ask_aside)
    last = _NEXT_TO_MODEL
    if run.resources.wraps_model_calls:
        last = (functools.partial(users_middleware.around_model, last_pieces=functools.partial(_through, last, run)),)
    return await _through([persistence.around_model, guarded, program, *AROUND_MODEL, *last], run, handler)(request)


async def tool_step(first: Call, handler: Callable[[ToolCallRequest], Awaitable[ToolResponse]]) -> ToolResponse:
    """Take a call through the pieces to `handler`, which is the user's middleware and the tool."""

    def send(call: Call) -> Awaitable[ToolResponse]:
        assert call.tool
        return handler(call.request.override(tool=call.tool))

    rest: CallTool = send
    for piece in reversed(_AROUND_PROGRAMS_CALL if first.program else AROUND_TOOL):
        rest = _before(piece, rest)
    return await rest(first)


def _through(pieces: Sequence[AroundModel], run: Run, handler: AskModel) -> AskModel:
    for piece in reversed(pieces):
        handler = _before(functools.partial(piece, run), handler)
    return handler


def _before(
    piece: Callable[[Given, Callable[[Given], Awaitable[Got]]], Awaitable[Got]], rest: Callable[[Given], Awaitable[Got]]
) -> Callable[[Given], Awaitable[Got]]:
    return lambda given: piece(given, rest)
