"""Turns one server's entry, in any MCP client's dialect, into a ServerEntry."""

import math
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args
from urllib.parse import urlsplit

from tooldeck import secrets
from tooldeck.config import restrictions
from tooldeck.config.arguments import fixed_by_entry
from tooldeck.config.callers import OPTIONAL_USER_ID, user_variables_in
from tooldeck.config.dotenv import read_dotenv
from tooldeck.config.entry import ServerEntry, ServerObject, SessionKind, TransportName, ends_in_sse
from tooldeck.config.fields import Fields
from tooldeck.config.variables import UnsetVariable, Variables
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import values_in

_EntryFields = dict[str, Any]  # some of a ServerEntry's, by name

_TRANSPORTS: dict[str, TransportName] = {
    "stdio": "stdio",
    "local": "stdio",
    "sse": "sse",
    "http": "streamable_http",
    "streamable": "streamable_http",
    "streamablehttp": "streamable_http",
}
_BUILT_IN_TYPES = ("builtin", "platform", "frontend", "inline_python", "inMemory")
_ADAPTER_KEYS = ("auth", "httpx_client_factory", "session_kwargs", "terminate_on_close")


def parse_entry(name: str, raw: object, variables: Variables) -> ServerEntry:
    """Read one server's entry. It never raises: a mistake is its `problem`, and takes out that server alone."""
    entry = ServerEntry(name)
    try:
        if not isinstance(raw, Mapping):
            raise ConfigError('its entry must be an object, such as {"command": "python", "args": ["server.py"]}.')
        server = raw.get("server") if isinstance(raw.get("server"), ServerObject) else None
        fields = Fields({key: value for key, value in raw.items() if key != "server"} if server else raw)
        entry = replace(entry, enabled=fields.flag("enabled", True) and not fields.flag("disabled", False))
        entry = replace(entry, required=fields.flag("required", False), transport=_guess_transport(fields))
        entry = replace(entry, is_optional=fields.flag("optional", False))
        if fields.text("type") in _BUILT_IN_TYPES or _is_only_a_name(fields):
            problem = 'its client supplies it, which is not supported. Give its "command" or "url".'
            return replace(entry, problem=problem, is_dormant=True)
        entry = replace(entry, **_declared_transport(fields))
        fields.refuse_misspellings()
        env_file = fields.text("envFile")
        if env_file:
            variables = replace(variables, env_file=read_dotenv(variables.path(env_file)))
        prompted = fields.get("customUserVars")
        if isinstance(prompted, Mapping):
            variables = replace(variables, prompted=tuple(map(str, prompted)))
        entry = replace(entry, restrictions=restrictions.of_entry(name, fields))
        reach = _process if entry.transport == "stdio" else _remote
        way = _in_process(server, fields) if server else reach(fields, variables)
        entry = replace(entry, **way, **_policy(fields, variables), connection=_objects(fields))
        entry = replace(entry, arguments=fixed_by_entry(name, fields.get("arguments"), variables.expand))
        return replace(entry, **_sessions(entry, fields))
    except UnsetVariable as error:
        return replace(entry, problem=str(error), is_dormant=entry.is_optional, unset_variable=error.name)
    except ConfigError as error:
        return replace(entry, problem=str(error))


def _is_only_a_name(fields: Fields) -> bool:
    """Return whether the entry only names a server in Continue's hub."""
    return bool(fields.get("uses") or fields.get("namespace")) and not fields.get("command") and not fields.get("url")


def _guess_transport(fields: Fields) -> TransportName:
    url = fields.text("url").strip()
    if not url or (fields.get("command") and not url.startswith(("http", "$"))):
        return "stdio"
    return "sse" if ends_in_sse(url) and "httpUrl" not in fields.raw else "streamable_http"


