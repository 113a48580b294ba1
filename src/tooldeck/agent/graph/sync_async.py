"""Fits the user's middleware and tools into a run, through stand-ins: their own objects are left as they are.

Each hook and tool gets both a sync and an async form, since its author cannot know how the graph will be called. Sync
code gets a thread of its own, and nothing escapes the run's limits.
"""

import asyncio
import functools
import warnings
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.tools import BaseTool, StructuredTool, Tool, tool

from tooldeck import loop
from tooldeck.agent.budget import OutOfTime
from tooldeck.agent.middleware.at_most_once import send_own_tool
from tooldeck.agent.middleware.rewritten_replies import with_note_kept
from tooldeck.agent.middleware.users_middleware import after_users_middleware
from tooldeck.agent.result import RunError
from tooldeck.agent.run import current_run
from tooldeck.agent.steps import AskModel, ModelRequest, ModelResponse, ToolResponse
from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox.effects import assessment_of

Given = TypeVar("Given")
Got = TypeVar("Got")
Made = TypeVar("Made")
Middleware = AgentMiddleware[Any, Any, Any]
UserTool = BaseTool | Callable[..., object] | JsonObject
Hook = Callable[..., Any]

_WRAPPING = ("wrap_model_call", "wrap_tool_call")
_NODES = ("before_agent", "before_model", "after_model", "after_agent")
_ATTRIBUTES = ("name", "state_schema", "tools", "trace_policy", "transformers")


class _StepCounter(AgentMiddleware[Any, Any]):
    """Lists the tools and counts each model call. It comes last, since a middleware may remove tools or ask again."""

    async def awrap_model_call(self, request: ModelRequest, handler: AskModel) -> ModelResponse:
        run, handler = current_run(), after_users_middleware(handler)
        if run is None:
            return await handler(request)
        with run.budget.step():
            return await handler(request)


class _OwnToolDelivery(AgentMiddleware[Any, Any]):
    """Follows a call of the user's own tool. It comes last, since a middleware may retry the call or hide its error."""

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResponse]]
    ) -> ToolResponse:
        return await send_own_tool(request, handler)


def adopt_middleware(middleware: Sequence[Middleware]) -> list[Middleware]:
    """Return a stand-in for each middleware, in the same order."""
    adopted = [_stand_in(each) for each in middleware]
    if any(_own_hook(each, "wrap_model_call") for each in adopted):
        adopted.append(_stand_in(_StepCounter()))
    if any(_own_hook(each, "wrap_tool_call") for each in adopted):
        adopted.append(_stand_in(_OwnToolDelivery()))
    return adopted


def adopt_tool(given: UserTool) -> UserTool:
    """Give a tool that is made of one function the other form too. A class of tool is taken as it is."""
    made = given if isinstance(given, BaseTool | dict) else tool(given)
    assessment_of(made)  # so that a mistake in its metadata is told before any run
    # For a bare `ToolRuntime`, Pydantic's warning would print the runtime context, which may have credentials.
    warnings.filterwarnings("ignore", r"(?s)Pydantic serializer warnings.*field_name='context'", UserWarning)
    if not isinstance(made, StructuredTool | Tool):
        return made
    if made.func and not made.coroutine:
        return made.model_copy(update={"coroutine": _on_a_thread(made.func)})
    if made.coroutine and not made.func:
        return made.model_copy(update={"func": _on_our_loop(made.coroutine)})
    return made


def wrap_blocking(
    hook: Callable[[Given, Callable[[Given], Awaitable[Got]]], Coroutine[object, object, Made]],
    request: Given,
    handler: Callable[[Given], Got],
) -> Made:
    """Run an async `wrap_*` hook in a sync graph: the hook on our loop, and its blocking handler on a thread."""
    return loop.run(hook(request, lambda changed: loop.in_thread(handler, changed)))


async def _wrap_awaiting(
    hook: Callable[[Given, Callable[[Given], Got]], Made],
    request: Given,
    handler: Callable[[Given], Coroutine[object, object, Got]],
) -> Made:
    """Run a sync `wrap_*` hook in an async graph: the hook on a thread, and its handler back on the graph's loop."""
    graph_loop = asyncio.get_running_loop()
    started: list[Future[Got]] = []
    has_ended = False

    def blocking_handler(changed: Given) -> Got:
        if has_ended:  # the run was cancelled while the hook was busy
            raise asyncio.CancelledError
        started.append(asyncio.run_coroutine_threadsafe(handler(changed), graph_loop))
        return started[-1].result()

    try:
        return await loop.in_thread(hook, request, blocking_handler)
    finally:
        has_ended = True
        for future in started:
            future.cancel()


def _stand_in(middleware: Middleware) -> Middleware:
    hooks: dict[str, Hook] = {}
    for name in (*_WRAPPING, *_NODES):
        blocking, awaitable = _own_hook(middleware, name), _own_hook(middleware, f"a{name}")
        if blocking or awaitable:
            both_forms = _wrapping_hooks if name in _WRAPPING else _node_hooks
            hooks[name], hooks[f"a{name}"] = both_forms(blocking, awaitable)
    # LangChain looks for hooks on the class.
    members: dict[str, object] = {name: staticmethod(hook) for name, hook in hooks.items()}
    members |= {name: getattr(middleware, name) for name in _ATTRIBUTES if hasattr(middleware, name)}
    stand_in: Middleware = type(type(middleware).__name__, (AgentMiddleware,), members)()
    return stand_in


def _own_hook(middleware: Middleware, name: str) -> Hook | None:
    is_own = getattr(type(middleware), name) is not getattr(AgentMiddleware, name)
    return getattr(middleware, name) if is_own else None


def _wrapping_hooks(blocking: Hook | None, awaitable: Hook | None) -> tuple[Hook, Hook]:
    def sync_form(request: object, handler: Hook) -> object:
        assert awaitable
        return wrap_blocking(awaitable, request, handler)

    async def async_form(request: object, handler: Hook) -> object:
        assert blocking
        return await _wrap_awaiting(blocking, request, handler)

    return blocking or sync_form, awaitable or async_form


def _node_hooks(blocking: Hook | None, awaitable: Hook | None) -> tuple[Hook, Hook]:
    threaded = _on_a_thread(blocking) if blocking else None
    for_sync, for_async = threaded or awaitable, awaitable or threaded
    assert for_sync and for_async
    return _on_our_loop(_on_the_clock(for_sync)), _on_the_clock(for_async)


def _on_the_clock(hook: Hook) -> Hook:
    """A hook that is a node of the graph is outside every piece of our middleware."""

    @functools.wraps(hook)
    async def limited(*args: object, **kwargs: object) -> object:
        run = current_run()
        if run is None:
            return await hook(*args, **kwargs)
        try:
            async with run.budget.in_time():
                update = await hook(*args, **kwargs)
        except OutOfTime as error:
            raise RunError(run.failure(error)) from None
        return with_note_kept(update, run.transcript.messages)

    return limited


def _on_a_thread(function: Hook) -> Hook:
    @functools.wraps(function)
    async def awaitable(*args: object, **kwargs: object) -> object:
        return await loop.in_thread(function, *args, **kwargs)

    return awaitable


def _on_our_loop(function: Hook) -> Hook:
    @functools.wraps(function)
    def blocking(*args: object, **kwargs: object) -> object:
        return loop.run(function(*args, **kwargs))

    return blocking
