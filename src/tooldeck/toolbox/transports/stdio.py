"""The stdio transport. The SDK's own has no way to skip stray output, cap stderr or notice an exit."""

import asyncio
import contextlib
import logging
from collections import Counter
from typing import TYPE_CHECKING, cast

from tooldeck import loop
from tooldeck.config.entry import ServerEntry
from tooldeck.config.locations import home
from tooldeck.jsontypes import JsonObject
from tooldeck.secrets import mask
from tooldeck.toolbox import diagnosis, names
from tooldeck.toolbox.transports import children, messages
from tooldeck.toolbox.transports.interface import Watcher

if TYPE_CHECKING:
    from tooldeck.toolbox.sdk.common import Peer, SessionSetup

MAX_MESSAGE_BYTES = 64 * 1024 * 1024
LOG_BYTES = 64 * 1024
_MOST_WAITING = 1000  # notifications of one kind; a flood's others are dropped

log = logging.getLogger("tooldeck.traffic")


class Stdio(asyncio.SubprocessProtocol):
    """A Transport over a child process. Its output is read without the SDK, which may still be being imported."""

    is_stateless = False
    _watcher: Watcher

    def __init__(self, entry: ServerEntry) -> None:
        self._entry = entry
        self._messages: asyncio.Queue[JsonObject] = asyncio.Queue()
        self._waiting: Counter[str] = Counter()  # the notifications among them, by method
        self._line, self._stderr, self._stray = bytearray(), bytearray(), b""
        self._process: asyncio.SubprocessTransport | None = None
        self._exited: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def start(self, watcher: Watcher) -> None:
        """Start the process, so that the server boots while the SDK is imported."""
        self._watcher = watcher
        self._process = await children.spawn(self._entry, lambda: self)

    def connect(self, setup: "SessionSetup") -> "contextlib.AbstractAsyncContextManager[Peer]":
        """Open a session over the process's pipes. The adapters take only the SDK's transport, so they have no part."""
        from tooldeck.toolbox.sdk import installed as sdk  # loaded by now

        return sdk.connect_over_pipe(self, setup)

    async def stop(self, *, gently: bool) -> None:
        """End the process and all that it started, and keep its log."""
        if self._process:
            await children.end(self._process, self._exited, grace=2 if gently else 0)
        if self._stderr:
            await loop.in_thread(self._save_log)

    def never_ran(self, request_id: int) -> bool:
        """Return False, since what was written to a process may have been read."""
        return False

    def with_evidence(self, cause: str) -> str:
        """Add what the process printed to a failure."""
        return diagnosis.add_evidence(cause, _readable(self._stderr), self._stray_output())

    @property
    def remark(self) -> str:
        """Describe any text on stdout that was not a message."""
        return diagnosis.about_stray_output(self._stray_output())

    async def receive(self) -> JsonObject:
        """Return the next message."""
        if not self._messages.empty():
            await asyncio.sleep(0)  # or a backlog would hold the loop until it was cleared
        message = await self._messages.get()
        if "id" not in message:
            self._waiting[str(message.get("method"))] -= 1
        return message

    async def send(self, line: bytes) -> None:
        """Write a message. Raises BrokenPipeError."""
        assert self._process
        stdin = cast("asyncio.WriteTransport", self._process.get_pipe_transport(0))
        if stdin.is_closing():
            await asyncio.wait([self._exited], timeout=1)
            if self._exited.done():  # which says more than a broken pipe does
                self._report_exit()
            raise BrokenPipeError
        stdin.write(line)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._stderr += data
            del self._stderr[:-LOG_BYTES]
            if log.isEnabledFor(logging.DEBUG):
                log.debug("%s stderr: %s", self._entry.name, _readable(data[:8000])[:2000].rstrip())
            return
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._line = bytes(self._line + end), bytearray()
            self._take(line)
        self._line += rest
        if len(self._line) > MAX_MESSAGE_BYTES:
            self._line.clear()
            self._watcher.lose(f"it sent a message over the limit of {MAX_MESSAGE_BYTES >> 20} MB.")

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:  # usually an exit, which says more, is about to be reported
            asyncio.get_running_loop().call_later(0.5, self._watcher.lose, "it closed its stdout.")

    def process_exited(self) -> None:
        self._exited.set_result(None)
        # Its last words may still be in the pipes.
        asyncio.get_running_loop().call_later(0.05, self._report_exit)

    def _report_exit(self) -> None:
        code = self._process.get_returncode() if self._process else None
        self._watcher.lose(f"it was killed by signal {-code}." if code and code < 0 else f"it exited with code {code}.")

    def _take(self, line: bytes) -> None:
        message, stray = messages.read(line)
        if message and self._has_room_for(message):
            self._messages.put_nowait(message)
        self._stray = stray.strip()[:1000] or self._stray

    def _has_room_for(self, message: JsonObject) -> bool:
        if "id" in message:
            return True
        method = str(message.get("method"))
        if self._waiting[method] >= _MOST_WAITING:
            return False
        self._waiting[method] += 1
        return True

    def _stray_output(self) -> str:
        stray = self._stray or bytes(self._line[:1000]).strip()
        return _readable(stray)[:200].strip() or stray[:20].hex(" ")

    def _save_log(self) -> None:
        with contextlib.suppress(OSError):
            path = home("logs") / f"{names.alias(self._entry.name, 'stderr')}.log"
            path.write_bytes(_readable(self._stderr).encode())


def _readable(data: bytes | bytearray) -> str:
    return mask(messages.decoded(bytes(data)))
