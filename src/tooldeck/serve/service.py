"""What every route works with."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

from fastapi import Depends, Query, Request

from tooldeck.agent.agent import Agent
from tooldeck.agent.handle import RunHandle
from tooldeck.agent.options import SharedOptions
from tooldeck.agent.result import Event, Result
from tooldeck.errors import ConfigError
from tooldeck.serve.access import USER_HEADER, Requester
from tooldeck.serve.detached.registry import Registry
from tooldeck.serve.guards import requester_of
from tooldeck.serve.questions import Questions
from tooldeck.serve.refusal import Refusal
from tooldeck.serve.reloading import Reloader
from tooldeck.serve.runs import Emit, Format, RunResponse, Runs
from tooldeck.threads.store import Store
from tooldeck.toolbox.listener import Elicit
from tooldeck.toolbox.view import View

# Does a run, given where its Events and its servers' questions go, and its RunHandle if it is detached.
Starter = Callable[[Callable[[Event], None] | None, Elicit | None, RunHandle | None], Awaitable[Result]]


@dataclass(frozen=True)
class Service:
    """The Agent, with the runs and questions that requests have open. A route is given its requester's copy."""

    agent: Agent
    runs: Runs
    questions: Questions
    detached: Registry
    reloader: Reloader
    requester: Requester = field(default_factory=Requester)

    def saying(self, user: str | None, credentials: Mapping[str, str] | None = None) -> Self:
        """Return the service for the user and credentials that a query or a body gives. Raises Refusal."""
        return replace(self, requester=self.requester.saying(user, credentials))

    @property
    def store(self) -> Store:
        """The requester's threads."""
        return self.agent.store.of(self.requester.user)

    def view(self) -> View:
        """The servers, with the requester's own sessions. One who names nothing is not told what they lack."""
        if self.requester == Requester():
            return self.agent.view()
        settings = self.agent.settings.reaching(
            {"user": self.requester.user, "credentials": self.requester.credentials}
        )
        return self.agent.toolbox.view(settings.scope, settings.caller())

    async def check_servers(self, options: SharedOptions | None = None) -> None:
        """Raise Refusal if a required server in scope is down, which is not the client's mistake."""
        options = options or {}
        scope = self.agent.settings.scope.narrowed(options.get("only"))
        try:
            await self.agent.toolbox.view(scope).require_servers()
        except ConfigError as error:
            raise Refusal(503, str(error)) from None

    def respond(self, start: Starter, form: Format, *, stream: bool, questions: bool = False) -> RunResponse:
        """The response that does a run, which ends with its request."""

        async def work(emit: Emit | None) -> Result:
            run = asyncio.current_task()
            if questions and emit and run:
                return await start(emit, functools.partial(self.questions.ask, self.requester.user, emit, run), None)
            return await start(emit, None, None)

        return RunResponse(self.runs, work, form, stream=stream)


_WHOSE = f"Whom the request is for, as the header {USER_HEADER} also says. With a JWT, it is the token's subject."


async def _service(request: Request, user: Annotated[str | None, Query(description=_WHOSE)] = None) -> Service:
    service: Service = request.app.state.service
    return replace(service, requester=requester_of(request.scope)).saying(user)


Shared = Annotated[Service, Depends(_service)]
