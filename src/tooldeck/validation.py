"""Checks values against JSON Schemas that other people wrote.

Python's `re` can take years over a pattern as plain as `^(\\w+\\s?)+$`, and stops every thread meanwhile. So patterns
go through `regex`, which has a time limit and lets other threads run. Make a check that `may_be_slow` in a thread.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import cast

import regex
from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError, validators
from jsonschema.protocols import Validator
from referencing import Registry

from tooldeck.codes import coded
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json, JsonObject

PATTERN_SECONDS = 1


class SlowPattern(ConfigError):
    """A pattern could not be checked in time."""


class Schema:
    """A JSON Schema, in whichever draft it names."""

    def __init__(self, schema: Mapping[str, Json], *, check_formats: bool = False) -> None:
        self._schema = dict(schema)
        self._draft = _draft_of(self._schema)
        # Without these, a check takes time in proportion to the schema and the value.
        self.may_be_slow = re.search(r'"(pattern|\$\w*[rR]ef")', json.dumps(self._schema, default=str)) is not None
        keywords = {
            "pattern": _pattern,
            "patternProperties": _pattern_properties,
            "additionalProperties": _additional_properties,
        }
        self._validator: Validator = validators.extend(self._draft, keywords)(  # type: ignore[no-untyped-call]
            _without_drafts(self._schema),
            registry=Registry(),  # being empty, it keeps a $ref from being fetched
            format_checker=FormatChecker() if check_formats else None,
        )

    def flaw(self) -> str | None:
        """What makes the schema itself invalid, if anything does."""
        try:
            self._draft.check_schema(self._schema)
        except SchemaError as error:
            return f"{error.json_path}: {error.message}"
        return None

    def problems(self, value: object) -> list[ValidationError]:
        """Where the value does not fit. Raises SlowPattern."""
        return list(self._validator.iter_errors(cast("Json", value)))


def bad_value(problem: ValidationError, text: str) -> str:
    """Return the text with a code that names the field and the rule that its value breaks."""
    # Pydantic writes an optional value as a union with null, of which the other member says what is needed.
    while len(members := [it for it in problem.context if it.validator_value != "null"]) == 1:
        problem = members[0]
    rule, limit, path = str(problem.validator), cast("Json", problem.validator_value), list(problem.absolute_path)
    if rule == "required" and not path:
        path = [name for name in limit if name not in cast("JsonObject", problem.instance)]
    if not path:
        return text
    if len(problem.absolute_path) > 1:  # the rule is about a part of the field
        return coded("bad_value", text, subject=str(path[0]))
    return coded("bad_value", text, subject=str(path[0]), rule=rule, limit=limit)


def _draft_of(schema: JsonObject) -> type[Validator]:
    try:
        return validators.validator_for(schema, Draft202012Validator)
    except (TypeError, AttributeError, ValueError):  # "$schema" is not a URL, which `flaw` then reports
        return Draft202012Validator


def _without_drafts(node: Json) -> Json:
    """At a "$schema", jsonschema would go back to its own keywords."""
    if isinstance(node, list):
        return [_without_drafts(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {key: _without_drafts(item) for key, item in node.items() if key != "$schema" or isinstance(item, dict)}


def _matches(pattern: str, text: str) -> bool:
    try:
        return regex.search(pattern, text, timeout=PATTERN_SECONDS, concurrent=True) is not None
    except TimeoutError:
        raise SlowPattern(f"The pattern {pattern[:200]} took over {PATTERN_SECONDS} s to check. Simplify it.") from None


def _pattern(validator: Validator, pattern: str, value: Json, schema: JsonObject) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(
    validator: Validator, patterns: JsonObject, value: Json, schema: JsonObject
) -> Iterator[ValidationError]:
    for pattern, subschema in patterns.items():
        matched = dict.fromkeys(_names_matching([pattern], value), subschema)
        yield from Draft202012Validator.VALIDATORS["properties"](validator, matched, value, schema)


def _additional_properties(
    validator: Validator, allowed: Json, value: Json, schema: JsonObject
) -> Iterator[ValidationError]:
    known = [*schema.get("properties", ()), *_names_matching(list(schema.get("patternProperties", ())), value)]
    plain = {"properties": dict.fromkeys(known, True)}
    yield from Draft202012Validator.VALIDATORS["additionalProperties"](validator, allowed, value, plain)


def _names_matching(patterns: list[str], value: Json) -> list[str]:
    names = value if isinstance(value, dict) else {}
    return [name for name in names if any(_matches(pattern, name) for pattern in patterns)]
