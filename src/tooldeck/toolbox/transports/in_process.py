"""The transport to a FastMCP object in this process.

A sync tool blocks its server's loop, so the server has a loop of its own. It keeps that one for all its sessions, since
its locks and clients are tied to the loop that first used them. Messages cross as JSON, as they would through a pipe.
"""

import asyncio
import contextlib
import json
import threading
import weakref
from concurrent.futures import Future

from tooldeck import loop
from tooldeck.config.entry import ServerObject
from tooldeck.errors import report_unexpected
from tooldeck.jsontypes import JsonObject
from tooldeck.lifetime import Resource
from tooldeck.toolbox.sdk import installed as sdk
from tooldeck.toolbox.sdk.common import Peer, SessionSetup
from tooldeck.toolbox.transports.interface import Watcher

_GRACE_SECONDS = 2

_loops: weakref.WeakKeyDictionary[ServerObject, Resource[asyncio.AbstractEventLoop]] = weakref.WeakKeyDictionary()


class InProcess:
    """A Transport to a FastMCP object in this process.

    A thread cannot be killed, so a tool that never returns holds its server for good.
    """

    remark = ""
    is_stateless = False
    _serving: Future[None] | None = None

    def __init__(self, server: ServerObject) -> None:
        self._server = server

    async def start(self, watcher: Watcher) -> None:
        """Begin a session of the server, with its lifespan."""
        ours = asyncio.get_running_loop()
        theirs = await _loops.setdefault(self._server, Resource(_start_loop, _stop_loop)).aget()
        self._requests, self._replies = _Lines(theirs), _Lines(ours)

        async def serve() -> None:
            try:
                await sdk.serve_over_pipe(self._server, _Pipe(self._requests, self._replies))
            except (Exception, BaseExceptionGroup) as error:  # a group may hold a tool's SystemExit
                cause = report_unexpected(error, f'The server "{self._server.name}"')
                ours.call_soon_threadsafe(watcher.lose, f"it raised {cause}")

        self._serving = asyncio.run_coroutine_threadsafe(serve(), theirs)

    def connect(self, setup: SessionSetup) -> contextlib.AbstractAsyncContextManager[Peer]:
        """Open a session over the pipe."""
        return sdk.connect_over_pipe(_Pipe(self._replies, self._requests), setup)

    async def stop(self, *, gently: bool) -> None:
        """End the server's input, at which it cancels its calls and leaves its lifespan."""
        if self._serving:
            self._requests.put(None)
            await asyncio.wait([asyncio.wrap_future(self._serving)], timeout=_GRACE_SECONDS)
            self._serving.cancel()

    def never_ran(self, request_id: int) -> bool:
        """Return False, since what was passed to the server may have been read."""
        return False

    def with_evidence(self, cause: str) -> str:
        """Return the cause as it is, since the server logs for itself."""
        return cause


class _Lines:
    """A queue that is written on any thread, and read on one loop. None is the end."""

    def __init__(self, reader: asyncio.AbstractEventLoop) -> None:
        self._reader = reader
        self.waiting: asyncio.Queue[bytes | None] = asyncio.Queue()

    def put(self, line: bytes | None) -> None:
        with contextlib.suppress(RuntimeError):  # at exit, the reader's loop may be closed first
            self._reader.call_soon_threadsafe(self.waiting.put_nowait, line)


class _Pipe:
    """One side's two directions."""

    def __init__(self, incoming: _Lines, outgoing: _Lines) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    async def receive(self) -> JsonObject:
        line = await self._incoming.waiting.get()
        if line is None:
            raise StopAsyncIteration
        message: JsonObject = json.loads(line)
        return message

    async def send(self, line: bytes) -> None:
        self._outgoing.put(line)
        await asyncio.sleep(0)


def _start_loop() -> asyncio.AbstractEventLoop:
    theirs = loop.new_loop()

    def work() -> None:
        loop.run_until_stopped(theirs)
        theirs.close()

    threading.Thread(target=work, name="tooldeck-server", daemon=True).start()
    return theirs


async def _stop_loop(theirs: asyncio.AbstractEventLoop) -> None:
    theirs.call_soon_threadsafe(theirs.stop)
