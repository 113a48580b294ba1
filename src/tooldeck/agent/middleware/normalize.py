"""Makes any conversation, whatever was stored in it and by whichever model, one that every provider accepts.

A message's form depends only on those before it, so that providers' caches and signed thoughts stay valid.
"""

import hashlib
import itertools
import re
from collections.abc import Sequence

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage
from langchain_core.messages.tool import tool_call

from tooldeck.jsontypes import JsonObject
from tooldeck.threads.messages import note, results_after, start_of_turn, with_note, with_text_added
from tooldeck.threads.notes import Note

INTERRUPTED = "Interrupted: this call was never completed, and may or may not have had effects."
_NO_REPLY, _NO_MESSAGE, _NO_RESULT = "(no reply)", "(no message)", "(no output)"
_GO_ON = "Go on with the task."
_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def name_of(model: BaseChatModel) -> str:
    """Tells one model's replies from another's."""
    names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
    return f"{type(model).__name__}:{next((name for name in names if isinstance(name, str)), '')}"


def legal_name(name: str | None) -> str:
    """An invented tool name, sent back as it is, would get the whole request refused."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name or "unnamed")[:64]


def one_system_message(first: SystemMessage | None, messages: Sequence[AnyMessage]) -> SystemMessage | None:
    """Many chat templates refuse a second, or one that does not come first."""
    given = [message for message in (first, *messages) if isinstance(message, SystemMessage) and message.content]
    if len(given) <= 1:
        return given[0] if given else None
    if all(isinstance(message.content, str) for message in given):
        return SystemMessage("\n\n".join(message.text for message in given))
    blocks: list[str | JsonObject] = []
    for message in given:
        blocks += [{"type": "text", "text": message.content}] if isinstance(message.content, str) else message.content
    return SystemMessage(blocks)


def conversation(messages: Sequence[AnyMessage], model: str) -> list[AnyMessage]:
    """Return the messages in alternating turns, with no system or empty message, and one result for each call."""
    sent: list[AnyMessage] = []
    used_ids: set[str] = set()
    messages = _still_standing(messages)
    for position, message in enumerate(messages):
        last = sent[-1] if sent else None
        if isinstance(message, AIMessage):
            if last is None or isinstance(last, AIMessage):
                sent.append(with_note(HumanMessage(_GO_ON if last else _NO_MESSAGE), Note(filler=True)))
            sent += _step(message, results_after(messages, position), model, used_ids)
        elif not isinstance(message, SystemMessage | ToolMessage):
            if last is not None and not isinstance(last, AIMessage):
                sent.append(AIMessage(_NO_REPLY))
            sent.append(message.model_copy(update={"content": _NO_MESSAGE}) if _is_blank(message) else message)
    if sent and isinstance(sent[-1], AIMessage):  # another agent spoke last, and Claude refuses to continue a reply
        sent.append(with_note(HumanMessage(_GO_ON), Note(filler=True)))
    return sent


def _still_standing(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Drop the turns that a filter refused, unless they are being tried again, and half answers that were redone."""
    kept: list[AnyMessage] = []
    for message, following in itertools.zip_longest(messages, messages[1:]):
        is_left_behind = following is not None and not isinstance(following, AIMessage)
        if note(message).turn_refused:
            if is_left_behind:
                del kept[start_of_turn(kept) :]
        elif is_left_behind or not note(message).incomplete:
            kept.append(message)
    return kept


def _step(reply: AIMessage, results: dict[str, ToolMessage], model: str, used_ids: set[str]) -> list[AnyMessage]:
    """A reply, and the results of its calls."""
    if not reply.tool_calls:
        if not reply.text.strip():
            return [AIMessage(_NO_REPLY)]
        has_remains = reply.invalid_tool_calls or reply.additional_kwargs.get("tool_calls")
        return [_with_calls(reply, []) if has_remains else reply]
    calls, answers = [], []
    for call in reply.tool_calls:
        given = call["id"] or ""
        call_id = given if _may_keep(given, reply, model) else _id_from(given)
        while call_id in used_ids:
            call_id = _id_from(f"{call_id}{len(used_ids)}")
        used_ids.add(call_id)
        calls.append(tool_call(id=call_id, name=legal_name(call["name"]), args=call["args"]))
        answers.append(_result(results.get(given), call_id))
    is_as_made = calls == reply.tool_calls and not reply.invalid_tool_calls
    return [reply if is_as_made else _with_calls(reply, calls), *answers]


def _may_keep(call_id: str, reply: AIMessage, model: str) -> bool:
    """A model gets its own ids back, since some carry meaning. Another's may be in a form that its provider refuses."""
    made = reply.response_metadata
    if note(reply).model:
        return bool(call_id) and note(reply).model == model
    if "provider" in made:  # stored in format 1
        return bool(call_id) and made.get("model_name") == model.partition(":")[2]
    return _PLAIN_ID.fullmatch(call_id) is not None


def _id_from(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:9]


def _with_calls(reply: AIMessage, calls: list[ToolCall]) -> AIMessage:
    """Return the reply with these calls, and without the blocks and raw fields that hold the old ones."""
    extras = {key: value for key, value in reply.additional_kwargs.items() if key != "tool_calls"}
    if "extra_content" in extras:
        renamed = {old["id"]: new["id"] for old, new in zip(reply.tool_calls, calls, strict=True)}
        extras["extra_content"] = {renamed.get(key, key): value for key, value in extras["extra_content"].items()}
    changes = {"content": str(reply.text), "tool_calls": calls, "invalid_tool_calls": [], "additional_kwargs": extras}
    return reply.model_copy(update=changes)


def _result(result: ToolMessage | None, call_id: str) -> ToolMessage:
    if result is None:
        return ToolMessage(INTERRUPTED, tool_call_id=call_id, status="error")
    if _is_blank(result):
        result = result.model_copy(update={"content": _NO_RESULT})
    advice = note(result).advice
    if advice:
        result = with_text_added(result, advice, "\n\n")
    return result if call_id == result.tool_call_id else result.model_copy(update={"tool_call_id": call_id})


def _is_blank(message: AnyMessage) -> bool:
    return not message.content or (isinstance(message.content, str) and message.content.isspace())
