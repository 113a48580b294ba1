"""Repairs a reply where its meaning is certain, and notes for `validation` which model and tools it was for."""

import re
from collections.abc import Mapping, Sequence

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage
from langchain_core.messages.tool import invalid_tool_call, tool_call
from langchain_core.tools import BaseTool

from tooldeck.agent.middleware.normalize import name_of
from tooldeck.agent.middleware.schema_fallback import Redeclared, declaration_of
from tooldeck.agent.middleware.stream_guard import StreamGuard
from tooldeck.agent.middleware.tool_selection import Selected
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.errors import describe
from tooldeck.jsontypes import JsonObject
from tooldeck.models import written_calls
from tooldeck.models.calls import can_be_kept, new_id
from tooldeck.models.model_errors import CallRefused, RequestFiltered
from tooldeck.text import encodable
from tooldeck.threads import thoughts
from tooldeck.threads.messages import answer_in, with_note
from tooldeck.threads.notes import Note
from tooldeck.toolbox import scope
from tooldeck.toolbox.coercion import fit
from tooldeck.toolbox.tool import McpTool

Offered = Mapping[str, BaseTool | JsonObject]


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Repair the reply. A host's refusal of the model's own call becomes one, since the model must try again."""
    guard = StreamGuard()
    try:
        with guard.attached():
            response = await ask(request)
    except Exception as error:
        failure = guard.as_model_error(error)
        if failure is None:
            raise
        if isinstance(failure, CallRefused):
            return ModelResponse([with_note(AIMessage(""), Note(refused_call=describe(failure)))])
        if failure is error:
            raise
        raise failure from None
    *others, reply = response.result
    if not isinstance(reply, AIMessage):
        return response
    offered = {scope.name_of(tool): tool for tool in request.tools}
    reply = guard.as_it_came(reply)
    _raise_if_blocked(reply)
    reply = _without_commentary(reply)
    if isinstance(reply.content, str):
        reply = reply.model_copy(update={"content": encodable(reply.content)})
    if offered and not reply.tool_calls and not reply.invalid_tool_calls:
        selection = run.state(Selected).shown
        listed = selection.shortlist.listed if selection else {}
        reply = _with_written_calls(reply, {**listed, **offered}, request.messages)
    reply = with_note(_with_fitted_calls(reply, offered), Note(model=name_of(request.model)))
    return ModelResponse([*others, reply], response.structured_response)


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Coerce the arguments to the tool's schema, even for a tool that was not among those offered."""
    arguments = _fitted(call.arguments, call.tool)
    if arguments is not call.arguments:
        call.change_arguments(arguments)
    return await send(call)


def _raise_if_blocked(reply: AIMessage) -> None:
    """Gemini refuses a request by answering with no reply, and a reason."""
    reason = (reply.response_metadata.get("prompt_feedback") or {}).get("block_reason")
    name = str(getattr(reason, "name", reason))
    if reason and not name.endswith("UNSPECIFIED"):
        raise RequestFiltered(f"The model's provider blocked the request ({name}).")


def _without_commentary(reply: AIMessage) -> AIMessage:
    """Drop the remarks that a model made on its way to the answer, which LangChain's client joins to it."""
    if reply.tool_calls or isinstance(reply.content, str):
        return reply
    kept = [block for block in reply.content if isinstance(block, str) or block.get("phase") != "commentary"]
    return reply.model_copy(update={"content": kept})


def _with_fitted_calls(reply: AIMessage, offered: Offered) -> AIMessage:
    """Under their tools' names, and with their values fitted."""
    valid, invalid = [], list(reply.invalid_tool_calls)
    for call in reply.tool_calls:
        name = _meant(call["name"], offered) or call["name"]
        tool, arguments = offered.get(name), call["args"] if can_be_kept(call["args"]) else None
        if isinstance(tool, Redeclared) and arguments is not None:
            arguments = tool.restore(arguments)
            tool = tool.original
        if arguments is not None:
            valid.append(tool_call(id=call["id"], name=name, args=_fitted(arguments, tool)))
        else:
            invalid.append(invalid_tool_call(id=call["id"], name=name))
    return reply.model_copy(update={"tool_calls": valid, "invalid_tool_calls": invalid})


def _with_written_calls(reply: AIMessage, offered: Offered, earlier: Sequence[AnyMessage]) -> AIMessage:
    """Calls are taken only from a reply that is nothing else. Any other attempt at one is noted."""

    def is_tool(name: str) -> bool:
        return _meant(name, offered) is not None

    def is_like_a_tool(name: str) -> bool:
        return is_tool(name) or "__" in name  # an invented `server__tool`

    text = answer_in(reply)
    written = written_calls.read(text, is_tool)
    is_meant = written_calls.has_markup(text) or written_calls.has_json_call(text, is_like_a_tool)
    if not (written or is_meant) or _is_relayed(text, earlier):
        return reply
    if written and all(is_tool(call.name) for call in written):
        calls: list[ToolCall] = [tool_call(id=new_id(), name=name, args=arguments) for name, arguments in written]
        return reply.model_copy(update={"content": thoughts.alone(reply), "tool_calls": calls})
    return with_note(reply, Note(written_call="meant" if is_meant else "perhaps"))


def _is_relayed(text: str, earlier: Sequence[AnyMessage]) -> bool:
    """A file or a page that holds a call is data, and passing it on must not run it."""
    quoted = "".join(re.sub(r"```\w*", "", text).split())
    return any(quoted in "".join(message.text.split()) for message in earlier if isinstance(message, ToolMessage))


def _meant(name: str, offered: Offered) -> str | None:
    """Models add their own format's marks to a name, and write `server.tool` for `server__tool`."""
    if name in offered:
        return name
    words = _words_in(name.partition("<|")[0].removeprefix("functions."))
    alike = [known for known in offered if _words_in(known) == words]
    return alike[0] if words and len(alike) == 1 else None


def _words_in(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def _fitted(arguments: JsonObject, tool: BaseTool | JsonObject | None) -> JsonObject:
    if isinstance(tool, McpTool):
        return tool.fitted(arguments)
    if not isinstance(tool, BaseTool):  # a structured answer is fitted to its whole schema when it is checked
        return arguments
    fitted = fit(arguments, (declaration_of(tool) or {}).get("parameters"))
    return fitted if isinstance(fitted, dict) else arguments
