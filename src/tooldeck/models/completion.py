"""Puts one chat completion together from its pieces, as hosts really send them."""

import json

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.models.calls import RUN_TOGETHER, StreamedCalls
from tooldeck.models.endings import NO_REASON, ending_of
from tooldeck.models.providers import Provider
from tooldeck.text import encodable

THOUGHT_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")


class Completion:
    """One reply, from a whole response or from its streamed pieces."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self.usage: JsonObject = {}
        self._texts: list[str] = []
        self._taken = 0
        self._thoughts: list[str] = []
        self._refusal = ""
        self._finish_reason: str | None = None
        self._is_streamed = False
        self._calls = StreamedCalls()

    def add(self, piece: JsonObject) -> None:
        """Take in the next piece."""
        self.usage = piece.get("usage") or self.usage
        choice, delta = choice_in(piece), delta_in(piece)
        if ending_of(self._finish_reason or "") == "whole":  # a gateway may add its own "stop" after the true one
            self._finish_reason = finish_reason_in(piece) or self._finish_reason
        is_whole = not choice.get("delta")
        if is_whole and self._is_streamed and (self._texts or self._calls):  # the stream, summed up again at its end
            return
        self._is_streamed = self._is_streamed or not is_whole
        self._thoughts += _thoughts_in(delta)
        for part in delta.get("tool_calls") or [{"index": 0, "function": delta.get("function_call")}]:
            self._calls.add(part or {}, is_whole=is_whole)
        self._refusal += _text_in(delta.get("refusal"))
        text = _text_in(delta.get("content") or delta.get("refusal"))
        if text:
            self._texts.append(encodable(text))

    def take_text(self) -> str:
        """The text not taken yet."""
        text, self._taken = "".join(self._texts[self._taken :]), len(self._texts)
        return text

    def without_calls(self) -> JsonObject:
        """The completion as OpenAI would have sent it, for langchain-openai to convert."""
        message = {"role": "assistant", "content": "".join(self._texts)}
        return {"choices": [{"message": message, "finish_reason": self._finish_reason or "stop"}], "usage": self.usage}

    def add_calls_to(self, message: BaseMessage) -> BaseMessage:
        """Add the calls, and what their provider will want back with them."""
        has_finished = bool(self._finish_reason) or not self._is_streamed
        valid, invalid, signatures = self._calls.gathered(has_finished=has_finished)
        extras: JsonObject = {}
        if signatures:
            extras["extra_content"] = signatures
        if self._refusal:
            extras["refusal"] = encodable(self._refusal)
        if self._thoughts:
            extras["reasoning_content"] = encodable("".join(self._thoughts))
        metadata = {"model_name": self._provider.model, "provider": self._provider.name}
        changes = {"additional_kwargs": extras, "response_metadata": metadata}
        return message.model_copy(update={"tool_calls": valid, "invalid_tool_calls": invalid, **changes})


def as_last_chunk(message: BaseMessage, text: str) -> AIMessageChunk:
    """What a stream has yet to say of the message. Invalid arguments are withheld, or LangChain would complete them."""
    assert isinstance(message, AIMessage)
    calls = [(call["id"], call["name"], json.dumps(call["args"])) for call in message.tool_calls]
    for call in message.invalid_tool_calls:
        calls.append((call["id"], call["name"] or "", RUN_TOGETHER if call["args"] == RUN_TOGETHER else "(invalid)"))
    return AIMessageChunk(
        content=text,
        tool_call_chunks=[
            tool_call_chunk(index=index, id=call_id, name=name, args=arguments)
            for index, (call_id, name, arguments) in enumerate(calls)
        ],
        additional_kwargs=message.additional_kwargs,
        response_metadata=message.response_metadata,
        usage_metadata=message.usage_metadata,
        chunk_position="last",
    )


def choice_in(piece: JsonObject) -> JsonObject:
    """Return a piece's only choice. A piece may have none, or null in its place."""
    choices: list[JsonObject] = piece.get("choices") or [{}]
    return choices[0] or {}


def finish_reason_in(piece: JsonObject) -> str | None:
    """Return why the reply ended, if this piece says."""
    reason = str(choice_in(piece).get("finish_reason") or "")
    return None if reason.lower() in NO_REASON else reason


def delta_in(piece: JsonObject) -> JsonObject:
    """What the piece adds to the message, which may be all of it."""
    choice = choice_in(piece)
    return choice.get("delta") or choice.get("message") or {}


def _thoughts_in(delta: JsonObject) -> list[str]:
    """Some hosts send the same thought in two fields, and Mistral sends it as a block of the content."""
    in_fields = [delta[field] for field in THOUGHT_FIELDS if isinstance(delta.get(field), str)]
    if in_fields:
        return [max(in_fields, key=len)]
    blocks = delta["content"] if isinstance(delta.get("content"), list) else []
    return [_text_in(block["thinking"]) for block in blocks if isinstance(block, dict) and "thinking" in block]


def _text_in(content: Json) -> str:
    if isinstance(content, list):
        return "".join(map(_text_in, content))
    if isinstance(content, dict):
        return _text_in(content.get("text"))
    return "" if content is None else str(content)
