"""Runs a long command so that Ctrl-C or SIGTERM lets it put its work in order."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable, Coroutine, Iterator

from tooldeck.loop import WAKE_SECONDS


def run_until_stopped(work: Coroutine[object, object, None], notice: str = "") -> int | None:
    """Run the work, and return the signal that cancelled it, if one did. A second signal has its usual effect."""
    received: list[int] = []
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    # psycopg cannot use the default loop of Windows.
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        loop = runner.get_loop()
        task = loop.create_task(work)

        def stop(number: int, frame: object) -> None:
            received.append(number)
            restore()
            loop.call_soon_threadsafe(task.cancel)
            if notice:
                loop.call_soon_threadsafe(logging.getLogger("tooldeck").warning, notice)

        for number in usual:
            signal.signal(number, stop)
        try:
            while not task.done():
                loop.run_until_complete(asyncio.wait([task], timeout=WAKE_SECONDS))
            task.result()
        except asyncio.CancelledError:
            return received[0]
        finally:
            restore()
    return None


@contextlib.contextmanager
def deferring_sigterm() -> Iterator[Callable[[], bool]]:
    """Put SIGTERM off until the block ends. Yield a function that says whether it has come.

    The usual handler raises wherever this thread is. Inside an event loop that can lose a task's wake-up, so that the
    loop never ends, and inside a weak reference's callback the exception is ignored.
    """
    received: list[int] = []
    usual = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        yield lambda: bool(received)
    finally:
        signal.signal(signal.SIGTERM, usual)
        if received:
            signal.raise_signal(signal.SIGTERM)
