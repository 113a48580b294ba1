"""Fits a model's values to their JSON Schema, where what it meant is certain.

Only types, choices and required names are looked at. So whatever a full validator accepts is given back untouched, as
is whatever cannot be made to fit.
"""

import contextlib
import json
import re
from collections.abc import Iterator

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.toolbox.schemas import follow, implied_type, listed

_MOST_STEPS = 200_000  # alternatives within alternatives multiply
_NEVER_EMPTY = ("date", "date-time", "time", "duration", "email", "uri", "url", "uuid", "hostname", "ipv4", "ipv6")
_WORDS = {"true": True, "false": False, "null": None}
_KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


class _TooIntricate(Exception):
    pass


def fit(value: Json, schema: Json) -> Json:
    """Coerce a value to a schema. Return the value itself if nothing needs to change, or else a copy."""
    try:
        return _Fitter(schema).fit(value, schema)[0]
    except (_TooIntricate, RecursionError):
        return value


def can_fit(value: Json, schema: Json) -> bool:
    """Return whether a value, as `fit` coerces it, has the types that a schema states or implies.

    A schema too intricate to follow gets the benefit of the doubt.
    """
    try:
        fitted, fits = _Fitter(schema, infers_types=True).fit(value, schema)
        return fits and fitted == fit(value, schema)
    except (_TooIntricate, RecursionError):
        return True


class _Fitter:
    """Coerces values to one schema. Each method gives the value as fitted, and whether it now fits."""

    def __init__(self, root: Json, *, infers_types: bool = False) -> None:
        self._root = root
        self._infers_types = infers_types
        self._steps = 0

    def fit(self, value: Json, schema: Json) -> tuple[Json, bool]:
        choices = list(self._choices(schema))
        direct = [self._as_is(value, choice) for choice in choices if _has_type(value, choice)]
        if any(fits and fitted is value for fitted, fits in direct):
            return value, True
        tried = list(direct)
        if not any(fits for _, fits in direct):
            for reading in _readings(value):
                tried += [self._as_is(reading, choice) for choice in choices if _has_type(reading, choice)]
        for fitted, fits in tried:
            if fits:
                return fitted, True
        # What can be mended is, so that the server complains only of the rest.
        is_only_container = len(tried) == 1 and isinstance(tried[0][0], dict | list)
        return tried[0][0] if is_only_container else value, False

    def _choices(self, schema: Json) -> Iterator[JsonObject]:
        """Return the schema as alternatives that have no references or combinations at their top."""
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise _TooIntricate
        node = dict(schema) if isinstance(schema, dict) else {}
        if self._infers_types and isinstance(schema, str):  # some servers write just the type's name
            node = {"type": schema}
        if isinstance(node.get("$ref"), str):
            target = follow(self._root, node.pop("$ref"))
            yield from self._choices(_both(target, node))
        elif listed(node.get("allOf")):
            first, *others = node.pop("allOf")
            for choice in self._choices(first):
                yield from self._choices(_both(choice, node | {"allOf": others}))
        elif listed(node.get("anyOf")) or listed(node.get("oneOf")):
            for alternative in node.pop("anyOf" if listed(node.get("anyOf")) else "oneOf"):
                yield from self._choices(_both(alternative, node))
        elif self._infers_types and not node.keys() & {"type", "enum", "const"}:
            yield {"type": [implied_type(node), "null"], **node} if implied_type(node) else node
        else:
            yield node
        if node.get("nullable") is True:  # OpenAPI's spelling
            yield {"type": "null"}

    def _as_is(self, value: Json, schema: JsonObject) -> tuple[Json, bool]:
        """Fit a value that already has the schema's type."""
        allowed = [schema["const"]] if "const" in schema else listed(schema.get("enum"))
        if allowed:
            return _among(value, allowed)
        if isinstance(value, dict):
            return self._object(value, schema)
        if isinstance(value, list):
            return self._array(value, schema)
        return value, value != "" or _may_be_empty(schema)

    def _object(self, value: JsonObject, schema: JsonObject) -> tuple[Json, bool]:
        properties = _members(schema, "properties")
        others = None if "patternProperties" in schema else schema.get("additionalProperties")
        required = [name for name in listed(schema.get("required")) if isinstance(name, str)]
        fitted, all_fit = {}, all(name in value for name in required)
        for name, given in value.items():
            member, fits = self.fit(given, properties.get(name, others))
            fits = fits and (name in properties or others is not False)
            is_unwanted = not fits or (member is None and given is not None)
            if is_unwanted and name not in required and given in (None, ""):
                continue
            fitted[name], all_fit = member, all_fit and fits
        is_same = len(fitted) == len(value) and all(fitted[name] is value[name] for name in value)
        return value if is_same else fitted, all_fit

    def _array(self, value: list[Json], schema: JsonObject) -> tuple[Json, bool]:
        first = listed(schema.get("prefixItems")) or listed(schema.get("items"))
        schemas = [*first, *[schema.get("items")] * len(value)]
        items = [self.fit(item, item_schema) for item, item_schema in zip(value, schemas, strict=False)]
        fitted = [item for item, _ in items]
        is_same = all(item is given for item, given in zip(fitted, value, strict=True))
        return value if is_same else fitted, all(fits for _, fits in items)


