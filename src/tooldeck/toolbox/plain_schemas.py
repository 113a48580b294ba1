"""Two plainer forms of a normalised schema, for a provider that refuses it. Neither hides anything from the model."""

import itertools
import json
import re
from collections.abc import Iterator

from tooldeck.jsontypes import Json, JsonObject

BOX = "arguments_json"
_LONGEST_NAME = 64
_PLAIN_NAME = re.compile(rf"[A-Za-z_][A-Za-z0-9_]{{0,{_LONGEST_NAME - 1}}}")
_STRUCTURE = ("type", "description", "properties", "required", "items", "anyOf")


def boxed(schema: JsonObject) -> JsonObject:
    """Return a schema with one string, which holds the arguments as JSON. Its description has the real schema."""
    description = f"All the arguments, as one JSON object with this schema: {json.dumps(schema, ensure_ascii=False)}"
    return {"type": "object", "properties": {BOX: {"type": "string", "description": description}}, "required": [BOX]}


class PlainSchema:
    """A schema with ASCII names, single types and only text among its choices. The rest is said in descriptions."""

    def __init__(self, schema: JsonObject) -> None:
        self._aliases = _aliases_for(list(dict.fromkeys(_names_in(schema))))
        self._names = {alias: name for name, alias in self._aliases.items()}
        self.schema = self._rewrite(schema)

    def restore(self, arguments: JsonObject) -> JsonObject:
        """Return a call's arguments under their real names."""
        restored: JsonObject = self._restore(arguments, [self.schema])
        return restored

    def _rewrite(self, node: JsonObject, real_name: str = "") -> JsonObject:
        result = {key: node[key] for key in _STRUCTURE if key in node}
        rest = {key: value for key, value in node.items() if key not in _STRUCTURE}
        if "enum" in rest and all(isinstance(choice, str) and choice for choice in rest["enum"]):
            result |= {"type": "string", "enum": rest.pop("enum")}
        if "properties" in node:
            result["properties"] = {
                self._aliases.get(name, name): self._rewrite(member, name if name in self._aliases else "")
                for name, member in node["properties"].items()
            }
        if "required" in node:
            result["required"] = [self._aliases.get(name, name) for name in node["required"]]
        if "items" in node:
            result["items"] = self._rewrite(node["items"])
        if "anyOf" in node:
            result["anyOf"] = [self._rewrite(choice) for choice in node["anyOf"]]
        if isinstance(result.get("type"), list):
            rest["type"] = result["type"]
            result = _with_single_types(result)
        notes = [
            f"Stands for {json.dumps(real_name, ensure_ascii=False)}." if real_name else "",
            node.get("description", ""),
            json.dumps(rest, ensure_ascii=False) if rest else "",
        ]
        return result | {"description": " ".join(filter(None, notes))} if any(notes) else result

    def _restore(self, value: Json, schemas: list[JsonObject]) -> Json:
        """Put back the real names that the schema declares at that place. A free-form object's keys are data."""
        nodes = [node for schema in schemas for node in _alternatives(schema)]
        if isinstance(value, list):
            return [self._restore(item, [node["items"] for node in nodes if "items" in node]) for item in value]
        if not isinstance(value, dict):
            return value
        restored = {}
        for key, member in value.items():
            declared = [node["properties"][key] for node in nodes if key in node.get("properties", {})]
            restored[self._names.get(key, key) if declared else key] = self._restore(member, declared)
        return restored


def _with_single_types(node: JsonObject) -> JsonObject:
    own_keys = {"array": ("items",), "object": ("properties", "required")}
    choices = [
        {"type": kind, **{key: node[key] for key in own_keys.get(kind, ()) if key in node}}
        for kind in node["type"]
        if kind != "null"
    ]
    if "anyOf" in node:
        return {"anyOf": node["anyOf"]}
    return choices[0] if len(choices) == 1 else {"anyOf": choices}


def _alternatives(node: JsonObject) -> Iterator[JsonObject]:
    yield node
    for choice in node.get("anyOf", ()):
        yield from _alternatives(choice)


def _names_in(schema: JsonObject) -> Iterator[str]:
    for node in _alternatives(schema):
        for name, member in node.get("properties", {}).items():
            yield name
            yield from _names_in(member)
        if "items" in node:
            yield from _names_in(node["items"])


def _aliases_for(names: list[str]) -> dict[str, str]:
    aliases: dict[str, str] = {}
    taken = set(names)
    for name in itertools.filterfalse(_PLAIN_NAME.fullmatch, names):
        stem = re.sub(r"\W+", "_", name, flags=re.ASCII).lstrip("0123456789_").rstrip("_")[: _LONGEST_NAME - 8]
        numbered = (f"{stem or 'field'}_{number}" for number in itertools.count(1))
        aliases[name] = next(alias for alias in itertools.chain([stem], numbered) if alias and alias not in taken)
        taken.add(aliases[name])
    return aliases
