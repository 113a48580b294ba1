"""Marks the rows that are `ok`, but whose answers may not rest on their tools."""

import re
from collections.abc import Iterable

from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import JsonObject

MARKS = ("failed_calls", "no_calls", "server_down")
_OLD_SERVER_DOWN = re.compile(r'Server ".*?" is unavailable: ')  # format 1 had only this warning


def marks_of(record: JsonObject) -> list[str]:
    """Return a record's marks. They are worked out anew, since the oldest records list none."""
    calls = record.get("tool_calls", ())
    old_warnings = record.get("warnings", ()) if record["batch"]["format"] == 1 else ()
    found = {
        "failed_calls": any(call.get("is_error") for call in calls),
        "no_calls": record["status"] == "ok" and not calls,
        "server_down": record.get("servers_down") or any(map(_OLD_SERVER_DOWN.match, old_warnings)),
    }
    return [mark for mark in MARKS if found[mark]]


def chosen_marks(typed: Iterable[str]) -> set[str]:
    """Return the marks that --redo names. Raises ConfigError."""
    names = {name.strip().replace("-", "_") for value in typed for name in value.split(",")}
    unknown = names - {*MARKS, "all"}
    if unknown:
        name = min(unknown)
        raise ConfigError(f'--redo takes {", ".join(MARKS)} or all, not "{name}".{did_you_mean(name, MARKS)}')
    return set(MARKS) if "all" in names else names
