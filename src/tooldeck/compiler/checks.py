"""Runs a program against a recording, which stands in for the tools, and says whether it did the same."""

import datetime
import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tooldeck import loop
from tooldeck.agent.output import OutputSpec
from tooldeck.compiler.recordings import Made, Recording, as_sent
from tooldeck.jsontypes import Json
from tooldeck.programs import values
from tooldeck.programs.functions import Functions
from tooldeck.programs.program import Header, Program
from tooldeck.programs.sandbox import Ending, Reply, Request, Sandbox
from tooldeck.text import shortened

Verdict = Literal["passed", "failed", "inconclusive", "handed over", "raised an error"]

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


@dataclass(frozen=True)
class Checker:
    """It can reach no tool."""

    sandbox: Sandbox
    functions: Functions
    writes: Collection[str]  # the tools whose calls must be the recorded ones
    spec: OutputSpec | None
    ask: Callable[[Request, Recording], Awaitable[Reply]]
    hide_secrets: Callable[[str], str]

    def is_write(self, request: Request) -> bool:
        """Return whether the call must be a recorded one. A tool that takes SQL is judged call by call."""
        if request.tool is None or request.tool not in self.writes:
            return False
        return self.functions.by_tool[request.tool].assessment.effect_of(request.arguments) != "read"

    async def check(self, source: str, header: Header, run: Recording, others: Sequence[Recording]) -> Check:
        """`others` may answer a read that this run did not make."""
        noon = datetime.datetime.fromisoformat(f"{run.date}T12:00").astimezone().isoformat()
        program = Program(source, row=run.row, header=header, now=noon, id="check")
        replay = _Replay(self, run, others)
        try:
            ending = await self.sandbox.run(program, self.functions, replay.answer, check=True)
            return await replay.judge(ending)
        except _Ended as ended:
            return Check(run, ended.verdict, ended.why)


@dataclass
class _Ended(Exception):
    """Raised past the program, which could catch an error in a Reply."""

    verdict: Verdict
    why: str


