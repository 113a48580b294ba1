"""What a session needs of the way to its server. The ways are `stdio.py`, `http.py` and `in_process.py`."""

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from tooldeck.toolbox.sdk.common import Peer, SessionSetup


class Watcher(Protocol):
    """Hears how the connection fares."""

    def lose(self, cause: str | Exception) -> None:
        """Report that the connection has ended."""

    def doubt(self) -> None:
        """Report that the connection may have ended."""

    def refuse(self, request_id: int, cause: Exception) -> None:
        """Report that one request has failed, while the rest go on."""


class Transport(Protocol):
    """One connection. Its methods are called on our loop, in this order."""

    async def start(self, watcher: Watcher) -> None:
        """Begin whatever can begin before the SDK has been imported."""

    def connect(self, setup: "SessionSetup") -> "AbstractAsyncContextManager[Peer]":
        """Open the SDK's session over the connection, without greeting the server."""

    async def stop(self, *, gently: bool) -> None:
        """End it, after the session has been left."""

    def never_ran(self, request_id: int) -> bool:
        """Return whether the server certainly did not run a request that failed."""

    def with_evidence(self, cause: str) -> str:
        """Return a failure, with whatever else is known about it."""

    @property
    def remark(self) -> str:
        """Return a sentence about a fault that it survives, or nothing."""

    @property
    def is_stateless(self) -> bool:
        """Whether the server keeps no session, and so cannot send requests of its own."""
