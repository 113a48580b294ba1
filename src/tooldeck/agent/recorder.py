"""Writes runs' records, in such a way that a store which fails or hangs costs a run nothing but its record."""

import asyncio
import logging
import time
from collections.abc import Callable

from tooldeck import loop
from tooldeck.errors import describe

log = logging.getLogger("tooldeck")

PATIENCE_SECONDS = 5.0
_REST_SECONDS = 60


class Recorder:
    """One Agent's writer of records. It logs a fault once, and again only after the store has worked."""

    def __init__(self) -> None:
        self._rests_until = 0.0
        self._has_warned = False

    async def write(self, save: Callable[[], bool]) -> bool:
        """Call `save` on a thread, and return whether it has stored a record. Cancelling this does not stop it."""
        if time.monotonic() < self._rests_until:
            return False
        saving = asyncio.wrap_future(loop.start_thread(lambda: self._attempt(save)))
        await asyncio.wait([saving], timeout=PATIENCE_SECONDS)
        if saving.done():
            return saving.result()
        self._rests_until = time.monotonic() + _REST_SECONDS  # or every run would wait as long
        self._warn(f"The store did not answer in {PATIENCE_SECONDS:g} s. It is tried again in {_REST_SECONDS} s.")
        return False

    def _attempt(self, save: Callable[[], bool]) -> bool:
        try:
            is_saved = save()
        except Exception as error:  # the task is done, and its caller must get its Result
            self._warn(describe(error))
            return False
        self._has_warned = False
        return is_saved

    def _warn(self, why: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("Runs are not being recorded. %s", why)
