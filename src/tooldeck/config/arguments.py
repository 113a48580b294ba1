"""Reads the arguments that a caller or an entry fixes, and says how each may be shown."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from tooldeck import secrets
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json, values_in, with_texts

Arguments = Mapping[str, Mapping[str, object]]


@runtime_checkable
class SecretValue(Protocol):
    """A value that hides its secret, as Pydantic's SecretStr does."""

    def get_secret_value(self) -> object: ...


@dataclass(frozen=True)
class FixedArgument:
    """One argument's value, for the tools that a pattern matches."""

    pattern: str
    name: str
    value: Json = field(repr=False)
    shown: Json  # the value with no secret in it, which is all that is ever shown or stored
    secrets: tuple[str, ...] = field(default=(), repr=False)
    server: str = ""  # the entry that fixes it, if one does

    @property
    def is_hidden(self) -> bool:
        """Whether the value cannot be had back from what is shown."""
        return bool(self.shown != self.value)


def fixed_by_caller(given: object) -> tuple[FixedArgument, ...]:
    """Read the option `arguments`. Raises ConfigError."""
    fixed = []
    for pattern, name, written in _listed(given, "crm__*"):
        found: list[str] = []
        shown = _without_secrets(name, written, found)
        fixed.append(FixedArgument(pattern, name, _as_json(name, written), _as_json(name, shown), tuple(found)))
    return tuple(fixed)


def fixed_by_entry(server: str, given: object, expand: Callable[[str], str]) -> tuple[FixedArgument, ...]:
    """Read an entry's "arguments". A variable is shown as it was written. Raises ConfigError."""
    if isinstance(given, list | str):
        raise ConfigError('"arguments" fixes the arguments of tools. Those of a command go in "args".')
    fixed = []
    for pattern, name, written in _listed(given, "*"):
        value, found = with_texts(_as_json(name, written), expand), list[str]()
        _without_secrets(name, value, found)
        shown = _as_json(name, _without_secrets(name, written, []))
        fixed.append(FixedArgument(pattern, name, value, shown, tuple(found), server))
    return tuple(fixed)


def _listed(given: object, example: str) -> Iterator[tuple[str, str, object]]:
    shape = ConfigError(f'"arguments" must map tools to their values, such as {{"{example}": {{"tenant_id": "t1"}}}}.')
    if not isinstance(given, Mapping | None):
        raise shape
    for pattern, values in (given or {}).items():
        if not (isinstance(values, Mapping) and all(isinstance(key, str) for key in [pattern, *values])):
            raise shape
        for name, value in values.items():
            if _has_none(_as_json(name, value)):  # to many servers, no tenant means every tenant
                lack = "has no value" if value is None else "has None in it, in place of a value"
                raise ConfigError(f'The fixed argument "{name}" of "{pattern}" {lack}. Give it one.')
            yield pattern.strip(), name, value


def _has_none(data: Json) -> bool:
    if isinstance(data, dict | list):
        return any(map(_has_none, data.values() if isinstance(data, dict) else data))
    return data is None


def _as_json(name: str, value: object) -> Json:
    def revealed(other: object) -> object:
        if isinstance(other, Mapping):
            return dict(other)
        if not isinstance(other, SecretValue):
            raise TypeError(f"it has a value of the type {type(other).__name__}")
        return other.get_secret_value()

    try:
        return json.loads(json.dumps(value, default=revealed, allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(
            f'The fixed argument "{name}" must be JSON data, such as text or a number: {error}.'
        ) from None


def _without_secrets(name: str, value: object, found: list[str]) -> object:
    """Return the value with each text hidden that is a secret by its type or its name, or that holds a known one."""
    if isinstance(value, Mapping):
        return {key: _without_secrets(str(key), member, found) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_without_secrets(name, item, found) for item in value]
    if isinstance(value, SecretValue):
        found += values_in(value.get_secret_value())
        return secrets.HIDDEN
    if not isinstance(value, str):
        return value
    within = secrets.secrets_in(name, value) or ([value] if secrets.Secrets([value]).hide(value) != value else [])
    found += within
    return secrets.HIDDEN if within else value
