"""Runs a long command so that Ctrl-C or SIGTERM lets it put its work in order."""

import asyncio
import logging
import signal
from collections.abc import Coroutine

from tooldeck.loop import WAKE_SECONDS


def run_until_stopped(work: Coroutine[object, object, None], notice: str = "") -> int | None:
    """The number of the signal that cancelled the work, if one did. A second signal has its usual effect."""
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
