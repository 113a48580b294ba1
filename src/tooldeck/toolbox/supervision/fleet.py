"""One process's servers. They do not refer to their Toolbox, so they end when nobody holds it or a tool of it."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from tooldeck import loop
from tooldeck.config.entry import ServerEntry
from tooldeck.toolbox.supervision.pool import Pool
from tooldeck.toolbox.supervision.server import Server

if TYPE_CHECKING:
    from langchain_mcp_adapters.client import MultiServerMCPClient

T = TypeVar("T")

_PARALLEL_STARTS = 16  # more would only share the CPU until all of them time out
_RETIRED = "a reload has just replaced it. Ask again."


class Fleet:
    """A Server for each entry, and a Pool for each that serves users or threads apart."""

    def __init__(self, entries: Iterable[ServerEntry], client: "MultiServerMCPClient | None") -> None:
        self.making_offers = threading.Lock()  # kept here, since a forked child must have its own
        self._client, self._starts = client, asyncio.Semaphore(_PARALLEL_STARTS)
        self._shared: dict[tuple[str, int], Server] = {}
        self._pools: dict[tuple[str, int], Pool] = {}
        # For the sessions that last for one call, beside an entry's shared one.
        self._spare: dict[tuple[str, int], asyncio.Semaphore] = {}
        self.add(entries)

    def add(self, entries: Iterable[ServerEntry]) -> None:
        """Add the entries' Servers, without starting them."""
        for entry in entries:
            self._shared[entry.key] = self._new_server(entry)
            self._spare[entry.key] = asyncio.Semaphore(max(1, entry.max_sessions - 1))
            if entry.keeps_users_apart and entry.is_usable:
                self._pools[entry.key] = Pool(entry, self._client, self._starts)

    async def retire(self, entries: Sequence[ServerEntry]) -> None:
        """Close the entries' servers for good, and let go of them. Call it on our loop."""
        closings = [self._shared[entry.key].close() for entry in entries]
        closings += [self._pools[entry.key].close() for entry in entries if entry.key in self._pools]
        await asyncio.gather(*closings)
        for entry in entries:
            del self._shared[entry.key], self._spare[entry.key]
            self._pools.pop(entry.key, None)

    def server_for(self, entry: ServerEntry) -> Server:
        """Return the Server of an entry that `entry_for` has made its caller's. Call it on our loop."""
        if not self._is_pooled(entry):
            return self._shared.get(entry.key) or self._new_server(replace(entry, problem=_RETIRED))
        return self._pools[entry.key].server_for(entry) if entry.is_usable else self._new_server(entry)

    async def use(self, entries: Sequence[ServerEntry], work: Callable[[list[Server]], Awaitable[T]]) -> T:
        """Run `work` on the entries' Servers, from any loop.

        A Pool may drop an idle Server at any await, so they are found in the step that uses them.
        """

        async def begin() -> T:
            return await work([self.server_for(entry) for entry in entries])

        return await loop.call(begin())

    async def servers_for(self, entries: Sequence[ServerEntry]) -> list[Server]:
        """Return the entries' Servers, from any loop. They are only to be looked at."""

        async def look_up() -> list[Server]:
            return [self.server_for(entry) for entry in entries]

        needs_our_loop = any(map(self._is_pooled, entries))
        return await (loop.call(look_up()) if needs_our_loop else look_up())

    def place_for(self, entry: ServerEntry) -> contextlib.AbstractAsyncContextManager[None]:
        """Hold room, within `maxSessions`, for a session that lasts for one call. Call it on our loop."""
        return self._pools[entry.key].place() if self._is_pooled(entry) else self._spare[entry.key]

    async def end_thread(self, user: str | None, thread: str) -> None:
        """Close the sessions that were that thread's."""
        for pool in list(self._pools.values()):  # a reload may add to them meanwhile
            pool.end_thread(user, thread)

    async def close(self) -> None:
        """Close every server for good."""
        closings = [server.close() for server in self._shared.values()]
        await asyncio.gather(*closings, *(pool.close() for pool in self._pools.values()))

    def _is_pooled(self, entry: ServerEntry) -> bool:
        return entry.is_personal and entry.key in self._pools

    def _new_server(self, entry: ServerEntry) -> Server:
        return Server(entry, self._client, lambda _: self._starts)
