"""The one rule for fixed arguments: which tools they reach, what is sent, and which of them are mistakes.

An argument is taken out of the schema and the calls of every tool that its pattern matches. It is added as the call is
sent, if the tool has that parameter or takes any. So its value is never in what the model reads.
"""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from tooldeck.config.arguments import FixedArgument
from tooldeck.errors import did_you_mean
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.toolbox import names, policy, scope
from tooldeck.toolbox.schemas import follow, listed

_COMBINING = ("allOf", "anyOf", "oneOf")


@dataclass(frozen=True)
class Fixed:
    """What is fixed for one tool."""

    sent: Mapping[str, FixedArgument] = field(default_factory=dict)
    barred: frozenset[str] = frozenset()  # the names, case folded, that nobody else may give
    free: frozenset[str] = frozenset()  # the tool's other parameters, of which one may differ only by its case
    exposed: tuple[str, ...] = ()  # those that it takes only inside a parameter or in another case, so not as fixed

    @classmethod
    def of(cls, matching: Sequence[FixedArgument], schema: JsonObject) -> Self:
        """Apply the arguments whose patterns match a tool to its normalised schema. The first of a name counts."""
        parameters, takes_any = schema["properties"], schema.get("additionalProperties")
        sent = {fixed.name: fixed for fixed in reversed(matching) if takes_any or fixed.name in parameters}
        barred = frozenset(fixed.name.casefold() for fixed in matching)
        missing = dict.fromkeys(fixed.name for fixed in matching if fixed.name not in parameters)
        left = _names_anywhere_in(schema_without(schema, sent)) if missing else set()
        exposed = tuple(name for name in missing if name.casefold() in left)
        return cls(sent, barred, frozenset(parameters.keys() - sent.keys()), exposed)

    @property
    def why_unsafe(self) -> str | None:
        """Why the tool must not be offered, if the model could choose a value that was meant to be fixed."""
        if not self.exposed:
            return None
        return (
            f'it takes "{self.exposed[0]}" inside another parameter or in another case, where the model would choose '
            "it. Fix that parameter too, or use patterns that do not match this tool."
        )

    @property
    def values(self) -> JsonObject:
        """A copy of the values to send."""
        return {name: copy.deepcopy(fixed.value) for name, fixed in self.sent.items()}

    @property
    def shown(self) -> JsonObject:
        """A copy of the values to show or store."""
        return {name: copy.deepcopy(fixed.shown) for name, fixed in self.sent.items()}

    @property
    def secrets(self) -> list[str]:
        """The secrets among the values."""
        return [secret for fixed in self.sent.values() for secret in fixed.secrets]

    def others_in(self, arguments: JsonObject) -> JsonObject:
        """Return the arguments that are not fixed. Case is ignored, as servers written in Go and C# ignore it."""
        kept = {name: it for name, it in arguments.items() if name in self.free or name.casefold() not in self.barred}
        return arguments if len(kept) == len(arguments) else kept

    def shown_with(self, arguments: JsonObject) -> JsonObject:
        """Return a call's arguments as a person is shown them, with the fixed ones last."""
        return {**self.others_in(arguments), **self.shown} if self.barred else arguments


def fixed_of(tool: object) -> Fixed:
    """Return what is fixed for any tool. Only a server's has anything."""
    known = getattr(tool, "fixed", None)
    return known if isinstance(known, Fixed) else Fixed()


def matching(arguments: Sequence[FixedArgument], server: str, tool: str) -> list[FixedArgument]:
    """Return the arguments whose patterns match a tool: an entry's as its `approval` would, and others as `only`."""

    def matches(fixed: FixedArgument) -> bool:
        if fixed.server:
            return fixed.server == server and policy.restricts(fixed.pattern, server, tool)
        return scope.matches_named(fixed.pattern, server, tool)

    return list(filter(matches, arguments))


def schema_without(schema: Json, taken_out: Collection[str]) -> Json:
    """Return a copy of an input schema, as given or normalised, that lacks these parameters."""
    if not (taken_out and isinstance(schema, dict)):
        return schema
    result = copy.deepcopy(schema)
    for part in _parts_of(result):
        if isinstance(part.get("properties"), dict):
            part["properties"] = {name: it for name, it in part["properties"].items() if name not in taken_out}
        required = [name for name in listed(part.pop("required", None)) if name not in taken_out]
        if required:
            part["required"] = required
    return result


