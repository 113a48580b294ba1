"""A tool's JSON Schema as a Pydantic model.

The model's fields give the types, and mend near misses such as "3" for 3. The schema itself has the last word, so
what types cannot say (patterns, oneOf, recursion) is checked too. jambo, dydantic and json-schema-to-pydantic each
fail on names such as `_id`, and rewrite valid values: large integers, URLs and times.
"""

import functools
import keyword
import operator
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from jsonschema.exceptions import best_match
from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema, create_model, model_validator

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.validation import Schema

Annotation = Any  # a type that is put together at run time

_NUMBER = Annotated[int | float, WithJsonSchema({"type": "number"})]  # float alone would round a large id
_SCALARS = {"string": str, "integer": int, "number": _NUMBER, "boolean": bool, "null": type(None)}
_STRUCTURE = {"type", "enum", "anyOf", "items", "properties", "required", "additionalProperties"}
_MOST_PROBLEMS = 10


class _Object(BaseModel):
    model_config = ConfigDict(extra="allow", serialize_by_alias=True, protected_namespaces=(), defer_build=True)


class Arguments:
    """Checks and mends what a model gives one tool. `model` is for LlamaIndex."""

    def __init__(self, name: str, as_given: Json, plain: JsonObject) -> None:
        """Make the model of a tool's arguments. `plain` is `as_given` normalised: finite, and with no references."""
        self._as_given, self._plain = as_given, plain

        def fits_the_schema(values: BaseModel) -> BaseModel:
            problem = self._problem(_as_sent(values))
            if problem:
                raise ValueError(problem)
            return values

        check: Any = model_validator(mode="after")(fits_the_schema)
        self.model = _model(name, plain, {"_fits_the_schema": check})

    def checked(self, given: JsonObject) -> JsonObject:
        """Return the arguments to send: valid ones untouched, and others mended. Raises ValidationError."""
        return _as_sent(self.model.model_validate(given)) if self._problem(given) else given

    def _problem(self, data: JsonObject) -> str | None:
        # Models send null for what they mean to leave out; the tool drops those.
        required = self._plain.get("required", ())
        data = {name: value for name, value in data.items() if value is not None or name in required}
        for schema in self._schemas:
            try:
                error = best_match(schema.problems(data))
            except Exception:  # a dangling reference, or a pattern that is unreadable or too slow
                continue
            return f"{_path(error.absolute_path)}{error.message[:300]}" if error else None
        return None

    @functools.cached_property
    def _schemas(self) -> list[Schema]:
        """The server's own if it is well formed, and the plain one to fall back on."""
        own = [Schema(self._as_given)] if isinstance(self._as_given, dict) else []
        return [*(schema for schema in own if not schema.flaw()), Schema(self._plain)]


def problems_in(error: ValidationError) -> str:
    """Return a line for each problem, for the model to read."""
    lines = (f"- {_path(found['loc'])}{found['msg'].removeprefix('Value error, ')}" for found in error.errors())
    return "\n".join(list(lines)[:_MOST_PROBLEMS])


def _path(steps: Iterable[object]) -> str:
    path = ".".join(map(str, steps))
    return f"{path}: " if path else ""


def _as_sent(values: BaseModel) -> JsonObject:
    """Return the values that were given. Defaults are the server's to fill in."""
    return values.model_dump(mode="json", exclude_unset=True, warnings=False)


def _model(name: str, schema: JsonObject, validators: dict[str, Any] | None = None) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    for key, part in schema["properties"].items():
        field_name = _field_name(key, {*schema["properties"], *fields})
        kind, default = _type(f"{name}_{field_name}", part), ...
        if key not in schema.get("required", ()):
            kind, default = _union([kind, type(None)]), part.get("default")
        rules = {word: value for word, value in part.items() if word not in {*_STRUCTURE, "description", "default"}}
        notes = {"description": part.get("description"), "json_schema_extra": rules}
        fields[field_name] = kind, Field(default, alias=None if key == field_name else key, **notes)
    return create_model(name, __base__=_Object, __validators__=validators, **fields)


def _field_name(key: str, taken: set[str]) -> str:
    """Return the property's name where Python and Pydantic allow it; otherwise that is the field's alias."""
    name = re.sub(r"\W", "_", key).lstrip("_")
    if not name.isidentifier():
        name = "field_" + re.sub(r"\W", "", name, flags=re.ASCII)
    while keyword.iskeyword(name) or hasattr(_Object, name) or name == "Config" or (name != key and name in taken):
        name += "_"
    return name


def _type(name: str, schema: JsonObject) -> Annotation:
    values = schema.get("enum")
    if values:
        return Any if any(isinstance(value, dict | list) for value in values) else Literal[tuple(values)]
    kinds = schema.get("type") or (["object"] if schema.get("properties") else [])
    if not kinds:
        return _union([_type(f"{name}_{i}", choice) for i, choice in enumerate(schema.get("anyOf", ()))])
    return _union([_one_type(name, kind, schema) for kind in ([kinds] if isinstance(kinds, str) else kinds)])


def _one_type(name: str, kind: str, schema: JsonObject) -> Annotation:
    if kind == "array":
        return list[_type(name, schema.get("items", {}))]  # type: ignore[misc]
    if kind != "object":
        return _SCALARS[kind]
    if schema.get("properties"):
        return _model(name, schema)
    values = schema.get("additionalProperties")
    return dict[str, _type(name, values if isinstance(values, dict) else {})]  # type: ignore[misc]


def _union(kinds: list[Annotation]) -> Annotation:
    return Any if not kinds or Any in kinds else functools.reduce(operator.or_, kinds)
