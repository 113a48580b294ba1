"""One prompt template: Markdown with optional front matter, and `{name}` where a value goes."""

import functools
import inspect
import json
import logging
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeGuard

from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import JsonObject
from tooldeck.prompts.front_matter import language_tag, read_front_matter, split_front_matter
from tooldeck.prompts.messages import message
from tooldeck.search import phrasing
from tooldeck.text import encodable, read_text

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

log = logging.getLogger("tooldeck")

MAX_BYTES = 256 * 1024
MAX_TASK_CHARACTERS = 2_000_000
_FIELD = re.compile(r"\{(\{[^{}\n\"]{1,80}\})\}|\{([^{}\n\"]{1,80})\}")
# Other text in braces, such as JSON or code, is left as it is unless a value has that very name.
_NAME = re.compile(r"[^\W\d]\w*(?:[ -]\w+)*")
_PATH = re.compile(r"[^\W\d]\w*(?:\.-?\w+)+")


@dataclass(frozen=True)
class Template:
    """A task or system prompt, with what its front matter says of it."""

    text: str
    name: str = ""
    description: str = ""
    questions: tuple[str, ...] = ()
    defaults: dict[str, str | None] = field(default_factory=dict)  # None: it must be given
    servers: tuple[str, ...] = ()
    output: JsonObject | None = None
    kind: str = "task"  # or "system"
    source: tuple[str, str] | None = None  # for a server's prompt: the server, and its name there
    max_total_tokens: int | None = None
    only: tuple[str, ...] | None = None
    read_only: bool = False
    must_call: tuple[str, ...] = ()  # the task is not done without a successful call of each
    code: bool | None = None
    program: str = ""  # the source in NAME.py, if that is beside NAME.md
    keeps_whole_results: bool = False  # its run keeps whole results, for `tooldeck compile`
    is_batch_row: bool = False  # the batch's output is its run's record, so the store needs none
    title: str = ""  # for people, where the name is for programs
    labels: dict[str, str] = field(default_factory=dict)  # by variable
    translations: dict[str, JsonObject] = field(default_factory=dict)  # by language, the fields that each replaces
    language: str = ""  # of a translation
    original: "Template | None" = None  # what it is a translation of

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a template from a file. Raises ConfigError."""
        written, first_line, body = split_front_matter(read_text(path, max_bytes=MAX_BYTES), path)
        if not body:
            raise ConfigError(f"{path} has no text. Write the prompt after the front matter.")
        matter = {} if written is None else read_front_matter(written, path, first_line)
        template = cls(body, path.stem, **matter, program=_read_program(path))
        for language in template.translations:
            _check_translation(template, language, path)
        return template

    def in_language(self, language: str) -> Self:
        """Return the template's translation, named NAME@LANGUAGE, or the template itself if it has none."""
        tag = _closest_to(language_tag(language), self.translations)
        if not tag:
            return self
        changes = {name: value for name, value in self.translations[tag].items() if value}
        changes["labels"] = self.labels | changes.get("labels", {})
        changes["defaults"] = self.defaults | changes.get("defaults", {})
        return replace(self, **changes, name=f"{self.name}@{tag}", language=tag, original=self, translations={})

    @property
    def versions(self) -> list[Self]:
        """The template itself, and then its translations."""
        return [self, *map(self.in_language, self.translations)]

    @property
    def variables(self) -> dict[str, str | None]:
        """Every variable, with its default or None: those that it declares, then the others of its text."""
        used = [name for _, name in _FIELD.findall(self.text) if _NAME.fullmatch(name)]
        return {name: self.defaults.get(name) for name in [*self.defaults, *used]}

    @property
    def names(self) -> list[str]:
        """The variables, and the other text in braces, which a value of that very name would replace."""
        return list(dict.fromkeys([*self.variables, *(name for _, name in _FIELD.findall(self.text) if name)]))

    @property
    def subject(self) -> str:
        """Internal: what all its rows are about. Its text, or its description if it has no words of its own."""
        if self.source:
            return encodable(phrasing.clip(f"{self.description}\n{self.source[1]}"))
        has_words = re.search(r"\w", without_fields(self.text))
        return encodable(phrasing.clip(self.text if has_words else self.description))

    def values(self, given: Mapping[str, object]) -> dict[str, str]:
        """Return each variable's value as text. Raises ConfigError naming every variable that has no value."""
        return {name: _as_text(value) for name, value in self.chosen_from(given).items()}

    def chosen_from(self, given: Mapping[str, object]) -> dict[str, object]:
        """Internal: return what `values` does, with each value in the type that it was given in."""
        names = [*self.variables, *(name for _, name in _FIELD.findall(self.text) if name in given)]
        chosen = {name: self.defaults.get(name) if given.get(name) is None else given[name] for name in names}
        chosen |= _fields_of(given, [name for name in self.names if name not in chosen])
        missing = [name for name, value in chosen.items() if value is None]
        if missing:
            fault = "template lacks values" if self.name else "task lacks values"
            hint = did_you_mean(missing[0], (str(name) for name in given if name not in chosen))
            raise ConfigError(message(fault, self.language, name=self.name, missing=", ".join(missing)) + hint)
        return chosen

    def fill(self, given: Mapping[str, object]) -> str:
        """Return the text with the values inserted once, as text. `{{name}}` gives a literal `{name}`.

        Raises TaskTooLong before the text is made.
        """
        values = self.values(given)

        def replacement(field: re.Match[str]) -> str:
            return field[1] or values.get(field[2], field[0])

        growth = sum(len(replacement(field)) - len(field[0]) for field in _FIELD.finditer(self.text))
        check_length(len(self.text) + growth)
        return _FIELD.sub(replacement, self.text)


