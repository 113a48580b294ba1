"""Typed access to an entry's keys, under all the names that the dialects give them."""

import json
import math
from collections.abc import Mapping

from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import Json

_SYNONYMS = {
    "type": ("transport", "transportType"),
    "url": ("serverUrl", "baseUrl", "httpUrl"),  # a later name wins
    "enabled": ("isActive",),
    "env": ("environment",),
    "headers": ("http_headers",),
    "startupTimeout": ("startup_timeout_sec",),
    "toolTimeout": ("tool_timeout_sec",),
    "includeTools": ("enabled_tools", "enabledTools", "allowedTools", "allowed_tools", "include_tools"),
    "excludeTools": (
        "disabledTools",
        "disabled_tools",
        "disallowedTools",
        "deniedTools",
        "blockedTools",
        "exclude_tools",
    ),
    "readOnly": ("readonly", "read_only"),
    "startup_timeout_ms": ("initTimeout",),
    "autoApprove": ("alwaysAllow",),
    "client_id": ("clientId",),
    "client_secret": ("clientSecret",),
    "scope": ("scopes",),
}
_OTHERS = """command args cwd envFile env_vars env_http_headers bearer_token_env_var headersHelper oauth name disabled
required optional timeout approval effects trust disabledAutoApproveTools roots sampling parallel session
maxSessions idleTimeout guard protocol arguments"""
_KNOWN = {*_SYNONYMS, *(name for names in _SYNONYMS.values() for name in names), *_OTHERS.split()}
# Other clients' keys that look like misspellings of ours.
_FOREIGN = {
    *("auth", "tools", "tags", "options", "disabledAutoApprove", "transportOptions", "requestTimeout", "oauth_headers"),
    *("sessionId", "session_id"),
}


class Fields:
    """Reads the keys of one entry. A value of the wrong type raises ConfigError."""

    def __init__(self, raw: Mapping[str, Json]) -> None:
        self.raw = raw

    def refuse_misspellings(self) -> None:
        """Raise ConfigError for a near miss of a known key: ignoring "disabeld" would start the server."""
        for key in self.unknown_keys():
            hint = did_you_mean(key, _KNOWN - self.raw.keys(), cutoff=0.8)
            if hint:
                raise ConfigError(f'"{key}" is not a known key.{hint}')

    def unknown_keys(self) -> list[str]:
        """Return the keys that nothing reads."""
        return [key for key in self.raw if isinstance(key, str) and key not in _KNOWN and key not in _FOREIGN]

    def get(self, key: str) -> Json:
        """Return the value as it was written, or None."""
        return next((value for value in reversed(self._values(key)) if value != ""), None)

    def text(self, key: str) -> str:
        """Return the value as text, which is empty if it is not given."""
        return _as_text(key, self.get(key))

    def texts(self, key: str) -> list[str]:
        """Return the texts of a list or a lone value, under all the key's names."""
        return [text for texts in self.lists(key) for text in texts]

    def lists(self, key: str) -> list[list[str]]:
        """Return a list of texts for each of the key's names that is given."""
        lists = (value if isinstance(value, list | tuple) else [value] for value in self._values(key) if value != "")
        return [[_as_text(key, item) for item in items] for items in lists]

    def mapping(self, key: str) -> dict[str, str]:
        """Return an object of texts."""
        value = self.get(key) or {}
        if not isinstance(value, Mapping):
            raise ConfigError(f'"{key}" must be an object, such as {{"NAME": "value"}}.')
        return {str(name): _as_text(f"{key}.{name}", item) for name, item in value.items() if item is not None}

    def flag(self, key: str, default: bool) -> bool:
        """Return the value as true or false, however it is spelt."""
        word = self.text(key).strip().lower()
        if word not in ("", "true", "false", "1", "0", "yes", "no"):
            raise ConfigError(f'"{key}" must be true or false.')
        return word in ("true", "1", "yes") if word else default

    def number(self, key: str) -> float | None:
        """Return a positive number, or None if it is not given or is 0."""
        try:
            value = float(self.text(key) or 0)
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            raise ConfigError(f'"{key}" must be a positive number, with no unit.')
        return value or None

    def _values(self, key: str) -> list[Json]:
        values = [self.raw.get(name) for name in (key, *_SYNONYMS.get(key, ()))]
        return [value for value in values if value is not None]


def dig(data: Json, *keys: str) -> Json:
    """Return the value under these keys in turn, or None."""
    for key in keys:
        data = data.get(key) if isinstance(data, Mapping) else None
    return data


def _as_text(key: str, value: Json) -> str:
    if isinstance(value, Mapping | list | tuple):
        raise ConfigError(f'"{key}" has a list or an object where text belongs.')
    if callable(value):
        raise ConfigError(f'"{key}" is a function, not text. For a token that changes, give an httpx.Auth as "auth".')
    if value is None:
        return ""
    text = json.dumps(value) if isinstance(value, bool) else str(value)
    if "\0" in text:
        raise ConfigError(f'"{key}" has a NUL character. Remove it.')
    return text
