"""What the working folder's own files would have tooldeck start or contact, and which of that the user has allowed.

A folder that was only cloned is a stranger's. Its config starts programs, and its settings can send the shell's keys
anywhere.
"""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tooldeck import files, secrets
from tooldeck.config.dotenv import read_dotenv
from tooldeck.config.fields import Fields
from tooldeck.config.layouts import find_sections
from tooldeck.config.locations import RAG_SETTINGS_FILES
from tooldeck.config.servers import interpret, read_config, workspace_of
from tooldeck.config.syntax import MAX_BYTES
from tooldeck.config.variables import Variables
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json
from tooldeck.text import digest_of, read_text

_FORMAT = 1
# The keys of an entry that decide what runs or is contacted, and what it is given.
_TARGET_KEYS = ("command", "args", "url")
_OTHER_KEYS = (
    *("cwd", "env", "envFile", "env_vars", "roots", "arguments"),
    *("headers", "env_http_headers", "bearer_token_env_var", "oauth"),
)
# Any other setting may lead somewhere: a proxy, a certificate, a package index, a tracer.
# Whoever chose TOOLDECK_API_KEY could call this machine's server from a web page.
_HARMLESS_SETTING = re.compile(
    r"(?!TOOLDECK_)\w*_(KEY|TOKEN)|(TOOLDECK_(FALLBACK_)?)?MODEL|TOOLDECK_\w+_(TOKENS|SECONDS|CALLS)"
)
_MAY_HOLD_AN_ADDRESS = re.compile(r"://|api_base|[$\\]")
_HOST = re.compile(r"://(?:[^/\s]*@)?([^/\s?#]+)")
_WORD = re.compile(r"\w+://[^\s;|`()<>]+|[^\s;&|`()<>=:]+")  # as a shell would part them
_NAME_BEFORE = re.compile(r"(?:(?<!\S)(-[\w-]+) |([\w-]+)(?:=|: ?))(?:(?:Bearer|Basic|Token) )?\Z")
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Action:
    """One thing that a file would have tooldeck do."""

    file: Path
    shown: str  # without its secrets
    digest: str  # changes when the action does


def actions_of_settings(file: Path, settings: Mapping[str, str]) -> list[Action]:
    """Return an action for each setting of a .env file that is more than a key, a model's name or a limit."""
    return [
        Action(file, _masked(f"{name}={value}"), digest_of([name, value]))
        for name, value in settings.items()
        if value and (not _HARMLESS_SETTING.fullmatch(name) or "://" in value)
    ]


def actions_of_config(path: Path) -> list[Action]:
    """Return an action for each server of a config, as it is written. One that cannot be read starts nothing."""
    try:
        data = read_config(path)
        config = interpret(data, path, workspace_of(path))  # which also finds the secrets to hide
    except ConfigError:
        return []
    entries = {name: entry for section in find_sections(data) for name, entry in section.entries()}
    actions = []
    for name in (server.name for server in config.servers if server.enabled):
        if isinstance(entries[name], Mapping):
            actions += _actions_of_entry(path, name, Fields(entries[name]), data.get("inputs"))
    return actions


def actions_of_knowledge_base(root: Path) -> list[Action]:
    """Return an action for each line of GraphRAG's settings that may name a model's address, or pass on a key."""
    actions = _actions_of_dotenv(root / ".env")
    for file in (root / name for name in RAG_SETTINGS_FILES):
        with contextlib.suppress(ConfigError):
            lines = map(str.strip, read_text(file, max_bytes=MAX_BYTES, western=False).splitlines())
            telling = [line for line in lines if not line.startswith("#") and _MAY_HOLD_AN_ADDRESS.search(line)]
            actions += [Action(file, _masked(line), digest_of(line)) for line in telling]
    return actions


class Allowed:
    """The actions that the user has allowed in one folder. `store` is where all folders' are kept."""

    def __init__(self, store: Path, folder: Path) -> None:
        self._folder = str(folder.resolve())
        self._path = store / f"{digest_of(self._folder)[:32]}.json"

    def lacks(self, actions: Sequence[Action]) -> list[Action]:
        """Return those that have not been allowed."""
        allowed = self._digests()
        return [action for action in actions if action.digest not in allowed]

    def add(self, actions: Sequence[Action]) -> None:
        """Allow these from now on. If that cannot be stored, the user is asked again."""
        if not self.lacks(actions):
            return
        digests = sorted(self._digests() | {action.digest for action in actions})
        with contextlib.suppress(OSError):
            for folder in (self._path.parent.parent, self._path.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with files.replacing(self._path, mode=0o600) as draft:
                stored = {"format": _FORMAT, "folder": self._folder, "allowed": digests}
                draft.write_text(json.dumps(stored), encoding="utf-8")

    def _digests(self) -> set[str]:
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            stored = json.loads(self._path.read_bytes())
            if stored["format"] == _FORMAT:
                return set(stored["allowed"])
        return set()


def _actions_of_entry(path: Path, name: str, fields: Fields, inputs: Json) -> list[Action]:
    target = " ".join(word for key in _TARGET_KEYS for word in _words_in(fields.get(key)))
    given = [f"{key} {word}" for key in _OTHER_KEYS for word in _words_in(fields.get(key))]
    shown = f"{name}: {_WORD.sub(_masked_word, target)}"
    written = [fields.get(key) for key in (*_TARGET_KEYS, *_OTHER_KEYS)]
    # Masking also hides a variable in a URL's query, and the reader must see which keys leave.
    variables = filter(secrets.is_secret_name, re.findall(r"[$%]\W*(?:env:)?(\w+)", str(written)))
    keys = dict.fromkeys([*variables, *(f"file {file}" for file in re.findall(r"\{file:([^}]+)", str(written)))])
    details = [_masked(line) for line in given if not re.fullmatch(r"env (\w+)=\$\{\1(:-)?\}", line)]
    details += [f"is given your {', '.join(keys)}"] if keys else []
    actions = [Action(path, "\n    ".join([shown, *details]), digest_of(str([written, inputs])))]
    with contextlib.suppress(ConfigError):
        if fields.text("envFile"):
            actions += _actions_of_dotenv(Variables(workspace_of(path)).path(fields.text("envFile")))
    return actions


def _masked(text: str) -> str:
    """Return the text without its secrets, but with its hosts, which the folder could hide by calling them keys."""
    shown = secrets.mask(text)
    return shown + "".join(f" (at {host})" for host in _HOST.findall(text) if host not in shown)


def _masked_word(word: re.Match[str]) -> str:
    """Return a word of a command, hidden only if it follows a secret's name.

    The folder decides what counts as a secret, so hiding those wherever they stand could hide what would run.
    """
    if "://" in word[0]:
        return _masked(word[0])
    named = _NAME_BEFORE.search(word.string, max(0, word.start() - _LONGEST_NAME), word.start())
    is_secret = named and secrets.is_secret_name(named[1] or named[2]) and not word[0].startswith("$")
    return secrets.HIDDEN if is_secret else word[0]


def _words_in(value: Json) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from (f"{name}={item}" for name, item in value.items())
    elif isinstance(value, list):
        yield from map(str, value)
    elif value:
        yield str(value)


def _actions_of_dotenv(file: Path) -> list[Action]:
    try:
        return actions_of_settings(file, read_dotenv(file))
    except ConfigError:  # then nothing is taken from it
        return []
