"""The agent's own tools. Each is offered only when there is a use for it."""

import json
from collections.abc import Awaitable, Callable
from typing import Literal

from langchain_core.tools import BaseTool, ToolException

from tooldeck import loop
from tooldeck.agent.long_results import LongResults
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.prompts.skills import Skills
from tooldeck.toolbox.view import View

SERVER = "tooldeck"
FIND_TOOLS = "find_tools"  # DashScope refuses a tool named "search"
READ_SKILL = "read_skill"
RESOURCE_TOOLS = ("list_resources", "read_resource")
_FOUND = 5
_ANY_OBJECT: JsonObject = {"type": "object", "properties": {}, "additionalProperties": True}

TextAndArtifact = tuple[str, JsonObject | None]


class _Builtin(BaseTool):
    work: Callable[..., Awaitable[TextAndArtifact]]
    response_format: Literal["content_and_artifact"] = "content_and_artifact"

    def _run(self, /, **arguments: Json) -> TextAndArtifact:
        return loop.run(self._arun(**arguments))

    async def _arun(self, /, **arguments: Json) -> TextAndArtifact:
        return await self.work(**{name: value for name, value in arguments.items() if value is not None})


class Builtins:
    """One run's, by name. They see only what it may."""

    def __init__(self, view: View, long_results: LongResults, skills: Skills) -> None:
        self._view, self._long_results, self._skills = view, long_results, skills
        self.withheld: frozenset[str] = frozenset()  # the tools that the user's middleware keeps from the model
        tools = [
            make_tool(
                self.find_tools,
                "Get more tools. A query is a tool's name, or one action, such as 'send an email'.",
                required={"query": "string"},
            ),
            make_tool(
                self.read_result,
                "Read on in a result that was cut, or search it.",
                required={"id": "string"},
                optional={"offset": "integer", "search": "string"},
            ),
            make_tool(
                self.list_resources,
                "List the documents and data that the servers offer.",
                optional={"server": "string"},
            ),
            make_tool(
                self.read_resource,
                "Read one of a server's resources by its URI.",
                required={"server": "string", "uri": "string"},
            ),
        ]
        if skills.by_name:
            about = "Read a skill's instructions, or with `file` one of its files, by its path in the skill."
            tools.append(make_tool(self.read_skill, about, required={"name": "string"}, optional={"file": "string"}))
        self.by_name = {tool.name: tool for tool in tools}

    async def find_tools(self, query: str) -> TextAndArtifact:
        """The tools named in the artifact are offered from then on."""
        matches = await self._view.search(str(query), _FOUND + len(self.withheld))
        tools = [tool for tool in matches if tool.name not in self.withheld][:_FOUND]
        lines = [f"- {tool.name}: {' '.join(tool.description.split())[:150]}" for tool in tools]
        text = "\n".join(["You can now call:", *lines]) if tools else "No tool matches. Try other words, or English."
        return text, {"found": [tool.name for tool in tools]}

    async def read_result(self, id: str, offset: int = 0, search: str = "") -> TextAndArtifact:
        """A page of a long result, or the matches in it."""
        return await loop.in_thread(self._long_results.read, id, int(offset), str(search)), None

    async def read_skill(self, /, name: str = "", file: str = "", **others: Json) -> TextAndArtifact:
        """Return a skill's text. Python's error for another argument would quote it, and the guard trusts this tool."""
        if others:
            raise ConfigError(f'{READ_SKILL} takes only "name" and "file".')
        return await loop.in_thread(self._skills.read, str(name), str(file)), None

    async def list_resources(self, server: str = "") -> TextAndArtifact:
        """One JSON object a line."""
        resources = await self._view.resources(server)
        return "\n".join(json.dumps(resource, ensure_ascii=False) for resource in resources) or "None.", None

    async def read_resource(self, server: str, uri: str) -> TextAndArtifact:
        """Binary content is kept for the caller."""
        outcome = await self._view.read_resource(server, uri)
        return outcome.text, {"attachments": outcome.attachments}


def make_tool(
    work: Callable[..., Awaitable[TextAndArtifact]],
    description: str,
    required: dict[str, str] | None = None,
    optional: dict[str, str] | None = None,
) -> BaseTool:
    """Named after the function. The arguments are given as their names and JSON types."""
    types = {**(required or {}), **(optional or {})}
    properties = {name: _ANY_OBJECT if kind == "object" else {"type": kind} for name, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(required or ())}
    metadata = {"server": SERVER, "tool": work.__name__, "annotations": {"readOnlyHint": True}}
    return _Builtin(name=work.__name__, description=description, args_schema=schema, work=work, metadata=metadata)


async def call_tool(**given: Json) -> TextAndArtifact:
    """Refuse a call that could not be read. Any other has become a call of the tool that it names."""
    raise ToolException('Not run. Give the tool as "name", and its arguments as one JSON object in "arguments".')


_CALLS = "Call a tool that is listed in the system prompt. Its name is server__tool."
CALL_TOOL = make_tool(call_tool, _CALLS, required={"name": "string", "arguments": "object"})
CALL_TOOL_WITH_TEXT = make_tool(
    call_tool, f"{_CALLS} Write its arguments as one JSON object.", required={"name": "string", "arguments": "string"}
)
