"""What every route works with."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, Request

from tooldeck.agent.agent import Agent
from tooldeck.agent.options import Answers, RunOptions
from tooldeck.agent.result import Event, Result
from tooldeck.errors import ConfigError
from tooldeck.serve.guards import Refusal
from tooldeck.serve.questions import Questions
from tooldeck.serve.runs import Emit, Format, RunResponse, Runs
from tooldeck.toolbox.listener import Elicit

if TYPE_CHECKING:
    from tooldeck.toolbox.inventory import Inventory


@dataclass(frozen=True)
class Service:
    """The Agent, with the runs and questions that requests have open."""

    agent: Agent
    runs: Runs
    questions: Questions = field(default_factory=Questions)

    async def inventory(self) -> "Inventory":
        """The tools that there are now."""
        await self.check_servers()
        return await self.agent.view().inventory()

    async def check_servers(self) -> None:
        """Raises Refusal if a required one is down, which is not the client's mistake."""
        try:
            await self.agent.view().insist()
        except ConfigError as error:
            raise Refusal(503, str(error)) from None

    def run(
        self, task: str | None, options: RunOptions, form: Format, *, stream: bool = False, questions: bool = False
    ) -> RunResponse:
        """The response that does a task."""
        whole = functools.partial(self.agent.arun, task, **options)
        events = functools.partial(self.agent.astream, task, **options)
        return self._respond(whole, lambda elicit: events(elicit=elicit), form, stream, questions)

    def resume(
        self,
        thread_id: str,
        approve: Answers,
        reason: str,
        form: Format,
        *,
        stream: bool,
        questions: bool,
    ) -> RunResponse:
        """The response that goes on with a paused thread."""
        whole = functools.partial(self.agent.aresume, thread_id, approve, reason=reason)
        events = functools.partial(self.agent.astream_resume, thread_id, approve, reason=reason)
        return self._respond(whole, lambda elicit: events(elicit=elicit), form, stream, questions)

    def _respond(
        self,
        whole: Callable[[], Awaitable[Result]],
        events: Callable[[Elicit | None], AsyncGenerator[Event, None]],
        form: Format,
        stream: bool,
        questions: bool,
    ) -> RunResponse:
        async def work(emit: Emit | None) -> Result:
            await self.check_servers()
            if emit is None:
                return await whole()
            run = asyncio.current_task()
            elicit = functools.partial(self.questions.ask, emit, run) if run and questions else None
            async with contextlib.aclosing(events(elicit)) as coming:
                async for event in coming:
                    if event.result is None:
                        emit(event)
            assert event.result
            return event.result

        return RunResponse(self.runs, work, form, stream=stream)


async def _service(request: Request) -> Service:
    return request.app.state.service  # type: ignore[no-any-return]


Shared = Annotated[Service, Depends(_service)]
