"""Adds an entry to a config by inserting text, so that comments, order, encoding and line ends all stay."""

import json
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from tooldeck import files
from tooldeck.config.entry import ends_in_sse
from tooldeck.config.fields import dig
from tooldeck.config.layouts import Keys, find_sections, renamed
from tooldeck.config.syntax import COMMENT, STRING, is_yaml, parse_config, read_settings
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.text import detect_encoding

_TOKEN = re.compile(rf"(?P<noise>{COMMENT}|```.*)|{STRING}|[\w$.+-]+|[^\s\ufeff\u200b]")
_ROOTS_BY_FOLDER = {
    ".vscode": "servers",
    ".zed": "context_servers",
    "zed": "context_servers",
    "goose": "extensions",
    ".amp": "amp.mcpServers",
    "amp": "amp.mcpServers",
}


@dataclass(frozen=True)
class Edit:
    """A file as it would be with the entry."""

    path: Path
    data: Json
    content: bytes

    def save(self) -> None:
        """Write the edited file. A new file is for its owner alone, as it may hold keys. A link stays a link."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(self.path.resolve(), mode=0o600) as draft:
            draft.write_bytes(self.content)


def with_entry(path: Path, name: str, entry: JsonObject) -> Edit:
    """Return the file as it would be with the entry, in its own keys. Writes nothing. Raises ConfigError."""
    if path.exists() and path.stat().st_size:
        before = parse_config(read_settings(path), path) or {}
        text, encoding = _exact_text(path)
    else:
        before, text, encoding = {}, "", "utf-8"
    if not isinstance(before, dict):
        raise ConfigError(f"{path} is not a config. Check that it is the right file.")
    if any(name in dict(section.entries()) for section in find_sections(before)):
        raise ConfigError(f'{path} already has a server named "{name}". Choose another name, or edit that entry.')
    keys = _place(before, path)
    entry = _in_dialect(entry, keys, before, path)
    addition: Json = [{"name": name, **entry}] if isinstance(dig(before, *keys), list) else {name: entry}
    newline = "\r\n" if "\r\n" in text else "\n"
    try:
        if path.suffix.lower() == ".toml":
            text += _toml_table([*keys, name], entry, text).replace("\n", newline)
        elif is_yaml(text, path):
            text = _into_yaml(text, keys, addition, newline)
        else:
            text = _into_json(text or "{\n}\n", keys, addition, newline)
        after = parse_config(text.lstrip("\ufeff").replace("\r\n", "\n"), path)
    except (ConfigError, yaml.YAMLError, ValueError):
        after = None
    if after != _added(before, keys, addition):
        raise ConfigError(f"{path} is laid out in a way that cannot be edited safely. Add the entry by hand.")
    return Edit(path, after, text.encode(encoding))


def _exact_text(path: Path) -> tuple[str, str]:
    """Return the text with its byte order mark and line ends, and the codec that gives the same bytes back."""
    data = path.read_bytes()
    encoding = detect_encoding(data).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        encoding += "-le" if data.startswith(b"\xff\xfe") else "-be"
    return data.decode(encoding), encoding


def _place(data: JsonObject, path: Path) -> Keys:
    """Return where a new entry goes: beside the file's servers, else where its client looks."""
    places = [section.keys for section in find_sections(data) if section.keys[:1] != ("powers",)]
    if places:
        return places[0]
    if path.suffix.lower() == ".toml":
        return ("mcp_servers",)
    if path.stem.lstrip(".") in ("opencode", "crush"):
        return ("mcp",)
    if path.name.startswith("fastagent."):
        return ("mcp", "servers")
    return (_ROOTS_BY_FOLDER.get(path.parent.name, "mcpServers"),)


def _in_dialect(entry: JsonObject, keys: Keys, data: JsonObject, path: Path) -> JsonObject:
    is_remote, kind = "url" in entry, "stdio"
    if is_remote:
        kind = "sse" if ends_in_sse(entry["url"]) else "http"
    if "opencode" in f"{path.name} {data.get('$schema')}":
        entry = json.loads(re.sub(r"\$\{(\w+)\}", r"{env:\1}", json.dumps(entry)))
        if not is_remote:
            entry["command"] = [entry["command"], *entry.pop("args")]
        return {"type": "remote" if is_remote else "local", **renamed(entry, env="environment")}
    if keys == ("extensions",):  # Goose
        entry = renamed(entry, command="cmd", url="uri", env="envs")
        return {"enabled": True, "type": kind.replace("http", "streamable_http"), **entry}
    if keys == ("mcp_servers",):  # Codex
        return renamed(entry, headers="http_headers")
    if path.suffix.lower() in (".yaml", ".yml") and is_remote:
        if keys[:1] == ("mcp",):  # fast-agent
            return {"transport": kind, **entry}
        return {"type": kind.replace("http", "streamable-http"), **entry}
    return {"type": kind, **entry} if is_remote or keys in (("mcp",), ("servers",)) else entry


