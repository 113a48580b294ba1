"""Gives the model what it has not seen of a tool's definition: in place of a bad guess, or with a first result.

A provider holds a model only to the schemas that are declared, so the calls of all other tools are checked here. The
verdict is noted on the reply, since only then is it known what the model was shown.
"""

import json
from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from tooldeck.agent.middleware.tool_selection import Selected, Selection
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject
from tooldeck.threads.messages import current_turn, note, with_note, with_remark
from tooldeck.threads.notes import Note
from tooldeck.toolbox.coercion import can_fit
from tooldeck.toolbox.scope import name_of
from tooldeck.toolbox.tool import McpTool


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Note the names under which a reply's bad guesses were made."""
    response = await ask(request)
    reply = response.result[-1] if response.result else None
    if not isinstance(reply, AIMessage) or not reply.tool_calls:
        return response
    selected, declared = run.state(Selected), set(map(name_of, request.tools))
    selection = selected.shown
    if selected.narrowed:  # then only its shortlist says which of the servers' tools were declared
        declared -= selected.narrowed.inventory.tools.keys()
    undeclared = [made for made in reply.tool_calls if made["name"] not in declared]
    guessed = [made["name"] for made in undeclared if selection and _is_bad_guess(made, selection, request.messages)]
    if not guessed:
        return response
    return ModelResponse([*response.result[:-1], with_note(reply, Note(guessed=guessed))], response.structured_response)


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Answer a bad guess with the definition. The tool is offered in full from then on."""
    reply = call.reply
    is_guess = reply is not None and call.request.tool_call["name"] in note(reply).guessed
    if not isinstance(call.tool, McpTool):
        return await send(call)
    if not is_guess:
        return _with_whole_description(call, call.tool, await send(call))
    definition = json.dumps(call.tool.openai_spec["function"], ensure_ascii=False)
    result = call.refused(f"Not run. Check the arguments against this definition, then call it again:\n{definition}")
    result.artifact = {"found": [call.tool.name]}
    return with_note(result, Note(defined=call.tool.name))


def _with_whole_description(call: Call, tool: McpTool, result: ToolResponse) -> ToolResponse:
    """Add the description of a tool whose line was shortened, since the rest may say how to read the result."""
    selection = call.run.state(Selected).shown
    is_listed = selection is not None and tool.name in selection.shortlist.listed
    if not is_listed or tool.signature.is_whole or not isinstance(result, ToolMessage):
        return result
    remark = f"This tool's whole description: {tool.description}"
    if any(remark in note(message).remarks for message in call.run.work):
        return result
    return with_remark(result, remark)


def _is_bad_guess(made: ToolCall, selection: Selection, messages: Sequence[BaseMessage]) -> bool:
    try:
        tool = selection.inventory.find(made["name"])
    except ConfigError:
        return False
    if tool.name in selection.shortlist.declared or _was_defined(tool, messages):
        return False
    if tool.name not in selection.shortlist.listed:
        # With nothing given, a blind call fits any tool whose arguments are all filters.
        is_blind = tool.args_schema["properties"] and not made["args"] and not tool.assessment.is_marked_read
        if is_blind or tool.assessment.effect != "read":
            return True
    return bool(tool.args_schema["properties"]) and not _fits(tool.fitted(made["args"]), tool)


def _was_defined(tool: McpTool, messages: Sequence[BaseMessage]) -> bool:
    """Return whether this turn has given the definition. Once is enough, even if there is no room to declare it."""
    results = (message for message in current_turn(messages) if isinstance(message, ToolMessage))
    return any(note(result).defined == tool.name for result in results)


def _fits(arguments: JsonObject, tool: McpTool) -> bool:
    """Return whether the arguments fit. Most servers ignore an unknown name, and would go ahead without its value."""
    schema = tool.args_schema
    has_known_names = schema.get("additionalProperties") or arguments.keys() <= schema["properties"].keys()
    # TypeScript servers call an argument required even when they have a default for it.
    required = {name: schema["properties"].get(name, {}) for name in schema.get("required", ())}
    defaults = {name: member["default"] for name, member in required.items() if "default" in member}
    return bool(has_known_names) and can_fit(defaults | arguments, tool.input_schema_left)
