"""Tools as a program sees them: async functions with keyword arguments."""

import builtins
import functools
import keyword
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.programs import shapes, values
from tooldeck.toolbox.effects import Assessment, assessment_of, hints_of
from tooldeck.toolbox.schemas import listed
from tooldeck.toolbox.tool import McpTool

ASK = "ask"
_TAKEN = {ASK, "hand_over", "row", "today", *keyword.kwlist, *dir(builtins)}


@dataclass(frozen=True)
class Function:
    """One tool."""

    tool: str  # as a model calls it, such as `server__tool`
    own_name: str  # its server's name for it
    parameters: JsonObject
    returns: Json = None  # its output schema, if it has one
    is_write: bool = True  # whether any call of it may be more than a read
    as_given: Json = None  # its input schema, before it was made plain for providers
    server: str = ""
    assessment: Assessment = field(default_factory=Assessment)  # says what one call does
    has_read_only_hint: bool = False

    @classmethod
    def of(cls, tool: BaseTool) -> Self:
        """Make the function for a server's tool, or for any of LangChain's."""
        if isinstance(tool, McpTool):
            returns, as_given = tool.output_schema_as_given, tool.input_schema_as_given
            function = cls(tool.name, tool.own_name, tool.args_schema, returns, as_given=as_given, server=tool.server)
        else:
            parameters = convert_to_openai_tool(tool)["function"].get("parameters", {})
            function = cls(tool.name, tool.name, parameters, as_given=parameters)
        assessment, has_hint = assessment_of(tool), hints_of(tool).get("readOnlyHint") is True
        return replace(
            function, is_write=assessment.effect != "read", assessment=assessment, has_read_only_hint=has_hint
        )

    @property
    def name(self) -> str:
        """The name in a program. Python allows more than providers do, such as Chinese, so `tool` may differ."""
        whole = f"{self.server}__{self.own_name}"
        name = whole if self.server and _identifier(whole) == whole else _identifier(self.tool)
        return f"{name}_" if name in _TAKEN else name

    @property
    def other_names(self) -> set[str]:
        """The names that it has too, unless something else does."""
        spellings = [self.tool, self.own_name, f"{self.server}__{self.own_name}" if self.server else self.tool]
        return set(map(_identifier, spellings)) - {self.name}

    @property
    def contract(self) -> Json:
        """What a program relies on. Headers store its digest, so it holds the hint and not our own judgement."""
        return [self.as_given, self.returns, not self.has_read_only_hint]

    @property
    def hides_lists(self) -> bool:
        """Whether it is FastMCP's and has no output schema, so that a list comes only as a block for each item."""
        is_fastmcps = isinstance(self.as_given, dict) and str(self.as_given.get("title")).endswith("Arguments")
        return is_fastmcps and not self.returns

    def types_of(self, parameter: str) -> set[str]:
        """Return the JSON types that a parameter takes. "any" stands for whatever its schema does not name."""
        schema = self.as_given if isinstance(self.as_given, dict) else self.parameters
        fields = schema.get("properties")
        spec = fields.get(parameter) if isinstance(fields, dict) else None
        choices = listed(spec.get("anyOf")) or [spec] if isinstance(spec, dict) else []
        named = [choice.get("type", "any") if isinstance(choice, dict) else "any" for choice in choices]
        return {str(kind) for kinds in named for kind in listed(kinds) or [kinds]}

    def stub(self, *, typed: bool = True) -> str:
        """Write its signature, with types for a model to read, or without for a checker to find wrong names."""
        fields, required = self.parameters.get("properties") or {}, self.parameters.get("required") or ()
        plain = [name for name in fields if name.isidentifier() and not keyword.iskeyword(name)]
        kinds = {name: shapes.of_schema(fields[name], self.parameters) if typed else "Any" for name in plain}
        shown = [f"{name}: {kind}" if name in required else f"{name}: {kind} = ..." for name, kind in kinds.items()]
        if shown:
            shown.insert(0, "*")
        if len(plain) < len(fields) or not fields or self.parameters.get("additionalProperties"):
            shown.append("**others")
        returns = values.inside_wrapper(self.returns) if typed else None
        return f"async def {self.name}({', '.join(shown)}) -> {shapes.of_schema(returns, returns)}: ..."


class Functions:
    """One program's functions. Each has its full name, and its server's name for it where that is unambiguous."""

    def __init__(self, functions: Iterable[Function]) -> None:
        self.by_tool = {function.tool: function for function in functions}

    @functools.cached_property
    def by_name(self) -> dict[str, Function]:
        """A name that could mean two tools means neither."""
        full = [(function.name, function) for function in self.by_tool.values()]
        others = [(name, function) for function in self.by_tool.values() for name in function.other_names]
        reserved = _TAKEN | {name for name, _ in full}
        named = [*full, *self._told_apart, *((name, function) for name, function in others if name not in reserved)]
        counts = Counter(name for name, _ in named)
        return {name: function for name, function in named if counts[name] == 1}

    @functools.cached_property
    def _told_apart(self) -> list[tuple[str, Function]]:
        """Names for those that share even their full one, as `get-it` and `get_it` do."""
        counts = Counter(function.name for function in self.by_tool.values())
        alike = [function for function in self.by_tool.values() if counts[function.name] > 1]
        return [(f"{function.name}_{zlib.crc32(function.tool.encode()):08x}", function) for function in alike]

    def meant_by(self, name: str) -> list[str]:
        """What to write for each of those that share a name."""
        instead = {function.tool: f'{longer} (for "{function.tool}")' for longer, function in self._told_apart}
        sharing = [function for function in self.by_tool.values() if name in (function.name, *function.other_names)]
        return [instead.get(function.tool, function.name) for function in sharing]

    def stubs_for(self, source: str) -> str:
        """Write the signatures of the functions that a source mentions, for checking it."""
        mentioned = [name for name in dict.fromkeys(re.findall(r"\w+", source)) if name in self.by_name]
        stubs = []
        for name in mentioned:
            function = self.by_name[name]
            stubs.append(function.stub(typed=False).replace(f"def {function.name}(", f"def {name}(", 1))
        return "\n".join(["from typing import Any", *stubs])


def _identifier(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", unicodedata.normalize("NFKC", name))  # as Python reads a name
