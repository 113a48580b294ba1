"""Says what a tool does. Order, at-most-once, approvals and compiling all ask here."""

from tooldeck.config.entry import Effect
from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox import policy
from tooldeck.toolbox.scope import hints_of

_BY_NATURE: dict[str, Effect] = {"read-only": "read", "additive": "write", "destructive": "destructive"}


def effect_of(tool: object, arguments: JsonObject | None = None) -> Effect:
    """Return what a call of this tool does. Without `arguments`, the answer is for the tool as a whole."""
    return _BY_NATURE.get(policy.nature_of(hints_of(tool)), "unknown")


def effect_by_name(name: str) -> Effect:
    """Return what a tool does when its name is all that is known."""
    return "unknown"


def needs_approval(tool: object, arguments: JsonObject | None = None) -> bool:
    """Return whether a call of this tool has to be approved before it is sent."""
    return (getattr(tool, "metadata", None) or {}).get("approval") == "ask"
