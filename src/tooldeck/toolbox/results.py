"""Turns MCP content into the one string that a model reads: all of its information, once, and no binary data."""

import base64
import contextlib
import json
import re
from dataclasses import dataclass, field

from tooldeck.jsontypes import Json, JsonObject, values_in
from tooldeck.secrets import Secrets
from tooldeck.text import encodable

_ESCAPED_CHARACTER = re.compile(r"(\\\\)|((?:\\u(?!00[0-7])[0-9a-fA-F]{4})+)")
_JSON_FILE = re.compile(r"\.(\w*json\w?|ipynb|lock)\b", re.IGNORECASE)
# How files of these kinds begin in base64.
_SIGNATURES = {
    "iVBORw0KGgo": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "JVBERi0": "application/pdf",
    "UEsDB": "application/zip",
}
_INLINE_FILE = re.compile(
    rf"(?:data:(?P<kind>[\w.+/-]{{1,100}});base64,|(?<![\w+/])(?=(?P<signature>{'|'.join(_SIGNATURES)})))"
    r"(?P<data>[A-Za-z0-9+/]{1000,}={0,2})"
)
_SHORTEST_REPEAT = 40  # characters; a shorter field is worth repeating for its name


@dataclass(frozen=True)
class Outcome:
    """What came of a call."""

    text: str
    is_error: bool = False
    structured: Json = None
    attachments: list[dict[str, str]] = field(default_factory=list)  # each has `mime_type` and base64 `data`
    stand_in: object = None  # a ToolMessage or Command that an interceptor gave instead
    hides_a_secret: bool = False
    whole: Json = field(default=None, compare=False, repr=False)  # its blocks and structured content, binary data too


def to_outcome(result: JsonObject, secrets: Secrets, arguments: Json = None) -> Outcome:
    """Make an Outcome from a resource's contents, a prompt's message, or the result of a call with those arguments."""
    files = _Files()
    content, structured = result.get("content") or [], result.get("structuredContent")
    blocks = [block if isinstance(block, dict) else {"text": block} for block in _as_list(content)]
    try:
        parts = [_describe(block, files) for block in blocks]
        if structured is not None and structured != {"content": content}:
            parts.append(_unsaid(files.taken_from(structured), parts))
        if any("\\u" in part for part in parts) and not names_a_json_file(arguments):
            parts = list(map(_unescape, parts))
        shown_structure = secrets.hide_in(structured)  # tracers see it
    except RecursionError:
        return Outcome("The tool ran, but its result is nested too deeply to read.", is_error=True)
    text = encodable("\n".join(filter(None, parts))) or "(no output)"
    shown = secrets.hide(text)
    whole = [blocks, shown_structure] if shown == text else _without_secrets([blocks, structured], secrets)
    is_error = bool(result.get("isError"))
    return Outcome(shown, is_error, shown_structure, files.attachments, hides_a_secret=shown != text, whole=whole)


def names_a_json_file(arguments: Json) -> bool:
    """Return whether a call's result may be a JSON file's own text, which an edit must quote exactly."""
    return any(map(_JSON_FILE.search, values_in(arguments)))


def _without_secrets(data: Json, secrets: Secrets) -> Json:
    """Hide the secrets in data, and in its keys too. Return None if one was a number."""
    with contextlib.suppress(ValueError):
        return json.loads(secrets.hide(json.dumps(secrets.hide_in(data), ensure_ascii=False)))
    return None


def placeholder(kind: str, data: str, fate: str = "given to the user, not shown here") -> str:
    """Return what stands in a result's text for an attachment."""
    return f"[{kind}, {len(data.rstrip('=')) * 3 // 4:,} bytes: {fate}]"


