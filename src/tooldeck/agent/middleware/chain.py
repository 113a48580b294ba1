"""The pieces in their order, composed inside one LangChain middleware, since LangChain traces each of its own."""

import functools
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, ToolCallRequest, TracePolicy, omit_payload
from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr
from langgraph.types import Command

from tooldeck.agent.middleware import (
    approval,
    code,
    fallback,
    guesses,
    limits,
    listening,
    mending,
    once,
    order,
    programs,
    record,
    recording,
    repeats,
    replies,
    signatures,
    tools,
    vision,
    window,
)
from tooldeck.agent.middleware.steps import (
    AroundModel,
    AroundTool,
    AskModel,
    Call,
    CallTool,
    ModelRequest,
    ModelResponse,
    ToolResponse,
)
from tooldeck.agent.middleware.twins import Given, Got, wrap_blocking
from tooldeck.agent.run import Run, Spent, current_run

# Outermost first, but that `record` and `programs` come before these, since a program may reply instead of the model.
# The user's middleware comes after the last, and then the model or the tool.
AROUND_MODEL: tuple[AroundModel, ...] = (
    replies.around_model,
    once.around_model,
    limits.around_model,
    repeats.around_model,
    tools.around_model,
    code.around_model,
    guesses.around_model,
    listening.around_model,
    approval.around_model,
    fallback.around_model,
    vision.around_model,
    window.around_model,
    vision.around_request,
    fallback.around_request,
    signatures.around_model,
    mending.around_model,
)
AROUND_TOOL: tuple[AroundTool, ...] = (
    order.around_tool,
    record.around_tool,
    repeats.around_tool,
    window.around_tool,
    limits.around_tool,
    tools.around_tool,
    guesses.around_tool,
    mending.around_tool,
    code.around_tool,
    programs.around_tool,
    recording.around_tool,
    once.before_approval,
    approval.around_tool,
    once.before_sending,
    listening.around_tool,
)
# A program's question has no tools, and its calls are neither cut nor the model's repeats.
_AROUND_QUESTION = tuple(piece for piece in AROUND_MODEL if piece not in (tools.around_model, code.around_model))
_AROUND_PROGRAMS_CALL = tuple(piece for piece in AROUND_TOOL if piece not in (repeats.around_tool, window.around_tool))

COUNTERS = "tooldeck_spent"


class State(AgentState[Any]):
    """The counters go with a parent's checkpoint, so that a run which it resumes keeps its limits and its usage."""

    tooldeck_spent: NotRequired[Annotated[Spent, PrivateStateAttr]]


class Tooldeck(AgentMiddleware[State, Any]):
    """It has only `wrap_*` hooks, which add no nodes to the graph."""

    state_schema = State
    trace_policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)

    def __init__(self, new_run: Callable[[object], Run]) -> None:
        self._new_run = new_run

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ExtendedModelResponse[Any]:
        run = current_run()
        if run:
            run.is_blocking = True
        return wrap_blocking(self.awrap_model_call, request, handler)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResponse]
    ) -> ToolResponse:
        return wrap_blocking(functools.partial(self._start_tool_step, is_blocking=True), request, handler)

    # Not `async def`, which LangSmith's wrapper would send to a thread and back twice, even with tracing off.
    def awrap_model_call(
        self, request: ModelRequest, handler: AskModel
    ) -> Coroutine[Any, Any, ExtendedModelResponse[Any]]:
        run = self._run_for(request.state, request.runtime.context)
        if run.parent_state:
            request = request.override(state=_with_parents(run, request.state))
        return _model_step(run, request, handler)

    def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResponse]]
    ) -> Coroutine[Any, Any, ToolResponse]:
        return self._start_tool_step(request, handler, is_blocking=False)

    def _start_tool_step(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[ToolResponse]],
        *,
        is_blocking: bool,
    ) -> Coroutine[Any, Any, ToolResponse]:
        run = self._run_for(request.state, request.runtime.context)
        if run.parent_state:
            request = request.override(state=_with_parents(run, request.state))
        return _tool_step(Call(run, request, is_blocking), handler)

    def _run_for(self, state: Any, context: object) -> Run:
        # A graph that was compiled again from its builder starts no Run, so each step takes one up from the state.
        run = current_run() or self._new_run(context)
        run.observe(state["messages"], state.get(COUNTERS))
        return run


def _with_parents(run: Run, state: Any) -> Any:
    """The state that the user's tools and middleware see. `messages` stays the agent's own."""
    return {**run.parent_state, **state}


async def _model_step(run: Run, request: ModelRequest, handler: AskModel) -> ExtendedModelResponse[Any]:
    def ask_as(asker: Run, question: ModelRequest) -> Awaitable[ModelResponse]:
        return _through(_AROUND_QUESTION, asker, handler)(question)

    stand_in: AroundModel = functools.partial(programs.around_model, ask_as=ask_as)
    response = await _through([record.around_model, stand_in, *AROUND_MODEL], run, handler)(request)
    return ExtendedModelResponse(response, Command(update={COUNTERS: run.spent}))


def _through(pieces: Sequence[AroundModel], run: Run, handler: AskModel) -> AskModel:
    for piece in reversed(pieces):
        handler = _before(functools.partial(piece, run), handler)
    return handler


async def _tool_step(first: Call, handler: Callable[[ToolCallRequest], Awaitable[ToolResponse]]) -> ToolResponse:
    def send(call: Call) -> Awaitable[ToolResponse]:
        assert call.tool
        return handler(call.request.override(tool=call.tool))

    rest: CallTool = send
    for piece in reversed(_AROUND_PROGRAMS_CALL if first.program else AROUND_TOOL):
        rest = _before(piece, rest)
    return await rest(first)


def _before(
    piece: Callable[[Given, Callable[[Given], Awaitable[Got]]], Awaitable[Got]], rest: Callable[[Given], Awaitable[Got]]
) -> Callable[[Given], Awaitable[Got]]:
    return lambda given: piece(given, rest)
