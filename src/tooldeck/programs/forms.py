"""Names the kind of a value in a result, such as "number" or "date 9999-9-9". A name holds none of the value."""

import ast
import contextlib
import re

from tooldeck.jsontypes import Json
from tooldeck.programs import reading, values

TEXT, ERROR, EMPTY, PRINTED = "text", "error", "empty text", "printed data"

_LONGEST_FORM = 40  # characters of a date or a number
_NUMBER = re.compile(r"[-+]?(?P<before>[$€£¥]?) ?-?(?P<digits>\d+([.,]\d+)*) ?(?P<after>[$€£¥%元]?)")
_EMAIL = re.compile(r"[^\s@<>,;]+@[^\s@<>,;]+")
_MONTHS_AND_DAYS = """january february march april may june july august september october november december
    monday tuesday wednesday thursday friday saturday sunday"""
_NAMED_IN_DATES = re.compile(
    rf"(?i)\b({'|'.join(f'{name}|{name[:3]}' for name in _MONTHS_AND_DAYS.split())}|utc|gmt)\b|[ap]m\b"
)
_DATE_OR_TIME = re.compile(r"(9999[-/.年]9|9[-/.]9[-/.]9|9:9|(a,? )+9|9 a)[-+/.,: 9aTZ年月日]*")
_ERROR = re.compile(
    r"(?i)\W*((\w*(error|exception)|failed|failure)(\s*[:(\[-]| \d| to | executing )|traceback\b|错误|失败)"
)


def kind_of(value: Json) -> str:
    """Return a value's type, or for text its format if it has one."""
    if isinstance(value, str):
        return _kind_of_text(value)
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, list | dict):
        return "list" if isinstance(value, list) else "object"
    return "null" if value is None else "number"


def is_text(kind: str) -> bool:
    """Return whether values of that kind are strings."""
    return kind not in ("boolean", "list", "object", "null", "number", ERROR)


def reports_an_error(result: Json) -> bool:
    """Return whether a result that its server did not mark as an error reads as one."""
    if isinstance(result, dict):
        is_denied = any(result.get(name) is False for name in ("ok", "success")) or result.get("status") == "error"
        return is_denied or any(result.get(name) for name in ("error", "errors"))
    return isinstance(result, str) and _ERROR.match(result[:200]) is not None


def is_printed(value: Json) -> bool:
    """Return whether a value is text that looks like a printed list or dict, as many Python servers give."""
    return isinstance(value, str) and value.lstrip()[:1] + value.rstrip()[-1:] in ("[]", "{}")


def data_printed_in(text: str) -> Json:
    """Return the list or dict that a text prints, in JSON or as Python does. Return None if it cannot be read."""
    data = values.of_text(text)
    if not isinstance(data, str):
        return data
    match reading.parsed(text.strip()):
        case ast.Module(body=[ast.Expr(value=literal)]):
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                return values.as_json(ast.literal_eval(literal))
    return None


def case_of(text: str) -> str | None:
    """Return "lower", "upper" or "mixed", or None for text that has no case."""
    if text.lower() == text.upper():
        return None
    return "lower" if text.islower() else "upper" if text.isupper() else "mixed"


def _kind_of_text(text: str) -> str:
    if not text:
        return EMPTY
    if len(text) < 255 and _EMAIL.fullmatch(text):
        return "email address"
    if len(text) > _LONGEST_FORM:
        return TEXT
    number = _NUMBER.fullmatch(text)
    digits = _form_of_digits(number["digits"]) if number else None
    if number and digits:
        return f"number like {number['before']}{digits}{number['after']}"
    # Fractions of a second come and go, and a zone may be on either side of Greenwich.
    plain = re.sub(r"(:\d\d)(\.\d+)?([-+](?=\d\d:?\d\d$))?", lambda found: found[1] + ("+" if found[3] else ""), text)
    form = re.sub(r"\d+", lambda digits: "9999" if len(digits[0]) == 4 else "9", _NAMED_IN_DATES.sub("a", plain))
    return f"date {form}" if _DATE_OR_TIME.fullmatch(form) else TEXT


def _form_of_digits(digits: str) -> str | None:
    """Return how a number is punctuated. Decimals after a point come and go, so they make no other form."""
    if re.fullmatch(r"\d+(\.\d+)?", digits):
        return "9"
    if re.fullmatch(r"\d{1,3}(,\d{3})+(\.\d+)?", digits):
        return "9,999"
    return "9,9" if re.fullmatch(r"[\d.]+,\d+", digits) else None
