"""A run's fixed arguments, as a pause keeps them, as an approval is bound to them, and as the guard reads them."""

from collections.abc import Iterable, Sequence

from tooldeck.config.arguments import FixedArgument
from tooldeck.config.entry import ServerEntry
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject, values_in
from tooldeck.threads.notes import StoredArgument


def to_stored(arguments: Sequence[FixedArgument]) -> list[StoredArgument]:
    """Return what a thread keeps of them, which is no secret."""
    return [
        StoredArgument(pattern=fixed.pattern, name=fixed.name, shown=fixed.shown, is_hidden=fixed.is_hidden)
        for fixed in arguments
    ]


def resumed(stored: Sequence[StoredArgument], given: Sequence[FixedArgument]) -> tuple[FixedArgument, ...]:
    """Return the arguments that an earlier part of a run had, and any more that are given now. Raises ConfigError."""
    lacking = []
    for kept in stored:
        what = f'The run began with the fixed argument "{kept["name"]}" of "{kept["pattern"]}"'
        again = [fixed for fixed in given if (fixed.pattern, fixed.name) == (kept["pattern"], kept["name"])]
        if any(fixed.shown != kept["shown"] for fixed in again):
            raise ConfigError(f"{what}, which has another value now. Resume it with the same one.")
        if not again and kept["is_hidden"]:
            raise ConfigError(f"{what}, which is a secret and was not stored. Give arguments= again, from Python.")
        if not again:
            lacking.append(FixedArgument(kept["pattern"], kept["name"], kept["shown"], kept["shown"]))
    return (*lacking, *given)


def words_in_fixed(entries: Iterable[ServerEntry], arguments: Sequence[FixedArgument]) -> str:
    """Return the values that the entries and the caller fix, which to the guard are the user's own words."""
    every = [*(fixed for entry in entries for fixed in entry.arguments), *arguments]
    return "\n".join(values_in([fixed.value for fixed in every]))


def why_changed(tool: str, shown: JsonObject, now: JsonObject) -> str | None:
    """Return why an approval no longer holds, if a call's fixed arguments are not those that it was shown with."""
    changed = [f'"{name}"' for name in shown | now if shown.get(name) != now.get(name)]
    if not changed:
        return None
    return (
        f'The call of "{tool}" is not fixed as it was when the run paused: see {", ".join(changed)}. '
        "Resume with the same config and arguments, or deny the call."
    )