def _added(data: Json, keys: Keys, addition: Json) -> Json:
    if keys:
        return {**(data or {}), keys[0]: _added(dig(data, keys[0]), keys[1:], addition)}
    return [*data, *addition] if isinstance(addition, list) else {**(data or {}), **addition}


def _toml_table(keys: list[str], entry: JsonObject, text: str) -> str:
    def spelt(value: Json) -> str:
        if isinstance(value, Mapping):
            return "{ " + ", ".join(f"{spelt(key)} = {spelt(item)}" for key, item in value.items()) + " }"
        return json.dumps(value, ensure_ascii=False)

    header = ".".join(key if re.fullmatch(r"[\w-]+", key, re.ASCII) else spelt(key) for key in keys)
    gap = "\n" if text else ""
    return f"{gap}[{header}]\n" + "".join(f"{key} = {spelt(value)}\n" for key, value in entry.items())


def _into_yaml(text: str, keys: Keys, addition: Json, newline: str) -> str:
    """Insert the entry below the last line of the deepest block on the way to `keys`."""
    node, parent_column = yaml.compose(text, yaml.SafeLoader), -2
    while keys and isinstance(node, yaml.MappingNode):
        found = [(key, value) for key, value in node.value if key.value == keys[0]]
        if not found:
            break
        parent_column, node, keys = found[0][0].start_mark.column, found[0][1], keys[1:]
    block = yaml.safe_dump(_added(None, keys, addition) if keys else addition, allow_unicode=True, sort_keys=False)
    column, end = parent_column + 2, len(text)
    if node and node.value:
        column, end = node.start_mark.column, _end_of(node)
    elif node:  # nothing, or {} or [], which must make way
        end = node.start_mark.index
        text = text[:end] + text[node.end_mark.index :]
    line_end = text.find("\n", max(end - 1, 0)) + 1 or len(text)
    head = text[:line_end]
    if head and not head.endswith("\n"):
        head += newline
    return head + textwrap.indent(block, " " * column).replace("\n", newline) + text[line_end:]


def _end_of(node: yaml.Node) -> int:
    """Return where a node's own text ends. A block's own end mark lies past the comments that follow it."""
    if isinstance(node, yaml.ScalarNode) or getattr(node, "flow_style", False):
        return int(node.end_mark.index)
    last = node.value[-1]
    return _end_of(last[1] if isinstance(node, yaml.MappingNode) else last)


def _into_json(text: str, keys: Keys, addition: Json, newline: str) -> str:
    """Insert the entry as the last member of the deepest object on the way to `keys`."""
    tokens = [token for token in _TOKEN.finditer(text) if not token["noise"]]
    opening = 0
    members, closing = _members(tokens, opening)
    while keys and keys[0] in members:
        opening, keys = members[keys[0]], keys[1:]
        members, closing = _members(tokens, opening)
    last, bracket = tokens[closing - 1], tokens[closing]
    comma = "" if last[0] in "{[," else ","
    value = _added(None, keys, addition) if keys else addition
    line_start = text.rfind("\n", 0, bracket.start()) + 1
    margin = text[line_start : bracket.start()]
    if margin.strip():  # the bracket shares its line
        place, inserted = last.end(), (" " if comma else "") + json.dumps(value, ensure_ascii=False)[1:-1]
    else:
        step = re.search(r"""^[ \t]+(?=["'\w])""", text, re.MULTILINE)
        lines = json.dumps(value, ensure_ascii=False, indent=step[0] if step else 2).split("\n")[1:-1]
        place, inserted = line_start, "".join(margin + line + newline for line in lines)
    return text[: last.end()] + comma + text[last.end() : place] + inserted + text[place:]


def _members(tokens: list[re.Match[str]], opening: int) -> tuple[dict[str, int], int]:
    """Return the token at which each key's value starts, and the token that closes the object."""
    members, depth = {}, 0
    for position in range(opening, len(tokens)):
        token = tokens[position][0]
        if token in ("{", "["):
            depth += 1
        elif token in ("}", "]"):
            depth -= 1
        elif token == ":" and depth == 1:
            members[tokens[position - 1][0].strip("\"'").replace("\\\\", "\\")] = position + 1
        if depth == 0:
            return members, position
    raise ValueError("no closing bracket")