def _declared_transport(fields: Fields) -> _EntryFields:
    declared = re.sub(r"[\W_]", "", fields.text("type")).lower()
    if declared in ("", "remote"):
        return {"transport_is_guess": True}
    if declared not in _TRANSPORTS:
        raise ConfigError(f'the transport "{fields.text("type")}" is not supported. Use "stdio", "sse" or "http".')
    # VS Code's "http" covers both remote transports.
    return {"transport": _TRANSPORTS[declared], "transport_is_guess": declared == "http"}


def _in_process(server: ServerObject, fields: Fields) -> _EntryFields:
    for key in ("command", "args", "env", "envFile", "cwd", "url", "headers", "oauth"):
        if fields.get(key):
            raise ConfigError(f'its "server" runs in this process, so "{key}" would have no effect. Remove it.')
    return {"transport": "in_process", "transport_is_guess": False, "server": server}


def _process(fields: Fields, variables: Variables) -> _EntryFields:
    nested = fields.get("command")
    if isinstance(nested, Mapping):  # Zed's older form
        fields = Fields({**fields.raw, **nested, "command": nested.get("path")})
    written = fields.mapping("env")
    for_user_id = tuple(name for name, value in written.items() if value == OPTIONAL_USER_ID)
    own = {name: variables.expand(value) for name, value in written.items() if name not in for_user_id}
    variables = replace(variables, own=own)
    if any("mcp-remote" in word for word in [*fields.texts("command"), *fields.texts("args")]):
        # It fills its headers from its own environment, which keeps the key off the command line.
        headers = [word for word in fields.texts("args") if re.match(r"[\w-]+:(?!//)", word)]
        kept = {name for name in own if own[name] != variables.get(name) and f"${{{name}}}" in "".join(headers)}
        variables = replace(variables, kept=frozenset(kept))
        for name in kept:
            secrets.remember(own[name])
    words = [variables.expand(word) for word in fields.texts("command")]
    if not words or not words[0].strip():
        raise ConfigError('it has neither a "command" nor a "url". Add the one that its README gives.')
    args = [variables.expand(word) for word in fields.texts("args")]
    cwd = variables.path(fields.text("cwd") or ".")
    if len(words) == 1 and not args:
        words = _split_command_line(words[0].strip(), cwd)
    words += args
    # Windows configs wrap npx in `cmd /c`. It is found without that, and on any platform.
    if words[0].lower() in ("cmd", "cmd.exe") and len(words) > 2 and words[1].lower() == "/c":
        words = words[2:] if len(words) > 3 else _split_command_line(words[2], cwd)
    forwarded = {name: variables.get(name) for name in fields.texts("env_vars") if variables.get(name)}
    secrets.remember_named(own)
    _remember_arguments(words)
    env = {**variables.env_file, **forwarded, **own}
    command, *arguments = words
    return {
        "command": command.strip(),
        "args": tuple(arguments),
        "env": env,
        "cwd": cwd,
        "user_id_variables": for_user_id,
    }


def _split_command_line(line: str, cwd: Path) -> list[str]:
    """Split `command` into a program and its arguments, since Cursor allows both there."""
    if " " not in line or shutil.which(line) or shutil.which(cwd / line):
        return [line]
    try:
        return shlex.split(line.replace("\\", "\\\\")) or [line]
    except ValueError:
        raise ConfigError('"command" has an unclosed quote. Put each argument in "args".') from None


def _remember_arguments(words: list[str]) -> None:
    for before, word in zip(["", *words], words, strict=False):
        named = re.fullmatch(r"([\w-]+)[=:] ?(.+)", word)
        if re.match(r"\w+://", word):
            secrets.remember_url(word)
        elif named:
            secrets.remember_named({named[1]: named[2]})
        elif before.startswith("-"):
            secrets.remember_named({before: word})


