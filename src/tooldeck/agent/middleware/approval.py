"""Decides whether a call that needs approval may run, and with which arguments."""

import functools
from collections.abc import Sequence
from typing import cast

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool

from tooldeck import loop
from tooldeck.agent import decisions
from tooldeck.agent.middleware.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.agent.options import Decision
from tooldeck.agent.result import PendingCall
from tooldeck.agent.run import Run
from tooldeck.threads.messages import as_it_ran, note, results_after, with_note


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """The model is shown each call as it ran. Its stored reply keeps what it asked for."""
    if not any("edited" in note(message) for message in request.messages):
        return await ask(request)
    messages = [_with_edits(request.messages, position) for position in range(len(request.messages))]
    return await ask(request.override(messages=messages))


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """With nobody to ask, the graph pauses."""
    if not call.needs_approval:
        return await send(call)
    pending = PendingCall(id=call.id, server=call.server, tool=call.tool_name, arguments=call.arguments)
    decision = await _decision_on(call, pending)
    why_not = decisions.denial_in(decision)
    if why_not:
        return with_note(call.refused(why_not), failure="denied")
    assert call.tool
    try:
        edited = await loop.in_thread(decisions.edit_in, decision, pending, call.tool)
    except decisions.BadDecision as error:
        call.run.warn(f'A call of "{call.tool_name}" was not run. {error}')
        return call.refused(f"Not run: the user changed this call, and the change could not be used. {error}")
    if edited is not None:
        call.request = call.request.override(tool_call={**call.request.tool_call, "args": edited})
        call.is_edited = True
    return await send(call)


async def interrupt_for(call: Call, pending: PendingCall, tool: BaseTool) -> object:
    """The decision that the graph was resumed with. One that cannot be carried out fails, and the call still waits."""
    listed = await _asking_in_reply(call) if call.checkpoints.are_its_own else [call.request.tool_call]
    check = functools.partial(decisions.edit_in, call=pending, tool=tool)
    ids = [made["id"] or "" for made in call.calls_of_reply]
    return await call.checkpoints.ask(decisions.review_of(pending, listed), ids, check)


async def hold_for_credentials(call: Call) -> None:
    """A graph that is resumed without the context that a waiting call's server needs can only deny that call."""
    lacking = {name for name, entry in call.run.view.entries.items() if entry.is_personal and entry.problem}
    review = (await call.checkpoints.shown(call.id)).get(call.id) if lacking and not call.run.has_replied else None
    if review is None or review["server"] not in lacking:
        return

    def check(decision: object) -> None:
        if len(decisions.list_in(decision)) > 1 or not decisions.denial_in(decision):
            why = f'Server "{review["server"]}": {call.run.view.entries[review["server"]].problem}'
            raise decisions.BadDecision(f"{why} Nothing was run. Resume again, with the graph's runtime context.")

    ids = [made["id"] or "" for made in call.calls_of_reply]
    call.run.decisions[call.id] = cast("Decision", await call.checkpoints.ask(review, ids, check))


async def _decision_on(call: Call, pending: PendingCall) -> object:
    run, approve = call.run, call.run.settings.approve
    if call.id in run.decisions:
        return run.decisions[call.id]
    if approve is None:
        assert call.tool
        return await interrupt_for(call, pending, call.tool)
    with run.clock.paused():
        return await decisions.ask(approve, pending)


async def _asking_in_reply(call: Call) -> list[ToolCall]:
    """A client such as Agent Chat UI names no interrupt when it answers, so it must answer for all of these at once."""
    tools: dict[str, BaseTool] = {**(await call.run.view.inventory(insist=False)).tools}
    tools |= {tool.name: tool for tool in call.request.runtime.tools if call.run.settings.scope.allows(tool)}
    asking = {name for name, tool in tools.items() if (tool.metadata or {}).get("approval") == "ask"}
    finished = await call.checkpoints.finished_calls()
    waiting = [made for made in call.calls_of_reply if made["id"] not in finished]
    return [made for made in waiting if made["name"] in asking or made["id"] == call.id]


def _with_edits(messages: Sequence[AnyMessage], position: int) -> AnyMessage:
    message = messages[position]
    if isinstance(message, AIMessage) and message.tool_calls:
        results = results_after(messages, position)
        calls = [as_it_ran(made, results.get(made["id"] or "")) for made in message.tool_calls]
        return message.model_copy(update={"tool_calls": calls})
    if isinstance(message, ToolMessage) and "edited" in note(message):
        remark = decisions.remark_on(note(message)["edited"])
        if isinstance(message.content, str):
            return message.model_copy(update={"content": f"{message.content}\n{remark}"})
        return message.model_copy(update={"content": [*message.content, {"type": "text", "text": remark}]})
    return message
