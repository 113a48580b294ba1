"""A program with its inputs, and the header that says what a compiled one was made for."""

import datetime
import json
import re
import tomllib
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Self, get_args

from tooldeck.errors import ConfigError, check_format, did_you_mean
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.programs.expectations import Expectations, problem_in
from tooldeck.programs.values import as_json
from tooldeck.prompts.template import Template, as_data
from tooldeck.text import digest_of

if TYPE_CHECKING:
    from tooldeck.programs.functions import Function, Functions

Returns = Literal["text", "data", "list", "list or text", "list of texts"]

_FORMAT = 2  # 1 had no `prompt`, `returns` or `results`
_DEFAULT_PROMPT = "default"  # stands for the one that comes with tooldeck, whose words may change with a release
_HEADER = re.compile(r"^# /// tooldeck[ \t]*$(?P<lines>(?:\n#.*$)*?)(?:(?P<end>\n# ///[ \t]*$)|(?!\n#))", re.MULTILINE)
_KINDS = {"template": str, "writes": list, "tools": dict, "prompt": str, "returns": dict, "results": dict}


@dataclass(frozen=True)
class Header:
    """A TOML block in comments, in the form of PEP 723. What it leaves out is not checked."""

    template: str | None = None  # a digest
    writes: list[str] | None = None  # the only tools it may call that are not reads
    tools: dict[str, str] = field(default_factory=dict)  # digests of their schemas
    prompt: str | None = None  # names the system prompt that it was made for; with none, that is its project's own
    results: dict[str, Expectations] = field(default_factory=dict)  # by tool
    returns: dict[str, Returns] = field(default_factory=dict)  # by tool, the form in which the program gets its results

    @classmethod
    def of(cls, template: Template, used: "Iterable[Function]") -> Self:
        """Make the header of a program whose recordings used those tools."""
        used = sorted(used, key=lambda function: function.tool)
        writes = dict.fromkeys(function.tool for function in used if function.is_write)
        return cls(_digest_of(template), list(writes), {function.tool: _digest(function.contract) for function in used})

    @classmethod
    def read(cls, source: str, where: str) -> Self:
        """Read a source's header. Raises ConfigError, since a bad one must not leave its program unrestricted."""
        found = _HEADER.search(source)
        if not found:
            return cls()
        if not found["end"]:
            raise ConfigError(f'{where}: its header is never closed. End it with a line of "# ///".')
        try:
            given = tomllib.loads(re.sub(r"(?m)^#", "", found["lines"]))
        except tomllib.TOMLDecodeError as error:
            raise ConfigError(f"{where}: its header is not TOML: {error}.") from None
        check_format(given.pop("format", 1), where, _FORMAT)
        for key, value in given.items():
            if key not in _KINDS:
                raise ConfigError(f'{where}: "{key}" is not a key of the header.{did_you_mean(key, _KINDS)}')
            if not isinstance(value, _KINDS[key]):
                raise ConfigError(f'{where}: "{key}" in its header must be a {_KINDS[key].__name__}.')
        for tool, form in given.get("returns", {}).items():
            if form not in get_args(Returns):
                choices = ", ".join(map(_as_toml, get_args(Returns)))
                raise ConfigError(f'{where}: "returns.{tool}" in its header must be one of {choices}.')
        if problem := problem_in(given.get("results", {})):
            raise ConfigError(f"{where}: in its header, {problem}. Correct it, or compile the program again.")
        return cls(**given)

    def __str__(self) -> str:
        known = {"format": _FORMAT, "template": self.template, "prompt": self.prompt, "writes": self.writes}
        lines = [f"{key} = {_as_toml(value)}" for key, value in known.items() if value is not None]
        lines += [f"tools.{_as_toml(name)} = {_as_toml(digest)}" for name, digest in self.tools.items()]
        lines += [f"returns.{_as_toml(name)} = {_as_toml(form)}" for name, form in self.returns.items()]
        for tool, expectations in self.results.items():
            lines.append(f"[results.{_as_toml(tool)}]")
            for path, expected in expectations.items():
                facts = ", ".join(f"{key} = {_as_toml(value)}" for key, value in expected.items())
                lines.append(f"{_as_toml(path)} = {{ {facts} }}")
        return "".join(f"# {line}\n" for line in ["/// tooldeck", *lines, "///"])


