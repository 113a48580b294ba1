"""Says in Python's notation what a value looks like, from its JSON Schema or from the value itself."""

import json

from tooldeck.jsontypes import Json
from tooldeck.text import shortened
from tooldeck.toolbox.schemas import follow

_DEEPEST = 4
_MOST_MEMBERS = 40  # keys of an object, or choices of a value
_MOST_ALTERNATIVES = 6
_SAMPLES = 200
_LONGEST = 1500
_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


def of_schema(schema: Json, root: Json) -> str:
    """Such as `list[{"id": int}]`. References are followed within `root`."""
    left = 500  # references can multiply

    def describe(node: Json, depth: int) -> str:
        nonlocal left
        left -= 1
        if not isinstance(node, dict) or depth > 2 * _DEEPEST or left < 0:
            return "Any"
        if isinstance(node.get("$ref"), str):
            return describe(follow(root, node["$ref"]), depth + 1)
        choices, kind, fields = node.get("enum"), node.get("type"), node.get("properties")
        if isinstance(choices, list) and 0 < len(choices) <= _MOST_MEMBERS:
            return f"Literal[{', '.join(map(repr, choices))}]"
        alternatives = node.get("anyOf") or node.get("oneOf")
        if isinstance(kind, list):
            alternatives = [node | {"type": one} for one in kind]
        if isinstance(alternatives, list) and alternatives:
            return _either([describe(alternative, depth + 1) for alternative in alternatives])
        if isinstance(fields, dict) and fields:
            return _object({name: describe(field, depth + 1) for name, field in fields.items()})
        if kind == "array":
            return f"list[{describe(node.get('items'), depth + 1)}]"
        return "dict" if kind == "object" else _NAMES.get(str(kind), "Any")

    return shortened(describe(schema, 0), _LONGEST)


def of_value(value: Json) -> str:
    """Describe a value's type, with the keys of objects and none of their values."""
    return shortened(_of_all([value], 0), _LONGEST)


def _of_all(values: list[Json], depth: int) -> str:
    if not values or depth > _DEEPEST:
        return "Any"
    values = values[:_SAMPLES]
    lists = [value for value in values if isinstance(value, list)]
    objects = [value for value in values if isinstance(value, dict)]
    kinds = [
        "None" if value is None else type(value).__name__ for value in values if not isinstance(value, list | dict)
    ]
    if lists:
        kinds.append(f"list[{_of_all([item for items in lists for item in items[:_SAMPLES]], depth + 1)}]")
    keys = dict.fromkeys(key for fields in objects for key in fields)
    if 0 < len(keys) <= _MOST_MEMBERS:
        found = {key: [fields[key] for fields in objects if key in fields] for key in keys}
        kinds.append(_object({key: _of_all(members, depth + 1) for key, members in found.items()}))
    elif objects:
        kinds.append(f"dict[str, {_of_all(list(objects[0].values()), depth + 1)}]")
    return _either(kinds)


def _object(fields: dict[str, str]) -> str:
    return "{" + ", ".join(f"{json.dumps(name, ensure_ascii=False)}: {kind}" for name, kind in fields.items()) + "}"


def _either(kinds: list[str]) -> str:
    distinct = list(dict.fromkeys(kinds))
    return " | ".join(distinct) if len(distinct) <= _MOST_ALTERNATIVES else "Any"
