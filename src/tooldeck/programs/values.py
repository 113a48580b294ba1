"""What crosses between a program and its tools, all of it JSON data."""

import base64
import contextlib
import datetime
import decimal
import json
from collections.abc import Callable
from typing import NoReturn

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.text import encodable

QUICK_TO_PARSE = 50_000  # characters; starting a thread would take longer
_WRAPPER = "result"  # MCP wants an object, so Python's SDK puts any other value under this key


def of_result(blocks: list[JsonObject], structured: Json) -> Json:
    """Return a result's structured content, else its JSON parsed, else its text. Several blocks are a list."""
    if _is_structured(blocks, structured):  # a list then has a block for each item too, which need not be read
        return _unwrapped(structured, [_of_block(part) for part in _parts_of(blocks[:2])])
    values = [_of_block(part) for part in _parts_of(blocks)]
    if len(values) == 1:
        return values[0]
    if not values:
        return None
    texts = texts_of(blocks, structured)
    return list(map(of_item, texts)) if texts and any(isinstance(value, str) for value in values) else values


def of_item(text: str) -> Json:
    """Return one of several blocks among which there is prose. It stays text unless it is a JSON object or list."""
    data = of_text(text)
    return data if isinstance(data, dict | list) else text


def texts_of(blocks: list[JsonObject], structured: Json) -> list[str] | None:
    """Return the texts of a result's blocks, or None if it has anything else or nothing."""
    parts = _parts_of(blocks)
    if _is_structured(blocks, structured) or not all("text" in part for part in parts):
        return None
    return [str(part["text"]) for part in parts] or None


def of_content(content: str | list[str | JsonObject]) -> tuple[Json, list[str] | None]:
    """Return the value and the texts of a LangChain message's content. A list of texts is its tool's own list."""
    if isinstance(content, list) and all(isinstance(block, str) for block in content):
        return content, None
    given = content if isinstance(content, list) else [content]
    blocks = [block if isinstance(block, dict) else {"text": block} for block in given]
    return of_result(blocks, None), texts_of(blocks, None)


def _of_unmarked_text(text: str) -> Json:
    """Return a tool's text parsed as JSON, unless that would rewrite a number, as of `1.10` or `1234e56`."""
    value = of_text(text)
    return text if isinstance(value, int | float) and json.dumps(value) != text else value


def of_text(text: str) -> Json:
    """Return the text parsed as JSON, or else the text itself."""
    try:
        return json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return text


def as_json(value: object, otherwise: Callable[[object], object] | None = None) -> Json:
    """Convert a value to JSON data. Raises ValueError for what has no such form, unless `otherwise` gives it one."""

    def converted(part: object) -> Json:
        if isinstance(part, bytes | bytearray):
            return base64.b64encode(part).decode()
        if isinstance(part, set | frozenset):
            return sorted(part, key=repr)  # the same order in every process
        if isinstance(part, datetime.date | datetime.time):
            return part.isoformat()
        if isinstance(part, decimal.Decimal):
            return str(part)
        if hasattr(part, "model_dump"):
            return part.model_dump(mode="json")
        if otherwise:
            return otherwise(part)
        raise ValueError(f"{str(part)[:80]} is not JSON data")

    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=bool(otherwise), default=converted)
        return json.loads(encodable(text))
    except (TypeError, ValueError, RecursionError) as error:
        if otherwise:
            return encodable(str(value))
        raise ValueError(str(error)) from None


def size_written_out(value: object) -> int:
    """Roughly, in characters. It takes no longer for a part that is there many times."""
    sizes: dict[int, int] = {}

    def measure(part: object) -> int:
        if isinstance(part, str | bytes | bytearray):
            return len(part) + 2
        if not isinstance(part, dict | list | tuple | set | frozenset):
            return 2
        if id(part) not in sizes:
            members = [*part, *part.values()] if isinstance(part, dict) else part
            sizes[id(part)] = 2 + sum(map(measure, members))
        return sizes[id(part)]

    try:
        return measure(value)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def as_text(value: Json) -> str:
    """Text as it is, None as nothing, and anything else as JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def inside_wrapper(schema: Json) -> Json:
    """The schema of what a program gets from a tool with that output schema."""
    with contextlib.suppress(AttributeError, KeyError, TypeError):
        is_marked = schema.get("x-fastmcp-wrap-result") or schema["title"].endswith("Output")
        if is_marked and list(schema["properties"]) == [_WRAPPER]:
            return {**schema["properties"][_WRAPPER], "$defs": schema.get("$defs", {})}
    return schema


def _unwrapped(structured: Json, said: list[Json]) -> Json:
    """The SDK's wrapper is known by a text that has only what is inside it."""
    if not isinstance(structured, dict) or list(structured) != [_WRAPPER] or said == [structured]:
        return structured
    return structured[_WRAPPER]


def _is_structured(blocks: list[JsonObject], structured: Json) -> bool:
    return structured is not None and structured != {"content": blocks}


def _parts_of(blocks: list[JsonObject]) -> list[JsonObject]:
    return [block["resource"] if isinstance(block.get("resource"), dict) else block for block in blocks]


def _of_block(block: JsonObject) -> Json:
    if "text" in block:
        return _of_unmarked_text(str(block["text"]))
    data = block.get("data", block.get("blob", block.get("base64")))  # the last is LangChain's name
    return data if isinstance(data, str) else block


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)
