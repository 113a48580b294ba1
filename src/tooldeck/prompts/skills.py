"""Agent Skills: folders of instructions, which the model is told of by name and reads when it needs them."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Self

from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import JsonObject
from tooldeck.prompts.front_matter import is_on, load_front_matter, split_front_matter
from tooldeck.text import count_tokens, encodable, read_text, shortened

SkillFolders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_MAIN_FILE = "SKILL.md"
_MAX_BYTES = 10 * 1024 * 1024
_LONGEST_NAME = 64  # these two are the format's own limits
_LONGEST_DESCRIPTION = 1024
_MOST_FILES_LISTED = 100
_PLAIN_DESCRIPTION = re.compile(r"^description:[ \t]+([^\s\"'|>].*(?:\n[ \t]+\S.*)*)", re.MULTILINE)
_UNUSED_KEY = re.compile(
    r"^(?!name:|description:|disable-model-invocation:)\w[\w-]*:.*(?:\n(?!\w|\"|').*)*", re.MULTILINE
)


@dataclass(frozen=True)
class Skill:
    """One folder with a SKILL.md."""

    name: str
    description: str
    path: Path  # of its SKILL.md, in a folder whose links are resolved

    @classmethod
    def at(cls, path: Path) -> Self | None:
        """Read a SKILL.md. Return None for a skill that only a person may start. Raises ConfigError."""
        if os.path.lexists(path) and _inside(path.parent, path.name) is None:
            raise ConfigError(f"{path} is not a file in its own folder. Link the whole folder instead.")
        matter, first_line, body = split_front_matter(read_text(path, max_bytes=_MAX_BYTES), path)
        fields = _fields_in(matter or "", path, first_line)
        name, description = fields.get("name") or path.parent.name, fields.get("description")
        if not (isinstance(description, str) and description.strip()):
            raise ConfigError(f'{path} has no "description". Between two lines of --- at its top, say when to use it.')
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name.strip()) <= _LONGEST_NAME):
            raise ConfigError(f'{path}: "name" must be one line of at most {_LONGEST_NAME} characters.')
        if not body:
            raise ConfigError(f"{path} has no instructions. Write them after the front matter.")
        if is_on(fields.get("disable-model-invocation")):
            return None
        return cls(name.strip(), shortened(encodable(" ".join(description.split())), _LONGEST_DESCRIPTION), path)

    def read(self, file: str = "") -> str:
        """Return the instructions, or the text of a file in the skill's folder. Blocks. Raises ConfigError.

        The guard trusts whatever this returns or raises, so `file`, which the model wrote, is never repeated.
        """
        path = _inside(self.path.parent, file or self.path.name)
        if path is None:
            raise ConfigError(f'The skill "{self.name}" has no such file. {self._about_files() or "It has no others."}')
        try:
            text = read_text(path, max_bytes=_MAX_BYTES)
        except ConfigError:
            raise ConfigError("That file cannot be read: it is not text, is over 10 MB, or is locked.") from None
        if file:
            return text or "That file is empty."
        return "\n\n".join(filter(None, [split_front_matter(text, path)[2], self._about_files()]))

    def _about_files(self) -> str:
        files = list(itertools.islice(self._files(), _MOST_FILES_LISTED + 1))
        more = ", and more" if len(files) > _MOST_FILES_LISTED else ""
        return encodable(f"Files in this skill: {', '.join(files[:_MOST_FILES_LISTED])}{more}") if files else ""

    def _files(self) -> Iterator[str]:
        folder = self.path.parent
        for parent, folders, names in os.walk(folder):
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__", "node_modules")))
            files = (Path(parent, name).relative_to(folder).as_posix() for name in sorted(names))
            yield from (file for file in files if file != self.path.name and _inside(folder, file))


@dataclass(frozen=True)
class Skills:
    """The skills that a run may read."""

    by_name: dict[str, Skill] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()  # of those that were left out

    @classmethod
    def find(cls, given: SkillFolders | None, project: Path) -> Self:
        """Read the skills in the given folders, or else in the project's skills/. Blocks. Raises ConfigError."""
        if given is None:
            return cls._at(_main_files_in(project / "skills"))
        folders = [given] if isinstance(given, str | os.PathLike) else given
        if not (isinstance(folders, Sequence) and all(isinstance(folder, str | os.PathLike) for folder in folders)):
            raise ConfigError('skills must list folders, such as ["skills"].')
        paths = []
        for folder in folders:
            found = _main_files_in(Path(os.path.expanduser(folder)))  # noqa: PTH111 (Path's raises for an unknown user)
            if not found:
                advice = f"Name a folder that has a {_MAIN_FILE}, or a folder of such folders."
                raise ConfigError(f'There is no skill in "{os.fspath(folder)}". {advice}')
            paths += found
        return cls._at(paths)

    @property
    def paths(self) -> list[str]:
        """The path of each SKILL.md, which is what a pause stores."""
        return [str(skill.path) for skill in self.by_name.values()]

    def resumed(self, stored: Sequence[str]) -> Self:
        """Return these skills, and those that a paused run had under other names. Blocks."""
        earlier = self._at(Path(path) for path in stored if path not in self.paths)
        return type(self)(earlier.by_name | self.by_name, (*self.warnings, *earlier.warnings))

    def listing(self, tokens: int) -> str:
        """Return a line for each skill. If those would take more than so many tokens, the descriptions are cut."""
        for length in (_LONGEST_DESCRIPTION + 3, 250, 80):
            lines = [f"- {skill.name}: {shortened(skill.description, length)}" for skill in self.by_name.values()]
            if count_tokens("\n".join(lines)) <= tokens:
                return "\n".join(lines)
        return ", ".join(self.by_name)

    def read(self, name: str, file: str = "") -> str:
        """Return a skill's instructions, or one of its files. Blocks. Raises ConfigError, which repeats neither."""
        if name not in self.by_name:
            raise ConfigError(
                f"There is no such skill.{did_you_mean(name, self.by_name) or ' Use one of those listed.'}"
            )
        return self.by_name[name].read(file)

    @classmethod
    def _at(cls, paths: Iterable[Path]) -> Self:
        by_name, warnings = dict[str, Skill](), list[str]()
        for path in dict.fromkeys(paths):
            try:
                skill = Skill.at(path)
                if skill and by_name.setdefault(skill.name, skill) is not skill:
                    raise ConfigError(f'{path} has the same "name" as {by_name[skill.name].path}. Rename one.')
            except ConfigError as error:
                warnings.append(f"A skill was left out: {error}")
        return cls(by_name, tuple(warnings))