@dataclass
class _Replay:
    checker: Checker
    run: Recording
    others: Sequence[Recording]
    used: list[int] = field(default_factory=list)  # positions of the recorded writes that it has made
    reads: Counter[str] = field(default_factory=Counter)
    prose: list[str] = field(default_factory=list)  # what `ask` wrote, which is never the same twice
    gaps: set[str] = field(default_factory=set)

    async def answer(self, request: Request) -> Reply:
        if request.tool is None:
            reply = await self.checker.ask(request, self.run)
            if request.arguments["schema"] is None and _is_prose(reply.value):
                self.prose.append(reply.value.strip())
            return reply
        sent = Request(request.tool, as_sent(self.checker.functions.by_tool[request.tool], request.arguments))
        return self._write(sent) if self.checker.is_write(sent) else self._read(sent)

    async def judge(self, ending: Ending) -> Check:
        if ending.how != "finished":
            raise _Ended("handed over" if ending.how == "handed_over" else "raised an error", ending.why)
        missing = [call.request for position, call in self._writes() if position not in self.used and _stood(call)]
        if missing:
            raise _Ended("failed", f"It did not make these recorded writes: {self._listed(missing)}")
        if self.checker.spec:
            await self._compare_output(self.checker.spec, ending.value)
        elif self.run.calls and not (self.used or self.reads):
            raise _Ended("inconclusive", "It made none of the recorded calls, so there was nothing to compare.")
        self._check_last_write()
        if self.used != sorted(self.used):
            self.gaps.add("The order of its writes, which is not the recorded one.")
        made = [self.run.calls[position].request for position in self.used if _stood(self.run.calls[position])]
        return Check(self.run, "passed", writes=made, answer=values.as_text(ending.value), gaps=self.gaps)

    def _check_last_write(self) -> None:
        """An agent that gave up on a write, or was denied it, does not show that none was needed."""
        made = [self.run.calls[position].request for position in self.used]
        tried = [call.request for _, call in self._writes()]
        if tried and tried[-1] not in made:
            why = f"The run's last write failed, and the program did not try it: {self._listed(tried[-1:])}"
            raise _Ended("inconclusive", why)

    async def _compare_output(self, spec: OutputSpec, value: Json) -> None:
        try:
            output = json.loads(await loop.in_thread(spec.from_value, value))
        except ValueError as error:
            raise _Ended("raised an error", f"Its value does not fit the output schema: {error}") from None
        if not self._matches(output, self.run.output):
            given, recorded = (self._short(json.dumps(one, ensure_ascii=False)) for one in (output, self.run.output))
            raise _Ended("failed", f"Its output was {given}, and the run's was {recorded}.")

    def _writes(self) -> list[tuple[int, Made]]:
        return [(at, call) for at, call in enumerate(self.run.calls) if self.checker.is_write(call.request)]

    def _write(self, request: Request) -> Reply:
        left = [(position, call) for position, call in self._writes() if position not in self.used]
        # One that the agent had to try twice need not fail again.
        for position, call in sorted(left, key=lambda pair: not _stood(pair[1])):
            if call.request.tool == request.tool and self._matches(request.arguments, call.request.arguments):
                self.used.append(position)
                return call.reply
        expected = self._listed([call.request for _, call in left if _stood(call)]) or "none"
        raise _Ended("failed", f"It called {self._listed([request])}. The run's remaining writes were: {expected}")

    def _read(self, request: Request) -> Reply:
        """A read that was made several times is answered as it was after as many writes, and then in order."""
        by_writes: dict[int, list[Reply]] = {}
        for position, call in enumerate(self.run.calls):
            if call.request == request:
                before = sum(at < position and _stood(write) for at, write in self._writes())
                by_writes.setdefault(before, []).append(call.reply)
        if not by_writes:
            by_writes[0] = [self._borrowed(request)]
        stage = max((before for before in by_writes if before <= len(self.used)), default=min(by_writes))
        if stage != len(self.used):
            self.gaps.add("What its reads would give, where it makes one on the other side of a write than the run.")
        replies = [reply for reply in by_writes[stage] if reply.error is None] or by_writes[stage]
        key = json.dumps([stage, request.tool, request.arguments], sort_keys=True)
        self.reads[key] += 1
        return replies[min(self.reads[key], len(replies)) - 1]

    def _borrowed(self, request: Request) -> Reply:
        """From the other runs of that day, if they all agree."""
        calls = [call for other in self.others if other.date == self.run.date for call in other.calls]
        replies = [call.reply for call in calls if call.request == request]
        if not replies or any(reply != replies[0] for reply in replies):
            raise _Ended("inconclusive", f"No recording says what this read would give: {self._listed([request])}")
        return replies[0]

    def _matches(self, made: Json, recorded: Json) -> bool:
        if isinstance(made, dict) and isinstance(recorded, dict):
            return made.keys() == recorded.keys() and all(self._matches(made[key], recorded[key]) for key in made)
        if isinstance(made, list) and isinstance(recorded, list):
            return len(made) == len(recorded) and all(map(self._matches, made, recorded))
        if made == recorded:
            return isinstance(made, bool) == isinstance(recorded, bool)
        if isinstance(made, str) and _is_prose(recorded) and self._differs_only_in_prose(made, str(recorded)):
            self.gaps.add("The wording of the text that it asks the model for.")
            return True
        return False

    def _differs_only_in_prose(self, made: str, recorded: str) -> bool:
        """What the program itself puts around it, such as the rest of an SQL statement, must be the run's."""
        if not self.prose:
            return False
        own_parts = re.split("|".join(map(re.escape, self.prose)), made)
        pattern = ".+".join(re.escape(part.strip()) for part in own_parts)
        return len(own_parts) > 1 and re.fullmatch(pattern, recorded.strip(), re.DOTALL) is not None

    def _listed(self, requests: Sequence[Request]) -> str:
        return self._short("; ".join(map(as_call, requests)))

    def _short(self, text: str) -> str:
        """Half of a secret could not be found afterwards."""
        return shortened(self.checker.hide_secrets(text), _LONGEST_QUOTE)


def as_call(request: Request) -> str:
    """As a program would make it."""
    listed = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in request.arguments.items())
    return f"{request.tool}({listed})"


def _stood(call: Made) -> bool:
    return call.reply.error is None


def _is_prose(value: Json) -> bool:
    return isinstance(value, str) and len(value) >= _SHORTEST_PROSE and (" " in value.strip() or not value.isascii())
