"""Runs a program against a recording, which stands in for the tools, and says whether it did the same."""

import datetime
import functools
import json
import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from tooldeck import loop
from tooldeck.agent.output import OutputSpec
from tooldeck.compiler.ordering import Orders
from tooldeck.compiler.recordings import Recording
from tooldeck.compiler.similar import similar_read
from tooldeck.jsontypes import Json
from tooldeck.programs import values
from tooldeck.programs.functions import Functions
from tooldeck.programs.program import Header, Program
from tooldeck.programs.replay import Made, Replay, SameText, as_sent, is_same_call, is_same_value
from tooldeck.programs.sandbox import Ending, Reply, Request, Sandbox
from tooldeck.text import shortened

Verdict = Literal["passed", "failed", "inconclusive", "handed over", "raised an error"]

_MOVED_READ = "What its reads would give, where it makes one on the other side of a write than the run."
_LONGEST_QUOTE = 500
_SHORTEST_PROSE = 20  # characters; less is a label or a value, which can be compared


@dataclass(frozen=True)
class Check:
    """What came of one run. Only "passed" is evidence for a program, and only "failed" is evidence against it."""

    run: Recording
    verdict: Verdict
    why: str = ""
    writes: Sequence[Request] = ()  # those that it made as recorded
    answer: str = ""
    gaps: Collection[str] = ()  # what could not be compared
    calls: Sequence[Made] = ()  # those that succeeded, with each result in the form that it got
    guessed: Sequence[Request] = ()  # those reads that only a similar read could answer


@dataclass(frozen=True)
class Checker:
    """Checks drafts against recordings, and can reach no tool."""

    sandbox: Sandbox
    functions: Functions
    writes: Collection[str]  # the tools whose calls must be the recorded ones
    spec: OutputSpec | None
    ask: Callable[[Request, Recording], Awaitable[Reply]]
    hide_secrets: Callable[[str], str]
    runs: Sequence[Recording]  # all of them, which together show what orders of writes are allowed

    @functools.cached_property
    def orders(self) -> Orders:
        """The orders in which the runs made their writes."""
        return Orders(self.functions, [self.replay_of(run).missing_writes() for run in self.runs])

    def replay_of(self, run: Recording, same_text: SameText | None = None) -> Replay:
        """Return a stand-in for the tools of that run."""
        reads = self.functions.by_tool.keys() - self.writes
        return Replay(self.functions, run.calls, reads=reads, same_text=same_text)

    async def check(self, source: str, header: Header, run: Recording, others: Sequence[Recording]) -> Check:
        """`others` may answer a read that this run did not make."""
        noon = datetime.datetime.fromisoformat(f"{run.date}T12:00").astimezone().isoformat()
        program = Program(source, row=run.row, header=header, now=noon, id="check")
        trial = _Trial(self, run, others)
        try:
            ending = await self.sandbox.run(program, self.functions, trial.answer, check=True, watch=trial.note)
            return await trial.judge(ending)
        except _Ended as ended:
            if trial.guessed and ended.verdict == "failed":  # its own read might have given what it needed
                unrecorded = trial.listed(trial.guessed)
                return Check(run, "inconclusive", f"The run made no such read: {unrecorded}. From its own: {ended.why}")
            return Check(run, ended.verdict, ended.why)


def with_guesses_weighed(checks: Sequence[Check]) -> list[Check]:
    """Return the checks, where a pass that rests on a similar read counts only if a run made one like the program's."""

    def form_of(request: Request) -> str:
        return f"{request.tool}({', '.join(sorted(request.arguments))})"

    proven = {form_of(call.request) for check in checks for call in check.calls if call.request not in check.guessed}
    why = "No run read {} with the arguments that the program gives."
    return [
        Check(check.run, "inconclusive", why.format(", ".join(unproven)))
        if (unproven := sorted(set(map(form_of, check.guessed)) - proven))
        else check
        for check in checks
    ]


@dataclass
class _Ended(Exception):
    """Raised past the program, which could catch an error in a Reply."""

    verdict: Verdict
    why: str


