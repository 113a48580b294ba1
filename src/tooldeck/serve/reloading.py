"""Takes up a changed config and .env while runs go on."""

import asyncio
import contextlib
from collections.abc import Collection, Sequence

from tooldeck import loop
from tooldeck.agent.result import Result
from tooldeck.config.dotenv import LoadedDotenv
from tooldeck.config.entry import ServerEntry
from tooldeck.serve.runs import Runs
from tooldeck.toolbox.toolbox import Toolbox


class Reloader:
    """`dotenv` is given only by the command line, which alone may change the process's environment."""

    def __init__(self, toolbox: Toolbox, runs: Runs, dotenv: LoadedDotenv | None) -> None:
        self._toolbox, self._runs, self._dotenv = toolbox, runs, dotenv
        self._one_at_a_time = asyncio.Lock()
        self._retirements: set[asyncio.Task[None]] = set()

    async def reload(self, restart: Collection[str] = ()) -> None:
        """Replace the servers whose entries have changed, and those named in `restart`.

        Runs that are going on keep the servers that they began with. Raises ConfigError, with nothing changed.
        """
        async with self._one_at_a_time:
            replaced = await loop.in_thread(self._read, restart)
            going = self._runs.going()
            retirement = loop.detached(self._retire(replaced, going))
            self._retirements.add(retirement)
            retirement.add_done_callback(self._retirements.discard)
            if not going:
                await asyncio.wait([retirement])  # a successor may need its port or its files

    def _read(self, restart: Collection[str]) -> list[ServerEntry]:
        with self._dotenv.reloading() if self._dotenv else contextlib.nullcontext():
            return self._toolbox.reload(restart)

    async def _retire(self, entries: Sequence[ServerEntry], after: Collection[asyncio.Future[Result]]) -> None:
        if after:
            await asyncio.wait(after)
        await self._toolbox.retire(entries)