def with_nothing_lost(value: Json, fitted: Json) -> Json:
    """Return a value as it was fitted to a schema, but with each part put back that was left out or made null."""
    if isinstance(value, dict) and isinstance(fitted, dict):
        return {name: with_nothing_lost(member, fitted.get(name)) for name, member in value.items()}
    if isinstance(value, list) and isinstance(fitted, list):
        return list(map(with_nothing_lost, value, fitted))
    return value if fitted is None else fitted


def mistakes_in(
    arguments: Sequence[FixedArgument], tools: Mapping[str, Sequence[JsonObject]], unlisted: Collection[str] = ()
) -> Iterator[str]:
    """Yield what is wrong with the arguments. `tools` has the servers' definitions, and the others are `unlisted`.

    A pattern that could match a listed server must match there, or any server that is down would excuse a slip.
    """
    named = [(server, definition) for server, definitions in tools.items() for definition in definitions]
    reached: dict[int, set[str]] = {}  # for each argument that matches any tool, the parameters of those tools
    for server, definition in named:
        first: dict[str, FixedArgument] = {}
        for fixed in matching(arguments, server, definition["name"]):
            parameters = _parameters_in(definition.get("inputSchema"))
            reached.setdefault(id(fixed), set()).update(parameters)
            if first.setdefault(fixed.name, fixed).value != fixed.value:
                yield _about_two_values(first[fixed.name], fixed, names.alias(server, definition["name"]))
    for fixed in arguments:
        what = f'The fixed argument "{fixed.name}" of "{fixed.pattern}"'
        if id(fixed) in reached and fixed.name not in reached[id(fixed)]:
            advice = did_you_mean(fixed.name, reached[id(fixed)]) or " Correct it, or name only the server that has it."
            yield f"{what} is a parameter of none of those tools.{advice}"
        elif id(fixed) not in reached and not _is_out_of_reach(fixed, tools, unlisted):
            spellings = [it["name"] if fixed.server else names.alias(server, it["name"]) for server, it in named]
            spellings += [] if fixed.server else [f"{server}__*" for server in [*tools, *unlisted]]
            advice = did_you_mean(fixed.pattern, spellings) or " List the tools with: tooldeck tools"
            yield f"{what} matches no server's tool.{advice}"


def _is_out_of_reach(fixed: FixedArgument, listed: Collection[str], unlisted: Collection[str]) -> bool:
    reach = scope.Scope(only=((fixed.pattern,),))
    return not fixed.server and any(map(reach.reaches, unlisted)) and not any(map(reach.reaches, listed))


def _about_two_values(first: FixedArgument, second: FixedArgument, tool: str) -> str:
    where = " in the config" if first.server else ""
    return (
        f'The argument "{first.name}" of "{tool}" is fixed by "{first.pattern}"{where}, and "{second.pattern}" gives '
        "it another value. What is fixed cannot be changed, so give it in one place."
    )


def _parameters_in(schema: Json) -> set[str]:
    return {
        name for part in _parts_of(schema) if isinstance(part.get("properties"), dict) for name in part["properties"]
    }


def _names_anywhere_in(schema: Json) -> set[str]:
    """Return the names of the properties at any depth, case folded."""
    found, waiting = set[str](), [schema]
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict) and isinstance(part.get("properties"), dict):
            found.update(map(str.casefold, part["properties"]))
        waiting += part.values() if isinstance(part, dict) else listed(part)
    return found


def _parts_of(schema: Json) -> list[JsonObject]:
    """Return the schema and each part of it that describes the arguments as a whole."""
    parts, waiting = dict[int, JsonObject](), [schema]
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict) and id(part) not in parts:
            parts[id(part)] = part
            waiting += [member for key in _COMBINING for member in listed(part.get(key))]
            waiting += [follow(schema, part["$ref"])] if isinstance(part.get("$ref"), str) else []
    return list(parts.values())
