"""Signs that a row's answer may not rest on its tools, though the row is `ok`."""

import re
from collections.abc import Iterable

from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import JsonObject

MARKS = ("failed_calls", "no_calls", "server_down")
_SERVER_DOWN = re.compile(r'Server ".*?" is unavailable: ')  # as Inventory warns, and as 0.1 did


def marks_of(record: JsonObject) -> list[str]:
    """Read off a record or a Result's JSON, so that those of 0.1 have them too."""
    calls = record.get("tool_calls", ())
    found = {
        "failed_calls": any(call.get("is_error") for call in calls),
        "no_calls": record["status"] == "ok" and not calls,
        "server_down": any(map(_SERVER_DOWN.match, record.get("warnings", ()))),
    }
    return [mark for mark in MARKS if found[mark]]


def chosen_marks(typed: Iterable[str]) -> set[str]:
    """Those that --redo names. Raises ConfigError."""
    names = {name.strip().replace("-", "_") for value in typed for name in value.split(",")}
    unknown = names - {*MARKS, "all"}
    if unknown:
        name = min(unknown)
        raise ConfigError(f'--redo takes {", ".join(MARKS)} or all, not "{name}".{did_you_mean(name, MARKS)}')
    return set(MARKS) if "all" in names else names
