"""What one server offers at one moment, as LangChain tools. It never changes, so any thread may read it."""

import copy
from collections.abc import Sequence
from typing import Self

from tooldeck.config.arguments import FixedArgument
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox import policy, revisions
from tooldeck.toolbox.dispatcher import Dispatcher
from tooldeck.toolbox.fixed import mistakes_in
from tooldeck.toolbox.hiding import about_hidden
from tooldeck.toolbox.schemas import MAX_CHARACTERS, SchemaTooLarge
from tooldeck.toolbox.supervision.server import Server
from tooldeck.toolbox.tool import McpTool


class Offer:
    """One server's tools, as LangChain tools.

    Making one takes a while for hundreds of tools, so it is done in a thread, once for all runs.
    """

    def __init__(self, dispatcher: Dispatcher, server: Server) -> None:
        self.entry, self.catalogue, self.problem = server.entry, server.catalogue, server.problem
        self.tools: list[McpTool] = []
        self.left_out: list[str] = []  # why some tools are missing
        self.forbidden: list[str] = []  # the tools that the config keeps out
        self.cautions: list[str] = []  # of restrictions that do not hold
        self.mistake: str | None = None  # in the entry's "arguments"
        if self.catalogue:
            if self.catalogue.hides_a_secret:
                self.left_out.append(about_hidden(f'the descriptions or defaults of "{self.entry.name}"'))
            self.cautions += policy.idle_restrictions(self.entry, self.catalogue.tools)
            self.mistake = next(mistakes_in(self.entry.arguments, {self.entry.name: self.catalogue.tools}), None)
            if self.mistake:  # the model would choose what the config meant to fix
                self.left_out.append(f'The tools of server "{self.entry.name}" were left out. {self.mistake}')
            for definition in () if self.mistake else self.catalogue.tools:
                self._add(dispatcher, definition)
        self._keep(self.tools)

    def with_fixed(self, arguments: Sequence[FixedArgument]) -> Self:
        """Return a copy for a caller who fixes these arguments. Blocks."""
        own = copy.copy(self)
        own._keep([tool.with_fixed(arguments) for tool in self.tools])  # noqa: SLF001 (its own copy)
        return own

    @property
    def notes(self) -> list[str]:
        """What only `doctor`, `tools` and `add` say: that some tools run unasked although their effect is unknown."""
        assessments = [tool.assessment for tool in self.tools]
        count = sum(assessment.effect == "unknown" and assessment.approval is None for assessment in assessments)
        note = (
            f'Server "{self.entry.name}": the effect of {count} of its tools is unknown, so they run without asking. '
            'To say what they do, add "effects" to its entry.'
        )
        return [note] if count else []

    def find(self, own_name: str) -> McpTool:
        """Return a tool that was offered before, by its server's name for it. Raises ConfigError if it is not now."""
        if own_name in self._positions:
            return self.tools[self._positions[own_name]]
        name = f"{self.entry.name}__{own_name}"
        why = "it has changed, and the config now forbids it" if name in self.forbidden else "it is no longer offered"
        raise ConfigError(f'Not run: "{name}": {why}. Use the tools offered, or say so.')

    def describes(self, server: Server) -> bool:
        """Return whether this is still what the server offers."""
        return (self.catalogue, self.problem) == (server.catalogue, server.problem)

    def _keep(self, tools: Sequence[McpTool]) -> None:
        """Offer these tools, apart from any in which the model could choose what is meant to be fixed."""
        self.left_out = self.left_out + [
            f'The tool "{tool.own_name}" of server "{tool.server}" was left out: {tool.fixed.why_unsafe}'
            for tool in tools
            if tool.fixed.exposed
        ]
        self.tools = [tool for tool in tools if not tool.fixed.exposed]
        self.tokens = {tool.name: tool.tokens for tool in self.tools}
        self._positions = {tool.own_name: position for position, tool in reversed(list(enumerate(self.tools)))}

    def _add(self, dispatcher: Dispatcher, definition: JsonObject) -> None:
        entry = self.entry
        if policy.approval_for(entry, definition) == "never":
            self.forbidden.append(f"{entry.name}__{definition['name']}")
            return
        left_out = f'The tool "{definition["name"]}" of server "{entry.name}" was left out:'
        if revisions.requires_tasks(definition):
            why = f"it requires MCP tasks, which tooldeck uses only in revision {revisions.MODERN}."
            advice = f'Name it in "excludeTools" to silence this. {revisions.how_to_get_modern()}'
            self.left_out.append(f"{left_out} {why} {advice}")
            return
        try:
            self.tools.append(McpTool.of(dispatcher, entry, definition))
        except SchemaTooLarge:
            self.left_out.append(f"{left_out} its schema is over {MAX_CHARACTERS:,} characters.")
