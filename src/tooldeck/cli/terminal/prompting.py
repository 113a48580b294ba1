"""Shows a prompt that SIGTERM, or the end of a run, can end."""

import asyncio
from collections.abc import Callable

from prompt_toolkit import PromptSession

from tooldeck.cli.stopping import deferring_sigterm

_LOOK_EVERY = 0.1  # seconds


def read_from(session: PromptSession[str], is_over: Callable[[], bool] = lambda: False) -> str:
    """Return what the person types. Raises EOFError for Ctrl-D, and once `is_over` says so."""
    with deferring_sigterm() as is_terminated:

        async def watch() -> None:
            while not (is_over() or is_terminated()):
                await asyncio.sleep(_LOOK_EVERY)
            if not session.app.is_done:
                session.app.exit(exception=EOFError)

        def begin() -> None:
            session.app.create_background_task(watch())

        return session.prompt(pre_run=begin)
