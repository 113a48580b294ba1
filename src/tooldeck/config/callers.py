"""Makes an entry one caller's own: fills its `${user.NAME}`s, and says whose session it has."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import quote

from tooldeck.config.arguments import FixedArgument
from tooldeck.config.entry import ServerEntry
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import with_texts
from tooldeck.text import encodable

USER_VARIABLE = re.compile(r"\$\{user\.([\w-]+)\}")
OPTIONAL_USER_ID = "${user.id:-}"
_ID = "id"
_LONGEST_VALUE = 16_384


@dataclass(frozen=True)
class Caller:
    """The user and thread that a run is for."""

    user: str | None = None
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)
    thread: str | None = None
    is_just_looking: bool = False  # if so, the servers that need a user or credentials are left out quietly
    arguments: tuple[FixedArgument, ...] = ()  # those that it fixes, beside the entries' own


def user_variables_in(texts: Iterable[str]) -> tuple[str, ...]:
    """Return the NAME of each `${user.NAME}`."""
    return tuple(dict.fromkeys(name for text in texts for name in USER_VARIABLE.findall(text)))


def entry_for(entry: ServerEntry, caller: Caller) -> ServerEntry:
    """Return the entry, filled in for a caller. It never raises: what the caller lacks is the entry's `problem`."""
    if not (entry.keeps_users_apart and entry.is_usable):
        return entry
    try:
        return _in_session_of(caller.user, _filled(entry, caller) if entry.is_personal else entry)
    except ConfigError as error:
        if caller.is_just_looking:
            return replace(entry, problem=str(error), is_dormant=True, required=False)
        return replace(entry, problem=str(error), is_dormant=entry.is_optional)


def _in_session_of(user: str | None, entry: ServerEntry) -> ServerEntry:
    if user is None:
        return entry
    return replace(entry, session_user=user, env=entry.env | dict.fromkeys(entry.user_id_variables, user))


def _filled(entry: ServerEntry, caller: Caller) -> ServerEntry:
    values = _values_for(entry, caller)
    thread = caller.thread if entry.session == "thread" else None
    return replace(
        entry,
        url=_fill(entry.url, {name: quote(value, safe="") for name, value in values.items()}),
        headers={name: _header(text, values) for name, text in entry.headers.items()},
        args=tuple(_argument(text, values) for text in entry.args),
        env={name: _setting(text, values) for name, text in entry.env.items()},
        arguments=tuple(_fixed(fixed, values) for fixed in entry.arguments),
        user=caller.user,
        thread=thread,
        credentials=tuple(value for name, value in values.items() if name != _ID),
    )


def _values_for(entry: ServerEntry, caller: Caller) -> dict[str, str]:
    """Return the values of the user's variables.

    The id comes from `user` alone, so that nobody can give another's as a credential.
    """
    if caller.user is None and (entry.session == "user" or _ID in entry.user_variables):
        raise ConfigError("it serves each user apart, and no user was named. Give user (--user).")
    if caller.thread is None and entry.session == "thread":
        raise ConfigError("it serves each thread apart, so only a task can use it.")
    known = {name: value.strip() for name, value in caller.credentials.items()} | {_ID: caller.user or ""}
    values = {name: known.get(name, "") for name in entry.user_variables}
    missing = [name for name, value in values.items() if not value]
    if missing:
        hint = did_you_mean(missing[0], caller.credentials.keys() - values.keys())
        raise ConfigError(f"it needs {', '.join(missing)} among the run's credentials.{hint}")
    for name, value in values.items():
        if len(value) > _LONGEST_VALUE or "\0" in value or value != encodable(value):
            raise _unfit(name, f"is not text of at most {_LONGEST_VALUE:,} characters")
        if ".." in re.split(r"[/\\]", value) or value == ".":
            raise _unfit(name, "would lead out of its place in a path")
    return values


def _header(text: str, values: Mapping[str, str]) -> str:
    for name in USER_VARIABLE.findall(text):
        if not (values[name].isascii() and values[name].isprintable()):
            raise _unfit(name, "has characters that HTTP forbids in a header")
    return _fill(text, values)


def _argument(text: str, values: Mapping[str, str]) -> str:
    first = USER_VARIABLE.match(text)
    if first and values[first[1]].startswith("-"):
        raise _unfit(first[1], 'begins with "-", and would be read as an option. Write the argument as --option=...')
    return _setting(text, values)


def _setting(text: str, values: Mapping[str, str]) -> str:
    """Return a setting with the user's values in it.

    In `profiles/${user.id}`, the ids `ann` and `./ann` would share a folder.
    """
    has_id_in_path = _ID in USER_VARIABLE.findall(text) and text != "${user.id}"
    if has_id_in_path and re.search(r"[/\\]", values[_ID]):
        raise _unfit(_ID, "has a slash, and so could name another's folder")
    return _fill(text, values)


def _fixed(fixed: FixedArgument, values: Mapping[str, str]) -> FixedArgument:
    """Return a fixed argument with the user's values in it. Of those, only the id is shown."""
    return replace(
        fixed,
        value=with_texts(fixed.value, lambda text: _setting(text, values)),
        shown=with_texts(fixed.shown, lambda text: text.replace("${user.id}", values.get(_ID, ""))),
        secrets=tuple(_fill(secret, values) for secret in fixed.secrets),
    )


def _fill(text: str, values: Mapping[str, str]) -> str:
    return USER_VARIABLE.sub(lambda found: values[found[1]], text)


def _unfit(name: str, why: str) -> ConfigError:
    what = "the user's id" if name == _ID else f"the credential {name}"
    return ConfigError(f"{what} {why.removesuffix('.')}.")
