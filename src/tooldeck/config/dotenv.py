"""Reads .env files, in whatever encoding they were saved."""

import contextlib
import io
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from tooldeck import secrets
from tooldeck.errors import ConfigError
from tooldeck.text import read_text

MAX_BYTES = 256 * 1024
_SHELL_PREFIX = re.compile(r"^[ \t]*(?:set[ \t]+|\$env:)(?=\w+[ \t]*=)", re.IGNORECASE | re.MULTILINE)
# In double quotes, C:\new\tools would otherwise gain a line break and a tab.
_QUOTED_WINDOWS_PATH = re.compile(r'(?<==)[ \t]*"([A-Za-z]:\\(?!\\)[^"\'\n]*)"')
_CURLY_QUOTED = re.compile(r"(?<==)[ \t]*[“‘]([^\n']*)[”’][ \t]*$", re.MULTILINE)
_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_BARE_NAME = re.compile(r"[A-Z_]+")


def read_dotenv(path: Path, environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the file's settings. Raises ConfigError with the number of a bad line, but never its text."""
    text = _SHELL_PREFIX.sub("", read_text(path, max_bytes=MAX_BYTES, western=False))
    text = _CURLY_QUOTED.sub(r"'\1'", _QUOTED_WINDOWS_PATH.sub(r"'\1'", text))
    values: dict[str, str] = {}

    def resolve(match: re.Match[str]) -> str:
        return environment.get(match[1]) or values.get(match[1]) or match[2] or ""

    for binding in parse_stream(io.StringIO(text)):
        # A NAME alone is how Docker's files pass a variable on.
        if not binding.error and (binding.key is None or (binding.value is None and _BARE_NAME.fullmatch(binding.key))):
            continue
        if binding.key is None or binding.value is None or not _NAME.fullmatch(binding.key):
            # The line itself may hold a key, so only its number is shown.
            source = binding.original.string
            line = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
            raise ConfigError(f"{path}, line {line}: expected NAME=value. Mend the line, or start it with #.")
        values[binding.key] = _REFERENCE.sub(resolve, binding.value)
        if len(values[binding.key]) > MAX_BYTES:
            raise ConfigError(f"{path}: {binding.key} expands to over {MAX_BYTES // 1024} KB. Shorten it.")
    secrets.remember_named(values)
    return values


def load_dotenv(path: str | os.PathLike[str] = ".env") -> None:
    """Add the file's settings to the environment, where those already set win."""
    if Path(path).is_file():
        for name, value in read_dotenv(Path(path)).items():
            if name not in os.environ:
                _set(name, value)


class LoadedDotenv:
    """Tracks a file that `load_dotenv` has just been given, which need not exist yet."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._settings = {name: value for name, value in self._read(os.environ).items() if os.getenv(name) == value}

    @contextlib.contextmanager
    def reloading(self) -> Iterator[None]:
        """Put its present settings in place of its former ones, unless the block raises. Raises ConfigError."""
        former = self._settings
        others = {name: value for name, value in os.environ.items() if name not in former}
        self._use({name: value for name, value in self._read(others).items() if name not in others})
        try:
            yield
        except BaseException:
            self._use(former)
            raise

    def _read(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Read the file, but not our own settings, such as the database, which a running process cannot take up."""
        settings = read_dotenv(self._path, environment) if self._path.is_file() else {}
        return {name: value for name, value in settings.items() if not name.startswith("TOOLDECK_")}

    def _use(self, settings: dict[str, str]) -> None:
        for name in self._settings.keys() - settings.keys():
            os.environ.pop(name, None)
        for name, value in settings.items():
            _set(name, value)
        self._settings = settings


def _set(name: str, value: str) -> None:
    try:
        os.environ[name] = value
    except UnicodeEncodeError:  # an ASCII locale
        os.environ[name] = os.fsdecode(value.encode())
