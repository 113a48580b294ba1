"""Finds the config, and the servers in it."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from tooldeck import secrets
from tooldeck.config import restrictions
from tooldeck.config.dialects import parse_entry
from tooldeck.config.entry import ServerEntry, ServerObject, lasting_name
from tooldeck.config.fields import dig
from tooldeck.config.layouts import ROOTS, find_sections, unread_servers
from tooldeck.config.locations import bundled
from tooldeck.config.syntax import MAX_BYTES, parse_config, read_settings
from tooldeck.config.variables import Variables
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import Json
from tooldeck.text import read_text


@runtime_checkable
class HasConnections(Protocol):
    """A MultiServerMCPClient, told by its shape so that the adapters need not be imported."""

    @property
    def connections(self) -> Mapping[str, Mapping[str, object]]: ...


ConfigSource = str | os.PathLike[str] | Mapping[str, Json] | HasConnections | ServerObject | None

DEFAULT_NAME = "servers_config.json"
_FOLDERS_OF_0_1 = {".vscode", ".cursor", ".roo", ".gemini", ".zed", ".codex", ".kiro", ".trae"}
_CLIENT_FOLDER = re.compile(
    r"\.(agents|ai|amazonq|amp|augment|claude|claude-plugin|cline|codebuddy|codex|continue|copilot|crush|cursor|factory"
    r"|fast-agent|gemini|github|goose|iflow|junie|kilocode|kiro|opencode|qoder|qwen|roo|trae|vs|vscode|windsurf|zed)"
)
_CLIENT_SUBFOLDERS = {"settings", "mcp", "mcpServers", "copilot", "agents", "assistants", "cli-agents"}
_EXAMPLE = '{"mcpServers": {"time": {"command": "uvx", "args": ["mcp-server-time"]}}}'


@dataclass(frozen=True)
class Config:
    """The servers, and where they were found."""

    path: Path | None
    workspace: Path
    servers: tuple[ServerEntry, ...]
    unread: tuple[tuple[str, str], ...] = ()  # the name and place of each server that the file lists elsewhere
    unenforced: tuple[str, ...] = ()  # keys outside the entries

    @property
    def warnings(self) -> list[str]:
        """A warning for each restriction that does not hold here."""
        found = [f"The config's {_not_enforced(key)}" for key in self.unenforced]
        for entry in self.servers:
            if entry.is_usable:
                found += [f'Server "{entry.name}": {_not_enforced(key)}' for key in entry.restrictions.unenforced]
        return found


def load_config(source: ConfigSource | Config = None) -> Config:
    """Read a file, a dict, a MultiServerMCPClient or a FastMCP. Without any, the usual places are tried."""
    secrets.remember_named()
    if isinstance(source, Config):
        return source
    if isinstance(source, HasConnections):
        return Config(None, Path.cwd(), tuple(_from_connection(*named) for named in source.connections.items()))
    if isinstance(source, ServerObject):
        return interpret({ROOTS[0]: {lasting_name(source): source}}, None, Path.cwd())
    if isinstance(source, Mapping):
        # In code, an empty mapping is a deliberate choice of no servers.
        if not source or any(source.get(root) == {} for root in ROOTS):
            return Config(None, Path.cwd(), ())
        return interpret(source, None, Path.cwd())
    path = locate(source)
    return interpret(read_config(path), path, workspace_of(path))


def as_released(config: Config) -> Config:
    """Return the config as 0.1 read it.

    That release knew fewer clients' folders, and its pauses hold fingerprints of the servers so read.
    """
    if config.path is None or config.workspace == config.path.parent or config.path.parent.name in _FOLDERS_OF_0_1:
        return config
    return interpret(read_config(config.path), config.path, config.path.parent)


def workspace_of(path: Path) -> Path:
    """Return what relative paths start from: the project for a file in a client's folder, else the file's folder."""
    folder = path.parent.parent if path.parent.name in _CLIENT_SUBFOLDERS else path.parent
    looks_like_one = re.fullmatch(r"\.\w[\w-]*", folder.name) and path.name == "mcp.json"
    return folder.parent if _CLIENT_FOLDER.fullmatch(folder.name) or looks_like_one else path.parent


def locate(source: str | os.PathLike[str] | None) -> Path:
    """Return the config's file, which may not exist."""
    chosen = source or os.environ.get("TOOLDECK_CONFIG")
    if chosen:
        return Path(chosen).expanduser().absolute()
    # Other clients' files are never picked up unasked: a config starts programs.
    local = Path.cwd() / DEFAULT_NAME
    return local if local.exists() else bundled() / DEFAULT_NAME


