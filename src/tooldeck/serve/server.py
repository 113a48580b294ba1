"""Listens, and shuts down in order. It runs on the background loop, so a token crosses no thread on its way out."""

import asyncio
import contextlib
import socket

from tooldeck import loop
from tooldeck.agent.agent import Agent
from tooldeck.config.dotenv import LoadedDotenv
from tooldeck.serve.access import Access
from tooldeck.serve.app import create_app
from tooldeck.serve.detached.registry import Registry
from tooldeck.serve.hosting import Hosting
from tooldeck.serve.questions import Questions
from tooldeck.serve.reloading import Reloader
from tooldeck.serve.runs import Runs
from tooldeck.serve.service import Service

DRAIN_SECONDS = 25.0  # Kubernetes kills after 30
_LAST_WORDS_SECONDS = 2.0  # for cancelled runs to tell their clients


class WebServer:
    """Serves from the moment it is made. `serving` is done once it has stopped."""

    def __init__(
        self,
        agent: Agent,
        listener: socket.socket,
        *,
        access: Access,
        max_runs: int,
        dotenv: LoadedDotenv | None = None,
    ) -> None:
        runs, questions = Runs(max_runs), Questions()
        self.service = Service(agent, runs, questions, Registry(runs, questions), Reloader(agent.toolbox, runs, dotenv))
        self._host = Hosting(create_app(self.service, access))
        self.serving = loop.submit(self._host.serve([listener]))

    async def stop(self, drain_seconds: float = DRAIN_SECONDS) -> None:
        """Take no more requests, let runs finish, and cancel those that do not. Call it on the background loop."""
        self._host.should_exit = True
        self.service.questions.close()
        self.service.detached.close()
        await self._wait(drain_seconds)
        self.service.runs.cancel()
        await self._wait(_LAST_WORDS_SECONDS)
        self._host.drop_connections()  # of clients that have stopped reading
        await self._wait(_LAST_WORDS_SECONDS)

    async def _wait(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.shield(asyncio.wrap_future(self.serving))
                await self.service.runs.wait()  # a detached one holds no connection open
