"""Parses JSON as people write and paste it (comments, trailing commas, single quotes), and TOML."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json
from tooldeck.text import read_text

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 32
# The JSON5 parser is pure Python, and slow.
_MAX_JSON5_CHARACTERS = 32 * 1024
_MAX_JSON5_DOCUMENT = 200_000

COMMENT = r"//.*|/\*[\s\S]*?(?:\*/|\Z)"
STRING = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
# Web pages add odd spaces and Markdown fences to what is copied from them.
_NOISE = re.compile(rf"({STRING})|{COMMENT}|^```.*|[\u00a0\u200b\u3000\ufeff]", re.MULTILINE)
_TRAILING_COMMA = re.compile(rf"({STRING})|,(?=\s*+[}}\]])")
_BRACKET = re.compile(rf"{STRING}|{COMMENT}|([\[{{])|([\]}}])")
_SPACE = re.compile(r"\s*")


def read_data(path: Path) -> Json:
    """Return what a JSON or TOML file of settings holds. Raises ConfigError, saying where it is wrong."""
    text = read_settings(path)
    return _parse_toml(text, path) if path.suffix.lower() == ".toml" else parse_json(text, str(path))


def read_settings(path: Path) -> str:
    """Return the text of a file of settings. Raises ConfigError."""
    text = read_text(path, max_bytes=MAX_BYTES, western=False)
    if not text.strip():
        raise ConfigError(f"{path} is empty. Check that it was saved.")
    return text


def parse_config(text: str, path: Path) -> Json:
    """Parse JSON, TOML or YAML. A file with a YAML name that holds JSON may have JSON's comments."""
    if path.suffix.lower() == ".toml":
        return _parse_toml(text, path)
    if not is_yaml(text, path):
        return parse_json(text, str(path))
    from tooldeck.config.yaml_syntax import parse_yaml  # most configs are spared the import

    return parse_yaml(text, str(path))


def is_yaml(text: str, path: Path) -> bool:
    """Return whether a config is read as YAML."""
    return path.suffix.lower() in (".yaml", ".yml") and not text.lstrip().startswith(("{", "//", "/*"))


def parse_json(
    text: str,
    source: str,
    *,
    first_line: int | None = None,
    parse_number: Callable[[str], object] | None = None,
    document: bool = False,
) -> Json:
    """Return the value in `text`. Raises ConfigError, saying where it is wrong.

    `first_line` places a text that is only part of its file. A `document` is read for its words alone, so it may
    repeat a key, nest deeply, break a line within a string, and hold several values, which come as a list.
    """

    def unique(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
        for key, times in Counter(key for key, _ in pairs).items():
            if times > 1 and key not in ("//", "_comment") and not document:
                place = source if first_line is None else f"{source}, line {first_line},"
                raise ConfigError(f'{place} has the key "{key}" twice in one object. Rename or remove one.')
        return dict(pairs)

    hooks: dict[str, Any] = dict.fromkeys(("parse_int", "parse_float", "parse_constant"), parse_number)
    hooks["object_pairs_hook"] = unique
    if not document:
        _check_depth(text, source)
    try:
        return _parse(text, hooks, document)
    except json.JSONDecodeError as error:
        place = f"{error.lineno}, column {error.colno}" if first_line is None else first_line + error.lineno - 1
        raise ConfigError(f"{source}, line {place}: {_explain(error)}") from None
    except RecursionError:
        raise ConfigError(f"{source} is nested too deeply. Check that it is the right file.") from None
    except ValueError:
        raise ConfigError(f"{source} holds a number too long to read. Put it in quotes.") from None


def depths(text: str, start: int = 0) -> Iterator[tuple[int, int]]:
    """Yield the position after each bracket outside strings and comments, and how many are open there."""
    depth = 0
    for found in _BRACKET.finditer(text, start):
        if found[1] or found[2]:
            depth += 1 if found[1] else -1
            yield found.end(), depth


def _parse_toml(text: str, path: Path) -> object:
    _check_depth(text, str(path))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None


def _parse(text: str, hooks: dict[str, Any], document: bool) -> object:
    """Parse as plain JSON first, as nearly all of it is, then without its noise, and last as JSON5."""
    decoder = json.JSONDecoder(strict=not document, **hooks)
    try:
        return _decode(decoder, text, several=document)
    except json.JSONDecodeError:
        text = _TRAILING_COMMA.sub(_blank, _NOISE.sub(_blank, text))
    try:
        return _decode(decoder, text, several=document)
    except json.JSONDecodeError:
        if not text or len(text) > (_MAX_JSON5_DOCUMENT if document else _MAX_JSON5_CHARACTERS):
            raise
        if "\\" in text and not document:  # JSON5 would read C:\Users as C:Users
            raise
        import json5  # slow to import, and seldom needed

        value, failure, _ = json5.parse(text, **hooks)
        if failure is not None:
            raise
        return value


def _decode(decoder: json.JSONDecoder, text: str, *, several: bool) -> object:
    if not several:
        return decoder.decode(text)
    values: list[object] = []
    position = _after_space(text, 0)
    while not values or position < len(text):
        value, end = decoder.raw_decode(text, position)
        values.append(value)
        position = _after_space(text, end)
    return values[0] if len(values) == 1 else values


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _blank(match: re.Match[str]) -> str:
    """Keep a string, and turn anything else into spaces, so that every line and column stays where it was."""
    return match[1] or re.sub(r"[^\n]", " ", match[0])


def _check_depth(text: str, source: str) -> None:
    if any(depth > MAX_DEPTH for _, depth in depths(text)):
        raise ConfigError(f"{source} is nested more than {MAX_DEPTH} levels deep. Check that it is the right file.")


def _explain(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 1]
    if "escape" in error.msg:
        return r"a single backslash. Write Windows paths as C:\\Users or C:/Users."
    if not found:
        return "the file ends too early. Check for a missing } or ]."
    if found in "“”‘’，：｛｝【】":
        return f"{found} is a typographic or full-width character. Retype it as plain ASCII."
    if error.msg == "Extra data":
        return "there is more after the closing bracket. The whole file must be one { ... } object."
    return f"{error.msg[0].lower()}{error.msg[1:].removesuffix(' at')}. Check the commas, quotes and brackets there."
