"""A program with its inputs, and the header that says what a compiled one was made for."""

import datetime
import json
import re
import tomllib
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Self

from tooldeck.errors import ConfigError, check_format, did_you_mean
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.programs.values import as_json
from tooldeck.prompts.template import Template, as_data
from tooldeck.text import digest_of

if TYPE_CHECKING:
    from tooldeck.programs.functions import Function, Functions

_FORMAT = 1
_HEADER = re.compile(r"^# /// tooldeck[ \t]*$(?P<lines>(?:\n#.*$)*?)(?:(?P<end>\n# ///[ \t]*$)|(?!\n#))", re.MULTILINE)
_KINDS = {"template": str, "writes": list, "tools": dict}


@dataclass(frozen=True)
class Header:
    """A TOML block in comments, in the form of PEP 723. What it leaves out is not checked."""

    template: str | None = None  # a digest
    writes: list[str] | None = None  # the only tools it may call that are not reads
    tools: dict[str, str] = field(default_factory=dict)  # digests of their schemas

    @classmethod
    def of(cls, template: Template, used: "Iterable[Function]") -> Self:
        """For a program whose recordings used those tools."""
        used = sorted(used, key=lambda function: function.tool)
        writes = dict.fromkeys(function.tool for function in used if function.is_write)
        return cls(_digest_of(template), list(writes), {function.tool: _digest(function.contract) for function in used})

    @classmethod
    def read(cls, source: str, where: str) -> Self:
        """Raises ConfigError: a header that cannot be read must not leave its program unrestricted."""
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
        return cls(**given)

    def __str__(self) -> str:
        known = {"format": _FORMAT, "template": self.template, "writes": self.writes}
        lines = [f"{key} = {json.dumps(value)}" for key, value in known.items() if value is not None]
        lines += [f"tools.{json.dumps(name)} = {json.dumps(digest)}" for name, digest in self.tools.items()]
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
        """As `to_dict` gave it."""
        read: JsonObject = {"row": json.loads(data["row"]), "header": Header(**data["header"])}
        return cls(**data | read)

    @property
    def has_template(self) -> bool:
        """As against code that a model wrote for `run_code`."""
        return self.row is not None

    @property
    def today(self) -> datetime.date:
        """The day on which it began."""
        return datetime.datetime.fromisoformat(self.now).date()

    def to_dict(self) -> JsonObject:
        """The row is text, since a checkpointer cannot store every number."""
        return asdict(replace(self, row=None)) | {"row": json.dumps(self.row, ensure_ascii=False)}

    def anew(self) -> Self:
        """With today's date, for one that has waited in a queue."""
        return type(self)(self.source, self.name, self.row, self.header, self.has_template_changed)

    def why_set_aside(self, functions: "Functions") -> str | None:
        """What has changed since its header was written, if anything has."""
        if self.has_template_changed:
            return "its template has changed"
        for name, digest in self.header.tools.items():
            function = functions.by_tool.get(name)
            if function is None:
                return f'the tool "{name}" is not available'
            if _digest(function.contract) != digest:
                return f'the schema of "{name}" has changed'
        return None


def _digest_of(template: Template) -> str:
    return _digest([template.text, template.defaults, template.output])


def _digest(value: Json) -> str:
    """Kept in users' files, so what goes into one can change only with the format."""
    return digest_of(value)[:12]
