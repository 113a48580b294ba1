"""What a refusal's status and words say of its cause, whichever client reported it, to the agent or to the indexer."""

import re
from collections.abc import Container
from typing import Literal

Cause = Literal[
    "bad_call",
    "filtered",
    "schema",
    "overflow",
    "key",
    "credit",
    "not_found",
    "rate_limit",
    "connection",
    "outage",
    "invalid",
]

_OVERFLOW = re.compile(
    r"context.(length|window|size)|maximum context|too many (input )?tokens|(prompt|input|text)s? (is )?too long"
    r"|range of input length|input token count|reduce the length|less than \d+ tokens|too large to process"
    r"|max(imum)?.(allowed )?(input|sequence|prompt).(length|tokens)|input length.{0,30}exceed"
    r"|(prompt|input) exceeds|exceeded model token limit|tokens \+ `max_new_tokens`",
    re.IGNORECASE,
)
# More than a whole minute's allowance, so that no wait would help.
_TOO_LARGE = re.compile(r"request.too.large", re.IGNORECASE)
_OUT_OF_CREDIT = re.compile(
    r"insufficient.(balance|credit)|arrearage|credit balance|spend(ing)?.(limit|cap)|billing.(error|hard)"
    r"|specified \w* ?(API )?usage limits|余额不足",
    re.IGNORECASE,
)
_NO_QUOTA = re.compile(r"insufficient.quota", re.IGNORECASE)
_DAILY_QUOTA = re.compile(r"PerDay|[Tt]oo many \w+ per day|-per-day")
# DashScope gives its tokens-per-minute throttle the code that OpenAI gives an empty account.
_THROTTLED = re.compile(r"token-limit|throttling|(?<!free )allocated quota exceeded", re.IGNORECASE)
_BAD_KEY = re.compile(r"API.key.(not valid|invalid|expired)", re.IGNORECASE)  # Google's is a 400
# A complaint about a schema quotes its names, which may be any words, so it is recognised before the others.
_SCHEMA = re.compile(
    r"(invalid|unsupported) (json |tool |function )?schema|input_?schema|function_?declarations|toolSpec"
    r"|\btools(\.\d+|\[\d+\])?\.(function|custom|parameters)|parameters\.properties|schema conversion"
    r"|(parse|parsing|compile|initialize) grammar",
    re.IGNORECASE,
)
_PERHAPS_SCHEMA = re.compile(
    r"schema|grammar|\btools[.\[]\d|(function|tool)\S* parameters|contains an invalid argument", re.IGNORECASE
)
# For an error that came in the middle of a reply, and so has only a code to go by.
_STATUS_BY_CODE = {
    429: r"rate_limit|throttling|resource_exhausted|too many (requests|tokens), please wait",
    401: r"authentication_error|permission_error",
    400: r"\binvalid_|validationException|image_|_image|_mismatch",
}
_SETTINGS = {
    "top_p": r"\btop_?p\b",
    "temperature": r"\btemperature\b",
    "reasoning_effort": r"reasoning.effort|effort parameter|thinking.level",
}
CHOSEN_SETTINGS = tuple(_SETTINGS)  # the user's own, which can be left out with a warning
_THOUGHTS = re.compile(
    r"thinking`? block|encrypted.content|reasoning_(content|details)|messages\W.*reasoning|['`\"]reasoning['`\"]",
    re.IGNORECASE,
)
_BAD_CALL = re.compile(
    r"tool_use_failed|output_parse_failed|failed_generation|failed to call a function|tool call validation failed"
    r"|(error parsing|failed to parse) (the )?(tool|function).call|malformed.function.call|invalid_tool_generation"
    r"|invalid sequence as part of tooluse",
    re.IGNORECASE,
)
_FILTERED = re.compile(
    r"content.?filter|content.(management.)?policy|data.?inspection.?failed|inappropriate content|content exists risk"
    r"|considered high risk|requires moderation|flagged (for|as)|敏感内容"
    r"|policy_violation|\b(bio|cyber)_policy|safety system|for safety reasons|prohibited_content",
    re.IGNORECASE,
)
_IMAGES = re.compile(
    r"image|vision|multi.?modal|content\b.{0,40}\bstring|item type in content|图片|图像|多模态", re.IGNORECASE
)
_NO_IMAGES = re.compile(
    r"(not|n't) support (image|vision|multi.?modal)(?! (format|type|url))|not an? (multi.?modal|vision)"
    r"|(image inputs?|images|vision) (is |are )?not (supported|enabled)|image_url is only supported"
    r"|(support|required for) image input|unknown variant .image_url|content\b.{0,20} must be a string",
    re.IGNORECASE,
)
_ROLES = re.compile(r"\broles?\b.{0,60}\b(tool|alternate)\b", re.IGNORECASE)


def cause_of(status: int | None, complaint: str) -> Cause:
    """Return why a request was refused. An error that came in the middle of a reply has no status."""
    if status is None:
        status = next((code for code, words in _STATUS_BY_CODE.items() if re.search(words, complaint, re.I)), 500)
    if _BAD_CALL.search(complaint):  # the rest of its words are the model's, and may be any
        return "bad_call"
    if status in (400, 422, 500) and _SCHEMA.search(complaint):
        return "schema"
    if _FILTERED.search(complaint):
        return "filtered"
    if status == 402 or _OUT_OF_CREDIT.search(complaint):
        return "credit"
    if _NO_QUOTA.search(complaint) and not _THROTTLED.search(complaint):
        return "credit"
    if status in (401, 403) or _BAD_KEY.search(complaint):
        return "key"
    if status == 429 and not _TOO_LARGE.search(complaint):
        return "credit" if _DAILY_QUOTA.search(complaint) else "rate_limit"
    if status in (413, 429) or _TOO_LARGE.search(complaint) or _OVERFLOW.search(complaint):
        return "overflow"
    if status in (404, 405) or status < 400:
        return "not_found"
    if status >= 500 or status in (408, 409, 424, 499):
        return "outage"
    return "schema" if _PERHAPS_SCHEMA.search(complaint) else "invalid"


def refused_setting(complaint: str, sent: Container[str]) -> str | None:
    """Return one of the user's settings that was refused. Of two that cannot go together, one is enough to drop."""
    return next((name for name, words in _SETTINGS.items() if name in sent and re.search(words, complaint, re.I)), None)


def wants_streaming(complaint: str) -> bool:
    """Whether the model answers only in a stream, as thinking Qwen models do."""
    return "stream" in complaint.replace("upstream", "") or "enable_thinking" in complaint


def is_about_batch_size(complaint: str) -> bool:
    """Whether an embedding model was given too many texts at once."""
    return bool(re.search(r"batch|too many inputs", complaint, re.IGNORECASE))


def is_about_images(complaint: str) -> bool:
    """Whether an image in the request may be what was refused."""
    return bool(_IMAGES.search(complaint))


def takes_no_images(complaint: str) -> bool:
    """Whether the model takes none at all, as against not this one or not so many."""
    return bool(_NO_IMAGES.search(complaint))


def is_about_roles(complaint: str) -> bool:
    """Whether something was refused for being in a tool's result, or for coming straight after one."""
    return bool(_ROLES.search(complaint))


def quotes_a_tool(complaint: str) -> bool:
    """Whether it is about a tool's schema or a call of one, so that a setting's name in it is only an argument's."""
    return bool(_SCHEMA.search(complaint) or _BAD_CALL.search(complaint))


def is_about_thoughts(complaint: str) -> bool:
    """Whether earlier thoughts, sent back with the history, were what was refused."""
    return bool(_THOUGHTS.search(complaint))
