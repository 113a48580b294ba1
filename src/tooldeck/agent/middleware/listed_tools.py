"""Lets the model call the tools that are listed in the system prompt, through one declared tool.

Most providers let a model call only what is declared. So `call_tool` exists between this piece and the model, and
nowhere else: approvals, the guard, threads and results all have the call of the listed tool itself.
"""

import contextlib
import json
from collections.abc import Container, Sequence

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage
from langchain_core.messages.tool import tool_call

from tooldeck.agent.builtins import CALL_TOOL, CALL_TOOL_WITH_TEXT
from tooldeck.agent.middleware import normalize
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, ModelRequest, ModelResponse
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject
from tooldeck.models import claude
from tooldeck.models.calls import parse_arguments
from tooldeck.toolbox.inventory import Inventory
from tooldeck.toolbox.scope import name_of


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Show earlier calls of undeclared tools as the model made them, and turn its new ones into direct calls."""
    if not any(tool is CALL_TOOL for tool in request.tools):
        return await ask(request)
    declared = set(map(name_of, request.tools))
    # Gemini refuses an object that has no declared properties, or leaves it empty.
    as_text = "gemini" in normalize.name_of(claude.unwrapped(request.model)).lower()
    tools = [CALL_TOOL_WITH_TEXT if as_text and tool is CALL_TOOL else tool for tool in request.tools]
    response = await ask(request.override(messages=_as_made(request.messages, declared, as_text=as_text), tools=tools))
    *others, reply = response.result
    if not (isinstance(reply, AIMessage) and reply.tool_calls):
        return response
    inventory = await run.view.inventory(require_servers=False)
    calls = [_unwrapped(call, declared, inventory) for call in reply.tool_calls]
    return ModelResponse([*others, reply.model_copy(update={"tool_calls": calls})], response.structured_response)


def _as_made(messages: Sequence[AnyMessage], declared: Container[str], *, as_text: bool) -> list[AnyMessage]:
    """Wrap the calls again, since a model imitates its earlier replies."""
    shown: list[AnyMessage] = []
    for message in messages:
        if isinstance(message, AIMessage) and message.tool_calls:
            calls = [call if call["name"] in declared else _wrapped(call, as_text) for call in message.tool_calls]
            shown.append(message.model_copy(update={"tool_calls": calls}))
        elif isinstance(message, ToolMessage) and message.name and message.name not in declared:
            shown.append(message.model_copy(update={"name": CALL_TOOL.name}))  # Gemini pairs them by name
        else:
            shown.append(message)
    return shown


def _wrapped(call: ToolCall, as_text: bool) -> ToolCall:
    arguments = json.dumps(call["args"], ensure_ascii=False) if as_text else call["args"]
    return tool_call(id=call["id"], name=CALL_TOOL.name, args={"name": call["name"], "arguments": arguments})


def meant_by(given: JsonObject) -> tuple[str, JsonObject] | None:
    """Return the name and the arguments in a call of `call_tool`, or None if they cannot be read."""
    beside = dict(given)  # some models write the arguments beside the name
    name, inside = beside.pop("name", None), beside.pop("arguments", None) or {}
    arguments = parse_arguments(inside) if isinstance(inside, str) else inside
    return (name, beside | arguments) if name and isinstance(name, str) and isinstance(arguments, dict) else None


def _unwrapped(call: ToolCall, declared: Container[str], inventory: Inventory) -> ToolCall:
    """Return the call that is meant. One that cannot be read stays as it is, and `call_tool` says what is wrong."""
    meant = meant_by(call["args"]) if call["name"] == CALL_TOOL.name else None
    if meant is None:
        return call
    name, arguments = meant
    with contextlib.suppress(ConfigError):  # the call's result will say if there is no such tool
        tool = inventory.find(name)
        if name not in declared or tool.name not in declared:  # a listed tool comes before a declared one of its name
            name, arguments = tool.name, tool.fitted(arguments)
    return tool_call(id=call["id"], name=name, args=arguments)