def interpret(data: Json, path: Path | None, workspace: Path) -> Config:
    """Return the servers in a file's data. Raises ConfigError if there are none."""
    data = data if isinstance(data, Mapping) else {}
    sections = find_sections(data)
    unread = list(unread_servers(data, sections))
    raw: dict[str, Json] = {}
    places: dict[str, str] = {}
    for section in sections:
        for name, entry in section.entries():
            if name in raw:
                unread.append((name, places[name]))
            raw[name], places[name] = entry, ".".join(section.keys)
    if not raw:
        hint = next(filter(None, (did_you_mean(str(key), ROOTS) for key in data if key not in ROOTS)), "")
        hint += "".join(f' "{name}" is under {place}, which is not read.' for name, place in unread[:10])
        raise ConfigError(f"{path or 'The config'} has no servers.{hint} A config looks like {_EXAMPLE}")
    variables = _variables_of(data, path, workspace)
    sources = [data, *_project_rules(data, path)]
    rules, servers = [listed for source in sources for listed in restrictions.client_rules(source)], []
    for name, written in raw.items():
        entry = parse_entry(name, written, variables)
        enabled = entry.enabled and all(restrictions.permits(source, entry) for source in sources)
        limits = replace(entry.restrictions, client_rules=restrictions.under_name(name, rules))
        servers.append(replace(entry, enabled=enabled, restrictions=limits))
    unenforced = dict.fromkeys(key for source in sources for key in restrictions.unenforced_in(source))
    return Config(path, workspace, tuple(servers), tuple(unread), tuple(unenforced))


def _project_rules(data: Mapping[str, Json], path: Path | None) -> Iterator[Mapping[str, Json]]:
    """Yield the project's settings that its client keeps apart from the servers. Raises ConfigError."""
    if path is None:
        return
    own = dig(data, "projects", str(Path.cwd()))  # in Claude Code's file for all projects
    if isinstance(own, Mapping):
        yield own
    project = Path.cwd() if own or path.name == ".claude.json" else workspace_of(path)
    is_claudes = path.name in (".mcp.json", ".claude.json") or path.parent.name == ".claude"
    files = [project / ".claude" / name for name in ("settings.json", "settings.local.json") if is_claudes or own]
    files += [path.with_name("cli.json")] if path.parent.name == ".cursor" else []
    for file in files:
        text = read_text(file, max_bytes=MAX_BYTES, western=False) if file != path and file.exists() else ""
        settings = parse_config(text, file) if text.strip() else {}
        if not isinstance(settings, Mapping):
            raise ConfigError(f"{file} must hold an object, since its rules restrict the servers of {path}.")
        yield settings


def _variables_of(data: Mapping[str, Json], path: Path | None, workspace: Path) -> Variables:
    declared = data.get("inputs") or dig(data, "mcp", "inputs")
    inputs = [item for item in declared if isinstance(item, Mapping)] if isinstance(declared, list) else []
    is_crush = "crush.json" in f"{path.name if path else ''} {data.get('$schema')}"
    return Variables(workspace, {str(item.get("id")): item for item in inputs}, has_commands=is_crush)


def read_config(path: Path) -> Json:
    """Return a config file's data. Raises ConfigError."""
    data = parse_config(read_settings(path), path)
    private = path.with_name(path.name.replace(".config.", ".secrets."))
    if path.name.startswith("fastagent.config.") and private.is_file():
        return _merged(data, parse_config(read_text(private, max_bytes=MAX_BYTES, western=False), private))
    return data


def _merged(base: Json, over: Json) -> Json:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merged(base.get(key), value) for key, value in over.items()}
    return base if over is None else over


def _not_enforced(key: str) -> str:
    if key.startswith("sandbox"):
        return f'"{key}" is not enforced: there is no sandbox here. Run the server in a container, or remove the key.'
    return f'"{key}" is not enforced. Replace it with "includeTools", "excludeTools" or "approval" in an entry.'


def _from_connection(name: str, connection: Mapping[str, object]) -> ServerEntry:
    """Read a connection as the adapters do: variables are filled only in `env`, and `timeout` is HTTP's."""
    variables = Variables(Path.cwd())
    raw = {key: value for key, value in connection.items() if key != "timeout"}
    environment = raw.get("env")
    if isinstance(environment, Mapping):
        raw["env"] = {key: _fill_braced(str(value), variables) for key, value in environment.items()}
    return parse_entry(name, raw, _AsWritten(Path.cwd()))


def _fill_braced(text: str, variables: Variables) -> str:
    return re.sub(r"\$\{([^}]+)\}", lambda found: variables.get(found[1]) or found[0], text)


class _AsWritten(Variables):
    def expand(self, text: str) -> str:
        return text