def _readings(value: Json) -> Iterator[Json]:
    """Yield what else the value may stand for."""
    if not isinstance(value, str):
        # Not a fraction, whose digits as written are lost: 1.10 would become "1.1".
        if isinstance(value, int | dict | list):
            with contextlib.suppress(TypeError, ValueError):
                yield json.dumps(value, ensure_ascii=False)
    elif value.strip().lower() in _WORDS:
        yield _WORDS[value.strip().lower()]
    elif not value:
        yield None
    else:
        with contextlib.suppress(ValueError):
            parsed = json.loads(value, strict=False)
            json.dumps(parsed, ensure_ascii=False, allow_nan=False).encode()  # or it could not be sent
            yield parsed


def _has_type(value: Json, schema: JsonObject) -> bool:
    named = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    kinds = [kind for kind in _KINDS.values() if kind in named]
    kind = _KINDS.get(type(value))
    if not kinds or kind is None or kind in kinds:
        return True
    if kind == "integer":
        return "number" in kinds
    return kind == "number" and "integer" in kinds and bool(value.is_integer())


def _among(value: Json, allowed: list[Json]) -> tuple[Json, bool]:
    if value in allowed:
        return value, True
    texts = [choice for choice in allowed if isinstance(choice, str) and isinstance(value, str)]
    alike = [choice for choice in texts if choice.casefold() == value.strip().casefold()]
    return (alike[0], True) if len(alike) == 1 else (value, False)


def _may_be_empty(schema: JsonObject) -> bool:
    if schema.get("minLength") or schema.get("format") in _NEVER_EMPTY:
        return False
    pattern = schema.get("pattern")
    # Other people's patterns are not run here. One that starts with a character it needs is enough to tell by.
    needs_a_character = r"\^?(\\[dw]|\[[^\]]+\]|[\w#@/-])(?![*?]|\{0|\{,)[^|]*"
    return not (isinstance(pattern, str) and re.fullmatch(needs_a_character, pattern.replace("\\]", "")))


def _both(first: Json, second: JsonObject) -> JsonObject:
    """Return a schema that accepts at least what fits both."""
    first = first if isinstance(first, dict) else {}
    merged: JsonObject = first | second
    if "properties" in first and "properties" in second:
        merged["properties"] = _members(first, "properties") | _members(second, "properties")
    merged["required"] = listed(first.get("required")) + listed(second.get("required"))
    merged["allOf"] = listed(first.get("allOf")) + listed(second.get("allOf"))
    return merged


def _members(schema: JsonObject, key: str) -> JsonObject:
    members = schema.get(key)
    return members if isinstance(members, dict) else {}
