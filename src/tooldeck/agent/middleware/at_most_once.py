"""Holds each call to the run's ledger: nothing but a read is sent twice, and it is written down before it goes."""

import asyncio
import json
from collections.abc import Awaitable, Callable

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import SystemMessage, ToolMessage
from langgraph.errors import GraphBubbleUp, is_invalid_resume

from tooldeck.agent.ledger import Write, unknown_result
from tooldeck.agent.middleware import retried_subgraphs
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.codes import coded
from tooldeck.errors import describe
from tooldeck.text import shortened
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.messages import with_remark
from tooldeck.threads.notes import SentCall
from tooldeck.threads.store import ThreadBusy
from tooldeck.toolbox.listener import current_listener
from tooldeck.toolbox.tool import McpTool

_NOT_AGAIN = (
    "Not run: this same call was made earlier in this task, and its outcome is unknown. "
    "Check whether it took effect, or tell the user."
)
_EARLIER_ATTEMPT = "An earlier attempt at this task has made these calls. Do not do their work again:"
_NOT_SENT_AGAIN = "An earlier attempt made this same call, so it was not sent again. This is its result."
_NOT_ALL_LISTED = "An earlier attempt had made writes, which the calls of this attempt may not show."
_MOST_LISTED = 20
_LONGEST_ARGUMENTS = 200


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Tell the model of an earlier attempt's writes, which it would otherwise make again in other words."""
    await retried_subgraphs.inherit(run)
    writes = [write for earlier in run.ledger.inherited for write in earlier.all]
    if not writes:
        return await ask(request)
    run.warn(coded("earlier_writes", _NOT_ALL_LISTED))
    prompt = "\n".join(
        [f"{request.system_prompt or ''}\n\n{_EARLIER_ATTEMPT}", *map(_in_brief, writes[-_MOST_LISTED:])]
    )
    return await ask(request.override(system_message=SystemMessage(prompt.lstrip())))


async def before_approval(call: Call, send: CallTool) -> ToolResponse:
    """Answer a call that may have run already, so that nobody is asked about it as if it were new."""
    ledger = call.run.ledger
    if call.is_safe_to_repeat:
        return await send(call)
    if ledger.is_unknown(call.fingerprint):
        return call.refused(_NOT_AGAIN)
    await retried_subgraphs.inherit(call.run)
    earlier = ledger.inherited_write(call.fingerprint)
    if earlier is None:
        return await send(call)
    await retried_subgraphs.keep_repeat(call, _note_of(call), earlier)
    return _repeated(call, earlier)


async def before_sending(call: Call, send: CallTool) -> ToolResponse:
    """Write the call down and send it. One that cannot be written down is not sent."""
    ledger = call.run.ledger
    if call.is_safe_to_repeat:
        return await send(call)
    if call.is_edited and ledger.is_unknown(call.fingerprint):
        return call.refused(_NOT_AGAIN)
    sent = _note_of(call)
    try:
        by_another = await ledger.write_down(call.id, sent, call.checkpoints)
    except (StoreUnusable, ThreadBusy) as error:
        return call.refused(f"Not run. {describe(error)}")
    if by_another:
        call.is_edited = False  # whatever this process was told, the other's arguments were sent
        return unknown_result(call.request.tool_call, by_another)
    async with retried_subgraphs.keeping(call, sent) as keep_result:
        response = await _sent(call, send)
        keep_result(response)
    return response


async def send_own_tool(
    request: ToolCallRequest, send: Callable[[ToolCallRequest], Awaitable[ToolResponse]]
) -> ToolResponse:
    """Call the user's own tool, and keep its `Delivery` as the toolbox does for a server's."""
    listener, made = current_listener.get(), request.tool_call
    if listener is None or isinstance(request.tool, McpTool):
        return await send(request)
    if not (listener.delivery.begin(made["args"]) and listener.delivery.send()):
        return ToolMessage(_NOT_AGAIN, tool_call_id=made["id"], name=made["name"], status="error")
    try:
        response = await send(request)
    except Exception as error:
        if not _is_time_out(error):
            listener.delivery.settle(made["args"])
        raise
    listener.delivery.settle(made["args"])
    listener.delivery.has_returned |= not (isinstance(response, ToolMessage) and response.status == "error")
    return response


async def _sent(call: Call, send: CallTool) -> ToolResponse:
    """Send the call, and tell the ledger what is known of it however that ends."""
    ledger = call.run.ledger
    try:
        response = await send(call)
    except asyncio.CancelledError:
        if call.delivery.withdraw():  # its server was still starting
            await ledger.take_back(call.id, call.checkpoints)
        raise
    except Exception as error:
        if call.delivery.is_unanswered or _is_time_out(error):
            raise
        if isinstance(error, GraphBubbleUp) or is_invalid_resume(error):
            await ledger.take_back(call.id, call.checkpoints)
        else:
            ledger.mark_answered(call.id)  # the tool's own error is its outcome
        raise
    if not call.delivery.is_unanswered:
        ledger.mark_answered(call.id)
    return response


def _is_time_out(error: Exception) -> bool:
    """A tool of the user's that gave up waiting does not know either. Few libraries' time-outs are a TimeoutError."""
    return any("Timeout" in kind.__name__ for kind in type(error).__mro__)


def _note_of(call: Call) -> SentCall:
    sent = SentCall(server=call.server, tool=call.tool_name, effect=call.effect, fingerprint=call.fingerprint)
    return {**sent, "edited": call.arguments} if call.is_edited else sent


def _repeated(call: Call, earlier: Write) -> ToolMessage:
    warning = f'A call of "{call.tool_name}" was not sent again, since an earlier attempt had made it.'
    call.run.warn(coded("not_sent_again", warning, subject=call.tool_name))
    result = earlier.result.model_copy(update={"id": None, "tool_call_id": call.id})
    return with_remark(result, _NOT_SENT_AGAIN)


def _in_brief(write: Write) -> str:
    arguments = shortened(json.dumps(write.call["args"], ensure_ascii=False, default=str), _LONGEST_ARGUMENTS)
    return f"- {write.call['name']} {arguments}{' (outcome unknown)' if write.is_unknown else ''}"
