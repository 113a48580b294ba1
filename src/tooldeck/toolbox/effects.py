"""Says what a tool does. Order, at-most-once, approvals and compiling all ask here.

The user's own word decides, else the server's annotations, else the words of the tool's name and description.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tooldeck.config.entry import STATED_EFFECTS, Approval, Effect
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.toolbox import sql, wording

_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_GUESSES_KEPT = 4096


@dataclass(frozen=True)
class Assessment:
    """What one tool does, why that is believed, and whether its calls ask."""

    effect: Effect = "unknown"  # of the tool as a whole
    reason: str = "nothing says"  # for people
    is_marked: bool = False  # by the user or the server, and not guessed
    sql_parameters: sql.Parameters | None = None  # if it has any, the effect of a call depends on them
    approval: Approval | None = None  # as the user gave it; with none, a destructive call asks
    fixed: JsonObject = field(default_factory=dict, repr=False, hash=False)  # the arguments that every call has

    @property
    def is_marked_read(self) -> bool:
        """Whether it passes `read_only`. A guess from its name is not enough for that."""
        return self.is_marked and self.effect == "read"

    def effect_of(self, arguments: JsonObject | None = None) -> Effect:
        """Return what a call with these arguments does, or without them what the tool as a whole does."""
        if self.sql_parameters is None or not isinstance(arguments, Mapping):
            return self.effect
        return self.sql_parameters.effect_of({**arguments, **self.fixed}) or self.effect

    def approval_of(self, arguments: JsonObject | None = None) -> Approval:
        """Return whether a call with these arguments runs, asks or is forbidden."""
        return self.approval or ("ask" if self.effect_of(arguments) == "destructive" else "allow")


def effect_of(tool: object, arguments: JsonObject | None = None) -> Effect:
    """Return what a call of this tool does. Without `arguments`, the answer is for the tool as a whole."""
    return assessment_of(tool).effect_of(arguments)


def effect_by_name(name: str) -> Effect:
    """Return what a tool does when its name, bare or as `server__tool`, is all that is known."""
    return assess({"name": _without_server(name)}).effect


def needs_approval(tool: object, arguments: JsonObject | None = None) -> bool:
    """Return whether a call of this tool has to be approved before it is sent."""
    return assessment_of(tool).approval_of(arguments) != "allow"


def assessment_of(tool: object) -> Assessment:
    """Assess a server's tool, any other LangChain tool, or None. Raises ConfigError for bad metadata."""
    known = getattr(tool, "assessment", None)
    if isinstance(known, Assessment):  # an McpTool, which was assessed when it was made
        return known
    name, metadata = getattr(tool, "name", ""), getattr(tool, "metadata", None) or {}
    for key, choices in (("effect", STATED_EFFECTS), ("approval", ("allow", "ask"))):
        if metadata.get(key) not in (None, *choices):
            raise ConfigError(f'The metadata "{key}" of the tool "{name}" must be one of: {", ".join(choices)}.')
    definition = {
        "name": _without_server(name),
        "description": getattr(tool, "description", ""),
        "annotations": hints_of(tool),
        "inputSchema": _schema_of(tool),
    }
    return replace(assess(definition, metadata.get("effect")), approval=metadata.get("approval"))


def assess(definition: JsonObject, stated: Effect | None = None) -> Assessment:
    """Assess a tool by its MCP definition. `stated` is what the user says that it does."""
    hints = annotations_of(definition)
    if stated:
        return Assessment(stated, 'set in "effects"', is_marked=True)
    if hints.get("readOnlyHint") is True:
        return Assessment("read", "marked readOnlyHint", is_marked=True)
    if hints.get("destructiveHint") is False:
        return Assessment("write", "marked not destructive", is_marked=True)
    if hints.get("destructiveHint") is not None:
        return Assessment("destructive", "marked destructiveHint", is_marked=True)
    description = str(definition.get("description") or definition.get("title") or "")
    guess, only_adds = _guess(definition["name"], description, _parameters_in(definition.get("inputSchema")))
    if all(hints.get(hint) is None for hint in _HINTS):
        return guess
    # The hints leave the question open, and the specification's default is destructive. Only plain words outweigh it.
    if only_adds or (guess.effect == "read" and hints.get("readOnlyHint") is None):
        return guess
    return Assessment("destructive", "has hints, and destructiveHint is true by default", is_marked=True)


def annotations_of(definition: JsonObject) -> JsonObject:
    """Return the annotations in a tool's definition, which are empty if the server gave none."""
    return definition["annotations"] if isinstance(definition.get("annotations"), dict) else {}


def hints_of(tool: object) -> JsonObject:
    """Return a LangChain tool's annotations. The adapters and users put them at the top of its metadata."""
    metadata: JsonObject = getattr(tool, "metadata", None) or {}
    return annotations_of(metadata) or metadata


@functools.lru_cache(_GUESSES_KEPT)
def _guess(name: str, description: str, parameters: tuple[tuple[str, str], ...]) -> tuple[Assessment, bool]:
    """Return what an unmarked tool's words suggest, and whether they say that it only adds."""
    guess = wording.guess_from(name, description)
    found = sql.parameters_among(parameters, name, description)
    if found and found.are_certain:
        return Assessment("destructive", "takes SQL, which decides for each call", sql_parameters=found), False
    return Assessment(guess.effect, guess.reason, sql_parameters=found), guess.only_adds


def _without_server(name: str) -> str:
    return name.partition("__")[2] or name


def _parameters_in(schema: Json) -> tuple[tuple[str, str], ...]:
    """Return the name and description of each parameter."""
    properties = schema.get("properties") if isinstance(schema, dict) else None
    if not isinstance(properties, dict):
        return ()
    return tuple(
        (name, str(spec.get("description") or "") if isinstance(spec, dict) else "")
        for name, spec in properties.items()
    )


def _schema_of(tool: object) -> Json:
    """Return enough of a LangChain tool's schema for `_parameters_in`. Pydantic is slow to make a whole one."""
    schema = getattr(tool, "args_schema", None)
    if isinstance(schema, dict):
        return schema
    fields = getattr(schema, "model_fields", None)
    if fields is None:  # a subclass of BaseTool whose parameters are those of its `_run`
        return {"properties": getattr(tool, "args", None)}
    return {"properties": {name: {"description": field.description} for name, field in fields.items()}}
