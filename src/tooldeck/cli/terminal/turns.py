"""Takes a turn for the command line: quietly in a pipe, and live in a terminal."""

import asyncio
import contextlib
import functools
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field

from tooldeck import Agent, Event, PendingCall, Question, Result, loop
from tooldeck.agent.options import RunOptions
from tooldeck.cli.options import AgentFlags, OnBehalf
from tooldeck.cli.terminal import display, keyboard
from tooldeck.jsontypes import Json

Ask = Callable[[PendingCall | Question], Awaitable[Json]]


@dataclass
class _Asked:
    question: PendingCall | Question
    answer: Future[Json] = field(default_factory=Future)


def front_end(
    flags: AgentFlags, behalf: OnBehalf, *, as_json: bool = False, show_text: bool = True
) -> "PipedOutput | Terminal":
    """Whichever suits the output. The flags' model is repeated in the commands that resume a paused run."""
    if sys.stdout.isatty() and sys.stderr.isatty():
        return Terminal(as_json, flags.model, behalf, yes=flags.yes, show_text=show_text and not as_json)
    return PipedOutput(as_json, flags.model, behalf)


def how_to_resume(thread_id: str | None, model: str | None, behalf: OnBehalf) -> list[str]:
    """The commands that decide a paused run."""
    given = [*behalf.flags, "--model", model] if model else behalf.flags
    thread_id = thread_id or ""
    words = [*given, "--", thread_id] if thread_id.startswith("-") else [thread_id, *given]
    return [f"To allow:  tooldeck approve {display.quoted(words)}", f"To refuse: tooldeck deny {display.quoted(words)}"]


def about_restarts(result: Result) -> list[str]:
    """Say which waiting calls would find that their server has forgotten what this run did there."""
    changed = {call.server for call in result.tool_calls if call.effect != "read" and not call.is_error}
    return [
        f'Server "{server}" will be restarted for that, and loses what it has only in memory, such as an open page. '
        "To keep that, run the task at a terminal or with `tooldeck serve`, and approve it there."
        for server in dict.fromkeys(call.server for call in result.pending)
        if server and server in changed
    ]


@dataclass
class PipedOutput:
    """Prints only the ending."""

    as_json: bool
    model: str | None
    behalf: OnBehalf

    def run(self, agent: Agent, task: str | None, chosen: RunOptions) -> Result:
        """A new task."""
        given: RunOptions = {**chosen, **self.behalf.options}
        return self._report(agent.run(task, **given))

    def resume(self, agent: Agent, thread_id: str, answers: bool | Mapping[str, bool], reason: str = "") -> Result:
        """A paused one."""
        return self._report(agent.resume(thread_id, answers, reason=reason, **self.behalf.options))

    def _report(self, result: Result) -> Result:
        commands = how_to_resume(result.thread_id, self.model, self.behalf)
        advice = [*commands, *about_restarts(result)]
        display.report(result, as_json=self.as_json, how_to_resume=advice, user=self.behalf.user)
        return result


class Terminal:
    """Shows turns at a terminal. One thread alone draws and asks, so questions come one at a time."""

    def __init__(self, as_json: bool, model: str | None, behalf: OnBehalf, *, yes: bool, show_text: bool) -> None:
        self.behalf = behalf
        self._as_json, self._model, self._yes, self._show_text = as_json, model, yes, show_text
        self._trusted: set[tuple[str, str]] = set()  # tools approved for as long as this process lasts
        self._warned: set[str] = set()

    def run(self, agent: Agent, task: str | None, chosen: RunOptions) -> Result:
        """A new task."""
        given: RunOptions = {**chosen, **self.behalf.options}
        return self._follow(lambda ask: agent.astream(task, **given | {"approve": self._yes or ask, "elicit": ask}))

    def resume(self, agent: Agent, thread_id: str, answers: bool | Mapping[str, bool], reason: str = "") -> Result:
        """A paused one."""
        start = functools.partial(agent.astream_resume, thread_id, answers, reason=reason, **self.behalf.options)
        return self._follow(lambda ask: start(approve_later=self._yes or ask, elicit=ask))

    def _follow(self, start: Callable[[Ask | None], AsyncGenerator[Event, None]]) -> Result:
        loop.load("tooldeck.cli.terminal.live")  # a pipe needs no drawing
        from tooldeck.cli.terminal.live import LiveView

        can_ask = keyboard.is_there()

        async def produce(deliver: Callable[[Event | _Asked], None]) -> None:
            async def ask(question: PendingCall | Question) -> Json:
                asked = _Asked(question)
                deliver(asked)
                return await asyncio.wrap_future(asked.answer)

            async with contextlib.aclosing(start(ask if can_ask else None)) as events:
                async for event in events:
                    deliver(event)

        view = LiveView(show_text=self._show_text, warned=self._warned)
        with view, contextlib.closing(loop.iterate(loop.relay(produce))) as items:
            for item in items:
                if isinstance(item, Event):
                    view.show(item)
                    result = item.result
                elif not item.answer.done():
                    with view.paused():
                        self._answer(item)
            assert result
            view.finish(result, show_answer=not self._as_json)
        if self._as_json:
            display.print_json(result.to_dict())
        commands = how_to_resume(result.thread_id, self._model, self.behalf)
        display.explain(result, [*commands, *about_restarts(result)], self.behalf.user)
        return result

    def _answer(self, asked: _Asked) -> None:
        from tooldeck.cli.terminal import questions  # most runs ask nothing

        answer: object
        if isinstance(asked.question, Question):
            answer = questions.fill_in(asked.question, is_over=asked.answer.done)
        else:
            answer = questions.approve(asked.question, self._trusted, is_over=asked.answer.done)
        with contextlib.suppress(InvalidStateError):  # the run has stopped waiting
            asked.answer.set_result(answer)
