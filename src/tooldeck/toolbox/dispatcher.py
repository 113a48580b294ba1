"""Sends tool calls to a Toolbox's servers. Each tool holds it, so the servers last as long as any tool does."""

import functools
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING

from tooldeck import loop
from tooldeck.config.entry import ServerEntry
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject
from tooldeck.lifetime import Resource
from tooldeck.toolbox.diagnosis import NotDelivered, Rejected, ServerError
from tooldeck.toolbox.listener import Elicit, Listener, current_listener
from tooldeck.toolbox.meta import with_meta
from tooldeck.toolbox.supervision.fleet import Fleet
from tooldeck.toolbox.supervision.server import CLOSED, CheckCatalogue

if TYPE_CHECKING:
    from langchain_mcp_adapters.client import MultiServerMCPClient


class Dispatcher:
    """Owns this process's Fleet, and follows each call to its server and back."""

    def __init__(
        self, entries: Iterable[ServerEntry], client: "MultiServerMCPClient | None", elicit: Elicit | None
    ) -> None:
        self.client, self.elicit = client, elicit
        self._fleet = Resource(functools.partial(Fleet, entries, client), Fleet.close)
        self._is_closed = False

    def fleet(self) -> Fleet:
        """Return this process's servers. Raises ConfigError once they are closed."""
        if self._is_closed:
            raise ConfigError("The servers are closed. Use an Agent or Toolbox inside its `with` block.")
        return self._fleet.get()

    def fleet_if_made(self) -> Fleet | None:
        """Return this process's servers, or None if nothing has needed them yet."""
        return self._fleet.peek()

    def reopen(self) -> None:
        """Allow calls again after `start_closing`."""
        self._is_closed = False

    def start_closing(self) -> Future[None]:
        """Refuse further calls, and start ending the servers."""
        self._is_closed = True
        return self._fleet.close()

    def listener(self) -> Listener:
        """Return the listener of the run whose call this is, or else a default one."""
        elicit = functools.partial(loop.ask, self.elicit) if self.elicit else None
        return current_listener.get() or Listener(self, elicit=elicit)

    async def call(
        self,
        entry: ServerEntry,
        params: JsonObject,
        listener: Listener,
        headers: Mapping[str, str] | None = None,
        *,
        check: CheckCatalogue,
    ) -> JsonObject:
        """Call a tool, and return its result as the server sent it. Raises ServerError."""
        if self._is_closed:
            raise NotDelivered(CLOSED)
        fleet = self.fleet()
        if not listener.delivery.begin(params):
            raise ServerError("it has not answered this call.")
        whole = with_meta(params, listener.meta)  # a repeat is known by its params alone, whatever its span

        async def send() -> JsonObject:
            if not (headers and entry.url):
                return await fleet.server_for(entry).request("tools/call", whole, listener, check)
            async with fleet.place_for(entry):
                return await fleet.server_for(entry).request_with(headers, "tools/call", whole, listener)

        try:
            result = await loop.call(send())
        except (NotDelivered, Rejected):
            listener.delivery.settle(params)
            raise
        listener.delivery.settle(params)
        return result
