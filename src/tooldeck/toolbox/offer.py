"""What one server offers at one moment, as LangChain tools. It never changes, so any thread may read it."""

from typing import TYPE_CHECKING

from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox import policy
from tooldeck.toolbox.hiding import about_hidden
from tooldeck.toolbox.schemas import MAX_CHARACTERS, SchemaTooLarge
from tooldeck.toolbox.supervision.server import Server
from tooldeck.toolbox.tool import McpTool

if TYPE_CHECKING:
    from tooldeck.toolbox.toolbox import Toolbox


class Offer:
    """Making one takes a while for hundreds of tools, so it is done in a thread, once for all runs."""

    def __init__(self, toolbox: "Toolbox", server: Server) -> None:
        self.entry, self.catalogue, self.problem = server.entry, server.catalogue, server.problem
        self.tools: list[McpTool] = []
        self.left_out: list[str] = []  # why some tools are missing
        self.forbidden: list[str] = []  # the tools that the config keeps out
        self.cautions: list[str] = []  # of restrictions that do not hold
        self.notes: list[str] = []  # for `doctor` and `tools` alone
        if self.catalogue:
            if self.catalogue.hides_a_secret:
                self.left_out.append(about_hidden(f'the descriptions or defaults of "{self.entry.name}"'))
            self.cautions += policy.idle_restrictions(self.entry, self.catalogue.tools)
            self.notes += filter(None, [policy.about_unmarked(self.entry, self.catalogue.tools)])
            for definition in self.catalogue.tools:
                self._add(toolbox, definition)
        self.tokens = {tool.name: tool.tokens for tool in self.tools}

    def describes(self, server: Server) -> bool:
        """Whether it is still true of it."""
        return (self.catalogue, self.problem) == (server.catalogue, server.problem)

    def _add(self, toolbox: "Toolbox", definition: JsonObject) -> None:
        entry = self.entry
        if policy.approval_for(entry, definition) == "never":
            self.forbidden.append(f"{entry.name}__{definition['name']}")
            return
        left_out = f'The tool "{definition["name"]}" of server "{entry.name}" was left out:'
        execution = definition.get("execution")
        if isinstance(execution, dict) and execution.get("taskSupport") == "required":
            advice = 'Name it in "excludeTools" to silence this.'
            self.left_out.append(f"{left_out} it requires MCP tasks, which tooldeck does not use. {advice}")
            return
        try:
            self.tools.append(McpTool.of(toolbox, entry, definition))
        except SchemaTooLarge:
            self.left_out.append(f"{left_out} its schema is over {MAX_CHARACTERS:,} characters.")
