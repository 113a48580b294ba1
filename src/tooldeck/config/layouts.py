"""Where each client's file keeps its servers, and the keys that have a meaning only there."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from tooldeck.config.entry import ServerObject
from tooldeck.config.fields import Fields, dig
from tooldeck.jsontypes import Json, JsonObject

ROOTS = ("mcpServers", "servers", "context_servers", "mcp_servers")
Keys = tuple[str, ...]

_SERVER_LISTS = re.compile(r"mcp.?servers$|modelContextProtocolServers", re.IGNORECASE)
_DEEPEST_SEARCH = 4


@dataclass(frozen=True)
class Section:
    """A part of a file that holds servers, as an object or a list."""

    keys: Keys
    content: Json

    def entries(self) -> Iterator[tuple[str, Json]]:
        """Return the entries by name, in the keys that `dialects` reads."""
        if isinstance(self.content, Mapping):
            named = [(str(name), entry) for name, entry in self.content.items()]
        else:
            named = [(_name_of(entry, number), entry) for number, entry in enumerate(self.content, 1)]
        translate = self._translator()
        for name, entry in named:
            if name.startswith(("//", "_comm")):
                continue
            if isinstance(entry, ServerObject):
                yield name, {"server": entry}
            elif isinstance(entry, Mapping):
                yield name, translate(dict(entry))
            elif self.keys:
                yield name, entry

    def _translator(self) -> Callable[[JsonObject], JsonObject]:
        if self.keys == ("extensions",):
            return _from_goose
        if self.keys == ("mcp",):
            return _from_opencode_or_crush
        if self.keys[:1] == ("mcp",):
            return _from_fast_agent
        return _from_continue if isinstance(self.content, list) else dict


def find_sections(data: Mapping[str, Json]) -> list[Section]:
    """Return the parts of a file that hold servers. Where two name the same server, the later wins."""
    holders: list[Keys] = [("powers",), (), ("mcp",), ("projects", str(Path.cwd()))]  # Kiro; the rest; Claude Code
    places = [(*holder, root) for holder in holders for root in ROOTS] + [("amp.mcpServers",), ("mcp", "targets")]
    sections = [Section(keys, dig(data, *keys)) for keys in places if isinstance(dig(data, *keys), Mapping | list)]
    if _holds_entries(data.get("extensions"), "cmd", "uri", "type", "config"):
        sections.append(Section(("extensions",), data["extensions"]))
    inner = data.get("mcp")
    if isinstance(inner, Mapping) and not _is_entry(inner):
        direct = {name: entry for name, entry in inner.items() if name not in ROOTS and _is_entry(entry)}
        if direct:
            sections.append(Section(("mcp",), direct))
    if not sections and any(map(_is_entry, data.values())):
        sections.append(Section((), data))
    return sections


def unread_servers(data: Json, sections: list[Section], keys: Keys = ()) -> Iterator[tuple[str, str]]:
    """Return the name and place of each server that the file lists somewhere else, as for another project or agent."""
    if not isinstance(data, Mapping) or len(keys) >= _DEEPEST_SEARCH or any(part.keys == keys for part in sections):
        return
    for key, value in data.items():
        place = (*keys, str(key))
        if not _SERVER_LISTS.search(str(key)):
            yield from unread_servers(value, sections, place)
        elif isinstance(value, Mapping | list) and all(part.keys != place for part in sections):
            entries = Section(place, value).entries()
            yield from ((name, ".".join(place)) for name, entry in entries if isinstance(entry, Mapping))


def renamed(entry: JsonObject, **names: str) -> JsonObject:
    """Return an entry with the keys that have another client's names renamed."""
    return {names.get(key, key): value for key, value in entry.items()}


def _is_entry(entry: Json) -> bool:
    if isinstance(dig(entry, "server") or entry, ServerObject):
        return True
    keys = ("command", "url", "type", "args")
    return isinstance(entry, Mapping) and any(isinstance(Fields(entry).get(key), str | list) for key in keys)


def _holds_entries(content: Json, *keys: str) -> bool:
    entries = list(content.values()) if isinstance(content, Mapping) else content
    return isinstance(entries, list) and any(dig(entry, key) for entry in entries for key in keys)


def _name_of(entry: Json, number: int) -> str:
    return str(dig(entry, "name") or dig(entry, "uses") or f"server-{number}")


def _from_goose(entry: JsonObject) -> JsonObject:
    if isinstance(entry.get("config"), Mapping):
        entry |= entry.pop("config")
    entry = renamed(entry, cmd="command", uri="url", envs="env", timeout="toolTimeout")
    from_keyring, given = entry.get("env_keys"), entry.get("env") or {}
    if isinstance(from_keyring, list) and isinstance(given, Mapping):
        entry["env"] = {**{str(name): f"${{{name}}}" for name in from_keyring}, **given}
    return entry


def _from_opencode_or_crush(entry: JsonObject) -> JsonObject:
    """Translate an entry of OpenCode or Crush.

    Their `timeout` is for connecting: OpenCode's in milliseconds, Crush's in seconds.
    """
    is_opencode = entry.get("type") in ("local", "remote")
    return renamed(entry, timeout="startup_timeout_ms" if is_opencode else "startupTimeout")


def _from_fast_agent(entry: JsonObject) -> JsonObject:
    is_remote = str(entry.get("target")).startswith(("http://", "https://"))
    entry = renamed(entry, target="url" if is_remote else "command", read_timeout_seconds="toolTimeout")
    if isinstance(entry.get("sampling"), Mapping):  # it names a model, where we use the run's
        entry["sampling"] = True
    if isinstance(entry.get("roots"), list):
        entry["roots"] = [_path_in(str(dig(root, "uri") or root)) for root in entry["roots"]]
    return entry


def _path_in(uri: str) -> str:
    """Return the path in a file URI. fast-agent also takes a relative one, as in file://./data."""
    scheme = re.match(r"file://(/(?=[A-Za-z]:))?", uri)
    return unquote(uri[scheme.end() :]) if scheme else uri


def _from_continue(entry: JsonObject) -> JsonObject:
    entry = renamed(entry, connectionTimeout="startup_timeout_ms")
    headers = dig(entry, "requestOptions", "headers") or entry.get("headers") or {}
    if entry.get("apiKey") and isinstance(headers, Mapping):
        headers = {"Authorization": f"Bearer {entry['apiKey']}", **headers}
    return {**entry, "headers": headers}
