"""A call's arguments, laid out for the person who must approve them. Nothing is left out."""

import difflib
import re
from collections.abc import Iterator

from tooldeck.cli.terminal.escaping import exact_json, spelled_out
from tooldeck.jsontypes import Json, JsonObject

_LONGEST_INLINE = 100  # characters
_MOST_COMPARED = 1_000_000  # pairs of lines, since comparing takes time in proportion to them
_OLD = re.compile(r"(?<![a-zA-Z])old(?![a-z])|Old(?![a-z])")


def has_text(value: Json) -> bool:
    """Return whether a value holds long text or an edit, which JSON would make hard to read."""
    if isinstance(value, dict):
        return bool(_edits_in(value)) or any(map(has_text, value.values()))
    if isinstance(value, list):
        return any(map(has_text, value))
    return isinstance(value, str) and ("\n" in value or len(value) > _LONGEST_INLINE)


def lines_of(arguments: JsonObject, prefix: str = "") -> Iterator[str]:
    """Yield each argument under its name: long text as it reads, old and new text as a diff, and the rest as JSON.

    Every line of a text has a mark before it, so that none can pass for an argument.
    """
    edits = _edits_in(arguments)
    for name, value in arguments.items():
        if name in edits:
            yield f"{prefix}{_label(name)} → {_label(edits[name])}:"
            yield from (f"  {line}" for line in _diff(value, arguments[edits[name]]))
        elif name not in edits.values():
            yield from _lines_of_value(prefix + _label(name), value)


def _lines_of_value(label: str, value: Json) -> Iterator[str]:
    if not has_text(value):
        yield f"{label}: {exact_json(value)}"
    elif isinstance(value, dict):
        yield from lines_of(value, f"{label}.")
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from _lines_of_value(f"{label}[{position}]", item)
    else:
        yield f"{label}:"
        yield from (f"  │ {line}" for line in spelled_out(value).split("\n"))


def _label(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name) else exact_json(name)


def _edits_in(arguments: JsonObject) -> dict[str, str]:
    """Return the name of each new text by that of its old one, as `newText` for `oldText`."""
    texts = {name for name, value in arguments.items() if isinstance(value, str)}
    renamed = {name: _OLD.sub(lambda old: "new" if old[0] == "old" else "New", name) for name in texts}
    return {old: new for old, new in renamed.items() if new != old and new in texts}


def _diff(old_text: str, new_text: str) -> Iterator[str]:
    old, new = (text.split("\n") if text else [] for text in (old_text, new_text))
    changes = [("replace", 0, len(old), 0, len(new))]
    if len(old) * len(new) <= _MOST_COMPARED:
        changes = [*difflib.SequenceMatcher(None, old, new).get_opcodes()]
    for change, old_start, old_end, new_start, new_end in changes:
        is_kept = change == "equal"
        yield from (f"{'│' if is_kept else '-'} {spelled_out(line)}" for line in old[old_start:old_end])
        if not is_kept:
            yield from (f"+ {spelled_out(line)}" for line in new[new_start:new_end])
