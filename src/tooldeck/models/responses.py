"""OpenAI's Responses API, by way of langchain-openai's conversions.

A reply is handed on as the pieces of a chat completion, so a thread holds one form of message whichever API made it.
"""

import itertools

from langchain_core.messages import BaseMessage
from langchain_openai.chat_models.base import (
    _construct_lc_result_from_responses_api,
    _construct_responses_api_payload,
)
from openai.types.responses import Response

from tooldeck.jsontypes import JsonObject
from tooldeck.models import refusals, replay
from tooldeck.models.providers import Provider

_DELTAS = {
    "response.output_text.delta": "content",
    "response.refusal.delta": "refusal",
    "response.reasoning_summary_text.delta": "reasoning_content",
    "response.reasoning_text.delta": "reasoning_content",
}
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_KEPT_APART = ("temperature", "reasoning_effort")  # so that a refusal of either is seen, and told


def request(provider: Provider, messages: list[BaseMessage], settings: JsonObject, *, reasons: bool) -> JsonObject:
    """Nothing is stored at the provider, so the model's reasoning travels with the thread, encrypted."""
    defaults: JsonObject = {"store": False, "include": ["reasoning.encrypted_content"]}
    if reasons or "reasoning_effort" in settings:
        defaults["reasoning_summary"] = "auto"
    others = {key: value for key, value in settings.items() if key not in _KEPT_APART}
    history = [replay.for_responses(message, provider) for message in messages]
    apart = {key: value for key, value in settings.items() if key in _KEPT_APART}
    return apart | _construct_responses_api_payload(history, defaults | others)


def as_sent(body: JsonObject) -> JsonObject:
    """Return the body with the settings for reasoning in the one object that the API takes."""
    names = {"reasoning_effort": "effort", "reasoning_summary": "summary"}
    reasoning = {names[key]: body[key] for key in names if key in body} | body.get("reasoning", {})
    sent = {key: value for key, value in body.items() if key not in names}
    return sent | {"reasoning": reasoning} if reasoning else sent


class Reader:
    """Reads one response, whole or event by event."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._streamed: set[str] = set()
        self._is_commentary = False  # of the message that is being streamed

    def piece_of(self, event: JsonObject) -> JsonObject:
        """Return an event as a piece of a chat completion. Raises a ModelError for a response that failed."""
        kind = event.get("type")
        if kind == "response.output_item.added" and event["item"].get("type") == "message":
            self._is_commentary = event["item"].get("phase") == "commentary"
            if "content" in self._streamed and not self._is_commentary:
                return {"choices": [{"delta": {"content": "\n\n"}}]}
        if kind == "response.output_text.delta" and self._is_commentary:
            return {}  # only the whole response shows whether an answer follows it
        if kind in _DELTAS:
            self._streamed.add(_DELTAS[kind])
            return {"choices": [{"delta": {_DELTAS[kind]: event.get("delta")}}]}
        if kind == "response.reasoning_summary_part.added" and "reasoning_content" in self._streamed:
            return {"choices": [{"delta": {"reasoning_content": "\n\n"}}]}
        if kind == "error":
            raise refusals.failure(self._provider, event)
        if kind in _ENDINGS:
            return self._last_piece(event["response"])
        return self._last_piece(event) if "output" in event else {}

    def _last_piece(self, response: JsonObject) -> JsonObject:
        if response.get("error"):
            raise refusals.failure(self._provider, response["error"])
        result = _construct_lc_result_from_responses_api(Response.construct(**response))
        reply = result.generations[0].message
        blocks = [block for block in reply.content if isinstance(block, dict)]
        thoughts = [block for block in blocks if block["type"] == "reasoning"]
        parts = [part for block in thoughts for part in block.get("summary") or block.get("content") or ()]
        calls = [block for block in blocks if block["type"] == "function_call"]
        texts = [block for block in blocks if block["type"] == "text"]
        commentary = [block for block in texts if block.get("phase") == "commentary"]
        answer = [block for block in texts if block.get("phase") != "commentary"]
        if calls and not answer:  # what it says as it calls a tool is shown, as any model's is
            answer, commentary = commentary, []
        said = {
            "content": _joined(answer),
            "refusal": "".join(block.get("refusal", "") for block in blocks),
            "reasoning_content": "\n\n".join(part["text"] for part in parts),
        }
        message: JsonObject = {key: text for key, text in said.items() if text and key not in self._streamed}
        message["reasoning_items"] = [block for block in thoughts if block.get("encrypted_content")]
        message["phase"] = answer[-1].get("phase") if answer else None
        message["commentary"] = _joined(commentary)
        message["tool_calls"] = [{"id": block.get("call_id"), "function": block} for block in calls]
        why_incomplete = (response.get("incomplete_details") or {}).get("reason")
        finish_reason = (
            why_incomplete or reply.response_metadata.get("finish_reason") or response.get("status") or "stop"
        )
        choice = {"message": message, "finish_reason": finish_reason}
        return {"model": response.get("model"), "choices": [choice], "usage": _usage(response.get("usage") or {})}


def _joined(texts: list[JsonObject]) -> str:
    """Join blocks of text, with a blank line between those of different messages."""
    messages = itertools.groupby(texts, lambda block: block.get("id"))
    return "\n\n".join("".join(block["text"] for block in blocks) for _, blocks in messages)


def _usage(counts: JsonObject) -> JsonObject:
    return {key.replace("input", "prompt").replace("output", "completion"): count for key, count in counts.items()}
