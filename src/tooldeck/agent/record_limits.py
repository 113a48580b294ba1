"""Makes a run's record fit to store: with no secret in it, and no larger than one record may be."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tooldeck.jsontypes import Json, JsonObject, values_in, with_texts
from tooldeck.secrets import Secrets, is_plain_word
from tooldeck.text import shortened
from tooldeck.threads.formats import to_json
from tooldeck.threads.notes import RunDetails

MOST_CHARACTERS = 5_000_000
_LONGEST_TEXTS = (200_000, 2_000)  # tried in turn


def fit_to_store(details: RunDetails, own_secrets: Sequence[str]) -> tuple[RunDetails, str]:
    """Return the details as they may be stored, and their JSON. Secrets go first, since half of one cannot be found."""
    shown = vars(replace(details, project=None))  # no user sees the folder, and a command needs its true name
    hidden = without_secrets(shown, own_secrets)
    if hidden != shown:
        details = replace(RunDetails(**hidden), project=details.project, hides_secret=True)
    text = to_json(vars(details))
    for longest in _LONGEST_TEXTS:
        if len(text) > MOST_CHARACTERS:
            cut = with_texts(vars(details), partial(shortened, length=longest))
            details = replace(RunDetails(**cut), is_abridged=True)
            text = to_json(vars(details))
    while len(text) > MOST_CHARACTERS and len(details.messages) > 1:
        task, *work = details.messages
        kept = len(work) // 4
        details = replace(details, messages=[task, *work[:kept], *work[len(work) - kept :]])
        text = to_json(vars(details))
    return details, text


def without_secrets(data: JsonObject, own_secrets: Sequence[str]) -> JsonObject:
    """Return the data with those secrets hidden, and the ones of the config and the environment."""
    words = "\n".join(values_in(data, with_keys=True))
    secrets = Secrets([words], own_secrets)
    return data if secrets.hide(words) == words else dict(_hidden(data, secrets))


def _hidden(data: Json, secrets: Secrets) -> Json:
    """Hide them in keys and numbers too. A key that is a plain word stays, since it may be one of the record's own."""
    if isinstance(data, dict):
        return {
            key if is_plain_word(str(key)) else _hidden(key, secrets): _hidden(value, secrets)
            for key, value in data.items()
        }
    if isinstance(data, list | tuple):
        return [_hidden(item, secrets) for item in data]
    if type(data) is int and secrets.hide(str(data)) != str(data):
        return secrets.hide(str(data))
    return secrets.hide(data) if isinstance(data, str) else data