class TaskTooLong(ConfigError):
    """A task is over the limit, or would be once it was filled in."""


def program_beside(path: Path) -> Path | None:
    """Return the file of a template's program, if it has one."""
    return path.with_suffix(".py") if path.suffix == ".md" and os.path.isfile(path.with_suffix(".py")) else None  # noqa: PTH113


def without_fields(text: str) -> str:
    """Return a template's own words."""
    return _FIELD.sub("", text)


def subject_of(task: str | None, template: Template | None, *, has_variables: bool) -> str:
    """Return what a run is about whatever its values are. That is empty if it has no values, or nothing else."""
    if template is None:
        return Template(task).subject if task and has_variables else ""
    if not (template.subject and task):
        return template.subject
    return encodable(phrasing.clip(f"{template.subject}\n\n{task}"))


def check_length(characters: int) -> None:
    """Raise TaskTooLong if a task of this length is over the limit."""
    if characters > MAX_TASK_CHARACTERS:
        raise TaskTooLong(f"A task is limited to {MAX_TASK_CHARACTERS:,} characters. Put the rest in a file.")


def root_of(name: str) -> str | None:
    """Return the `ticket` of `ticket.id`, or None for a name that is not such a path."""
    return name.partition(".")[0] if _PATH.fullmatch(name) else None


def has_fields(value: object) -> bool:
    """Return whether a value can have fields. Beside a plain value `notes`, `{notes.txt}` is still only text."""
    return not isinstance(value, str | int | float)


def field_at(path: str, root: object) -> object:
    """Return what a path such as `ticket.id` leads to from `ticket`.

    Every field of None is None. Raises LookupError.
    """
    return functools.reduce(_field_in, path.split(".")[1:], root)


def _closest_to(wanted: str, tags: Collection[str]) -> str | None:
    """Return the tag that serves for a language: `zh` for `zh-cn` or the reverse, but never one region for another."""
    wider = [tag for tag in tags if f"{wanted}-".startswith(f"{tag}-")]
    narrower = [tag for tag in tags if tag.startswith(f"{wanted}-")]
    return max(wider, key=len) if wider else next(iter(narrower), None)


def _check_translation(template: Template, language: str, path: Path) -> None:
    """Raise ConfigError unless the same values serve the translation, and it drops none of them."""
    translated, where = template.in_language(language), f'{path}, translation "{language}"'
    for name in [*translated.variables, *template.translations[language]["labels"]]:
        if name not in template.variables:
            hint = did_you_mean(name, template.variables) or " Leave the variables' names untranslated."
            raise ConfigError(f'{where}: the template has no variable "{name}".{hint}')
    kept = Template(translated.text).names
    for name in Template(template.text).names:
        if name not in kept and (name in template.variables or root_of(name)):
            raise ConfigError(f"{where}: its text leaves out {{{name}}}. Put that in.")


def _read_program(path: Path) -> str:
    """Return the source of a template's program, or "". An unreadable file must not cost the template its use."""
    beside = program_beside(path)
    try:
        return read_text(beside, max_bytes=MAX_BYTES) if beside else ""
    except ConfigError as error:
        log.warning("%s is used with no program. %s", path.name, error)
        return ""


def _fields_of(given: Mapping[str, object], names: Sequence[str]) -> dict[str, object]:
    """Return the values of names such as `ticket.id`. One that leads nowhere is None."""
    found = {}
    for name in names:
        root = root_of(name)
        if root is not None and root in given and has_fields(given[root]):
            try:
                found[name] = field_at(name, given[root])
            except LookupError:
                found[name] = None
    return found


def _field_in(value: object, name: str) -> object:
    if value is None:
        return None
    if isinstance(value, Mapping):
        return dict(value)[name]  # a copy, since a defaultdict would grow
    if isinstance(value, list | tuple) and name.removeprefix("-").isdecimal():
        return value[int(name)]
    if name.startswith("_") or not hasattr(value, name) or inspect.isroutine(getattr(value, name)):
        raise KeyError(name)
    return getattr(value, name)


def _as_text(value: object) -> str:
    if _is_message(value):
        return str(value.text)
    if isinstance(value, list) and value and all(map(_is_message, value)):
        from langchain_core.messages import get_buffer_string  # loaded already, by whoever made them

        return get_buffer_string(value)
    if hasattr(value, "model_dump") or is_dataclass(value):
        value = as_data(value)
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=as_data)
    return str(value)


def as_data(value: object) -> object:
    """Return a value that JSON has no form for, in a form that it has."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if is_dataclass(value):
        return {known.name: getattr(value, known.name) for known in fields(value) if known.repr}
    return str(value)


def _is_message(value: object) -> "TypeGuard[BaseMessage]":
    """Return whether a value is a message. It is told by its shape, since LangChain is slow to import."""
    return hasattr(value, "additional_kwargs") and hasattr(value, "text")
