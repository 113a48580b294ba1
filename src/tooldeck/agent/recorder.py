"""Writes records and counts, in such a way that a store which fails or hangs costs a run nothing else."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import TypeVar

from tooldeck import loop
from tooldeck.errors import describe

log = logging.getLogger("tooldeck")

PATIENCE_SECONDS = 5.0
_REST_SECONDS = 60

T = TypeVar("T")


class Recorder:
    """Does work on the store. It logs a fault once, after `consequence`, and again only after the store has worked."""

    def __init__(self, consequence: str = "Runs are not being recorded.") -> None:
        self._consequence = consequence
        self._rests_until = 0.0
        self._has_warned = False

    @property
    def is_resting(self) -> bool:
        """Whether the store has hung lately, so that no work is begun."""
        return time.monotonic() < self._rests_until

    async def attempt(self, work: Callable[[], T]) -> T | None:
        """Call `work` on a thread and return its value, or None if it fails or is slow. Nothing stops it once begun."""
        if self.is_resting:
            return None
        working = asyncio.wrap_future(loop.start_thread(lambda: self._without_raising(work)))
        await asyncio.wait([working], timeout=PATIENCE_SECONDS)
        if working.done():
            return working.result()
        self._rests_until = time.monotonic() + _REST_SECONDS  # or every run would wait as long
        self._warn(f"The store did not answer in {PATIENCE_SECONDS:g} s. It is tried again in {_REST_SECONDS} s.")
        return None

    def _without_raising(self, work: Callable[[], T]) -> T | None:
        try:
            value = work()
        except Exception as error:  # the task is done, and its caller must get its Result
            self._warn(describe(error))
            return None
        self._has_warned = False
        return value

    def _warn(self, why: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s %s", self._consequence, why)
