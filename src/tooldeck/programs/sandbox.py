"""Runs programs in pydantic-monty's worker processes, where they have no files, network or environment.

A program makes no call itself. It stops with the calls that it waits for, and goes on when it is given their replies.
Those may come from tools, from a journal or from a recording.
"""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from typing import Literal

import pydantic_monty as monty

from tooldeck import loop
from tooldeck.codes import Coded, coded, meaning_of
from tooldeck.errors import did_you_mean
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.lifetime import Resource
from tooldeck.programs import reading, session, values
from tooldeck.programs.expectations import ROOT, Given, change_in
from tooldeck.programs.functions import ASK, Functions
from tooldeck.programs.limits import Limits
from tooldeck.programs.program import Program
from tooldeck.programs.results import Results, Unclear
from tooldeck.programs.workers import Worker, WorkerPool
from tooldeck.text import shortened

How = Literal["finished", "handed_over", "failed"]

_MOST_AT_ONCE = 32  # calls in a round
_LONGEST_ERROR = 2000
_LONGEST_SLEEP = 600  # seconds in all


@dataclass(frozen=True)
class Request:
    """A call of a tool, or with no tool an `ask`, whose arguments are `prompt` and `schema`."""

    tool: str | None
    arguments: JsonObject


@dataclass(frozen=True)
class Reply:
    """What came of a Request. An error is raised in the program, as a RuntimeError."""

    value: Json = None
    error: str | None = None
    texts: Sequence[str] | None = field(default=None, compare=False)  # a result's blocks, if it had nothing but text


@dataclass(frozen=True)
class Ending:
    """How a program ended."""

    how: How
    value: Json = None
    why: str = ""
    printed: str = ""


Watch = Callable[[Request, Json], None]  # is told each result, in the form that the program gets


class _Changed(Exception):
    """A result is unlike those that the program's header describes."""


class Sandbox:
    """A pool of workers, which start when they are first needed. It can be used from any loop."""

    def __init__(self, limits: Limits | None = None) -> None:
        self.limits = limits or Limits.from_environment()
        self.pool = Resource(WorkerPool, WorkerPool.close)

    async def run(
        self,
        program: Program,
        functions: Functions,
        answer: Callable[[Request], Awaitable[Reply]],
        *,
        check: bool = False,
        watch: Watch | None = None,
    ) -> Ending:
        """Run a program from start to end, with one request answered at a time."""
        with contextlib.closing(Interpreter(self, program, functions, watch)) as interpreter:
            await interpreter.start(check=check)
            while interpreter.ending is None:
                await interpreter.go_on([await answer(request) for request in interpreter.requests])
            return interpreter.ending


