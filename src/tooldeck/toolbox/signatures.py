"""Writes a tool's definition as one line of text, which takes far fewer tokens than its JSON Schema."""

import json
import re
from dataclasses import dataclass

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.text import count_tokens
from tooldeck.toolbox.schemas import implied_type

NOTATION = "An argument is a string unless it has a type, and ? marks an optional one."

_OPENING = 200  # characters of a description that are kept whatever they say
_SENTENCE = re.compile(r"(?:[^\n.。]|\.(?!\s+[A-Z]))*(?:[\n.。]\s*|$)")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[^\W_]")
_PLAIN_NAME = re.compile(r"[\w.-]+")
_OTHER_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # JSON leaves these as they are
_STRUCTURE = ("type", "description", "enum", "anyOf", "items", "properties", "required", "additionalProperties")
# These tell nothing about an argument of a tool that reads.
_EMPTY_WORDS = (
    "a an the of to for in from by get read retrieve return search find fetch list name given string optional"
)


@dataclass(frozen=True)
class Signature:
    """A tool's name, arguments and description."""

    text: str
    tokens: int
    is_whole: bool  # whether it says all that the definition does


def signature_of(name: str, description: str, schema: JsonObject, *, is_read: bool) -> Signature:
    """Return the signature of a tool with a normalised schema. Only a read is shortened, since it can be made again."""
    shown = _opening_of(description, schema) if is_read else description
    if is_read:
        schema = _without_repeats(schema, name)
    text = f"{label_of(name)}({_members(schema)}) {_quoted(shown)}"
    return Signature(text, count_tokens(text) + 1, is_whole=shown == description)


def _opening_of(description: str, schema: JsonObject) -> str:
    """Keep the first sentences, and each later one that names an argument, since that may give its format."""
    names = "|".join(map(re.escape, schema["properties"]))
    names_an_argument = re.compile(rf"(?<![A-Za-z_])({names})(?![A-Za-z_])" if names else "(?!)")
    kept = [
        sentence[0]
        for sentence in _SENTENCE.finditer(description)
        if sentence.start() < _OPENING or names_an_argument.search(sentence[0])
    ]
    opening = "".join(kept)
    return description if opening == description else f"{' '.join(opening.split())} …"


def _without_repeats(schema: JsonObject, tool_name: str) -> JsonObject:
    """Drop each argument's description that only repeats names, as "The city to get hotels from" may.

    Words of the tool's description do not count, since that does not say which argument they belong to.
    """
    known = _words_in(f"{tool_name} {_EMPTY_WORDS}")
    properties = {}
    for name, member in schema["properties"].items():
        is_repeat = _words_in(member.get("description", "")) <= known | _words_in(name)
        properties[name] = {key: value for key, value in member.items() if not (is_repeat and key == "description")}
    return {**schema, "properties": properties}


def _words_in(text: str) -> set[str]:
    return {word.casefold().removesuffix("s") for word in _WORD.findall(text)}


def _members(schema: JsonObject) -> str:
    members = []
    for name, member in schema.get("properties", {}).items():
        optional = "" if name in schema.get("required", ()) else "?"
        kind = _type_of(member)
        members.append(f"{label_of(name)}{optional}{'' if kind == 'string' else f': {kind}'}{_details_of(member)}")
    others = schema.get("additionalProperties")
    if others:
        members.append(f"...: {_described(others if isinstance(others, dict) else {})}")
    return ", ".join(members)


def _described(schema: JsonObject) -> str:
    return _type_of(schema) + _details_of(schema)


def _type_of(schema: JsonObject) -> str:
    if "enum" in schema:
        return "|".join(map(_quoted, schema["enum"]))
    given = schema.get("type") or implied_type(schema) or "any"
    kinds = "|".join(_one_type(kind, schema) for kind in (given if isinstance(given, list) else [given]))
    if "anyOf" not in schema:
        return kinds
    choices = " | ".join(map(_described, schema["anyOf"]))
    return f"({choices})" if kinds == "any" else f"{kinds} & ({choices})"


def _one_type(kind: str, schema: JsonObject) -> str:
    if kind == "array":
        return f"[{_described(schema.get('items', {}))}]"
    members = _members(schema) if kind == "object" else ""
    return f"{{{members}}}" if members else kind


def _details_of(schema: JsonObject) -> str:
    details = [f" {key}={_quoted(value)}" for key, value in schema.items() if key not in _STRUCTURE]
    return "".join(details) + (f" {_quoted(schema['description'])}" if "description" in schema else "")


def label_of(name: str) -> str:
    """Return a name as a list shows it, which is in quotes unless it is plain."""
    return name if _PLAIN_NAME.fullmatch(name) else _quoted(name)


def _quoted(value: Json) -> str:
    """Write a value as JSON, so that a server's text stays on its own line, and cannot pass for another's tool."""
    return json.dumps(value, ensure_ascii=False).translate(_OTHER_LINE_BREAKS)
