"""What a refusal's words say of its cause, and what to do about it, whichever client reported it."""

import re

SHORTEN = "Shorten the task, or set TOOLDECK_CONTEXT_TOKENS lower."
SLOW_DOWN = "Wait, or send fewer tasks at once."
TRY_LATER = "Try again later, or set TOOLDECK_FALLBACK_MODEL."

_OVERFLOW = re.compile(
    r"context.(length|window|size)|maximum context|too many tokens|(prompt|input) is too long|range of input length"
    r"|input token count|reduce the length",
    re.IGNORECASE,
)
_OUT_OF_CREDIT = re.compile(r"insufficient.(quota|balance)|arrearage", re.IGNORECASE)
# DashScope gives its tokens-per-minute throttle the code that OpenAI gives an empty account.
_THROTTLED = re.compile(r"token-limit|throttling|(?<!free )allocated quota exceeded", re.IGNORECASE)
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
    r"|considered high risk|requires moderation|flagged (for|as)|敏感内容",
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


def is_about_images(complaint: str) -> bool:
    """Whether an image in the request may be what was refused."""
    return bool(_IMAGES.search(complaint))


def takes_no_images(complaint: str) -> bool:
    """Whether the model takes none at all, as against not this one or not so many."""
    return bool(_NO_IMAGES.search(complaint))


def is_about_roles(complaint: str) -> bool:
    """Whether something was refused for being in a tool's result, or for coming straight after one."""
    return bool(_ROLES.search(complaint))


def is_bad_call(complaint: str) -> bool:
    """Whether it was the model's own tool call that the host could not read."""
    return bool(_BAD_CALL.search(complaint))


def is_filtered(complaint: str) -> bool:
    """Whether a content filter stopped the request or its reply."""
    return bool(_FILTERED.search(complaint))


def is_overflow(complaint: str) -> bool:
    """Whether the request was longer than the model's context."""
    return bool(_OVERFLOW.search(complaint))


def is_too_large(complaint: str) -> bool:
    """Whether one request was more than a whole minute's allowance, so that no wait would help."""
    return "request too large" in complaint.lower()


def is_out_of_credit(complaint: str) -> bool:
    """Whether the account must be topped up."""
    return bool(_OUT_OF_CREDIT.search(complaint)) and not _THROTTLED.search(complaint)


def is_about_thoughts(complaint: str) -> bool:
    """Whether earlier thoughts, sent back with the history, were what was refused."""
    return bool(_THOUGHTS.search(complaint))
