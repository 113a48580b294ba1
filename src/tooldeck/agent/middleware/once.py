"""Sends no call twice. Each is written down before it is sent, so one with no result has an unknown outcome.

The note goes wherever the run could be taken up from: its transcript, its thread, and a parent graph's checkpointer.
"""

import asyncio
import contextlib

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.errors import GraphBubbleUp, is_invalid_resume

from tooldeck.agent import history
from tooldeck.agent.middleware.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.agent.run import Run
from tooldeck.errors import describe
from tooldeck.jsontypes import Json
from tooldeck.models.calls import new_id
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.messages import calls_with_results, note, with_note
from tooldeck.threads.store import SentCall, ThreadBusy
from tooldeck.toolbox.effects import effect_of

_NOT_AGAIN = (
    "Not run: this same call was made earlier in this task, and its outcome is unknown. "
    "Check whether it took effect, or tell the user."
)


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Gives each call an id of its own, since decisions go by id and some providers use the same in every reply."""
    response = await ask(request)
    if not response.result or not isinstance(response.result[-1], AIMessage):
        return response
    taken = {call_id for message in (*run.transcript.messages, *request.messages) for call_id in _ids_in(message)}
    return ModelResponse([*response.result[:-1], _with_new_ids(response.result[-1], taken)])


async def before_approval(call: Call, send: CallTool) -> ToolResponse:
    """A call that may have run is never put to anyone as if it were new."""
    sent = None if call.run.has_replied else await call.checkpoints.sent_call()
    if sent:
        return history.unknown_result(call.request.tool_call, sent)
    return call.refused(_NOT_AGAIN) if _may_have_run(call) else await send(call)


async def before_sending(call: Call, send: CallTool) -> ToolResponse:
    """A call that cannot be written down is not sent."""
    transcript = call.run.transcript
    if _is_safe_to_repeat(call):
        return await send(call)
    if call.is_edited and _may_have_run(call):
        return call.refused(_NOT_AGAIN)
    sent_by_another = await call.checkpoints.claim(_note_of(call))
    if sent_by_another:
        call.is_edited = False  # whatever this process was told, the other's arguments were sent
        return history.unknown_result(call.request.tool_call, sent_by_another)
    transcript.sent[call.id] = _note_of(call)
    try:
        await transcript.save()
    except (StoreUnusable, ThreadBusy) as error:
        del transcript.sent[call.id]
        return call.refused(f"Not run. {describe(error)}")
    call.is_outcome_unknown = True
    try:
        response = await send(call)
    except asyncio.CancelledError:
        if call.server and call.delivery.withdraw():  # its server was still starting
            call.is_outcome_unknown = False
            await _take_back(call)
        raise
    except Exception as error:
        call.is_outcome_unknown = False  # the tool's own error is its outcome
        if isinstance(error, GraphBubbleUp) or is_invalid_resume(error):
            await _take_back(call)
        raise
    call.is_outcome_unknown = call.delivery.is_unanswered
    return response


async def _take_back(call: Call) -> None:
    del call.run.transcript.sent[call.id]
    await call.checkpoints.take_back()
    with contextlib.suppress(StoreUnusable, ThreadBusy):  # a note that stays errs on the safe side
        await call.run.transcript.save()


def _note_of(call: Call) -> SentCall:
    sent: SentCall = {"server": call.server, "tool": call.tool_name, "approved": call.needs_approval}
    return {**sent, "edited": call.arguments} if call.is_edited else sent


def _may_have_run(call: Call) -> bool:
    """Whether one that needs approval is the same as an earlier call whose outcome is unknown."""
    if call.program and not call.is_edited:  # it is stopped before it comes to that, and may have made thousands
        return False
    return call.needs_approval and any(
        (made["name"], made["args"]) == (call.request.tool_call["name"], call.arguments)
        for made, result in calls_with_results(call.run.work)
        if result and note(result).get("outcome_unknown")
    )


def _is_safe_to_repeat(call: Call) -> bool:
    return not call.needs_approval and effect_of(call.tool, call.arguments) == "read"


def _ids_in(message: BaseMessage) -> list[str | None]:
    """Those that were replaced count too: the reply that first had one may be too old to have been read."""
    if not isinstance(message, AIMessage):
        return []
    return [*(call["id"] for call in message.tool_calls), *note(message).get("replaced_ids", ())]


def _with_new_ids(reply: AIMessage, taken: set[str | None]) -> AIMessage:
    replaced: dict[str | None, str] = {}

    def unique(call: Json) -> Json:
        if call["id"] and call["id"] not in taken:
            taken.add(call["id"])
            return call
        own_id = new_id()
        replaced.setdefault(call["id"], own_id)
        return {**call, "id": own_id}

    changes: dict[str, Json] = {
        "tool_calls": [unique(call) for call in reply.tool_calls],
        "invalid_tool_calls": [unique(call) for call in reply.invalid_tool_calls],
    }
    if not replaced:
        return reply
    signatures = reply.additional_kwargs.get("extra_content")
    if signatures:
        moved = {replaced.get(call_id, call_id): signature for call_id, signature in signatures.items()}
        changes["additional_kwargs"] = {**reply.additional_kwargs, "extra_content": signatures | moved}
    if isinstance(reply.content, list):  # some providers' blocks repeat the calls
        changes["content"] = [_renamed(block, replaced) for block in reply.content]
    return with_note(reply.model_copy(update=changes), replaced_ids=list(replaced))


def _renamed(block: Json, replaced: dict[str | None, str]) -> Json:
    if not isinstance(block, dict):
        return block
    return block | {key: replaced[block[key]] for key in ("id", "call_id") if block.get(key) and block[key] in replaced}