def _main_files_in(folder: Path) -> list[Path]:
    """Return the folder's own SKILL.md, or else that of each folder in it."""
    own = _main_file_of(folder)
    if own:
        return [own]
    inner = (path for path in _contents_of(folder) if not path.name.startswith("."))
    return list(filter(None, map(_main_file_of, inner)))


def _main_file_of(folder: Path) -> Path | None:
    """Return a folder's SKILL.md, in any case, so that a skill which works on Windows and macOS works on Linux too."""
    names = (path.name for path in _contents_of(folder) if path.name.lower() == _MAIN_FILE.lower())
    return next((folder.resolve() / name for name in names), None)


def _contents_of(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except (OSError, ValueError):
        return []


def _inside(folder: Path, file: str) -> Path | None:
    """Return the ordinary file that a relative path names, unless it is hidden or, by any link, outside the folder."""
    written = PureWindowsPath(file)  # it knows both kinds of slash, so a path means the same on every system
    if written.anchor or any(part.startswith(".") or ":" in part for part in written.parts):
        return None
    with contextlib.suppress(OSError, ValueError, RuntimeError):  # `relative_to` raises for a file outside
        path = folder.joinpath(*written.parts).resolve(strict=True)
        # A link or a Windows short name may lead to a hidden file. Kubernetes mounts every file under ..data.
        is_hidden = any(re.match(r"\.[^.]", part) for part in path.relative_to(folder).parts)
        if path.is_file() and not is_hidden:
            return path
    return None


def _fields_in(matter: str, path: Path, first_line: int) -> JsonObject:
    """Read the front matter. If it is not YAML, read only the keys that are used, with the description as plain text.

    Other clients take `description: Use when: ...` and `argument-hint: [a] [b]`, so published skills have them.
    """
    try:
        return load_front_matter(matter, path, first_line)[0]
    except ConfigError:
        used = _UNUSED_KEY.sub(lambda found: "\n" * found[0].count("\n"), matter)  # errors keep their line numbers
        quoted = _PLAIN_DESCRIPTION.sub(lambda found: f"description: {json.dumps(found[1], ensure_ascii=False)}", used)
        return load_front_matter(quoted, path, first_line)[0]
