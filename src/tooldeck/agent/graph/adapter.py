"""Presents our whole chain to LangChain as one middleware, since LangChain traces each of its own."""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, ToolCallRequest, TracePolicy, omit_payload
from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr
from langgraph.types import Command

from tooldeck.agent.graph.sync_async import wrap_blocking
from tooldeck.agent.middleware import chain
from tooldeck.agent.result import RunError
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, Call, ModelRequest, ModelResponse, ToolResponse
from tooldeck.threads.messages import is_answer
from tooldeck.threads.notes import Counters

PRIVATE_KEYS = ("tooldeck_spent", "tooldeck_unknown")


class GraphState(AgentState[Any]):
    """The graph's state. Our keys go into a parent's checkpoints, for the run that goes on after a resume."""

    tooldeck_spent: NotRequired[Annotated[Counters, PrivateStateAttr]]
    tooldeck_unknown: NotRequired[Annotated[list[str], PrivateStateAttr]]  # the ledger's `unknown`


@dataclass
class ResultReading:
    """Whether a run's caller will read its Result."""

    is_unread: bool = False  # nobody will ask for its Result, so the graph itself must raise if that is not ok


class Tooldeck(AgentMiddleware[GraphState, Any]):
    """Our middleware. It has only `wrap_*` hooks, which add no nodes to the graph.

    `run_of_step` is given the runtime context, and returns the Run that the current step belongs to.
    """

    state_schema = GraphState
    trace_policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)

    def __init__(self, run_of_step: Callable[[object], Run]) -> None:
        self._run_of_step = run_of_step

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ExtendedModelResponse[Any]:
        return wrap_blocking(lambda given, ask: self._model_step(given, ask, is_blocking=True), request, handler)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResponse]
    ) -> ToolResponse:
        return wrap_blocking(lambda given, send: self._tool_step(given, send, is_blocking=True), request, handler)

    # Not `async def`, which LangSmith's wrapper would send to a thread and back twice, even with tracing off.
    def awrap_model_call(
        self, request: ModelRequest, handler: AskModel
    ) -> Coroutine[Any, Any, ExtendedModelResponse[Any]]:
        return self._model_step(request, handler, is_blocking=False)

    def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResponse]]
    ) -> Coroutine[Any, Any, ToolResponse]:
        return self._tool_step(request, handler, is_blocking=False)

    async def _model_step(
        self, request: ModelRequest, handler: AskModel, *, is_blocking: bool
    ) -> ExtendedModelResponse[Any]:
        run = self._run_for(request.state, request.runtime.context, is_blocking=is_blocking)
        if run.parent_state:
            request = request.override(state=_with_parents(run, request.state))
        response = await chain.model_step(run, request, handler)
        if run.state(ResultReading).is_unread and response.result and is_answer(response.result[-1]):
            result = await run.result({"messages": response.result})
            if not result.ok:
                raise RunError(result)
        kept = {"tooldeck_spent": run.counters, "tooldeck_unknown": run.ledger.unknown}
        return ExtendedModelResponse(response, Command(update=kept))

    async def _tool_step(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[ToolResponse]],
        *,
        is_blocking: bool,
    ) -> ToolResponse:
        run = self._run_for(request.state, request.runtime.context, is_blocking=is_blocking)
        if run.parent_state:
            request = request.override(state=_with_parents(run, request.state))
        return await chain.tool_step(Call(run, request), handler)

    def _run_for(self, state: Any, context: object, *, is_blocking: bool) -> Run:
        run = self._run_of_step(context)
        if is_blocking:
            run.mark_blocking()
        run.observe(state["messages"], state.get("tooldeck_spent"), state.get("tooldeck_unknown", ()))
        return run


def _with_parents(run: Run, state: Any) -> Any:
    """Return the state that the user's tools and middleware see. `messages` stays the agent's own."""
    return {**run.parent_state, **state}
