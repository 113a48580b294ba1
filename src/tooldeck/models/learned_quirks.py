"""Models of one provider differ in what they accept, so their refusals are read rather than a table kept."""

import copy
import re
from typing import Self

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.models import causes, prompt_caching, replay

# Our own settings, each with the words that a refusal of it has.
_DISPENSABLE = {
    "stream_options": "stream_options",
    "parallel_tool_calls": "parallel_tool_calls",
    "reasoning_summary": r"reasoning.summar",
    "include": r"param: include|encrypted content is not supported",
}
_NO_EFFORT = "The model takes tools on chat completions only with reasoning off. Set TOOLDECK_OPENAI_API=responses."


def left_out(setting: str, value: Json) -> str:
    """The warning for a setting that a model does not take."""
    return f"The model does not take {setting}={value}, so it was left out."


class LearnedQuirks:
    """What one model's refusals have said about it."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._refused: list[tuple[str, Json]] = []  # another value of the same setting may be accepted
        self.refuses_cache_marks = False
        self._only_streams = False
        self._renames_max_tokens = False
        self._refuses_thoughts = False
        self._needs_thoughts = False
        self._needs_reasoning_off = False

    def copy(self) -> Self:
        """Return a copy to try changes on."""
        return copy.deepcopy(self)

    def adopt(self, trial: Self) -> None:
        """Keep what a copy has learned, beside what other requests have taught meanwhile."""
        self.warnings += [warning for warning in dict.fromkeys(trial.warnings) if warning not in self.warnings]
        self._refused += [setting for setting in trial._refused if setting not in self._refused]
        self.refuses_cache_marks |= trial.refuses_cache_marks
        self._only_streams |= trial._only_streams
        self._renames_max_tokens |= trial._renames_max_tokens
        self._refuses_thoughts |= trial._refuses_thoughts
        self._needs_thoughts |= trial._needs_thoughts
        self._needs_reasoning_off |= trial._needs_reasoning_off

    def apply(self, payload: JsonObject, *, stream: bool) -> JsonObject:
        """The request's body, as this model takes it."""
        body = dict(payload)
        if stream or self._only_streams:
            body["stream"] = True
        if "messages" in body:
            body |= self._for_chat_completions(body)
        if self._renames_max_tokens and "messages" in body and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        return {key: value for key, value in body.items() if (key, value) not in self._refused}

    def learn(self, complaint: str, body: JsonObject) -> bool:
        """Whether the request would now be sent in another form."""
        if causes.quotes_a_tool(complaint):
            return False
        if not self.refuses_cache_marks and prompt_caching.is_refused(complaint, body):
            self.refuses_cache_marks = True
            return True
        wants_reasoning_off = "reasoning_effort" in complaint and "none" in complaint and "tools" in complaint
        if wants_reasoning_off and "messages" in body and "tools" in body and body.get("reasoning_effort") != "none":
            was_known, self._needs_reasoning_off = self._needs_reasoning_off, True
            self.warnings.append(_NO_EFFORT)
            return not (was_known and ("reasoning_effort", "none") in self._refused)
        refused = [key for key, words in _DISPENSABLE.items() if key in body and re.search(words, complaint, re.I)]
        if chosen := causes.refused_setting(complaint, body):
            refused.append(chosen)
            self.warnings.append(left_out(chosen, body[chosen]))
        renames = "max_tokens" in body and "max_completion_tokens" in complaint
        only_streams = "stream" not in body and causes.wants_streaming(complaint)
        refuses_thoughts = _refuses_thoughts(complaint, body.get("messages", []))
        needs_thoughts = _needs_thoughts(complaint, body.get("messages", [])) and not self._needs_thoughts
        self._refused += [(key, body[key]) for key in refused]
        self._renames_max_tokens |= renames
        self._only_streams |= only_streams
        self._refuses_thoughts |= refuses_thoughts
        self._needs_thoughts |= needs_thoughts
        return bool(refused) or renames or only_streams or refuses_thoughts or needs_thoughts

    def _for_chat_completions(self, body: JsonObject) -> JsonObject:
        changes: JsonObject = {}
        if body.get("stream"):
            changes["stream_options"] = {"include_usage": True}
        if self._refuses_thoughts:
            changes["messages"] = [replay.without_thought_fields(message) for message in body["messages"]]
        elif self._needs_thoughts:
            changes["messages"] = [replay.with_thought_field(message) for message in body["messages"]]
        if self._needs_reasoning_off and "tools" in body:
            changes["reasoning_effort"] = "none"
        return changes


def _needs_thoughts(complaint: str, messages: list[JsonObject]) -> bool:
    lacks_them = any(replay.with_thought_field(message) != message for message in messages)
    return lacks_them and _asks_for_more(complaint) and "reasoning_content" in complaint


def _asks_for_more(complaint: str) -> bool:
    return "passed back" in complaint or "missing" in complaint.lower()


def _refuses_thoughts(complaint: str, messages: list[JsonObject]) -> bool:
    has_them = any(replay.without_thought_fields(message) != message for message in messages)
    names_them = causes.is_about_thoughts(complaint) or "reasoning " in complaint
    return has_them and names_them and not _asks_for_more(complaint)
