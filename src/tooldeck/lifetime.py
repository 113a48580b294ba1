"""What a process must make for itself and end when it is done: sessions, connections and child processes."""

import asyncio
import contextvars
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Generic, TypeVar

from tooldeck import loop

T = TypeVar("T")

# A forked child keeps its parent's values for ever, since collecting one could close what the parent still uses.
_inherited: list[object] = []


class Resource(Generic[T]):
    """A value that is made on first use, and again after `close` or in a forked child.

    It is also closed when this object is collected, or the process exits. For that, `close` and the value must not
    refer to whatever holds this object.
    """

    def __init__(self, make: Callable[[], T], close: Callable[[T], Coroutine[object, object, None]]) -> None:
        self._make, self._close = make, close
        self._by_process: dict[int, T] = {}
        self._making: dict[int, threading.Lock] = {}
        weakref.finalize(self, _close_dropped, self._by_process, close)

    def get(self) -> T:
        """Return the value, and block while it is made."""
        pid = os.getpid()
        with self._making.setdefault(pid, threading.Lock()):
            if pid not in self._by_process:
                self._by_process[pid] = self._make()
            return self._by_process[pid]

    async def aget(self) -> T:
        """Return the value, which is made on another thread if need be."""
        value = self.peek()
        return await loop.in_thread(self.get) if value is None else value

    def peek(self) -> T | None:
        """Return the value if it has been made, and otherwise None."""
        return self._by_process.get(os.getpid())

    def close(self) -> Future[None]:
        """Start closing it. That always finishes, whatever becomes of the caller."""
        return _start_closing(self._by_process, self._close)


async def closed(*closings: Future[None]) -> None:
    """Wait for resources to close."""
    for closing in closings:
        await asyncio.shield(asyncio.wrap_future(closing))


def _start_closing(by_process: dict[int, T], close: Callable[[T], Coroutine[object, object, None]]) -> Future[None]:
    value = by_process.pop(os.getpid(), None)
    if value is not None:
        return contextvars.Context().run(loop.submit, close(value))
    nothing: Future[None] = Future()
    nothing.set_result(None)
    return nothing


def _close_dropped(by_process: dict[int, T], close: Callable[[T], Coroutine[object, object, None]]) -> None:
    closing = _start_closing(by_process, close)
    _inherited.extend(by_process.values())
    is_exiting = not threading.main_thread().is_alive()
    if is_exiting and threading.current_thread() is threading.main_thread():
        loop.wait(closing)