def _remote(fields: Fields, variables: Variables) -> _EntryFields:
    variables = replace(variables, own=_plain_values(fields.get("env")))
    url = variables.expand(fields.text("url")).strip()
    if not _is_web_address(url):
        raise ConfigError('its "url" is not an address. Give the whole of it, starting with https:// or http://.')
    secrets.remember_url(url)
    if fields.get("headersHelper"):
        raise ConfigError('"headersHelper" needs a shell, which tooldeck never runs. Use "headers" with ${NAME}.')
    headers = {name: variables.expand(value).strip() for name, value in fields.mapping("headers").items()}
    for name, variable in fields.mapping("env_http_headers").items():
        value = variables.get(variable)
        if value:
            headers[name] = value
    variable = fields.text("bearer_token_env_var")
    if variable:
        headers["Authorization"] = f"Bearer {variables.require(variable)}"
    secrets.remember_named(headers)
    for name, value in headers.items():
        if not (name + value).isascii() or not (name + value).isprintable():
            raise ConfigError(f'the header "{name}" has characters that HTTP forbids. Is a placeholder still in it?')
    return {"url": url, "headers": headers, "oauth": _oauth(fields, variables)}


def _plain_values(env: object) -> dict[str, str]:
    """Return the values in Goose's "envs", from which it fills a remote entry's variables."""
    given = env.items() if isinstance(env, Mapping) else ()
    values = {str(name): value for name, value in given if isinstance(value, str) and "${" not in value}
    secrets.remember_named(values)
    return values


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _oauth(fields: Fields, variables: Variables) -> dict[str, str]:
    given = fields.get("oauth")
    if not isinstance(given, Mapping) or given.get("enabled") is False:
        return {}
    settings = Fields(given)
    found = {key: variables.expand(" ".join(settings.texts(key))) for key in ("client_id", "client_secret", "scope")}
    secrets.remember_named(found)
    return {key: value for key, value in found.items() if value}


def _objects(fields: Fields) -> dict[str, object]:
    """Return the adapters' keys that only Python can give. In a file, "auth" is some other client's setting."""
    objects = {key: fields.raw[key] for key in _ADAPTER_KEYS if fields.raw.get(key) is not None}
    if isinstance(objects.get("auth"), str | bool | list | Mapping):
        del objects["auth"]
    return objects


def _policy(fields: Fields, variables: Variables) -> _EntryFields:
    # A bare "timeout" is seconds, 3,600 at most, in the clients that have these keys, and milliseconds in the others.
    in_seconds = fields.raw.keys() & {"disabled", "autoApprove", "alwaysAllow", "transportType", "isActive"}
    timeout = fields.number("timeout")
    if timeout and timeout >= (3601 if in_seconds else 1000):
        timeout /= 1000
    startup = fields.number("startupTimeout") or (fields.number("startup_timeout_ms") or 0) / 1000
    return {
        "label": fields.text("name"),
        "startup_timeout": startup or ServerEntry.startup_timeout,
        "tool_timeout": fields.number("toolTimeout") or timeout or ServerEntry.tool_timeout,
        "roots": tuple(variables.path(root) for root in fields.texts("roots")),
        "sampling": fields.flag("sampling", False),
        "parallel": fields.flag("parallel", False),
        "is_guarded": fields.flag("guard", True),
        "protocol": fields.text("protocol"),
    }


def _sessions(entry: ServerEntry, fields: Fields) -> _EntryFields:
    kind = fields.text("session") or None
    if kind and kind not in get_args(SessionKind):
        raise ConfigError('"session" must be "shared", "user" or "thread".')
    if user_variables_in([entry.command, str(entry.cwd), *map(str, entry.roots), *entry.oauth.values()]):
        raise ConfigError('${user.NAME} is filled only in "url", "headers", "args", "env" and "arguments". Move it.')
    settings = [entry.url, *entry.headers.values(), *entry.args, *entry.env.values()]
    return {
        "session": kind,
        "user_variables": user_variables_in([*settings, *values_in([fixed.value for fixed in entry.arguments])]),
        "max_sessions": math.ceil(fields.number("maxSessions") or ServerEntry.max_sessions),
        "idle_timeout": fields.number("idleTimeout") or ServerEntry.idle_timeout,
    }