class Interpreter:
    """One program on its way. After each step it has an `ending`, or `requests`: all of them asks, or all calls."""

    def __init__(self, sandbox: Sandbox, program: Program, functions: Functions, watch: Watch | None = None) -> None:
        self.program = program
        self._watch = watch
        self.requests: list[Request] = []
        self.ending: Ending | None = None
        self.is_replaying = False  # if so, it does not sleep
        self._sandbox, self._functions = sandbox, functions
        self._worker = Worker()
        self._stopped_at: monty.FutureSnapshot | None = None
        self._unanswered: dict[int, Request] = {}
        self._round: list[int] = []
        self._positions: dict[int, int] = {}  # of the unanswered calls in the source
        self._calls, self._slept, self._output = 0, 0.0, session.Output()
        self._results = Results(program, program.source, functions)

    async def start(self, *, check: bool = False) -> None:
        """Start it. With `check`, a wrong argument name or a missing `await` fails it at once. Raises ConfigError."""
        mistake = await loop.in_thread(reading.silent_mistake, self.program.source)
        if mistake:
            self.stop("failed", mistake)
            return
        pool = await self._sandbox.pool.aget()
        pool.add(self._worker)
        await loop.in_thread(self._step, lambda: self._feed(pool.monty, check=check))

    async def go_on(self, replies: Sequence[Reply]) -> None:
        """Give it the replies to its `requests`, in their order. A result that does not fit its header hands over."""
        stopped_at, answered = self._stopped_at, list(zip(self._round, replies, strict=True))
        assert stopped_at
        await loop.in_thread(self._step, lambda: stopped_at.resume(dict(starmap(self._settled, answered))))

    def can_go_on_with(self, functions: Functions) -> bool:
        """Return whether its worker is still there, and those are the functions that it began with."""
        return self._worker.is_alive and functions.by_tool == self._functions.by_tool

    def stop(self, how: How, why: str = "", value: Json = None) -> None:
        """End it in a way that it cannot catch."""
        why = Coded.of(shortened(why, _LONGEST_ERROR), meaning_of(why))
        self.requests, self.ending = [], Ending(how, value, why, self._output.printed)

    def close(self) -> None:
        """Give its worker back. From any thread."""
        if not self._worker.closing.is_set():
            loop.start_thread(self._worker.close)

    def _settled(self, call_id: int, reply: Reply) -> tuple[int, monty.ExternalSettledResult]:
        request, position = self._unanswered.pop(call_id), self._positions.pop(call_id)
        if reply.error is not None:
            return call_id, {"exc_type": "RuntimeError", "message": reply.error}
        if request.tool is None:
            return call_id, {"return_value": reply.value}
        program, function = self.program, self._functions.by_tool[request.tool]
        value = self._results.value_at(position, function, reply.value, reply.texts)
        if self._watch:
            self._watch(request, value)
        if program.header.results:
            expected, given = program.header.results.get(request.tool), Given.of(request.arguments, program.row)
            if change := change_in(value, expected, program.source, given):
                change = f"it{change.removeprefix(ROOT)}" if change.startswith(f"{ROOT} ") else change
                raise _Changed(f'A result of "{request.tool}" is unlike those that it was compiled from: {change}.')
        return call_id, {"return_value": value}

    def _feed(self, pool: monty.Monty, *, check: bool) -> monty.SyncSnapshot:
        program, checked = self.program, self._functions if check else None
        held = self._worker.take(session.check_out(pool, program, self._sandbox.limits, checked))
        source = session.prepare(held, program)
        self._results = Results(program, source, self._functions)
        return session.start(held, program, source, self._output)

    def _step(self, first: Callable[[], monty.SyncSnapshot]) -> None:
        """Run it until it waits or ends. This blocks."""
        closing = self._worker.closing
        with self._worker.working():
            try:
                snapshot = None if closing.is_set() else first()
                while snapshot is not None and not (closing.is_set() or self._output.since_hand_over):
                    snapshot = self._attend_to(snapshot)
            except monty.MontyError as error:
                self.stop("failed", session.explain(error, self._sandbox.limits))
            except Unclear as error:
                self.stop("handed_over", f"{error}.")
            except _Changed as change:
                self.stop("handed_over", coded("program_result_changed", str(change)))
            if self._output.since_hand_over:
                self.stop("handed_over", self._output.why_handed_over)
            if closing.is_set():
                self.stop("failed", "Its sandbox was closed.")
            if self.ending:
                self._worker.close()

    def _attend_to(self, snapshot: monty.SyncSnapshot) -> monty.SyncSnapshot | None:
        """The next snapshot, or None if the program waits or has ended."""
        if isinstance(snapshot, monty.NameLookupSnapshot):
            name = snapshot.variable_name
            return snapshot.resume(value=_named(name)) if self._has(name) else snapshot.resume()
        if isinstance(snapshot, monty.FunctionSnapshot):
            return self._ask_system(snapshot) if snapshot.is_os_function else self._call(snapshot)
        if isinstance(snapshot, monty.FutureSnapshot):
            self._wait_at(snapshot)
        else:
            self._finish(snapshot)
        return None

    def _has(self, name: str) -> bool:
        return name in self._functions.by_name or (name == ASK and self.program.has_template)

    def _call(self, snapshot: monty.FunctionSnapshot) -> monty.SyncSnapshot | None:
        name, limit = str(snapshot.function_name), self._sandbox.limits.calls
        if not self._has(name):
            return snapshot.resume({"exc_type": "NameError", "message": self._about_unknown(name)})
        try:
            request = self._request(name, snapshot.args, snapshot.kwargs)
        except (TypeError, ValueError) as error:
            return snapshot.resume({"exc_type": "TypeError", "message": f"{name}(): {error}"})
        self._calls += 1
        allowed = self.program.header.writes
        if self._calls > limit:
            self.stop("failed", f"A program is limited to {limit:,} calls (TOOLDECK_PROGRAM_CALLS).")
        elif request.tool and allowed is not None and self._is_write(request.tool) and request.tool not in allowed:
            why = f'It was about to call "{request.tool}", which is not among its header\'s writes.'
            self.stop("handed_over", coded("program_write_unlisted", why, subject=request.tool))
        else:
            if request.tool:
                self._results.check_before_write(snapshot.position.start, self._functions.by_tool[request.tool])
            self._unanswered[snapshot.call_id] = request
            self._positions[snapshot.call_id] = snapshot.position.start
            return snapshot.resume({"future": ...})
        return None

    def _is_write(self, tool: str) -> bool:
        return self._functions.by_tool[tool].is_write

    def _request(self, name: str, positional: tuple[object, ...], named: JsonObject) -> Request:
        if name != ASK:
            if positional:
                raise TypeError("give its arguments by name")
            function = self._functions.by_name[name]
            return Request(function.tool, self._results.with_texts_restored(function, self._as_json(named)))
        given = dict(zip(("prompt", "schema"), positional, strict=False)) | named
        if len(given) < len(positional) + len(named) or given.keys() - {"prompt", "schema"}:
            raise TypeError("it takes a prompt, and perhaps a schema")
        if not isinstance(given.get("prompt"), str) or not isinstance(given.get("schema"), dict | None):
            raise TypeError("the prompt must be text, and a schema must be a dict of JSON Schema")
        return Request(None, self._as_json({"schema": None} | given))

    def _as_json(self, value: object) -> Json:
        """Convert a value. Raises ValueError, also if its repeated parts would be too large outside the sandbox."""
        megabytes = self._sandbox.limits.megabytes
        if values.size_written_out(value) > megabytes * 1024 * 1024:
            raise ValueError(f"as JSON it would be over {megabytes} MB (TOOLDECK_PROGRAM_MEGABYTES)")
        return values.as_json(value)

    def _about_unknown(self, name: str) -> str:
        meant = self._functions.meant_by(name)
        hint = f" Use {' or '.join(meant)}." if meant else did_you_mean(name, self._functions.by_name)
        return f"name '{name}' is not defined, and no tool in scope has that name.{hint}"

    def _ask_system(self, snapshot: monty.FunctionSnapshot) -> monty.SyncSnapshot | None:
        """Answer a call of the operating system. Only sleeping is allowed."""
        if snapshot.function_name not in ("time.sleep", "asyncio.sleep"):
            return snapshot.resume_not_handled()
        self._slept += snapshot.args[0]
        if self._slept > _LONGEST_SLEEP:
            self.stop("failed", f"A program may sleep for {_LONGEST_SLEEP} s in all.")
            return None
        if not self.is_replaying:
            self._worker.closing.wait(snapshot.args[0])
        return snapshot.resume({"return_value": None})

    def _wait_at(self, snapshot: monty.FutureSnapshot) -> None:
        waiting = sorted(snapshot.pending_call_ids)  # Monty's own order varies
        asks = [call_id for call_id in waiting if self._unanswered[call_id].tool is None]
        self._stopped_at, self._round = snapshot, (asks or waiting)[:_MOST_AT_ONCE]
        self.requests = [self._unanswered[call_id] for call_id in self._round]

    def _finish(self, complete: monty.MontyComplete) -> None:
        forgotten = next(iter(self._unanswered.values()), None)
        if forgotten:
            self.stop("failed", f'A call of "{forgotten.tool or ASK}" was never awaited, so it was not made.')
            return
        try:
            self.stop("finished", value=self._as_json(complete.output))
        except ValueError as error:
            self.stop("failed", f"Its value cannot be the answer: {error}.")


def _named(name: str) -> Callable[[], None]:
    """Stand in for a tool that is used as a value. Monty reports a call of it by this name, and never makes it."""

    def function() -> None: ...

    function.__name__ = name
    return function
