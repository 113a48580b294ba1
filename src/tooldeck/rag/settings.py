"""A GraphRAG project: its folders and its settings.yaml, whether that was written for 2.x or 3.x."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tooldeck import secrets
from tooldeck.config.dotenv import read_dotenv
from tooldeck.config.locations import RAG_SETTINGS_FILES
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.rag.migration import from_version_2
from tooldeck.text import read_text

MAX_BYTES = 256 * 1024
_UNSET = re.compile(r"__unset_(\w+?)_unset__")
_MOST_VALUES = 20_000


class Options(BaseModel):
    """The `tooldeck` section, which GraphRAG itself ignores."""

    model_config = ConfigDict(extra="forbid")

    method: Literal["standard", "local"] | None = None
    community_level: int = Field(2, ge=0)
    embedding_model: str | None = None
    global_search_calls: int = Field(20, ge=1)


class _Variables(dict[str, str]):
    """Marks an unset variable, which is an error only once the model that needs it is used."""

    def __missing__(self, name: str) -> str:
        return os.environ.get(name) or f"__unset_{name}_unset__"


@dataclass(frozen=True)
class Project:
    """A GraphRAG project. Its `settings` are in 3.x's terms, and `file` is where they are or would be."""

    root: Path
    file: Path
    settings: JsonObject
    options: Options

    @classmethod
    def open(cls, root: Path) -> "Project":
        """Read the project in a folder. Raises ConfigError if the folder is missing or its settings are wrong."""
        root = root.expanduser().absolute()
        if not root.is_dir():
            raise ConfigError(
                f"There is no knowledge base at {root}. Put documents in {root / 'input'}, then run: "
                f"{index_command(root)}"
            )
        file = next((root / name for name in RAG_SETTINGS_FILES if (root / name).is_file()), None)
        settings = from_version_2(_read(file)) if file else {}
        file = file or root / RAG_SETTINGS_FILES[0]
        try:
            return cls(root, file, settings, Options.model_validate(settings.pop("tooldeck", {})))
        except ValidationError as error:
            problem = error.errors()[0]
            hint = did_you_mean(str(problem["loc"][-1]), Options.model_fields) if "extra" in problem["type"] else ""
            raise ConfigError(f"{explain(file, error, 'tooldeck')}{hint}") from None

    def get(self, path: str, default: Json = None) -> Json:
        """Return the setting at a dotted path."""
        value: Json = self.settings
        for key in path.split("."):
            if not isinstance(value, dict):
                raise ConfigError(f'{self.file}: "{path}" needs a section with "{key}:" in it. Check the indentation.')
            if key not in value:
                return default
            value = value[key]
        return value

    def number(self, setting: str, default: int, least: int = 1) -> int:
        """Return a setting that must be a whole number."""
        value = str(self.get(setting, default))
        if not value.isdecimal() or int(value) < least:
            raise ConfigError(f"{self.file}: {setting} must be a whole number, {least} or more.")
        return int(value)

    def path(self, setting: str, default: str = "") -> Path:
        """Return a setting that names a file or folder, from the root."""
        return self.root / Path(str(self.get(setting, default)).replace("\\", "/")).expanduser()

    @property
    def input(self) -> Path:
        """The folder of documents."""
        return self._storage("input_storage", "input")

    @property
    def output(self) -> Path:
        """The folder of the index."""
        return self._storage("output_storage", "output")

    @property
    def cache(self) -> Path:
        """The folder of kept replies and vectors."""
        return self.path("cache.storage.base_dir", "cache")

    def model(self, kind: Literal["completion", "embedding"], step: str) -> JsonObject | None:
        """Return the entry of the model that a step uses, or None if the settings leave the choice to tooldeck."""
        models = self.get(f"{kind}_models", {})
        if not isinstance(models, dict) or not all(isinstance(entry, dict) for entry in models.values()):
            raise ConfigError(f"{self.file}: {kind}_models needs named entries, such as default_{kind}_model.")
        if not models:
            return None
        name = self.get(f"{step}.{kind}_model_id", f"default_{kind}_model")
        if name not in models and len(models) > 1:
            raise ConfigError(f'{self.file}: {step} uses "{name}", which {kind}_models lacks. Add it, or rename one.')
        entry: JsonObject = models.get(name) or next(iter(models.values()))
        unset = _UNSET.search(str(entry))
        if unset:
            raise ConfigError(f"{self.file} needs {unset[1]}, which is not set. Add it to {self.root / '.env'}.")
        if entry.get("api_key") == "<API_KEY>":
            raise ConfigError(f"The key in {self.root / '.env'} is still <API_KEY>. Put the real key there.")
        secrets.remember(str(entry.get("api_key", "")))
        return entry

    def _storage(self, section: str, default: str) -> Path:
        kind = self.get(f"{section}.type", "file")
        if kind != "file":
            raise ConfigError(f'{self.file}: {section}.type is "{kind}". Copy the files to a folder, and use "file".')
        return self.path(f"{section}.base_dir", default)


def index_command(root: Path) -> str:
    """Return what the user would type to index this project."""
    if root == Path("ragroot").absolute():
        return "tooldeck rag index"
    return f'tooldeck rag index --root "{root}"'


def explain(file: Path, error: ValidationError, *section: str) -> str:
    """Return the first problem, without the value, which may be a key."""
    problem = error.errors()[0]
    return f"{file}: {'.'.join(map(str, (*section, *problem['loc'])))}: {problem['msg'].rstrip('.')}."


def _read(file: Path) -> JsonObject:
    dotenv = file.with_name(".env")
    variables = read_dotenv(dotenv) if dotenv.is_file() else {}
    values = _Variables({name: value for name, value in variables.items() if value and not os.environ.get(name)})
    text = Template(read_text(file, max_bytes=MAX_BYTES, western=False)).safe_substitute(values)
    text = re.sub(r"(?m)^[ \t\xa0\u3000]+", lambda indent: " " * len(indent[0].expandtabs(4)), text)
    try:
        settings = _without_blanks(yaml.safe_load(text) or {}, iter(range(_MOST_VALUES)))
    except (RecursionError, StopIteration):
        raise ConfigError(f"{file} is nested too deeply or repeats too much. Remove its YAML aliases.") from None
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file}, line {mark.line + 1}" if mark else file
        raise ConfigError(f"{place}: {getattr(error, 'problem', 'not YAML')}. Mend the YAML there.") from None
    if not isinstance(settings, dict):
        raise ConfigError(f'{file} must hold lines of the form "name: value", with a space after a plain colon.')
    return settings


def _without_blanks(value: object, budget: Iterator[int]) -> object:
    """Return the settings without nulls. A section that is all commented out reads as one, and means the default."""
    next(budget)
    if isinstance(value, list):
        return [_without_blanks(item, budget) for item in value]
    if isinstance(value, dict):
        return {str(key): _without_blanks(item, budget) for key, item in value.items() if item is not None}
    return value
