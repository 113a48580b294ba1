"""Monty's worker processes, through its blocking interface.

Its async one calls into Python from threads of its own, and so can abort a process that exits soon afterwards.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator

import psutil
import pydantic_monty as monty

from tooldeck import loop
from tooldeck.errors import ConfigError

_MOST_WORKERS = 2048  # one is held while its program waits for a tool, so a small pool could run dry
_MOST_IDLE = 8  # Monty itself would keep as many as were ever busy at once, at about 30 MB each
_IDLE_SECONDS = 60.0  # until the others are ended; ending them at once would halve the speed of a busy pool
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
        self.on_close: Callable[[Worker], None] | None = None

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
            _kill(self._pid)
        try:
            self._pid = None
            self._held.close()
        finally:
            self._at_work.release()
        if self.on_close:
            self.on_close(self)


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
        self._most_busy = 0  # Monty has about this many processes
        self._trimming: threading.Timer | None = None
        self._is_closed = False
        try:
            self.monty = self._held.enter_context(monty.Monty(min_processes=0, max_processes=_MOST_WORKERS))
        except OSError as error:
            raise ConfigError(f"The sandbox cannot start: {error}") from None

    def add(self, worker: Worker) -> None:
        """Have a worker closed with the pool."""
        with self._changing:
            self._workers.add(worker)
            self._most_busy = max(self._most_busy, len(self._workers))
        worker.on_close = self._remove

    async def close(self) -> None:
        """End every process."""
        await loop.in_thread(self._close)

    def _remove(self, worker: Worker) -> None:
        with self._changing:
            self._workers.discard(worker)
            if self._most_busy - len(self._workers) > _MOST_IDLE and not (self._trimming or self._is_closed):
                self._trimming = threading.Timer(_IDLE_SECONDS, self._trim)
                self._trimming.daemon = True
                self._trimming.start()

    def _trim(self) -> None:
        """End the idle processes but for a few. Each is checked out first, so that no program can be given it."""
        with self._changing:
            spare = max(0, self._most_busy - len(self._workers) - _MOST_IDLE)
            self._most_busy -= spare
            self._trimming = None
        with contextlib.suppress(monty.MontyError, RuntimeError, OSError):  # the pool may be closed meanwhile
            for _ in range(spare):
                with self.monty.checkout() as session, contextlib.suppress(monty.MontyCrashedError):
                    _kill(session.worker_pid)
                    session.feed_run("None")  # or else Monty may take it back for a live one

    def _close(self) -> None:
        with self._changing:
            workers, self._is_closed = list(self._workers), True
            if self._trimming:
                self._trimming.cancel()
        for worker in workers:
            worker.close()
        self._held.close()


def _kill(pid: int | None) -> None:
    if pid is not None:
        with contextlib.suppress(psutil.Error):
            psutil.Process(pid).kill()