@dataclass(frozen=True)
class Program:
    """All that decides what it does, besides its calls' results. So it does the same when it is run again."""

    source: str
    name: str = ""  # its template's
    row: JsonObject | None = None  # None for a model's code, which has no `row`, `ask` or `hand_over`
    header: Header = field(default_factory=Header)
    has_template_changed: bool = False
    now: str = field(default_factory=lambda: datetime.datetime.now().astimezone().isoformat())  # its clock stands still
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])  # also seeds `random`
    other_prompt: str | None = None  # names its run's system prompt, if it was not made for that; never stored

    @classmethod
    def of(cls, template: Template, variables: Mapping[str, object]) -> Self:
        """The template's, for one row. Raises ConfigError."""
        # A translation shares its program. A batch may have given it another schema.
        written = replace(template.original, output=template.output) if template.original else template
        header = Header.read(template.program, f"{written.name}.py")
        row = {name: as_json(value, otherwise=as_data) for name, value in template.chosen_from(variables).items()}
        return cls(template.program, written.name, row, header, header.template not in (None, _digest_of(written)))

    @classmethod
    def from_dict(cls, data: JsonObject) -> Self:
        """Read what `to_dict` gave."""
        read: JsonObject = {"row": json.loads(data["row"]), "header": Header(**data["header"])}
        return cls(**data | read)

    @property
    def has_template(self) -> bool:
        """Whether it is a template's, and not code that a model wrote for `run_code`."""
        return self.row is not None

    @property
    def today(self) -> datetime.date:
        """The day on which it began."""
        return datetime.datetime.fromisoformat(self.now).date()

    def to_dict(self) -> JsonObject:
        """The row is text, since a checkpointer cannot store every number."""
        stored = asdict(replace(self, row=None)) | {"row": json.dumps(self.row, ensure_ascii=False)}
        del stored["other_prompt"]
        return stored

    def under(self, prompt: str, *, is_default: bool, is_projects: bool) -> Self:
        """Return it for a run with that system prompt, which may be tooldeck's default and may be its project's own."""
        name = name_of_prompt("" if is_default else prompt)
        is_its_own = is_projects if self.header.prompt is None else self.header.prompt == name
        return replace(self, other_prompt=None if is_its_own else name)

    def anew(self) -> Self:
        """Return it with today's date, for one that has waited in a queue."""
        return type(self)(self.source, self.name, self.row, self.header, self.has_template_changed)

    def why_set_aside(self, functions: "Functions") -> str | None:
        """What has changed since its header was written, if anything has."""
        if self.has_template_changed:
            return "its template has changed"
        if self.other_prompt:
            return f'it was not made for this system prompt, which a header names as prompt = "{self.other_prompt}"'
        for name, digest in self.header.tools.items():
            function = functions.by_tool.get(name)
            if function is None:
                return f'the tool "{name}" is not available'
            if _digest(function.contract) != digest:
                return f'the schema of "{name}" has changed'
        return None


def name_of_prompt(rules: str) -> str:
    """Return what a header says for a system prompt. No rules mean tooldeck's default."""
    return _digest(rules.strip()) if rules else _DEFAULT_PROMPT


def _as_toml(value: object) -> str:
    """Write a text, a number, a boolean or a list of those, which JSON writes as TOML does."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in text)


def _digest_of(template: Template) -> str:
    return _digest([template.text, template.defaults, template.output])


def _digest(value: Json) -> str:
    """Kept in users' files, so what goes into one can change only with the format."""
    return digest_of(value)[:12]