class _Files:
    """Takes binary data out of a result, and leaves a description in its place."""

    def __init__(self) -> None:
        self.attachments: list[dict[str, str]] = []
        self._kinds: dict[str, str] = {}  # by the data, so that what is sent twice is kept once

    def keep(self, data: str, kind: str) -> str:
        text = _text_in(data, kind)
        if text is not None:
            return text
        if self._kinds.get(data) != kind:
            self._kinds[data] = kind
            self.attachments.append({"mime_type": kind, "data": data})
        return placeholder(kind, data)

    def taken_from(self, data: Json) -> Json:
        if isinstance(data, list):
            return [self.taken_from(item) for item in data]
        if isinstance(data, dict):
            if isinstance(data.get("blob"), str) and "uri" in data:
                data = {**data, "blob": self.keep(data["blob"], _kind_of(data))}
            elif isinstance(data.get("data"), str) and data.get("type") in ("image", "audio") and "mimeType" in data:
                data = {**data, "data": self.keep(data["data"], _kind_of(data))}
            return {key: self.taken_from(value) for key, value in data.items()}
        return self.taken_from_text(data) if isinstance(data, str) else data

    def taken_from_text(self, text: str) -> str:
        if text in self._kinds:
            return self.keep(text, self._kinds[text])
        if not any(mark in text for mark in (";base64,", *_SIGNATURES)):  # far quicker than the pattern
            return text
        return _INLINE_FILE.sub(self._take_inline, text)

    def _take_inline(self, found: re.Match[str]) -> str:
        kind = found["kind"] or _SIGNATURES[found["signature"]]
        return self.keep(found["data"], kind) if _text_in(found["data"], kind) is None else found[0]


def _unsaid(structured: Json, parts: list[str]) -> str:
    """Return the JSON of whatever the text does not say already. Servers repeat all of it, some of it or none."""
    text, values = "\n".join(parts), [_parsed(part) for part in parts]

    def is_said(value: Json) -> bool:
        if value == text or value in parts or value in values:
            return True
        # FastMCP sends a list as a block for each item.
        is_spread = isinstance(value, list) and len(value) == len(parts)
        return is_spread and all(item in forms for item, *forms in zip(value, parts, values, strict=True))

    if text and (structured == {} or is_said(structured)):
        return ""
    if text and isinstance(structured, dict):
        fields = next((value for value in values if isinstance(value, dict)), {})
        is_wrapper = len(structured) == 1
        structured = {
            key: value
            for key, value in structured.items()
            if not (key in fields and fields[key] == value)
            and not (is_said(value) and (is_wrapper or len(str(value)) >= _SHORTEST_REPEAT))
        }
        if not structured:
            return ""
    written = json.dumps(structured, ensure_ascii=False)
    said = "".join("".join(map(_unescape, parts)).split())
    return "" if "".join(written.split()) in said else written


def _parsed(text: str) -> Json:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _as_list(content: Json) -> list[Json]:
    return content if isinstance(content, list) else [content]


def _kind_of(block: JsonObject) -> str:
    return str(block.get("mimeType") or "application/octet-stream")


def _describe(block: JsonObject, files: _Files) -> str:
    if isinstance(block.get("resource"), dict):
        block = block["resource"]
    if "text" in block:
        return files.taken_from_text(str(block["text"]))
    data = block.get("data") or block.get("blob")
    if isinstance(data, str):
        return files.keep(data, _kind_of(block))
    if "uri" in block:
        return f"[resource {block['uri']}] {block.get('name') or ''} {block.get('description') or ''}".strip()
    return json.dumps(files.taken_from(block), ensure_ascii=False)


def _text_in(data: str, kind: str) -> str | None:
    """Return the text in a blob. Some servers send every resource as base64, even text."""
    if kind.startswith(("text/", "application/json")):
        with contextlib.suppress(ValueError):
            return base64.b64decode(data).decode("utf-8-sig")
    return None


def _unescape(text: str) -> str:
    r"""Undo the escapes of non-ASCII text.

    JSON that spells 北京 as \u5317\u4eac costs several times the tokens, and models misread it.
    """
    if "\\u" not in text or _parsed(text) is text:
        return text
    return _ESCAPED_CHARACTER.sub(lambda match: match[1] or "".join(map(_legible, json.loads(f'"{match[2]}"'))), text)


def _legible(character: str) -> str:
    """Return a character, or its escape if it would be invisible or is half of a pair."""
    return character if character.isprintable() else json.dumps(character)[1:-1]
