"""Holds an Agent's audits while they run in the background, and waits for them at close and at exit."""

import asyncio
import atexit
import concurrent.futures
import contextvars
import os
import sys
import time
import weakref
from collections.abc import Coroutine
from concurrent.futures import Future
from dataclasses import dataclass, field

from tooldeck import loop

_MOST_AT_ONCE = 32  # a program is so much quicker than the agent that audits could otherwise pile up without end
_SECONDS_AT_CLOSE = 60


@dataclass(frozen=True, kw_only=True, eq=False)
class Audits:
    """The audits that are under way."""

    uses_own_objects: bool  # the user's middleware, or a model that is not given by name
    # Each with its process, and with its loop unless that is ours.
    _under_way: dict[Future[None], tuple[int, asyncio.AbstractEventLoop | None]] = field(default_factory=dict)

    def start(self, audit: Coroutine[object, object, None], *, has_rate_limiter: bool) -> None:
        """Start an audit with none of its run's context, unless too many are under way. Call it on the run's loop.

        It runs on our loop, which outlasts the caller's, unless it uses an object that may be tied to the caller's.
        """
        if len(self._own()) >= _MOST_AT_ONCE:
            audit.close()
            return
        is_tied = (self.uses_own_objects or has_rate_limiter) and not loop.is_ours()
        callers = asyncio.get_running_loop() if is_tied else None
        if callers:
            started = contextvars.Context().run(asyncio.run_coroutine_threadsafe, audit, callers)
        else:
            started = contextvars.Context().run(loop.submit, audit)
        self._under_way[started] = os.getpid(), callers
        started.add_done_callback(self._under_way.pop)
        _have_started.add(self)
        # Registered anew, so that it runs before whatever has been opened so far is closed.
        atexit.unregister(_wait_for_all)
        atexit.register(_wait_for_all)

    def wait(self) -> None:
        """Block until the audits have ended, or for a minute at most, and cancel the rest."""
        deadline = time.monotonic() + (0 if _is_interrupted() else _SECONDS_AT_CLOSE)
        try:
            while (waiting := self._able_to_end()) and time.monotonic() < deadline:
                concurrent.futures.wait(waiting, loop.WAKE_SECONDS)
        finally:
            self.cancel()

    async def await_all(self) -> None:
        """Wait as `wait` does, from async code."""
        try:
            if self._own() and not _is_interrupted():
                await loop.in_thread(self.wait)
        finally:
            self.cancel()

    def cancel(self) -> None:
        """Cancel the audits, which then count for nothing."""
        for audit, callers in self._own().items():
            if callers and callers.is_closed():
                self._under_way.pop(audit, None)
            else:
                audit.cancel()

    def _own(self) -> dict[Future[None], asyncio.AbstractEventLoop | None]:
        """Return this process's audits. A forked child has its parent's too, which will never end there."""
        return {audit: callers for audit, (pid, callers) in self._under_way.copy().items() if pid == os.getpid()}

    def _able_to_end(self) -> list[Future[None]]:
        """Return the audits whose loops are running, and would not be held up by a wait on this thread."""
        try:
            blocked = asyncio.get_running_loop()
        except RuntimeError:
            blocked = None
        if loop.is_ours():
            return []
        loops = self._own().items()
        return [audit for audit, on in loops if on is None or (on.is_running() and on is not blocked)]


_have_started: weakref.WeakSet[Audits] = weakref.WeakSet()


def _is_interrupted() -> bool:
    """Return whether the calling code is cleaning up after Ctrl-C, a signal or a cancellation."""
    error = sys.exception()
    is_signal = isinstance(error, SystemExit) and isinstance(error.code, int) and error.code > 128
    return is_signal or isinstance(error, KeyboardInterrupt | asyncio.CancelledError)


def _wait_for_all() -> None:
    for audits in list(_have_started):
        audits.wait()
