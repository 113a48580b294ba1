"""All the servers of one config. Its coroutines may be awaited on any loop."""

import itertools
import logging
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING, Self, cast

from tooldeck import loop
from tooldeck.config.callers import Caller
from tooldeck.config.entry import ServerEntry
from tooldeck.config.locations import bundled
from tooldeck.config.servers import Config, ConfigSource, HasConnections, load_config
from tooldeck.errors import ConfigError
from tooldeck.lifetime import closed
from tooldeck.toolbox.dispatcher import Dispatcher
from tooldeck.toolbox.listener import Elicit
from tooldeck.toolbox.names import alias
from tooldeck.toolbox.offer_cache import OfferCache
from tooldeck.toolbox.scope import Scope, name_of
from tooldeck.toolbox.supervision.fleet import Fleet
from tooldeck.toolbox.view import View

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool
    from langchain_mcp_adapters.client import MultiServerMCPClient

    from tooldeck.toolbox.inventory import Inventory
    from tooldeck.toolbox.tool import McpTool

log = logging.getLogger("tooldeck")


class Toolbox:
    """The servers of a config or a MultiServerMCPClient, supervised, and their tools as LangChain tools.

    With `lazy`, a server whose tools are known from an earlier start stays off until one is called.
    `elicit` answers a server's Question; without it, questions are declined.
    """

    def __init__(
        self, config: ConfigSource | Config = None, *, lazy: bool = True, elicit: Elicit | None = None
    ) -> None:
        self.config, self._source = load_config(config), config
        self._entries = {entry.key: entry for entry in self.config.servers}  # also those waiting to be retired
        self._revisions = itertools.count(1)
        self.client = cast("MultiServerMCPClient", config) if isinstance(config, HasConnections) else None
        self.elicit = elicit
        self.is_lazy = lazy
        self._dispatcher = Dispatcher(self._entries.values(), self.client, elicit)
        self._offers = OfferCache(self._dispatcher)
        self._warned: set[str] = set()

    def tools(self) -> "list[BaseTool]":
        """Return every tool, in the config's order. A server that is down is logged as a warning, and left out."""
        return loop.run(self.atools())

    async def atools(self) -> "list[BaseTool]":
        """Return every tool, as `tools` does, for async callers."""
        inventory = await self.inventory()
        for warning in inventory.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning)
        return list(inventory.tools.values())

    def search(self, query: str, k: int = 5) -> "list[BaseTool]":
        """Return the tools that best match a request, best first."""
        return loop.run(self.asearch(query, k))

    async def asearch(self, query: str, k: int = 5) -> "list[BaseTool]":
        """Search as `search` does, for async callers."""
        return list(await self.view().search(query, k))

    def close(self) -> None:
        """End the servers. Entering the Toolbox starts them afresh."""
        loop.wait(self.start_closing())

    async def aclose(self) -> None:
        """End the servers, as `close` does, for async callers."""
        await closed(self.start_closing())

    def __enter__(self) -> Self:
        return loop.run(self.__aenter__())

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        self.reopen()
        try:
            await self.inventory()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    def offers(self, tool: object) -> bool:
        """Internal: return whether a tool is one of its own. Raises ConfigError for another Toolbox's of that name."""
        known = getattr(tool, "metadata", None) or {}
        is_named_alike = hasattr(tool, "dispatcher") and name_of(tool) == alias(known["server"], known["tool"])
        if not (is_named_alike and any(entry.name == known["server"] for entry in self.config.servers)):
            return False
        if cast("McpTool", tool).dispatcher is not self._dispatcher:
            raise ConfigError(
                f'The tool "{name_of(tool)}" is from another Toolbox, and this config has a server "{known["server"]}" '
                "too. Pass that Toolbox as the config and leave its tools out of tools=, or rename one of the servers."
            )
        return True

    def reopen(self) -> None:
        """Internal: allow it to be used again after `close`."""
        self._dispatcher.reopen()

    def start_closing(self) -> Future[None]:
        """Internal: start ending the servers, without waiting."""
        return self._dispatcher.start_closing()

    def reload(self, restart: Collection[str] = ()) -> list[ServerEntry]:
        """Internal: read the config again, for the views made from now on. Blocks. Raises ConfigError.

        An entry that is as it was keeps its server, unless `restart` names it. The others are returned, to be retired
        once no run uses them.
        """
        # A file that has gone is an error: the bundled servers have none of its restrictions.
        was_found = self._source is None and self.config.workspace != bundled()
        read = load_config(self.config.path if was_found else self._source)
        fleet, before, revision = self.fleet(), self.config.servers, next(self._revisions)
        kept = {entry.name: entry for entry in before if entry in read.servers and entry.name not in restart}
        servers = [kept.get(entry.name) or replace(entry, revision=revision) for entry in read.servers]
        added = [entry for entry in servers if entry.name not in kept]
        self._entries.update({entry.key: entry for entry in added})
        fleet.add(added)
        self.config = replace(read, servers=tuple(servers))
        return [entry for entry in before if entry.name not in kept]

    async def retire(self, entries: Sequence[ServerEntry]) -> None:
        """Internal: close and forget the servers that a reload has replaced. On our loop."""
        fleet = self._dispatcher.fleet_if_made()
        if fleet:
            await fleet.retire(entries)
        for entry in entries:
            self._entries.pop(entry.key)

    def view(self, scope: Scope | None = None, caller: Caller | None = None) -> View:
        """Internal: return what a caller sees. With none, the servers that serve each caller apart are left out."""
        scope, caller = scope or Scope(), caller or Caller(is_just_looking=True)
        return View(self.config, self._dispatcher, self._offers, scope, caller, lazy=self.is_lazy)

    async def inventory(self) -> "Inventory":
        """Internal: return all that is on offer now. Raises ConfigError if a required server is down."""
        return await self.view().inventory()

    def fleet(self) -> Fleet:
        """Internal: return this process's servers. Raises ConfigError once it is closed."""
        return self._dispatcher.fleet()

    def end_thread(self, user: str | None, thread: str) -> None:
        """Internal: start closing the sessions that were that thread's. From any thread."""
        fleet = self._dispatcher.fleet_if_made()
        if fleet and any(entry.session == "thread" for entry in list(self._entries.values())):
            loop.submit(fleet.end_thread(user, thread))
