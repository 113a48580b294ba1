"""Says whether a row has written. Such a row is never begun again until a person deletes its record."""

from collections.abc import Iterable

from tooldeck.agent.result import Result, ToolCall
from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox.effects import effect_by_name

# Before calls had an `effect`, these words could be the only sign of an unknown outcome.
_OLD_UNKNOWN_OUTCOME = "may have had effects"


def has_written(calls: Iterable[ToolCall]) -> bool:
    """Return whether any call that is not a read succeeded, or has an unknown outcome."""
    return any(map(_may_have_changed_something, calls))


def calls_in(record: JsonObject) -> list[ToolCall]:
    """Return a record's calls."""
    return Result.from_dict(record).tool_calls


def _may_have_changed_something(call: ToolCall) -> bool:
    if call.outcome_unknown:
        return call.effect != "read"  # with no effect, it was written down before it was sent, and no read is
    if call.is_error and not (call.effect is None and _OLD_UNKNOWN_OUTCOME in call.result):
        return False
    return (call.effect or effect_by_name(call.tool)) != "read"
