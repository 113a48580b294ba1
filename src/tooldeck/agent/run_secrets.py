"""Lists a run's own secrets, for its record and its audit to hide."""

import dataclasses
import uuid
from collections.abc import Iterator, Mapping

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from tooldeck.agent.run import Run
from tooldeck.jsontypes import Json
from tooldeck.secrets import HIDDEN, Secrets, is_plain_word, secrets_in
from tooldeck.threads.notes import RunDetails

_DEEPEST = 6  # a node's state may refer to itself
_ENOUGH_TO_FIND = 64  # characters of what follows a secret; an abridged record may lack the rest


def secrets_of(run: Run, variables: Mapping[str, object]) -> list[str]:
    """Return its credentials, its secret fixed arguments, and the secrets among the variables and their defaults.

    The secrets of the config and the environment are known without a run.
    """
    settings = run.settings
    fixed = [*settings.arguments, *(it for entry in run.view.entries.values() for it in entry.arguments)]
    return [
        *settings.credentials.values(),
        *(secret for it in fixed for secret in it.secrets),
        *named_in(variables),
        *named_in(settings.filled.to_stored()["variables"] if settings.filled else {}),
    ]


def named_in(variables: Mapping[str, object]) -> list[str]:
    """Return the values of the variables, and of their fields, that have a secret's name."""
    found = (secret for name, text in _texts_in("", variables, _DEEPEST) for secret in secrets_in(name, text))
    return [secret for secret in dict.fromkeys(found) if not is_plain_word(secret)]


def is_in(text: str, secret: str) -> bool:
    """Return whether a text has the secret, in any spelling."""
    return Secrets((), [secret]).hide(text) != Secrets().hide(text)


def hidden_before(earlier: RunDetails, now: RunDetails) -> list[str]:
    """Return what a run's earlier record hid, by comparing it with the run as it is now.

    Whoever resumes a run need not give the same secrets again, and no list of credentials may be stored.
    """
    if not earlier.hides_secret:
        return []
    hidden, whole = (
        vars(details) | {"messages": {row["data"].get("id"): row for row in details.messages}}
        for details in (earlier, now)
    )
    return list(dict.fromkeys(_uncovered(hidden, whole)))


def _texts_in(name: str, value: object, depth: int) -> Iterator[tuple[str, str]]:
    """Yield each text and whole number with the name of its field. A bare `key` is far more often an id."""
    if isinstance(value, str | int | uuid.UUID):
        if name.lower().rpartition(".")[2] != "key":
            yield name, str(value)
    elif depth and isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(name, item, depth - 1)
    elif depth:
        for field, item in _fields_of(value):
            yield from _texts_in(str(field), item, depth - 1)


def _fields_of(value: object) -> list[tuple[object, object]]:
    if dataclasses.is_dataclass(value):
        return [(known.name, getattr(value, known.name, None)) for known in dataclasses.fields(value)]
    if isinstance(value, BaseModel) and not isinstance(value, BaseMessage):
        return list(value)
    return list(value.items()) if isinstance(value, Mapping) else []


def _uncovered(hidden: Json, whole: Json) -> Iterator[str]:
    if isinstance(hidden, dict) and isinstance(whole, dict):
        yield from _uncovered([key for key in hidden if key not in whole], [key for key in whole if key not in hidden])
        for key in hidden.keys() & whole.keys():
            yield from _uncovered(hidden[key], whole[key])
    elif isinstance(hidden, list | tuple) and isinstance(whole, list | tuple):
        for pair in zip(hidden, whole, strict=False):
            yield from _uncovered(*pair)
    elif isinstance(hidden, str) and HIDDEN in hidden and isinstance(whole, str | int):
        yield from _in_place_of_marks(hidden, str(whole))


def _in_place_of_marks(hidden: str, whole: str) -> Iterator[str]:
    """Yield what a text has wherever its copy has the mark of a secret."""
    first, *pieces = hidden.split(HIDDEN)
    if not whole.startswith(first):
        return
    start = len(first)
    for number, piece in enumerate(pieces, 1):
        if number == len(pieces) and whole.endswith(piece):
            end = len(whole) - len(piece)
        else:
            end = whole.find(piece[:_ENOUGH_TO_FIND], start + len(HIDDEN))
        if end < start:
            return
        yield whole[start:end]
        start = end + len(piece)
