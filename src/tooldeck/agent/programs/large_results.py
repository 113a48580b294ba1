"""Gives a model's code the large results that it has already had, as variables, so that no call is made again."""

import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.tools import ToolException

from tooldeck.agent import builtins, long_results
from tooldeck.agent.run import Run
from tooldeck.jsontypes import Json
from tooldeck.programs import reading, shapes
from tooldeck.text import count_tokens, digest_of
from tooldeck.threads.messages import note, whole_of, with_remark

_LARGE = 2_000  # tokens
_VARIABLE = re.compile(r"\bresult_[0-9a-f]{6}\b")


def is_large(message: BaseMessage) -> bool:
    """Return whether it is a tool's result with more data than a model should work through by eye."""
    if not isinstance(message, ToolMessage) or not isinstance(message.content, str) or len(message.content) < _LARGE:
        return False
    is_data = message.status != "error" and message.name not in (long_results.TOOL, builtins.READ_SKILL)
    return is_data and count_tokens(message.content) >= _LARGE


def looks_like_data(value: Json) -> bool:
    """Return whether a result is a list or an object, or is text that prints like one."""
    return isinstance(value, dict | list) or (isinstance(value, str) and value.lstrip().startswith(("[", "{", "(")))


def shape_of(value: Json) -> str:
    """Describe a result as code gets it."""
    return "text (str, not parsed)" if isinstance(value, str) else shapes.of_value(value)


def with_variable_named(result: ToolMessage) -> ToolMessage:
    """Return a large result, before it is cut, with a remark that tells the model its variable."""
    text = str(result.content)
    remark = f"In run_code, this whole result is already in the variable {_name_of(text)}: {shape_of(_value_of(text))}"
    return with_remark(result, remark)


def with_variables_set(run: Run, code: str) -> str:
    """Return the code, preceded by the setting of each variable that it uses. Raises ToolException if one is gone."""
    wanted = set(_VARIABLE.findall(code))
    if not wanted:
        return code
    texts = {name: text for text in _whole_texts(run) if (name := _name_of(text)) in wanted}
    if gone := {name for name in wanted - texts.keys() if not re.search(rf"{name}\s*=[^=]", code)}:
        raise ToolException(f"Not run: no result is kept as {', '.join(sorted(gone))}. Call only a read for it again.")
    # The data is one string, which the sandbox reads far sooner than it would a literal.
    settings = [f"{name} = _json.loads({json.dumps(_value_of(text))!r})" for name, text in texts.items()]
    separator = "; " if reading.parsed(f"pass; {code}") else "\n"  # on one line, errors keep their line numbers
    return "; ".join(["import json as _json", *settings]) + separator + code


def _whole_texts(run: Run) -> Iterator[str]:
    for message in list(run.transcript.messages):
        result_id = note(message).result_id
        if result_id:
            yield whole_of(message) or run.resources.long_results.whole(run.settings.user, result_id) or ""
        elif is_large(message):
            yield str(message.content)


def _name_of(text: str) -> str:
    return f"result_{digest_of(text)[:6]}"


def _value_of(text: str) -> Json:
    """Return a result's JSON objects or lists, parsed, or else its text.

    FastMCP sends a list as one value for each item. JSON that still has its own line breaks may be a file's text, so it
    stays text, for code to pass on unchanged.
    """
    try:
        items = [json.loads(line, parse_float=_exact, parse_constant=_exact) for line in text.split("\n")]
    except (ValueError, ArithmeticError, RecursionError):
        return text
    if not all(isinstance(item, dict | list) for item in items):
        return text
    return items[0] if len(items) == 1 else items


def _exact(number: str) -> float:
    """Return a number as a float. Raises ValueError if that would change its value."""
    value = float(number)
    if not math.isfinite(value) or Decimal(repr(value)) != Decimal(number):
        raise ValueError(number)
    return value
