"""What the servers in a scope offer at one moment. It never changes, so any thread may read it."""

import copy
import functools
import json
from collections.abc import Callable, Container, Sequence
from typing import Self

from tooldeck import loop
from tooldeck.codes import coded, meaning_of
from tooldeck.config.servers import Config
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.toolbox.offer import Offer
from tooldeck.toolbox.scope import Scope
from tooldeck.toolbox.supervision.server import Server
from tooldeck.toolbox.tool import McpTool

_INDEXES_KEPT = 16


class Inventory:
    """Gathers the servers' Offers within a scope. That is cheap, so each run can have its own."""

    def __init__(self, config: Config, offers: Sequence[Offer], scope: Scope) -> None:
        self._config, self._offers, self._scope = config, offers, scope
        self._all_tools = [tool for offer in offers for tool in offer.tools]
        self.tools: dict[str, McpTool] = {}
        for tool in filter(scope.allows, self._all_tools):
            self.tools.setdefault(tool.name, tool)
        sizes = {name: tokens for offer in offers for name, tokens in offer.tokens.items()}
        self.tokens = sum(sizes[name] for name in self.tools)  # what offering them all costs a request

        self.catalogues = {offer.entry.name: offer.catalogue for offer in offers if offer.catalogue}
        self.unavailable = {
            offer.entry.name: offer.problem for offer in offers if offer.problem and offer.entry.enabled
        }
        self.dormant = {offer.entry.name for offer in offers if offer.entry.is_dormant}
        self.left_out = [why for offer in offers for why in offer.left_out]
        self.forbidden = [name for offer in offers for name in offer.forbidden]
        self.cautions = [*config.warnings, *(caution for offer in offers for caution in offer.cautions)]

        self.whole = {name: catalogue for name, catalogue in self.catalogues.items() if scope.covers(name)}
        self.with_resources = [name for name, catalogue in self.whole.items() if catalogue.has_resources]
        has_no_tools = {offer.entry.name for offer in offers if not offer.tools}
        in_use = {tool.server for tool in self.tools.values()} | (has_no_tools & self.whole.keys())
        self.instructions = {
            name: catalogue.instructions
            for name, catalogue in self.catalogues.items()
            if catalogue.instructions and name in in_use
        }

    @property
    def warnings(self) -> list[str]:
        """What a user should know is missing, or is not restricted as they meant."""
        down = {name: why for name, why in self.unavailable.items() if name not in self.dormant}
        return [
            *(
                coded("server_unavailable", f'Server "{name}" is unavailable: {down[name]}', subject=name)
                for name in down
            ),
            *(why if meaning_of(why) else coded("tools_left_out", why) for why in self.left_out),
            *(coded("restriction_unused", caution) for caution in self.cautions),
        ]

    @property
    def notes(self) -> list[str]:
        """Advice for whoever inspects the servers, which a run does not give."""
        return [note for offer in self._offers for note in offer.notes]

    @property
    def needs_a_user(self) -> list[str]:
        """Why the servers that serve each user apart were left out, where that is no warning."""
        entries = [offer.entry for offer in self._offers if offer.entry.is_personal and offer.entry.is_dormant]
        return [f'Server "{entry.name}" is left out: {entry.problem}' for entry in entries]

    def mistakes_in_scope(self, own_tools: Sequence[object]) -> list[str]:
        """Return warnings of what in the scope matches nothing, among the servers' tools and the user's own."""
        unlisted = [entry.name for entry in self._config.servers if entry.enabled and entry.name not in self.catalogues]
        mistakes = self._scope.mistakes([*self._all_tools, *own_tools], self.catalogues.keys(), unlisted)
        return [coded("scope_matches_nothing", mistake) for mistake in mistakes]

    def only(self, names: Container[str]) -> Self:
        """Return a copy that has only these of its tools."""
        narrowed = copy.copy(self)
        narrowed.tools = {name: tool for name, tool in self.tools.items() if name in names}
        narrowed.tokens = sum(tool.tokens for tool in narrowed.tools.values())
        vars(narrowed).pop("_rank", None)
        return narrowed

    def describes(self, servers: Sequence[Server]) -> bool:
        """Return whether this is still what the servers offer."""
        return all(offer.describes(server) for offer, server in zip(self._offers, servers, strict=True))

    def is_out_of_scope(self, name: str) -> bool:
        """Return whether the name is that of a tool, or begins with that of a server, which the scope keeps out."""
        if not self._scope.reaches(name.partition("__")[0]) and "__" in name:
            return True
        named = [tool for tool in self._all_tools if name == tool.name or name in _other_names(tool)]
        return bool(named) and not any(map(self._scope.allows, named))

    def find(self, name: str) -> McpTool:
        """Return a tool by its alias, or by its own name where only one server has that. Raises ConfigError."""
        if name in self.tools:
            return self.tools[name]
        found = [tool for tool in self.tools.values() if name in _other_names(tool)]
        if len(found) > 1:
            raise ConfigError(f'Several servers have "{name}". Use one of: {", ".join(tool.name for tool in found)}.')
        if found:
            return found[0]
        if self.is_out_of_scope(name):
            raise out_of_scope(name)
        names = [*self.tools, *(tool.own_name for tool in self.tools.values())]
        raise ConfigError(f'There is no tool named "{name}", or the config forbids it.{did_you_mean(name, names)}')

    def search(self, query: str, k: int) -> list[McpTool]:
        """Return the tools that best match a request. Blocks, and may load an embedding model."""
        tools = list(self.tools.values())
        return [tools[position] for position in self._rank(query, k)]

    @functools.cached_property
    def _rank(self) -> Callable[[str, int], list[int]]:
        return _ranking_of(tuple(tool.search_text for tool in self.tools.values()))


def out_of_scope(name: str) -> ConfigError:
    """Return the error that the model is given when it calls a tool that it may not."""
    return ConfigError(f'Not run: "{name}" is outside the scope of this run. Use the tools offered, or say so.')


@functools.lru_cache(_INDEXES_KEPT)
def _ranking_of(texts: tuple[str, ...]) -> Callable[[str, int], list[int]]:
    """Return a search over these tools.

    Runs that see the very same tools share an index, which takes a while to make.
    """
    loop.load("tooldeck.search.tools")
    from tooldeck.search.tools import ToolIndex, ToolText

    index = ToolIndex([ToolText(*json.loads(text)) for text in texts])
    return functools.lru_cache(128)(index.search)  # a task is ranked again at each of its steps


def _other_names(tool: McpTool) -> list[str]:
    return [tool.own_name, *(f"{tool.server}{separator}{tool.own_name}" for separator in ("__", "_", ".", "/", ":"))]
