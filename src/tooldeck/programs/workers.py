"""Monty's worker processes, through its blocking interface.

Its async one calls into Python from threads of its own, and so can abort a process that exits soon afterwards.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator

import psutil
import pydantic_monty as monty

from tooldeck import loop
from tooldeck.errors import ConfigError

_MOST_WORKERS = 2048  # one is held while its program waits for a tool, so a small pool could run dry
_PATIENCE = 0.05  # seconds

_first_user: list[int] = []  # the process that started Monty's threads, which a fork loses and never starts again


class Worker:
    """One program's hold on a process. Its methods block, and may be called from any thread."""

    def __init__(self) -> None:
        self.closing = threading.Event()
        self._held = contextlib.ExitStack()
        self._at_work = threading.RLock()
        self._pid: int | None = None
        self._owner = os.getpid()

    @property
    def is_alive(self) -> bool:
        """Whether it has a running process. In a forked child it has none, since that is the parent's."""
        pid = self._pid
        with contextlib.suppress(psutil.Error):
            is_held = pid is not None and self._owner == os.getpid() and not self.closing.is_set()
            return is_held and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        return False

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Hold its session, which is used only inside this, and not once it is `closing`."""
        with self._at_work:
            yield

    def take(self, checkout: monty.MontySession) -> monty.MontySession:
        """The session, which has a process until this is closed."""
        session = self._held.enter_context(checkout)
        self._pid = session.worker_pid
        return session

    def close(self) -> None:
        """Give the process back. One that goes on computing is killed, as nothing else can interrupt it."""
        self.closing.set()
        if self._owner != os.getpid():
            return
        while not self._at_work.acquire(timeout=_PATIENCE):
            pid = self._pid
            if pid is not None:
                with contextlib.suppress(psutil.Error):
                    psutil.Process(pid).kill()
        try:
            self._pid = None
            self._held.close()
        finally:
            self._at_work.release()


class WorkerPool:
    """Processes start when they are needed, and are used again. Making one blocks, and raises ConfigError."""

    def __init__(self) -> None:
        if _first_user not in ([], [os.getpid()]):
            raise ConfigError(
                "Programs cannot run in a process that was forked after one had run. "
                'Fork earlier, or start processes with multiprocessing\'s "spawn" or "forkserver".'
            )
        _first_user[:] = [os.getpid()]
        self._held = contextlib.ExitStack()
        self._workers: weakref.WeakSet[Worker] = weakref.WeakSet()
        self._changing = threading.Lock()
        try:
            self.monty = self._held.enter_context(monty.Monty(min_processes=0, max_processes=_MOST_WORKERS))
        except OSError as error:
            raise ConfigError(f"The sandbox cannot start: {error}") from None

    def add(self, worker: Worker) -> None:
        """Have a worker closed with the pool."""
        with self._changing:
            self._workers.add(worker)

    async def close(self) -> None:
        """End every process."""
        await loop.in_thread(self._close)

    def _close(self) -> None:
        with self._changing:
            workers = list(self._workers)
        for worker in workers:
            worker.close()
        self._held.close()
