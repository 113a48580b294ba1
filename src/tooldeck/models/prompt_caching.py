"""Marks the prefixes to cache, for the OpenAI-style hosts that cache better when they are told where one ends."""

import re

from tooldeck.jsontypes import JsonObject
from tooldeck.models.providers import Provider

_OPENAI_MARK = {"prompt_cache_breakpoint": {"mode": "explicit"}}
_DASHSCOPE_MARK = {"cache_control": {"type": "ephemeral"}}
_MARKS = {*_OPENAI_MARK, *_DASHSCOPE_MARK}
_GPT = re.compile(r"gpt-([5-9]|\d\d(?=\.\d))(?:\.(\d+))?(?!\d)")  # Azure writes GPT-3.5 as gpt-35
_FIRST_GPT_WITH_MARKS = (5, 6)
# A mark turns DashScope's automatic cache off, so older models and dated snapshots get none.
_QWEN = re.compile(r"qwen-(plus|flash)|qwen[3-9][\d.]*-(coder-|vl-)?(max|plus|flash)")
_REFUSAL = re.compile(r"cache_control|prompt_cache|content.{0,60}\b(string|list|array)\b", re.IGNORECASE)


def marked(body: JsonObject, provider: Provider) -> JsonObject:
    """Return a request with its marks. One with no tools gets none, since it is seldom followed by another like it."""
    key = "messages" if "messages" in body else "input"
    messages = list(body.get(key) or ())
    if not (body.get("tools") and messages):
        return body
    if provider.operator == "dashscope" and key == "messages" and _QWEN.fullmatch(provider.model):
        mark, marks_the_end = _DASHSCOPE_MARK, True
    elif _takes_openais_mark(provider):
        mark, marks_the_end = _OPENAI_MARK, False  # OpenAI does that by itself
    else:
        return body
    if has_marks(body):  # the user's own
        return body
    if messages[0].get("role") in ("system", "developer"):
        messages[0] = _with_mark(messages[0], mark, "text" if key == "messages" else "input_text")
    if marks_the_end:
        messages[-1] = _with_mark(messages[-1], mark, "text")
    return {**body, key: messages}


def has_marks(body: JsonObject) -> bool:
    """Return whether any of a request's messages has a mark."""
    contents = (message.get("content") for message in body.get("messages") or body.get("input") or ())
    return any(_MARKS.intersection(block) for blocks in contents if isinstance(blocks, list) for block in blocks)


def is_refused(complaint: str, body: JsonObject) -> bool:
    """Return whether a host refuses a request's marks, or the blocks of content that carry them."""
    return has_marks(body) and _REFUSAL.search(complaint) is not None


def _takes_openais_mark(provider: Provider) -> bool:
    """A gateway that has only chat completions may drop the mark, or refuse it in words that we do not know."""
    version = _GPT.match(provider.model)
    is_recent = version is not None and (int(version[1]), int(version[2] or 0)) >= _FIRST_GPT_WITH_MARKS
    return is_recent and "responses" in provider.apis


def _with_mark(message: JsonObject, mark: JsonObject, kind: str) -> JsonObject:
    content = message.get("content")
    if not content:
        return message
    *others, last = [{"type": kind, "text": content}] if isinstance(content, str) else content
    return {**message, "content": [*others, last | mark]} if isinstance(last, dict) else message
