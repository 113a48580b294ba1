"""Codes for warnings and refusals, by which a client can say them in its own language without reading their words."""

from typing import Literal, Self, TypedDict, Unpack

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.secrets import mask

# The web page has a sentence for each of these, in serve/static/messages.js.
Code = Literal[
    # Servers and their tools
    "server_unavailable",
    "server_busy",
    "server_too_noisy",
    "tools_left_out",
    "restriction_unused",
    "scope_matches_nothing",
    "secret_hidden",
    "skill_left_out",
    # Calls
    "approved_early",
    "edit_unusable",
    "no_second_opinion",
    "not_sent_again",
    "earlier_writes",
    "outcome_unknown",
    "call_in_answer",
    # Models and their context
    "fallback_used",
    "rate_limited",
    "setting_left_out",
    "images_left_out",
    "answer_cut",
    "turns_left_out",
    "turns_summarised",
    "results_shortened",
    "summary_cut",
    "summary_failed",
    # Programs
    "program_set_aside",
    "program_handed_over",
    "program_failed",
    "program_result_changed",
    "program_write_unlisted",
    "program_call_edited",
    "program_call_denied",
    "program_output_invalid",
    "program_check_failed",
    # Files
    "file_partly_read",
    "file_paged",
    "file_too_large",
    "file_unsupported",
    "file_locked",
    "file_damaged",
    "file_without_text",
    # Requests
    "bad_value",
    "task_too_long",
    "no_such_template",
    "no_such_thread",
    "not_waiting",
    "server_changed",
    "thread_busy",
    "store_failed",
]


class Details(TypedDict, total=False):
    """What a sentence for a code may need."""

    subject: str  # the server, tool, model, program, file or field that it is about
    rule: str  # for "bad_value", the JSON Schema keyword that the value breaks
    limit: Json  # and that keyword's value


class Meaning(Details):
    """What a message says, as data."""

    code: Code


class Coded(str):
    """Text that carries its meaning, so that whatever only passes text on need not know of codes."""

    meaning: Meaning | None = None

    @classmethod
    def of(cls, text: str, meaning: Meaning | None) -> Self:
        """Give the text a meaning, such as that of a message which it repeats."""
        made = cls(text)
        made.meaning = meaning
        return made


def coded(code: Code, text: str, **details: Unpack[Details]) -> str:
    """Return the text with its code."""
    if "subject" in details:
        details["subject"] = mask(details["subject"])
    return Coded.of(text, {"code": code, **details})


def meaning_of(text: str) -> Meaning | None:
    """Return the code and details that the text was given, if any."""
    return text.meaning if isinstance(text, Coded) else None


def message_of(text: str, meaning: Meaning | None) -> JsonObject:
    """Return a message as a client is given it: its `text`, with its `code` and details if it has any."""
    return {"text": str(text), **(meaning or {})}