class _Trial:
    """One program on one recording."""

    def __init__(self, checker: Checker, run: Recording, others: Sequence[Recording]) -> None:
        self.checker, self.run, self.others = checker, run, others
        self.replay = checker.replay_of(run, self._is_reworded)
        self.calls: list[Made] = []
        self.has_called = False
        self.guessed: list[Request] = []
        self.prose: list[str] = []  # what `ask` wrote, which is never the same twice
        self.gaps: set[str] = set()

    async def answer(self, request: Request) -> Reply:
        if request.tool is None:
            reply = await self.checker.ask(request, self.run)
            if request.arguments["schema"] is None and _is_prose(reply.value):
                self.prose.append(reply.value.strip())
            return reply
        sent = self._as_sent(request)
        recorded = self.replay.answer(sent)
        if recorded is None and self.replay.is_write(sent):
            expected = self.listed(self.replay.missing_writes()) or "none"
            raise _Ended("failed", f"It called {self.listed([sent])}. The run's remaining writes were: {expected}")
        self.has_called = True
        return recorded or self._borrowed(sent) or self._guessed(sent)

    def note(self, request: Request, value: Json) -> None:
        self.calls.append(Made(self._as_sent(request), Reply(value)))

    def _as_sent(self, request: Request) -> Request:
        return Request(request.tool, as_sent(self.checker.functions.by_tool[str(request.tool)], request.arguments))

    async def judge(self, ending: Ending) -> Check:
        recorded = [self.run.calls[position] for position in self.replay.written]
        made = [call.request for call in recorded if call.succeeded]
        if breach := self.checker.orders.first_breach(made):
            earlier, later = (self.listed([write]) for write in breach)
            raise _Ended("failed", f"It called {earlier} before {later}, and no run has such writes in that order.")
        if ending.how != "finished":
            raise _Ended("handed over" if ending.how == "handed_over" else "raised an error", ending.why)
        missing, written = self.replay.missing_writes(), self.replay.written
        if missing:
            raise _Ended("failed", f"It did not make these recorded writes: {self.listed(missing)}")
        if self.checker.spec:
            await self._compare_output(self.checker.spec, ending.value)
        elif self.run.calls and not self.has_called:
            raise _Ended("inconclusive", "It made none of the recorded calls, so there was nothing to compare.")
        self._check_last_write()
        if written != sorted(written):
            self.gaps.add("The order of its writes, where they are alike or the runs differ in it.")
        if self.replay.has_moved_a_read:
            self.gaps.add(_MOVED_READ)
        return Check(self.run, "passed", "", made, values.as_text(ending.value), self.gaps, self.calls, self.guessed)

    def _check_last_write(self) -> None:
        """An agent that gave up on a write, or was denied it, does not show that none was needed."""
        made = [self.run.calls[position].request for position in self.replay.written]
        tried = [self.run.calls[position].request for position in self.replay.writes]
        if tried and tried[-1] not in made:
            why = f"The run's last write failed, and the program did not try it: {self.listed(tried[-1:])}"
            raise _Ended("inconclusive", why)

    async def _compare_output(self, spec: OutputSpec, value: Json) -> None:
        try:
            output = json.loads(await loop.in_thread(spec.from_value, value))
        except ValueError as error:
            raise _Ended("raised an error", f"Its value does not fit the output schema: {error}") from None
        if not is_same_value(output, self.run.output, self._is_reworded):
            given, recorded = (self._short(json.dumps(one, ensure_ascii=False)) for one in (output, self.run.output))
            raise _Ended("failed", f"Its output was {given}, and the run's was {recorded}.")

    def _borrowed(self, request: Request) -> Reply | None:
        """Answer a read from the other runs of that day, if they all agree."""
        calls = [call for other in self.others if other.date == self.run.date for call in other.calls]
        replies = [call.reply for call in calls if is_same_call(self.checker.functions, request, call.request)]
        if not replies or any(reply != replies[0] for reply in replies):
            return None
        if self.replay.written:
            self.gaps.add(_MOVED_READ)
        return replies[0]

    def _guessed(self, request: Request) -> Reply:
        """Answer a read with the run's own wider or narrower one, since an agent rarely words two searches alike."""
        similar = similar_read(self.checker.functions.by_tool[str(request.tool)], request, self.run.calls)
        reply = self.replay.answer(similar) if similar else None
        if reply is None:
            raise _Ended("inconclusive", f"No recording says what this read would give: {self.listed([request])}")
        self.guessed.append(request)
        self.gaps.add(f"What {request.tool} would give on some runs, whose own wider or narrower read answered it.")
        return reply

    def _is_reworded(self, made: str, recorded: str) -> bool:
        is_reworded = _is_prose(recorded) and self._differs_only_in_prose(made, recorded)
        if is_reworded:
            self.gaps.add("The wording of the text that it asks the model for.")
        return is_reworded

    def _differs_only_in_prose(self, made: str, recorded: str) -> bool:
        """What the program itself puts around it, such as the rest of an SQL statement, must be the run's."""
        if not self.prose:
            return False
        own_parts = re.split("|".join(map(re.escape, self.prose)), made)
        pattern = ".+".join(re.escape(part.strip()) for part in own_parts)
        return len(own_parts) > 1 and re.fullmatch(pattern, recorded.strip(), re.DOTALL) is not None

    def listed(self, requests: Sequence[Request]) -> str:
        return self._short("; ".join(map(as_call, requests)))

    def _short(self, text: str) -> str:
        """Half of a secret could not be found afterwards."""
        return shortened(self.checker.hide_secrets(text), _LONGEST_QUOTE)


def as_call(request: Request) -> str:
    """Write a call as a program would make it."""
    listed = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in request.arguments.items())
    return f"{request.tool}({listed})"


def _is_prose(value: Json) -> bool:
    return isinstance(value, str) and len(value) >= _SHORTEST_PROSE and (" " in value.strip() or not value.isascii())
