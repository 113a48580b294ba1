"""What one caller sees of a Toolbox: the servers in its scope, and its own sessions. Await it on any loop."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

from tooldeck import loop
from tooldeck.config.callers import Caller, entry_for
from tooldeck.config.entry import ServerEntry
from tooldeck.config.servers import Config
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox.diagnosis import ServerError
from tooldeck.toolbox.dispatcher import Dispatcher
from tooldeck.toolbox.fixing import Fixing
from tooldeck.toolbox.hiding import about_hidden, secrets_of
from tooldeck.toolbox.offer_cache import OfferCache
from tooldeck.toolbox.results import Outcome, to_outcome
from tooldeck.toolbox.scope import Scope
from tooldeck.toolbox.supervision.server import RESOURCE_LISTS, Server, ServerStatus

if TYPE_CHECKING:
    from tooldeck.toolbox.inventory import Inventory
    from tooldeck.toolbox.tool import McpTool

T = TypeVar("T")


class View:
    """Gives one caller the servers in its scope. Nothing here can start or reach any other."""

    def __init__(
        self, config: Config, dispatcher: Dispatcher, offers: OfferCache, scope: Scope, caller: Caller, *, lazy: bool
    ) -> None:
        self._dispatcher, self._offers, self._is_lazy = dispatcher, offers, lazy
        self.scope = scope
        self.config = config  # as it is now, so that a reload changes nothing under a run
        reached = (entry for entry in self.config.servers if scope.reaches(entry.name))
        self.entries = {entry.name: entry_for(entry, caller) for entry in reached}
        self._inventory: Inventory | None = None
        self._fixing = Fixing(config, caller.arguments)

    async def launch(self) -> None:
        """Start whatever must start, without waiting for it."""
        servers = await self._servers()
        if not all(server.is_settled for server in servers):
            await self._use(functools.partial(_launch, lazy=self._is_lazy))

    async def require_servers(self) -> None:
        """Start the required servers, and no others. Raises ConfigError if one is down."""
        required = [name for name, entry in self.entries.items() if entry.required]
        if required:
            _check_required(await self._settled(required))

    async def inventory(self, *, require_servers: bool = True) -> "Inventory":
        """Return what is on offer now.

        With `require_servers`, a required server that is down or a bad fixed argument raises ConfigError.
        """
        servers = await self._settled()
        if require_servers:
            _check_required(servers)
        inventory = await self._inventory_of(servers)
        if doubted := self._fixing.take_doubted():  # the mistake may be the cache's
            await self._use(_verify, doubted)
            inventory = await self._inventory_of(await self._servers())
        if require_servers:
            self._fixing.check()
        return inventory

    async def inventory_so_far(self) -> "Inventory":
        """Start whatever must start, and say what is on offer without waiting for it."""
        await self.launch()
        return await self._inventory_of(await self._servers())

    async def check(self) -> None:
        """Try every server now, so that its status is not one from the cache."""
        await self._use(_check)

    async def statuses(self) -> list[ServerStatus]:
        """Return how each server is now, without starting any."""
        return [server.status() for server in await self._servers()]

    async def wait_for(self, names: Iterable[str]) -> None:
        """Let these servers finish starting. One that hung before is not otherwise waited for."""
        for name in names:
            if name in (await self.inventory()).unavailable:
                await self._use_one(name, Server.finish_starting)

    async def find(self, name: str) -> "McpTool":
        """Return a tool by any of its names. A miss may be the cache's fault, so it first starts those servers."""
        inventory = await self.inventory()
        with contextlib.suppress(ConfigError):
            return inventory.find(name)
        if not inventory.is_out_of_scope(name):
            await self._use(_verify)
        return (await self.inventory()).find(name)

    async def current(self, tool: "McpTool") -> "McpTool":
        """Return the tool as its running server defines it now, starting the server if need be.

        Raises ConfigError if the tool is now gone, forbidden or out of scope. If the server cannot start, the tool is
        returned as it is, since a call of it then fails unsent.
        """
        from tooldeck.toolbox.inventory import out_of_scope  # loaded by whoever found the tool

        if tool.server not in self.entries:
            raise out_of_scope(tool.name)
        (server,) = await self._servers([tool.server])
        if not server.is_up_to_date:
            server = await self._use_one(tool.server, _refreshed)
        if server.problem or server.catalogue is None:
            return tool
        found = (await self._offers.offer_of(server)).find(tool.own_name)
        if not self.scope.allows(found):
            raise out_of_scope(tool.name)
        if self._fixing.arguments:
            await self.inventory()  # which checks them against the running server's tools
        found = found.with_fixed(self._fixing.arguments)
        if found.fixed.exposed:
            raise ConfigError(f'Not run: "{tool.name}": {found.fixed.why_unsafe}')
        return found

    async def search(self, query: str, k: int) -> "list[McpTool]":
        """Return the tools that best match a request, best first."""
        return await loop.in_thread((await self.inventory()).search, query, k)

    async def problem_with(self, name: str) -> str | None:
        """Return why the server does not answer now, or None if it does."""
        await self.inventory()
        if not self.entries[name].is_usable:
            return self.entries[name].problem
        try:
            await self._use_one(name, lambda server: server.list_all("tools/list", "tools"))
        except ServerError as error:
            return str(error)
        return None

    async def resources(self, server: str | None = None) -> list[dict[str, str]]:
        """Return one server's resources and their templates, or every server's."""
        found = []
        for name in [server] if server else (await self.inventory()).with_resources:
            for method, key in RESOURCE_LISTS:
                for item in await self._ask(name, functools.partial(Server.list_all, method=method, key=key)):
                    uri, description = item.get("uri") or item.get("uriTemplate"), item.get("description") or ""
                    found.append({"server": name, "uri": uri, "name": item["name"], "description": description})
        shown = [secrets_of(self.entries[resource["server"]]).hide_in(resource) for resource in found]
        if shown != found:
            self._dispatcher.listener().warn(about_hidden("the list of resources"))
        return shown

    async def read_resource(self, server: str, uri: str) -> Outcome:
        """Return a resource's content. Raises ConfigError."""
        listener = self._dispatcher.listener()
        result = await self._ask(server, lambda target: target.request("resources/read", {"uri": uri}, listener))
        return self._outcome(server, {"content": result.get("contents")}, "a resource")

    async def fill_prompt(self, server: str, name: str, arguments: dict[str, str]) -> str:
        """Return the text of a server's prompt. Raises ConfigError."""
        params, listener = {"name": name, "arguments": arguments}, self._dispatcher.listener()
        result = await self._ask(server, lambda target: target.request("prompts/get", params, listener))
        return "\n\n".join(self._outcome(server, message, "a prompt").text for message in result.get("messages", ()))

    async def _inventory_of(self, servers: Sequence[Server]) -> "Inventory":
        if self._inventory is None or not self._inventory.describes(servers):
            await loop.aload("tooldeck.toolbox.inventory")  # it needs LangChain
            from tooldeck.toolbox.inventory import Inventory

            offers = await self._fixing.applied_to([await self._offers.offer_of(server) for server in servers])
            self._inventory = Inventory(self.config, offers, self.scope)
        return self._inventory

    def _outcome(self, server: str, result: JsonObject, what: str) -> Outcome:
        outcome = to_outcome(result, secrets_of(self.entries[server]))
        if outcome.hides_a_secret:
            self._dispatcher.listener().warn(about_hidden(f'{what} of "{server}"'))
        return outcome

    async def _ask(self, name: str, question: Callable[[Server], Awaitable[T]]) -> T:
        await self.inventory()
        if not self.scope.covers(name):
            raise ConfigError(f'The resources and prompts of "{name}" are outside the scope of this run.')
        if name not in self.entries or not self.entries[name].is_usable:
            raise ConfigError(f'There is no usable server named "{name}".{did_you_mean(name, self.entries)}')
        try:
            return await self._use_one(name, question)
        except ServerError as error:
            raise ConfigError(f'Server "{name}": {error}') from None

    async def _settled(self, names: Sequence[str] | None = None) -> list[Server]:
        servers = await self._servers(names)
        if all(server.is_settled for server in servers):
            return servers
        return await self._use(functools.partial(_settle, lazy=self._is_lazy), names)

    async def _servers(self, names: Sequence[str] | None = None) -> list[Server]:
        return await self._dispatcher.fleet().servers_for(self._entries_of(names))

    async def _use(self, work: Callable[[list[Server]], Awaitable[T]], names: Sequence[str] | None = None) -> T:
        return await self._dispatcher.fleet().use(self._entries_of(names), work)

    async def _use_one(self, name: str, work: Callable[[Server], Awaitable[T]]) -> T:
        return await self._use(lambda servers: work(servers[0]), [name])

    def _entries_of(self, names: Sequence[str] | None) -> list[ServerEntry]:
        return [self.entries[name] for name in (self.entries if names is None else names)]


def _check_required(servers: Sequence[Server]) -> None:
    for server in servers:
        if server.entry.required and server.entry.enabled and server.catalogue is None:
            raise ConfigError(f'The required server "{server.entry.name}" is unavailable: {server.problem}')


async def _launch(servers: Sequence[Server], *, lazy: bool) -> None:
    for server in servers:
        server.launch(lazy=lazy)


async def _settle(servers: list[Server], *, lazy: bool) -> list[Server]:
    await _launch(servers, lazy=lazy)
    await asyncio.gather(*(server.settle() for server in servers))
    return servers


async def _refreshed(server: Server) -> Server:
    await server.refresh()
    return server


async def _check(servers: Sequence[Server]) -> None:
    await asyncio.gather(*(server.check() for server in servers))


async def _verify(servers: Sequence[Server]) -> None:
    await asyncio.gather(*(server.verify() for server in servers))
