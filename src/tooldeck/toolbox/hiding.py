"""Which secrets are hidden in what a server sends, and how that is told."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import filterfalse

from tooldeck.codes import coded
from tooldeck.config.entry import ServerEntry
from tooldeck.secrets import HIDDEN, Secrets, is_plain_word, secrets_in

_INHERITED = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")


def secrets_of(entry: ServerEntry, headers: Iterable[str] = ()) -> Secrets:
    """Return the secrets that the server was given, in its entry or in one call's headers, and our own."""
    inherited = [os.environ.get(name, "") for name in _INHERITED]
    local = [entry.command, *entry.args, *entry.env.values(), *inherited]
    return Secrets([*local, entry.url, *entry.headers.values(), *entry.oauth.values(), *headers], entry.credentials)


def secrets_among(headers: Mapping[str, str]) -> list[str]:
    """Return the secrets in one call's own headers."""
    return [secret for name, value in headers.items() for secret in secrets_in(name, value)]


def with_secrets(entry: ServerEntry, added: Iterable[str]) -> ServerEntry:
    """Return a copy of the entry, in whose data the added secrets are hidden too."""
    more = tuple(filterfalse(is_plain_word, added))
    return replace(entry, credentials=(*entry.credentials, *more)) if more else entry


def about_hidden(where: str) -> str:
    """Return the warning, for the user and the model alike."""
    return coded("secret_hidden", f"A secret was hidden in {where}: {HIDDEN} there is not the real value.")
