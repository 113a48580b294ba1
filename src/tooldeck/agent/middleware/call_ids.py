"""Gives each call an id of its own, since decisions and the ledger go by id and some providers use the same again."""

from langchain_core.messages import AIMessage, BaseMessage

from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, ModelRequest, ModelResponse
from tooldeck.jsontypes import Json
from tooldeck.models.calls import new_id
from tooldeck.threads.messages import note, with_note
from tooldeck.threads.notes import Note


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Replace the reply's ids that are missing, or that the conversation has had before."""
    response = await ask(request)
    reply = response.result[-1] if response.result else None
    if not isinstance(reply, AIMessage) or not (reply.tool_calls or reply.invalid_tool_calls):
        return response
    taken = {call_id for message in (*run.transcript.messages, *request.messages) for call_id in _ids_in(message)}
    return ModelResponse([*response.result[:-1], _with_new_ids(reply, taken)])


def _ids_in(message: BaseMessage) -> list[str | None]:
    """Return a reply's call ids and those that they replaced, whose first reply may be too old to have been read."""
    if not isinstance(message, AIMessage):
        return []
    return [*(call["id"] for call in message.tool_calls), *note(message).replaced_ids]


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
    return with_note(reply.model_copy(update=changes), Note(replaced_ids=list(replaced)))


def _renamed(block: Json, replaced: dict[str | None, str]) -> Json:
    if not isinstance(block, dict):
        return block
    return block | {key: replaced[block[key]] for key in ("id", "call_id") if block.get(key) and block[key] in replaced}
