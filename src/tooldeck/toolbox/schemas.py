"""Rewrites a tool's input schema into the plain subset that every provider accepts."""

import json
import re
from urllib.parse import unquote

from tooldeck.jsontypes import Json, JsonObject

MAX_CHARACTERS = 40_000
_MAX_NODES = 3_000
_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_LARGEST_COUNT = 1_000  # llama.cpp unrolls these into its grammar
_LONGEST_PATTERN = 300
_PLAIN_ESCAPE = re.compile(r"\\[dwsDWSnrt\\.^$*+?()\[\]{}|/-]")
# Any other escape, lookaround and named groups, possessive and huge repeats, and sets within sets.
_NOT_PORTABLE = re.compile(r"\\|\(\?[^:]|[*+?}]\+|\d{4},?\d*}|\[[^\]]*(\[|--|&&|~~|\|\|)")


class SchemaTooLarge(Exception):
    """A schema is too large to offer a model, even at its top level alone."""


def normalise(schema: object) -> JsonObject:
    """Inline references and drop what providers refuse, giving up depth until the result is small enough."""
    for depth in (12, 6, 3, 1):
        try:
            result = _as_object(_Rewriter(schema).rewrite(schema, depth, ()))
        except SchemaTooLarge:
            continue
        if len(json.dumps(result, ensure_ascii=False)) <= MAX_CHARACTERS:
            return result
    raise SchemaTooLarge


class _Rewriter:
    def __init__(self, root: object) -> None:
        self._root = root
        self._nodes = 0

    def rewrite(self, node: object, depth: int, trail: tuple[str, ...]) -> JsonObject:
        self._nodes += 1
        if self._nodes > _MAX_NODES:
            raise SchemaTooLarge
        if not isinstance(node, dict):
            return {"type": node} if node in _TYPES else {}
        ref = node.get("$ref")
        if isinstance(ref, str):
            merged = {**follow(self._root, ref), **{key: value for key, value in node.items() if key != "$ref"}}
            if len(trail) > 32:
                return {}
            return self.rewrite(merged, 0 if ref in trail else depth, (*trail, ref))
        result = _plain_keywords(node)
        if depth > 0:
            self._add_children(node, result, depth, trail)
        kinds = result.get("type", ())
        if "array" in kinds:
            result.setdefault("items", {})
        if "object" in kinds:
            result.setdefault("properties", {})
        return result

    def _add_children(self, node: JsonObject, result: JsonObject, depth: int, trail: tuple[str, ...]) -> None:
        def child(value: object) -> JsonObject:
            return self.rewrite(value, depth - 1, trail)

        properties, extra = node.get("properties"), node.get("additionalProperties")
        positions = listed(node.get("prefixItems") or node.get("items"))
        choices = listed(node.get("anyOf")) + listed(node.get("oneOf"))
        if isinstance(properties, dict):
            required = [name for name in properties if name in listed(node.get("required"))]
            result["properties"] = {
                name: child(value) if name in required else _without_null(child(value))
                for name, value in properties.items()
            }
            if required:
                result["required"] = required
        if isinstance(node.get("items"), dict):
            result["items"] = child(node["items"])
        elif positions:
            result["items"] = {"anyOf": [child(value) for value in positions]}
        if isinstance(extra, dict) and extra:
            result["additionalProperties"] = child(extra)
        elif extra in (True, {}) and not properties:
            result["additionalProperties"] = True
        if choices:
            result["anyOf"] = [child(value) for value in choices]
        for part in listed(node.get("allOf")):
            _merge(result, child(part))


def follow(root: object, ref: str) -> JsonObject:
    """Resolve a reference, but only a local one: a schema must not make the client fetch anything."""
    node: Json = root if ref.startswith("#") else None
    for step in ref.split("/")[1:]:
        step = unquote(step).replace("~1", "/").replace("~0", "~")
        members = {str(i): item for i, item in enumerate(node)} if isinstance(node, list) else node
        node = members.get(step) if isinstance(members, dict) else None
    return node if isinstance(node, dict) else {}


def _plain_keywords(node: JsonObject) -> JsonObject:
    result: JsonObject = {}
    kinds = [kind for kind in _TYPES if kind == node.get("type") or kind in listed(node.get("type"))]
    if kinds:
        result["type"] = kinds[0] if len(kinds) == 1 else kinds
    result |= {key: node[key] for key in ("description", "format") if node.get(key) and isinstance(node[key], str)}
    values = [node["const"]] if "const" in node else listed(node.get("enum"))
    if values:
        result["enum"] = values
    if node.get("default") is not None:
        result["default"] = node["default"]
    result |= {key: node[key] for key in _BOUNDS if type(node.get(key)) in (int, float)}
    result |= {key: node[key] for key in _COUNTS if type(node.get(key)) is int and 0 <= node[key] <= _LARGEST_COUNT}
    pattern = node.get("pattern")
    if isinstance(pattern, str) and _is_portable(pattern):
        result["pattern"] = pattern
    return result


def _is_portable(pattern: str) -> bool:
    """Return whether every provider can compile a pattern.

    One that a provider cannot compile fails the request, and so every other tool. The server still checks it.
    """
    if not (pattern.startswith("^") and pattern.endswith("$")) or len(pattern) > _LONGEST_PATTERN:
        return False
    if _NOT_PORTABLE.search(_PLAIN_ESCAPE.sub("x", pattern)):
        return False
    try:
        re.compile(pattern)
    except re.error:
        return False
    return True


def _without_null(schema: JsonObject) -> JsonObject:
    """Drop null from a schema's choices.

    An optional argument is left out, not null, so the model needs no such choice.
    """
    choices = [choice for choice in schema.get("anyOf", ()) if choice.get("type") != "null"]
    if len(choices) == 1:
        return {**choices[0], **{key: value for key, value in schema.items() if key != "anyOf"}}
    return schema


def _as_object(schema: JsonObject) -> JsonObject:
    """Make the top an object with `properties` and no alternatives, as providers want."""
    for choice in schema.get("anyOf", ()):
        _merge(schema, {"properties": choice.get("properties", {})})
    kept: JsonObject = {key: schema[key] for key in ("required", "additionalProperties") if key in schema}
    return {"type": "object", "properties": schema.get("properties", {}), **kept}


def _merge(target: JsonObject, part: JsonObject) -> None:
    for key, value in part.items():
        if key == "properties":
            target[key] = {**value, **target.get(key, {})}
        elif key == "required":
            target[key] = list(dict.fromkeys([*target.get(key, ()), *value]))
        else:
            target.setdefault(key, value)


def implied_type(schema: JsonObject) -> str | None:
    """Return the type that a schema's author meant, if it has `properties` or `items` but states no type."""
    return "object" if "properties" in schema else "array" if "items" in schema else None


def listed(value: object) -> list[Json]:
    """Return a list as it is, and an empty one where a schema has something else in a list's place."""
    return value if isinstance(value, list) else []
