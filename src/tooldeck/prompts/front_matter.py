"""The YAML at the top of a template or a skill."""

import re
from pathlib import Path

from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import JsonObject

LANGUAGE = re.compile(r"[a-z]{2,3}(?:[-_][a-z0-9]{2,8})*", re.ASCII | re.IGNORECASE)

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_MAX_FRONT_MATTER = 32 * 1024
_KEYS = (
    "description",
    "questions",
    "variables",
    "servers",
    "output",
    "kind",
    "only",
    "read_only",
    "max_total_tokens",
    "must_call",
)
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_TRANSLATED_KEYS = ("title", "description", "questions", "labels", "variables", "text")


def split_front_matter(text: str, path: Path) -> tuple[str | None, int, str]:
    """Return a file's front matter or None, the number of its first line, and the body. Raises ConfigError."""
    found = _FRONT_MATTER.match(text)
    if found:
        return found[1], text[: found.start(1)].count("\n") + 1, text[found.end() :].strip()
    if re.match(r"\s*---[ \t]*\n\w+:", text):
        raise ConfigError(f"{path}: the front matter is never closed. End it with a line of ---.")
    return None, 0, text.strip()


def load_front_matter(text: str, path: Path, first_line: int) -> tuple[JsonObject, JsonObject]:
    """Return its keys twice: with every value as the text that was typed, and with YAML's types. Raises ConfigError."""
    import yaml  # slow to load, and most tasks have no front matter

    text = re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(4), text.replace("\u00a0", " "))
    limits = f"{path}: front matter is limited to {_MAX_FRONT_MATTER // 1024} KB, with no aliases or deep nesting."
    try:
        if len(text) > _MAX_FRONT_MATTER:
            raise ConfigError(limits)
        # Keeps 007 and "no" as they were typed. It expands no alias, and gives up on deep nesting before a scan would.
        as_typed = yaml.load(text, yaml.BaseLoader) or {}
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise ConfigError(limits)
        parsed = yaml.safe_load(text) or {}
    except RecursionError:
        raise ConfigError(limits) from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # the last three, for `!!bool x`
        mark = getattr(error, "problem_mark", None)
        line = first_line + (mark.line if mark else 0)
        problem = str(getattr(error, "problem", error)).splitlines()[0]
        raise ConfigError(f"{path}, line {line}: {problem}. Put text that has : ? or {{ in quotes.") from None
    if not isinstance(as_typed, dict):
        raise ConfigError(f"{path}: front matter is lines of `key: value`, with a plain colon and a space.")
    return as_typed, parsed


def read_front_matter(text: str, path: Path, first_line: int) -> JsonObject:
    """Return it as the fields of a Template. Raises ConfigError."""
    as_typed, parsed = load_front_matter(text, path, first_line)
    for key in as_typed.keys() - _KEYS:
        hint = did_you_mean(key, _KEYS, cutoff=0.8)
        if hint:
            raise ConfigError(f'{path}: "{key}" is not a known key.{hint}')
    if not isinstance(parsed.get("output") or {}, dict):
        raise ConfigError(f'{path}: "output" must be a JSON Schema.')
    if not isinstance(parsed.get("read_only", False), bool):
        raise ConfigError(f'{path}: "read_only" must be true or false.')
    return {
        "description": " ".join(_texts(as_typed, "description", path)).strip(),
        "questions": _texts(as_typed, "questions", path),
        "servers": _names(as_typed, "servers", path),
        "only": _names(as_typed, "only", path) if "only" in as_typed else None,
        "must_call": _names(as_typed, "must_call", path),
        "read_only": parsed.get("read_only", False),
        "defaults": _defaults(as_typed, parsed, path),
        "output": parsed.get("output"),
        "kind": "system" if as_typed.get("kind") == "system" else "task",
        "max_total_tokens": _token_limit(as_typed, path),
        # Other programs use these keys too, so a shape that is not ours is passed over.
        "code": is_on(as_typed.get("code")),
        "title": as_typed["title"].strip() if isinstance(as_typed.get("title"), str) else "",
        "labels": as_typed["labels"] if _maps_to_texts(as_typed.get("labels")) else {},
        "translations": _translations(as_typed, path) if isinstance(as_typed.get("translations"), dict) else {},
    }


def is_on(as_typed: object) -> bool | None:
    """Return what a switch says, or None if it is not one."""
    return _SWITCHES.get(str(as_typed).lower())


def language_tag(language: str) -> str:
    """Return one spelling for `zh_TW` and `zh-tw`."""
    return language.lower().replace("_", "-")


def _translations(as_typed: JsonObject, path: Path) -> dict[str, JsonObject]:
    translations = {}
    for language, written in as_typed["translations"].items():
        if not (LANGUAGE.fullmatch(language) and isinstance(written, dict)):
            raise ConfigError(
                f'{path}: "translations" has a code for each language, such as `zh:`, '
                f'with its keys indented below it. Mend "{language}".'
            )
        translations[language_tag(language)] = _translation(written, f'{path}, translation "{language}"')
    return translations


def _translation(written: JsonObject, where: str) -> JsonObject:
    """Return the fields that a translation replaces."""
    for key, value in written.items():
        if key not in _TRANSLATED_KEYS:
            hint = did_you_mean(key, _TRANSLATED_KEYS) or f" It may have: {', '.join(_TRANSLATED_KEYS)}."
            raise ConfigError(f'{where}: "{key}" cannot be translated.{hint}')
        if key in ("labels", "variables") and value and not _maps_to_texts(value):
            raise ConfigError(f'{where}: each of "{key}" is `name: text`.')
    return {
        **{key: " ".join(_texts(written, key, where)).strip() for key in ("title", "description", "text")},
        "questions": _texts(written, "questions", where),
        "labels": written.get("labels") or {},
        "defaults": {name: value for name, value in (written.get("variables") or {}).items() if value},
    }


def _maps_to_texts(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(item, str) for item in value.values())


def _token_limit(as_typed: JsonObject, path: Path) -> int | None:
    if "max_total_tokens" not in as_typed:
        return None
    digits = re.sub(r"[,_](?=\d{3})", "", str(as_typed["max_total_tokens"]))
    if not re.fullmatch(r"[1-9][0-9]{0,17}", digits):
        raise ConfigError(f'{path}: "max_total_tokens" must be a whole number above 0, such as 50000.')
    return int(digits)


def _texts(matter: JsonObject, key: str, path: Path | str) -> tuple[str, ...]:
    value = matter.get(key) or []
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ConfigError(f'{path}: "{key}" must be text or a list of texts. Put text that has : or {{ in quotes.')
    return tuple(items)


def _names(matter: JsonObject, key: str, path: Path) -> tuple[str, ...]:
    return tuple(name.strip() for names in _texts(matter, key, path) for name in re.split("[,，]", names))


def _defaults(as_typed: JsonObject, parsed: JsonObject, path: Path) -> dict[str, str | None]:
    declared = as_typed.get("variables")
    if not isinstance(declared, dict):
        return dict.fromkeys(_texts(as_typed, "variables", path))
    if not all(isinstance(value, str) for value in declared.values()):
        raise ConfigError(f'{path}: each of "variables" is `name: default`, or `name:` if it must be given.')
    return {name: None if parsed["variables"].get(name, "") is None else value for name, value in declared.items()}
