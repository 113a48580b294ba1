"""Runs programs in pydantic-monty's worker processes, where they have no files, network or environment.

A program makes no call itself. It stops with the calls that it waits for, and goes on when it is given their replies.
Those may come from tools, from a journal or from a recording.
"""

import contextlib
import datetime
import re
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
from tooldeck.programs import dates, reading, regex, values
from tooldeck.programs.expectations import ROOT, Given, change_in
from tooldeck.programs.functions import ASK, Functions
from tooldeck.programs.limits import Limits
from tooldeck.programs.program import Program
from tooldeck.programs.results import Results, Unclear
from tooldeck.programs.workers import Worker, WorkerPool
from tooldeck.text import shortened

How = Literal["finished", "handed_over", "failed"]

_MOST_AT_ONCE = 32  # calls in a round
_MOST_PRINTED = 100_000
_LONGEST_ERROR = 2000
_LONGEST_SLEEP = 600  # seconds in all
# The checker's other findings are too often about code that runs well.
_CERTAIN = re.compile(r"\[(unknown-argument|missing-argument|too-many-positional-arguments|unused-awaitable)]")
_STUBS = f"""{regex.STUB}{dates.STUB}
row: Any
today: str
async def ask(prompt: str, schema: Any = None) -> Any: ...
def hand_over(why: Any = "") -> Any: ...
"""
# Inside `map` or a `key=`, a call of ours raises an error that the program could catch. Printing always gets through.
_AROUND_WHY = "\ufdd0"  # a noncharacter
_HAND_OVER = f"""
def hand_over(*why, _print=print, **named):
    import sys
    _print("{_AROUND_WHY}", *why, *named.values(), "{_AROUND_WHY}", file=sys.stderr)
    _return_to_the_host()
"""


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


class _Output:
    """What a program prints. Monty holds this where the collector cannot see, so it must refer to nothing else."""

    def __init__(self) -> None:
        self.printed = ""
        self.since_hand_over = ""

    def write(self, stream: str, text: str) -> None:
        if self.since_hand_over:
            self.since_hand_over = (self.since_hand_over + text)[:_MOST_PRINTED]
            return
        if stream == "stderr":
            text, mark, why = text.partition(_AROUND_WHY)
            self.since_hand_over = mark + why
        if len(self.printed) < _MOST_PRINTED:
            self.printed += text
            if len(self.printed) >= _MOST_PRINTED:
                self.printed = f"{self.printed[:_MOST_PRINTED]}\n[The rest of what it printed was dropped.]"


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
        self._calls, self._slept, self._output = 0, 0.0, _Output()
        self._results = Results(program.source, functions)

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
        value, program = self._results.as_used(request.tool, position, reply.value, reply.texts), self.program
        if self._watch:
            self._watch(request, value)
        if program.header.results:
            expected, given = program.header.results.get(request.tool), Given.of(request.arguments, program.row)
            if change := change_in(value, expected, program.source, given):
                change = f"it{change.removeprefix(ROOT)}" if change.startswith(f"{ROOT} ") else change
                raise _Changed(f'A result of "{request.tool}" is unlike those that it was compiled from: {change}.')
        return call_id, {"return_value": value}

    def _feed(self, pool: monty.Monty, *, check: bool) -> monty.SyncSnapshot:
        program, limits = self.program, self._sandbox.limits
        now = datetime.datetime.fromisoformat(program.now)
        inputs: JsonObject = {"today": program.today.isoformat()}
        policy: monty.OSPolicy = {"datetime": now, "sleep": "call_host", "random_start": {"seed": program.id}}
        zone = dates.zone_at(now)
        if zone:  # or else a date in another season would get today's offset
            policy["timezone"] = zone
        checkout = pool.checkout(
            limits={
                "max_feed_duration_secs": limits.seconds,
                "max_memory": limits.megabytes * 1024 * 1024,
                "max_suspensions": 10 * limits.calls + 1000,
            },
            os_policy=policy,
            type_check=check,
            type_check_stubs=self._functions.stubs_for(program.source) + _STUBS if check else None,
            type_check_format="concise",
        )
        session = self._worker.take(checkout)
        if program.has_template:
            inputs["row"] = program.row
            session.feed_run(_HAND_OVER, skip_type_check=True)
        source = program.source
        for module in (regex, dates):
            source, unbound = module.with_wrapper_bound(source), source
            if source != unbound:
                session.feed_run(module.WRAPPER, skip_type_check=True)
        self._results = Results(source, self._functions)  # positions are those of the source as it runs
        try:
            return session.feed_start(source, inputs=inputs, print_callback=self._output.write)
        except monty.MontyTypingError as error:
            if _CERTAIN.search(error.display()):
                raise
        return session.feed_start(source, inputs=inputs, print_callback=self._output.write, skip_type_check=True)

    def _step(self, first: Callable[[], monty.SyncSnapshot]) -> None:
        """Run it until it waits or ends. This blocks."""
        closing = self._worker.closing
        with self._worker.working():
            try:
                snapshot = None if closing.is_set() else first()
                while snapshot is not None and not (closing.is_set() or self._output.since_hand_over):
                    snapshot = self._attend_to(snapshot)
            except monty.MontyError as error:
                self.stop("failed", self._explained(error))
            except Unclear as error:
                self.stop("failed", f"{error}.")
            except _Changed as change:
                self.stop("handed_over", coded("program_result_changed", str(change)))
            if self._output.since_hand_over:
                self.stop("handed_over", self._output.since_hand_over.split(_AROUND_WHY)[1].strip())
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

    def _explained(self, error: monty.MontyError) -> str:
        if isinstance(error, monty.MontyTypingError):
            lines = error.display().splitlines()
            findings = list(filter(_CERTAIN.search, lines)) or lines  # an unknown module cannot be let pass
            return "\n".join(re.sub(r"^\S+?:(\d+):\d+: \S+ ", r"Line \1: ", finding) for finding in findings)
        if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
            return f"Its worker process stopped: {error}"
        text, frames = error.display("type-msg"), error.traceback()
        if text.startswith("TimeoutError: feed time limit"):
            text = f"A program may compute for {self._sandbox.limits.seconds:g} s (TOOLDECK_PROGRAM_SECONDS)."
        elif text.startswith("MemoryError: memory limit"):
            text = f"A program is limited to {self._sandbox.limits.megabytes} MB (TOOLDECK_PROGRAM_MEGABYTES)."
        own_frames = [frame for frame in frames if frame.filename == frames[0].filename]  # not the wrapper's
        return f"Line {own_frames[-1].line}: {text}" if frames else text


def _named(name: str) -> Callable[[], None]:
    """Stand in for a tool that is used as a value. Monty reports a call of it by this name, and never makes it."""

    def function() -> None: ...

    function.__name__ = name
    return function
