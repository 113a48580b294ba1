"""Calls a tool as the user's own MultiServerMCPClient would: through its interceptors, with its progress callback."""

import functools
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from langchain_core.messages import ToolMessage
from langchain_mcp_adapters.callbacks import CallbackContext
from langchain_mcp_adapters.interceptors import MCPToolCallRequest, MCPToolCallResult, ToolCallInterceptor
from langgraph.runtime import get_runtime
from mcp.types import CallToolResult

from tooldeck import secrets
from tooldeck.config.entry import ServerEntry
from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox.hiding import secrets_among, secrets_of, with_secrets
from tooldeck.toolbox.listener import Listener
from tooldeck.toolbox.results import Outcome, to_outcome

if TYPE_CHECKING:
    from langchain_mcp_adapters.client import MultiServerMCPClient

Handler = Callable[[MCPToolCallRequest], Awaitable[MCPToolCallResult]]
CallTool = Callable[[JsonObject, Listener, Mapping[str, str]], Awaitable[JsonObject]]  # the last are its headers


async def call_through(
    client: "MultiServerMCPClient",
    call: CallTool,
    entry: ServerEntry,
    tool: str,
    arguments: JsonObject,
    listener: Listener,
) -> Outcome:
    """Call a tool through the interceptors, which run on the caller's loop, the first outermost. Raises ServerError."""
    server = entry.name
    callbacks = client.callbacks.to_mcp_format(context=CallbackContext(server, tool))
    listener = replace(listener, on_progress=callbacks.progress_callback)
    headers_sent: list[str] = []
    credentials: list[str] = []

    async def send(request: MCPToolCallRequest) -> MCPToolCallResult:
        headers = {name: str(value) for name, value in (request.headers or {}).items()}
        added = secrets_among(headers)
        secrets.borrow(added)
        credentials.extend(added)
        headers_sent.extend(headers.values())
        result = await call({"name": request.name, "arguments": request.args}, listener, headers)
        return _as_model(result)

    handler: Handler = send
    for interceptor in reversed(client.tool_interceptors):
        handler = functools.partial(_intercept, interceptor, handler)
    request = MCPToolCallRequest(tool, arguments, server, runtime=listener.runtime or _graphs_runtime())
    try:
        result = await handler(request)
    finally:
        secrets.give_back(credentials)
    if isinstance(result, CallToolResult):
        hidden = secrets_of(with_secrets(entry, credentials), headers_sent)
        return to_outcome(result.model_dump(mode="json", by_alias=True, exclude_none=True), hidden, arguments)
    if isinstance(result, ToolMessage):
        return Outcome(str(result.text), is_error=result.status == "error", stand_in=result)
    return Outcome("(no output)", stand_in=result)


def _graphs_runtime() -> object:
    """Return the runtime of someone else's graph that is calling the tool, or None."""
    try:
        return get_runtime()
    except (RuntimeError, KeyError):
        return None


async def _intercept(
    interceptor: ToolCallInterceptor, handler: Handler, request: MCPToolCallRequest
) -> MCPToolCallResult:
    return await interceptor(request, handler)


def _as_model(result: JsonObject) -> CallToolResult:
    try:
        return CallToolResult.model_validate(result)
    except ValueError:  # one odd field must not cost the result
        outcome = to_outcome(result, secrets.Secrets())
        content = [{"type": "text", "text": outcome.text}]
        return CallToolResult.model_validate({"content": content, "isError": outcome.is_error})
