"""The sessions of one entry that each user or thread has apart. Runs on our loop."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tooldeck import loop, secrets
from tooldeck.config.entry import ServerEntry
from tooldeck.errors import ConfigError
from tooldeck.toolbox.supervision.server import CLOSED, Server

if TYPE_CHECKING:
    from langchain_mcp_adapters.client import MultiServerMCPClient

_LISTS_PER_SESSION = 10  # a list of tools outlives its session, so that a run need not connect again to see it
_LOOK_FOR_ROOM_EVERY = 0.02  # seconds


@dataclass
class _Member:
    server: Server
    used_at: float


class Pool:
    """Keeps a Server for each user or thread.

    At most `maxSessions` are open. The one unused for longest makes room, and one in use is never ended.
    """

    def __init__(self, entry: ServerEntry, client: "MultiServerMCPClient | None", starts: asyncio.Semaphore) -> None:
        self._entry, self._client, self._starts = entry, client, starts
        self._members: dict[object, _Member] = {}  # the least recently used first
        self._admitted: set[object] = set()  # Servers, and a token for each `place`
        self._admitting = asyncio.Lock()
        self._closings: set[asyncio.Task[None]] = set()
        self._sweeper: asyncio.Task[None] | None = None
        self._is_closed = False

    def server_for(self, entry: ServerEntry) -> Server:
        """Return the Server of a filled-in entry. Other credentials mean another session, even for the same user."""
        if self._is_closed:
            raise ConfigError(f'Server "{entry.name}": {CLOSED}')
        key = (entry.session_user, entry.thread, entry.credentials)
        member = self._members.pop(key, None) or self._new_member(entry)
        member.used_at = time.monotonic()
        self._members[key] = member
        if self._sweeper is None or self._sweeper.done():
            self._sweeper = loop.detached(self._sweep())
        return member.server

    @contextlib.asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        """Hold room for a session that lasts for one call."""
        token = object()
        await self._let_in(token)
        try:
            yield
        finally:
            self._admitted.discard(token)

    def end_thread(self, user: str | None, thread: str) -> None:
        """Close the sessions that were that thread's."""
        for key, member in list(self._members.items()):
            if (member.server.entry.session_user, member.server.entry.thread) == (user, thread):
                self._forget(key)

    async def close(self) -> None:
        """Close every session for good."""
        self._is_closed = True
        if self._sweeper:
            self._sweeper.cancel()
        for key in list(self._members):
            self._forget(key)
        await asyncio.gather(*self._closings)

    def _new_member(self, entry: ServerEntry) -> _Member:
        excess = len(self._members) + 1 - self._entry.max_sessions * _LISTS_PER_SESSION
        if excess > 0:
            idle = [key for key, member in self._members.items() if not member.server.is_busy]
            for key in idle[:excess]:
                self._forget(key)
        secrets.borrow(entry.credentials)
        return _Member(Server(entry, self._client, self._admit), time.monotonic())

    def _forget(self, key: object) -> None:
        closing = loop.detached(self._close(self._members.pop(key).server))
        self._closings.add(closing)
        closing.add_done_callback(self._closings.discard)

    async def _close(self, server: Server) -> None:
        try:
            await server.close()
        finally:
            self._admitted.discard(server)
            secrets.give_back(server.entry.credentials)

    @contextlib.asynccontextmanager
    async def _admit(self, server: Server) -> AsyncIterator[None]:
        self._admitted.discard(server)
        await self._let_in(server)
        async with self._starts:
            yield

    async def _let_in(self, holder: object) -> None:
        async with self._admitting:  # a queue, so that the first to wait is the first in
            while len(self._admitted) >= self._entry.max_sessions:
                await self._make_room()
            self._admitted.add(holder)

    async def _make_room(self) -> None:
        idle = [member.server for member in self._members.values() if not member.server.is_busy]
        leaving = [server for server in idle if server in self._admitted]
        if not leaving:
            await asyncio.sleep(_LOOK_FOR_ROOM_EVERY)
            return
        server = next((server for server in leaving if not server.is_connected), leaving[0])
        self._admitted.discard(server)
        await server.disconnect(self._entry.startup_timeout)  # until the server lets go, it has one more than the cap

    async def _sweep(self) -> None:
        seconds = self._entry.idle_timeout
        while self._members:
            await asyncio.sleep(seconds / 10)
            for key, member in list(self._members.items()):
                if member.server.is_busy:
                    member.used_at = time.monotonic()
                elif time.monotonic() - member.used_at > seconds:
                    self._forget(key)
